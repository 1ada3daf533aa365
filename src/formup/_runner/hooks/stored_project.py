"""Lays a stored definition's files over the project's folder, for a tool that runs there.

A rollback has to run the playbook of then. But the passwords that Ansible has made up and the files
that it has fetched are no part of a definition, and must be those of today.
"""

import os
import shutil

from formup._runner.context import Context
from formup._runner.hooks import tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator, List, Set

# Ansible reads these for just being there, so one that has been added since must stay out.
_READ_UNASKED = ("group_vars", "host_vars", ".yml", ".yaml", "ansible.cfg")


class StoredProject:
    """A private tree of the stored files, with links to whatever else the project has."""

    def __init__(self, context: Context, program: tool.Tool, stored: "List[List[str]]") -> None:
        """`stored` has directories, each with its bundle. With none, nothing is laid."""
        self._context = context
        self._stored = stored
        self._tree = program.path("project") if stored else ""
        self._laid: "Set[str]" = set()

    def locate(self, path: str) -> str:
        """Return where the tool is to find a path that is relative to the project's folder."""
        return self._tree + os.path.abspath(path)

    def __enter__(self) -> "StoredProject":
        for folder, digest in self._stored:
            source = tool.bundled_path(self._context, digest)
            # This runs on the controller, whose Python is a recent one.
            shutil.copytree(source, self.locate(folder), symlinks=True, dirs_exist_ok=True)
        self._laid = set(self._paths())
        for path in self._laid:
            if os.path.isdir(self._tree + path) and os.access(path, os.R_OK | os.X_OK):
                self._link_the_rest(path)
            elif os.path.isfile(path) and not os.path.islink(self._tree + path):
                self._take_mode(path)
        self._laid = set(self._paths())
        return self

    def __exit__(self, *_: object) -> None:
        """Move what the tool has added into the project, where it would have gone."""
        for path in sorted(set(self._paths()) - self._laid):
            is_new = os.path.lexists(self._tree + path) and not os.path.lexists(path)
            if is_new and "__pycache__" not in path:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                shutil.move(self._tree + path, path)

    def _paths(self) -> "Iterator[str]":
        """Yield the original path of all that is in the tree."""
        for folder, folders, files in os.walk(self._tree):
            for name in folders + files:
                yield os.path.join(folder, name)[len(self._tree) :]

    def _take_mode(self, path: str) -> None:
        """Give a file today's mode. None is stored, and `mode: preserve` must not expose a key."""
        stored, today = os.stat(self._tree + path).st_mode, os.stat(path).st_mode
        os.chmod(self._tree + path, today & 0o777 | stored & 0o100)

    def _link_the_rest(self, folder: str) -> None:
        is_variables = not {"group_vars", "host_vars"}.isdisjoint(folder.split("/"))
        for name in os.listdir(folder) if os.path.isdir(folder) and not is_variables else ():
            path = os.path.join(folder, name)
            if not (name.endswith(_READ_UNASKED) or os.path.lexists(self._tree + path)):
                os.symlink(path, self._tree + path)
