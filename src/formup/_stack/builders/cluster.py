"""Builds a cluster in code. It becomes a cluster file, so the same code validates both."""

import os
import re
from typing import Any

from formup._model.diagnostics import Place
from formup._stack.builders.documents import BuiltDocument, TracedMap, caller, mistake, plain


class Cluster(BuiltDocument):
    """A cluster file that is built in code. Each method adds an entry, and takes that entry's keys.

    `folder` holds the state and the files that tasks name. By default it is that of the caller.
    """

    def __init__(
        self, name: str | None = None, *, folder: str | os.PathLike[str] | None = None
    ) -> None:
        super().__init__(name, folder)
        if name is not None:
            self._map.put("name", name, caller())

    def param(self, name: str, /, **keys: Any) -> None:
        """Declare a parameter."""
        _add(self._map, "params", name, keys)

    def var(self, name: str, value: Any, /) -> None:
        """Add an entry of `vars`: a value that is derived from others."""
        _add(self._map, "vars", name, value)

    def include(self, *paths: str | os.PathLike[str]) -> None:
        """Name all files to include, by path or glob."""
        self._map.put("include", list(paths), caller())

    def role(self, name: str, /, **keys: Any) -> None:
        """Add a role, with its nodes."""
        _add(self._map, "roles", name, keys)

    def node(self, name: str, /, **keys: Any) -> None:
        """Describe a node, such as by its address or its data."""
        _add(self._map, "nodes", name, keys)

    def group(self, name: str, target: str, /) -> None:
        """Give a target a name, for `N@NAME`."""
        _add(self._map, "groups", name, target)

    def stack(self, key: str, /, **keys: Any) -> None:
        """Add an entry of `stacks`, which the `name` of a Stack then picks."""
        _add(self._map, "stacks", key, keys)

    def ssh(self, **keys: Any) -> None:
        """Say how every node is reached, unless it says otherwise."""
        self._map.put("ssh", keys, caller())

    def rehearsal(self, **keys: Any) -> None:
        """Say what every stand-in is made from, unless its role says otherwise."""
        self._map.put("rehearsal", keys, caller())

    def aws(self, **keys: Any) -> None:
        """Set the AWS region, and what is to be made there."""
        self._map.put("aws", keys, caller())

    def task(self, name: str, /, **keys: Any) -> "Task":
        """Add a task, and return it."""
        return Task(self._map, name, keys)

    def output(self, name: str, value: Any, /) -> None:
        """Add an output of the stack."""
        _add(self._map, "outputs", name, value)

    def procedure(self, name: str, /, **keys: Any) -> "Procedure":
        """Add a procedure, and return it."""
        return Procedure(self._map, name, keys)


class Procedure:
    """A procedure of a Cluster."""

    def __init__(self, parent: TracedMap, name: str, keys: dict[str, Any]) -> None:
        self._map = _traced(keys)
        _add(parent, "procedures", name, self._map)

    def param(self, name: str, /, **keys: Any) -> None:
        """Declare a parameter of its own."""
        _add(self._map, "params", name, keys)

    def task(self, name: str, /, **keys: Any) -> "Task":
        """Add a task, and return it."""
        return Task(self._map, name, keys)

    def output(self, name: str, value: Any, /) -> None:
        """Add a value that a call gives back."""
        _add(self._map, "outputs", name, value)


class Task:
    """A task of a Cluster. Adding tasks to it makes it a group."""

    def __init__(self, parent: TracedMap, name: str, keys: dict[str, Any]) -> None:
        self._map = _traced(keys)
        _add(parent, "tasks", name, self._map)

    def task(self, name: str, /, **keys: Any) -> "Task":
        """Add a member to this group, and return it."""
        return Task(self._map, name, keys)


def _traced(keys: dict[str, Any]) -> TracedMap:
    place = caller()
    traced = TracedMap(place)
    for key, value in _with_octal_modes(plain(keys, place), place).items():
        traced.put(key, value, place)
    return traced


def _add(parent: TracedMap, section: str, name: str, value: Any) -> None:
    place = caller()
    parent.section(section, place).put(name, value, place)


def _with_octal_modes(task: Any, place: Place) -> Any:
    """Write each numeric `mode` in octal: a file would read 420 so, which is Python's 0o644."""
    for key in ("files", "tasks"):
        entries = task.get(key) if isinstance(task, dict) else None
        for entry in entries.values() if isinstance(entries, dict) else ():
            if key == "tasks":
                _with_octal_modes(entry, place)
            elif isinstance(entry, dict) and type(entry.get("mode")) is int:
                entry["mode"] = _octal(entry["mode"], place)
    return task


def _octal(mode: int, place: Place) -> str:
    text = f"{mode:04o}"
    if _is_usual(str(mode)) and not _is_usual(text):
        raise mistake(f"the number {mode} is the mode {text}", f"write 0o{mode}", place)
    return text


def _is_usual(digits: str) -> bool:
    """Return whether a mode is likely: readable by its owner, and widest for the owner."""
    if not re.fullmatch(r"[0-7]?[4-7][014-7]{2}", digits):
        return False
    owner, group, others = map(int, digits[-3:])
    return not (group & ~owner or others & ~group)
