"""Keeps what formup has open from a child that the program forks, as `multiprocessing` does.

Such a child gets a copy of every descriptor. It would keep locks held and links open for as long
as it lives, and at its exit it would clear away what the parent still uses.
"""

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar


class _HasDescriptor(Protocol):
    """A file, a socket, or whatever else owns a descriptor."""

    def fileno(self) -> int:
        """Return the descriptor. Once that is closed, it may raise or return -1."""


_LONGEST_WAIT = 40.0  # longer than SQLite waits for another writer
_T = TypeVar("_T")
_File = TypeVar("_File", bound=_HasDescriptor)


class _Postponement:
    """A block during which no other thread forks. Any number of threads may be inside at once."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all threads, as a new child has to."""
        self._changed = threading.Condition()
        self._depths: dict[int, int] = {}  # by thread
        self._forks = 0  # that wait, or are under way

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            while self._forks and thread not in self._depths:
                self._changed.wait()
            self._depths[thread] = self._depths.get(thread, 0) + 1

    def __exit__(self, *_: object) -> None:
        thread = threading.get_ident()
        with self._changed:
            if (depth := self._depths.pop(thread, 1) - 1) > 0:
                self._depths[thread] = depth
            elif self._forks:
                self._changed.notify_all()

    def begin_fork(self) -> None:
        """Wait until no other thread is inside, and keep them all out."""
        thread = threading.get_ident()
        with self._changed:
            self._forks += 1
            # The forking thread itself may always enter, as a finalizer might.
            self._depths[thread] = self._depths.get(thread, 0) + 1
            self._changed.wait_for(lambda: len(self._depths) <= self._forks, _LONGEST_WAIT)

    def end_fork(self) -> None:
        """Let the other threads in again."""
        with self._changed:
            self._forks -= 1
            self.__exit__()
            self._changed.notify_all()


postponed = _Postponement()
_releases: weakref.WeakKeyDictionary[Any, Callable[[Any], object]] = weakref.WeakKeyDictionary()


def release_in_child(owner: _T, release: Callable[[_T], object]) -> None:
    """Have each forked child call `release` with its copy of `owner`, for as long as that lives."""
    _releases[owner] = release


def private(file: _File) -> _File:
    """Return a file or a socket that no forked child keeps.

    One that is opened while forks are `postponed` cannot be caught in between.
    """
    release_in_child(file, _detach)
    return file


@contextlib.contextmanager
def temporary_folder(parent: str | None = None) -> Iterator[Path]:
    """Give a private folder for a block. The exit of a forked child does not remove it."""
    import shutil
    import tempfile

    maker, path = os.getpid(), Path(tempfile.mkdtemp(prefix="formup", dir=parent)).absolute()
    try:
        yield path
    finally:
        if os.getpid() == maker:
            shutil.rmtree(path, ignore_errors=True)


def _detach(file: _HasDescriptor) -> None:
    """Put /dev/null in a descriptor's place. Its number stays taken, for its object to close."""
    with open(os.devnull, "r+b", buffering=0) as nothing:
        os.dup2(nothing.fileno(), file.fileno(), inheritable=False)


def _unlock_cached_properties() -> None:
    """Renew the lock that Python 3.11 keeps for each, which another thread may have held."""
    modules = (module for name, module in list(sys.modules.items()) if name.startswith("formup."))
    classes = {
        each for module in modules for each in vars(module).values() if isinstance(each, type)
    }
    for member in (member for each in classes for member in vars(each).values()):
        if isinstance(member, functools.cached_property) and hasattr(member, "lock"):
            member.lock = threading.RLock()


def _release_all() -> None:
    postponed.reset()
    if sys.version_info < (3, 12):
        _unlock_cached_properties()
    owned = list(_releases.items())
    _releases.clear()
    for owner, release in owned:
        with contextlib.suppress(Exception):  # It has been closed.
            release(owner)


os.register_at_fork(
    before=postponed.begin_fork, after_in_parent=postponed.end_fork, after_in_child=_release_all
)
