"""Builds a cluster in code. It becomes a cluster file, so the same code validates both."""

import os
import re
from typing import Any

from formup._api.drafts import Built, Draft, caller, mistake, plain
from formup._model.diagnostics import Place


class Cluster(Built):
    """Each method adds an entry to the section of its name, and takes that entry's keys.

    `folder` holds the state and the files that tasks name. By default it is that of the caller.
    """

    def __init__(
        self, name: str | None = None, *, folder: str | os.PathLike[str] | None = None
    ) -> None:
        super().__init__(name, folder)
        if name is not None:
            self._draft.put("name", name, caller())

    def param(self, name: str, /, **keys: Any) -> None:
        _add(self._draft, "params", name, keys)

    def role(self, name: str, /, **keys: Any) -> None:
        _add(self._draft, "roles", name, keys)

    def node(self, name: str, /, **keys: Any) -> None:
        _add(self._draft, "nodes", name, keys)

    def group(self, name: str, target: str, /) -> None:
        _add(self._draft, "groups", name, target)

    def stack(self, key: str, /, **keys: Any) -> None:
        """An entry of `stacks`, which the `name` of a Stack then picks."""
        _add(self._draft, "stacks", key, keys)

    def ssh(self, **keys: Any) -> None:
        """How every node is reached, unless it says otherwise."""
        self._draft.put("ssh", keys, caller())

    def aws(self, **keys: Any) -> None:
        """The region, and what is to be made there."""
        self._draft.put("aws", keys, caller())

    def task(self, name: str, /, **keys: Any) -> "Task":
        return Task(self._draft, name, keys)

    def output(self, name: str, value: Any, /) -> None:
        _add(self._draft, "outputs", name, value)


class Task:
    """Adding tasks to it makes it a group."""

    def __init__(self, parent: Draft, name: str, keys: dict[str, Any]) -> None:
        place = caller()
        self._draft = Draft(place)
        for key, value in _with_octal_modes(plain(keys, place), place).items():
            self._draft.put(key, value, place)
        _add(parent, "tasks", name, self._draft)

    def task(self, name: str, /, **keys: Any) -> "Task":
        return Task(self._draft, name, keys)


def _add(draft: Draft, section: str, name: str, value: Any) -> None:
    place = caller()
    draft.section(section, place).put(name, value, place)


def _with_octal_modes(task: Any, place: Place) -> Any:
    """A file reads 420 as octal, and in Python that is how 0o644 arrives."""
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
    """The owner may read, nobody writes without reading, and no class has more than the last."""
    if not re.fullmatch(r"[0-7]?[4-7][014-7]{2}", digits):
        return False
    owner, group, others = map(int, digits[-3:])
    return not (group & ~owner or others & ~group)
