"""Files in /etc that name the tasks which have written them, in comments at their top.

The node thus knows what to remove when an entry leaves a task, whatever has become of the state.
Several tasks may want the same file. It goes when the last of them lets go.
"""

import os

from formup._runner import disk
from formup._runner.hooks.marks import MARK, mark_of
from formup._runner.hooks.system import System, make_parents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, Iterable, List, Optional, Tuple

_DISOWNED = MARK + b"a task that no longer has it.\n"


def _read(path: str) -> "Tuple[List[bytes], Optional[bytes]]":
    """Return a file's marks and the rest of it. A link or a missing file has None for the rest."""
    if os.path.islink(path) or not os.path.isfile(path):
        return [], None
    with open(path, "rb") as file:
        lines = file.readlines()
    marks = [line for line in lines if line.startswith(MARK)]
    return marks, b"".join(line for line in lines if line not in marks)


def write(path: str, data: bytes, mode: int) -> None:
    """Give a file new content, durably and all at once."""
    directory, name = os.path.split(path.encode())
    make_parents(path)
    # apt, systemd and kmod all pass over a hidden file that ends so.
    draft = directory + b"/." + name[:200] + b"~"
    with os.fdopen(disk.create(draft), "wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.rename(draft, path.encode())
    disk.sync_path(directory)


class MarkedFiles:
    """One task's files. What it changes can be undone until the hook ends."""

    def __init__(self, system: System, owner: str, is_secret: bool = False) -> None:
        self._system = system
        self._mark = mark_of(system.context.spool.stack, owner)
        self._mode = 0o600 if is_secret else 0o644
        # Each changed path's earlier content and mode, its target if it was a link, or None.
        self._before: "Dict[str, Tuple[bytes, int] | str | None]" = {}

    def has(self, path: str, text: str) -> bool:
        """Return whether a file has this text, and is closed to others if that is secret."""
        if _read(path)[1] != text.encode():
            return False
        return self._mode == 0o644 or not os.stat(path).st_mode & 0o077

    def put(self, path: str, text: str) -> bool:
        """Give a file this text, and return whether it had another."""
        marks, old = _read(path)
        if self.has(path, text):
            if self._mark not in marks:
                self._mark_anew(path, [*self._of_others(path), self._mark])
            return False
        if self._system.must_mend("%s %s" % (path, "is missing" if old is None else "differs")):
            self._write(path, self._mark + text.encode())
        return True

    def others(self, paths: "Iterable[str]", wanted: "Iterable[str]") -> "List[str]":
        """Return those of the paths that have this task's mark, and are no longer wanted."""
        readable = (path for path in set(paths) - set(wanted) if os.access(path, os.R_OK))
        return sorted(path for path in readable if self._mark in _read(path)[0])

    def is_shared(self, path: str) -> bool:
        """Return whether another task wants a file too."""
        return bool(self._of_others(path))

    def is_own_or_disowned(self, path: str) -> bool:
        """Return whether this task has a file, or formup has written it and no task has it."""
        return bool({self._mark, _DISOWNED}.intersection(_read(path)[0]))

    def disown(self, path: str) -> bool:
        """Take this task's mark off a file, which stays. Return whether no task has it now."""
        others = self._of_others(path)
        self._mark_anew(path, others or [_DISOWNED])
        return not others

    def release(self, path: str) -> None:
        """Take this task's mark off a file, and remove it unless another task wants it."""
        if self.is_shared(path):
            self.disown(path)
        elif self._system.must_mend("%s is left over" % path):
            self._remember(path)
            os.unlink(path)

    def keep_only(self, directory: str, wanted: "Dict[str, str]") -> bool:
        """Make these the task's files in a directory, by name. Return whether any has changed."""
        paths = {directory + "/" + name: text for name, text in wanted.items()}
        changed = [self.put(path, text) for path, text in paths.items()]
        ours = [path for path in listing(directory) if "formup-" in path]
        for path in self.others(ours, paths):
            self.release(path)
        return any(changed)

    def undo(self) -> None:
        """Put back all that has been changed."""
        for path, before in self._before.items():
            if isinstance(before, tuple):
                write(path, *before)
                continue
            if os.path.lexists(path):
                os.unlink(path)
            if before:
                os.symlink(before, path)
        self._before.clear()

    def _of_others(self, path: str) -> "List[bytes]":
        return [mark for mark in _read(path)[0] if mark not in (self._mark, _DISOWNED)]

    def _mark_anew(self, path: str, marks: "List[bytes]") -> None:
        """Give a file other marks, which does not count as a change."""
        if not (self._system.context.dry or os.geteuid()):
            self._remember(path)
            write(path, b"".join([*marks, _read(path)[1] or b""]), os.stat(path).st_mode & 0o7777)

    def _write(self, path: str, data: bytes) -> None:
        self._remember(path)
        write(path, data, self._mode)

    def _remember(self, path: str) -> None:
        if os.path.islink(path):
            self._before.setdefault(path, os.readlink(path))
        elif os.path.exists(path):
            with open(path, "rb") as file:
                self._before.setdefault(path, (file.read(), os.stat(path).st_mode & 0o7777))
        else:
            self._before.setdefault(path, None)


def listing(directory: str) -> "List[str]":
    """Return the paths in a directory, which need not exist. Hidden ones are left out."""
    names = os.listdir(directory) if os.path.isdir(directory) else []
    return [directory + "/" + name for name in sorted(names) if not name.startswith(".")]
