"""The `modules` action."""

from collections.abc import Iterator
from typing import Any

from formup._actions.declared import DeclaredAction, Settings
from formup._model.diagnostics import Diagnostics
from formup._source.shapes import Key, ListOf, Templated, Text


class ModulesAction(DeclaredAction):
    """Loads kernel modules, now and after every boot."""

    shape = ListOf(Text("a module's name, such as br_netfilter", r"\w[\w-]{0,99}"))
    key = Key(Templated(shape), "[Kernel modules](actions.md#sysctl-and-modules) to load")
    hook = "modules"

    def settings(self, given: Any, diagnostics: Diagnostics) -> Settings:
        """Return the names as the kernel spells them, which takes `-` for `_`."""
        return {"modules": list(dict.fromkeys(name.text.replace("-", "_") for name in given))}

    def describe(self, settings: Settings) -> Iterator[str]:
        """Yield each name."""
        yield from sorted(settings["modules"])
