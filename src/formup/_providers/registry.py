"""Finds a provider by its name, be it built in or a plug-in."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from formup._expressions.views import View
from formup._source.plugins import PROVIDERS, installed
from formup._source.shapes import Anything, Key, Shape

if TYPE_CHECKING:
    from formup._providers.base import Provider

# Each class is named by its module in this package, which is imported only once a file uses it.
BUILT_IN = {
    "aws": "aws.provider:AwsProvider",
}


def provider_class(name: str) -> "type[Provider]":
    """Import and return the class of a provider. Any name that is not built in is a plug-in's."""
    module, _, attribute = BUILT_IN.get(name, "plugin:PluginProvider").partition(":")
    found: type[Provider] = getattr(importlib.import_module(f"{__package__}.{module}"), attribute)
    return found


def plugin_shape(name: str) -> Shape | None:
    """Return the shape of a key under a role's `nodes`, if a plug-in of that name is installed."""
    return Anything() if name in installed(PROVIDERS) else None


def with_provider_keys(own: dict[str, Key], pick: "Callable[[type[Provider]], Key]") -> View:
    """Return a record's own keys, and the one that `pick` takes from each built-in provider.

    A provider is imported only when its key is looked up, so other files do not pay for it.
    """
    return View("key", own | BUILT_IN, lambda name: own.get(name) or pick(provider_class(name)))
