"""A stand-in's files: the overlays that hold them, and what has changed in them."""

import contextlib
import errno
import filecmp
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from formup._rehearsal import linux
from formup._rehearsal.base import OPAQUE, BaseLayer


class _FileState(NamedTuple):
    """A file in an overlay's upper layer: where it is, and enough to tell that it has changed."""

    upper: str
    mode: int
    version: tuple[int, ...]


class OverlayDisk:
    """The file system of one stand-in. What is written goes to `folder`, and outlasts a reboot.

    `lower` is the folder of an image, or that into which a `base` on this machine was written.
    """

    def __init__(self, lower: str, base: BaseLayer | None, folder: str) -> None:
        self.root = f"{folder}/root"
        self._lower = lower
        self._bound = base.bound if base else []
        self._origin = "" if base else lower  # where the files that show through are
        tops = ["/", *(base.overlaid if base else ())]
        self._layers = {path: f"{folder}/{n}" for n, path in enumerate(tops)}
        os.makedirs(self.root)
        for path, layer in self._layers.items():
            os.makedirs(f"{layer}/work")
            os.mkdir(f"{layer}/upper")
            if base:
                base.copy_attributes(path, f"{layer}/upper")
        self._before: dict[str, _FileState | None] = {}

    def mount(self) -> None:
        """Mount it at `root`. A directory that is gone, or that bears no overlay, stays empty."""
        for path, layer in self._layers.items():
            try:
                self._overlay(path, layer)
            except OSError as error:
                if path == "/" or error.errno in (errno.ENOMEM, errno.ENOSPC, errno.EMFILE):
                    raise
        for path in self._bound:
            with contextlib.suppress(OSError):
                linux.bind(path, self.root + path)

    def catch_up(self, root: str) -> None:
        """Show this machine's files as they are now. An overlay takes them for unchanging."""
        for path in self._layers:
            with contextlib.suppress(OSError):
                linux.drop_lookups(root + path)

    def mark(self) -> None:
        """Note the files as they are now, for `changes` to compare with."""
        self._before = self._written()

    def changes(self) -> dict[str, str]:
        """Return whether each path was added, changed or removed since the mark.

        An added directory is listed only if nothing is in it.
        """
        before, after = self._before, self._written()
        found: dict[str, str] = {}
        gone: set[str] = set()
        for path in sorted(before.keys() | after.keys()):
            old, new = before.get(path), after.get(path)
            was_there = bool(old) if path in before else self._showed_through(path)
            if new is None:
                gone.add(path)
                if was_there and os.path.dirname(path) not in gone:
                    found[path] = "removed"
            elif not was_there:
                found[path] = "added"
            elif new != old and not (path not in before and self._is_original(path, new)):
                found[path] = "changed"
        filled = {os.path.dirname(path) for path, how in found.items() if how == "added"}
        return {path: how for path, how in found.items() if how != "added" or path not in filled}

    def _overlay(self, path: str, layer: str) -> None:
        """Mount one overlay. Its layers go by descriptor, as a path may hold commas or colons."""
        below = [self._lower] if path == "/" else [self._lower + path, path]
        with contextlib.ExitStack() as opened:
            names = []
            for folder in (f"{layer}/upper", f"{layer}/work", *below):
                opened.callback(os.close, fd := os.open(folder, os.O_PATH))
                names.append(f"/proc/self/fd/{fd}")
            upper, work, *lower = names
            options = f"userxattr,upperdir={upper},workdir={work},lowerdir={':'.join(lower)}"
            linux.mount("overlay", self.root + path, options)

    def _written(self) -> dict[str, _FileState | None]:
        """Return all that the upper layers have, by path. None stands for what has been removed."""
        return {
            path: mark
            for top, layer in self._layers.items()
            for path, mark in self._walk(f"{layer}/upper", top, is_anew=False)
        }

    def _walk(
        self, upper: str, folder: str, *, is_anew: bool
    ) -> Iterator[tuple[str, _FileState | None]]:
        """Yield an upper directory's entries. Of a tree made anew, only the top is marked."""
        with contextlib.suppress(OSError):
            is_anew = is_anew or os.getxattr(upper, OPAQUE) == b"y"
        with contextlib.suppress(OSError):
            if is_anew and _has_no_link(original := self._origin + folder):
                yield from ((os.path.join(folder, name), None) for name in os.listdir(original))
        with contextlib.suppress(OSError), os.scandir(upper) as entries:
            for entry in entries:
                path = os.path.join(folder, entry.name)
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    version = (status.st_uid, status.st_gid)
                    if stat.S_ISCHR(status.st_mode):
                        yield path, None
                    elif stat.S_ISDIR(status.st_mode):
                        yield path, _FileState(entry.path, status.st_mode, version)
                        yield from self._walk(entry.path, path, is_anew=is_anew)
                    else:
                        content = (status.st_size, status.st_mtime_ns)
                        yield path, _FileState(entry.path, status.st_mode, (*version, *content))

    def _showed_through(self, path: str) -> bool:
        """Return whether the stand-in had the original file at the mark."""
        above = folder = os.path.dirname(path)
        while above != "/" and above not in self._before:
            above = os.path.dirname(above)
        if above in self._before:
            mark = self._before[above]
            if not (mark and stat.S_ISDIR(mark.mode)):
                return False
        return self._original(path) is not None and _has_no_link(self._origin + folder)

    def _original(self, path: str) -> str | None:
        return next(filter(os.path.lexists, (self._lower + path, self._origin + path)), None)

    def _is_original(self, path: str, mark: _FileState) -> bool:
        """Return whether a copy is unchanged. Opening to write makes one, of parents too."""
        with contextlib.suppress(OSError):
            original = self._original(path) or ""
            status = os.lstat(original)
            if (status.st_mode, status.st_uid, status.st_gid) == (mark.mode, *mark.version[:2]):
                if stat.S_ISLNK(mark.mode):
                    return os.readlink(original) == os.readlink(mark.upper)
                return stat.S_ISDIR(mark.mode) or filecmp.cmp(original, mark.upper, shallow=False)
        return False


def _has_no_link(path: str) -> bool:
    return os.path.realpath(path) == os.path.normpath(path)
