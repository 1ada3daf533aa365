"""Finds what other packages have added. A hook is only read here, and runs on nodes."""

import functools

from formup._model.errors import InputError

HOOKS = "formup.hooks"
PROVIDERS = "formup.providers"


@functools.cache
def installed(group: str) -> dict[str, str]:
    """The module of each. Looking takes a while, so only an unknown key makes it happen."""
    from importlib.metadata import entry_points

    return {point.name: point.module for point in entry_points(group=group)}


def hook_source(name: str) -> str:
    from importlib.util import find_spec

    module = installed(HOOKS)[name]
    try:
        spec = find_spec(module)
        source: str | None = spec.loader.get_source(module)  # type: ignore[union-attr]
    except (ImportError, AttributeError, ValueError):
        source = None
    if source is None:
        message = f"the hook '{name}' is installed, but the text of its module {module} is not"
        raise InputError(message, "install its package again")
    return source
