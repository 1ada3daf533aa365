"""Finds the actions and providers that other packages add through entry points."""

import functools
import glob
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from formup._model.diagnostics import Diagnostic, Place

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

HOOKS = "formup.hooks"
PROVIDERS = "formup.providers"


def installed(group: str) -> dict[str, str]:
    """Return the module of each plug-in in a group, by the plug-in's name."""
    return {point.name: point.module for point in _entry_points(group)}


def name_clashes(group: str, key: str, place: Place, *, is_built_in: bool) -> Iterator[Diagnostic]:
    """Yield an error if a key that a file uses has two meanings, because of a plug-in's name."""
    if is_built_in and group.encode() not in _declarations():
        return
    points = [point for point in _entry_points(group) if point.name == key]
    owners = sorted(f"the package '{point.dist and point.dist.name}'" for point in points)
    if is_built_in:
        owners.insert(0, "formup")
    if len(owners) > 1:
        package = "that package" if is_built_in and len(points) == 1 else "one of these packages"
        remedy = f"uninstall {package}, or give its entry point in '{group}' another name"
        yield Diagnostic(f"'{key}' is defined by both {' and '.join(owners)}", place, remedy)


@functools.cache
def _entry_points(group: str) -> Collection["EntryPoint"]:
    from importlib.metadata import entry_points

    return entry_points(group=group)


@functools.cache
def _declarations() -> bytes:
    """Return the entry points of all packages, unparsed, to tell whether any names a group.

    Every file uses built-in keys, and to import `importlib.metadata` for them would add a tenth to
    the time of each command.
    """
    patterns = (Path(glob.escape(entry), "*-info", "entry_points.txt") for entry in sys.path)
    files = (Path(name) for pattern in patterns for name in glob.glob(str(pattern)))
    return b"\n".join(file.read_bytes() for file in files if os.access(file, os.R_OK))
