"""Finds the hooks that other packages have added. They are read here, and run only on nodes."""

import functools

from formup._model.errors import InputError

GROUP = "formup.hooks"


@functools.cache
def installed_hooks() -> dict[str, str]:
    """The module of each. Looking takes a while, so only an unknown key makes it happen."""
    from importlib.metadata import entry_points

    return {point.name: point.module for point in entry_points(group=GROUP)}


def hook_source(name: str) -> str:
    from importlib.util import find_spec

    module = installed_hooks()[name]
    try:
        spec = find_spec(module)
        source: str | None = spec.loader.get_source(module)  # type: ignore[union-attr]
    except (ImportError, AttributeError, ValueError):
        source = None
    if source is None:
        message = f"the hook '{name}' is installed, but the text of its module {module} is not"
        raise InputError(message, "install its package again")
    return source
