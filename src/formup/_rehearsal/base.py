"""What lies between this machine's files and those that a stand-in writes.

In a user namespace, the kernel lays no overlay on a directory that has mounts below it. Such
directories are copied into a base, and each of their children gets an overlay of its own.

Without root, other users' directories could not be written to even in the overlay. The base has its
own copies of the usual ones, and a merged directory takes its owner from the topmost layer.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from formup._rehearsal import linux

OPAQUE = "user.overlay.opaque"

_EMPTY = {
    *("/proc", "/sys", "/dev", "/run"),
    *("/var/lib/docker", "/var/lib/containers", "/var/lib/kubelet"),
}
_NOT_ENTERED = ("autofs", "nsfs", "proc", "sysfs", "devtmpfs", "devpts")
_FILE_TYPES = (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)
_LARGEST_COPY = 1 << 20
_SYSTEM = ("/etc", "/opt", "/srv", "/usr", "/var", "/home", "/mnt", "/media")
_DEPTH = 4  # as of /usr/lib/systemd/system


class BaseLayer:
    """The layer that all stand-ins share, and which of this machine's directories get overlays.

    It is planned outside the user namespace, where owners can still be told apart.
    """

    def __init__(self) -> None:
        self.overlaid: list[str] = []
        self.bound: list[str] = []  # files too large to copy
        self._entries: dict[str, os.stat_result] = {}
        self._unreadable: set[str] = set()
        self._own = os.geteuid(), os.getegid()
        self._mounts = {mount.path: mount.kind for mount in linux.mounts()}
        self._split = {str(above) for path in self._mounts for above in Path(path).parents}
        self._entries["/"] = os.stat("/")
        self._scan("/")

    def write(self, folder: str) -> None:
        """Write the layer into a folder. What cannot be read is there, but empty."""
        for path, status in self._entries.items():
            target = folder + path
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISDIR(status.st_mode):
                    os.makedirs(target, exist_ok=True)
                elif stat.S_ISLNK(status.st_mode):
                    os.symlink(os.readlink(path), target)
                elif path in self._unreadable or path in self.bound:
                    Path(target).touch()
                else:
                    shutil.copyfile(path, target)
                self.copy_attributes(path, target)
            if path in self._unreadable and stat.S_ISDIR(status.st_mode):
                with contextlib.suppress(OSError):
                    os.setxattr(target, OPAQUE, b"y")

    def copy_attributes(self, path: str, target: str) -> None:
        """Give `target` the owner, mode and times of `path`. An unknown owner becomes root."""
        status = self._entries[path]
        owners = (status.st_uid, status.st_gid)
        if any(inside := [0 if a == b else a for a, b in zip(owners, self._own, strict=True)]):
            with contextlib.suppress(OSError):
                os.lchown(target, *inside)
        if not stat.S_ISLNK(status.st_mode):
            os.chmod(target, stat.S_IMODE(status.st_mode))
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _scan(self, folder: str) -> None:
        """Add the entries of a directory that has mounts below it, and pick those to overlay."""
        for path, status in self._listed(folder):
            if not stat.S_ISDIR(status.st_mode):
                self._add(path, status)
                if path not in self._unreadable and status.st_size > _LARGEST_COPY:
                    self.bound.append(path)
            elif not self._add(path, status) or path in _EMPTY:
                continue
            elif path in self._split:
                self._scan(path)
            else:
                self.overlaid.append(path)
                self._adopt(path, status)

    def _adopt(self, folder: str, status: os.stat_result) -> None:
        """Add other users' system directories, and the files of /etc, to make them writable."""
        top = "/" + folder.split("/")[1]
        is_deep = folder.count("/") >= (1 if top == "/home" else _DEPTH) and top != "/etc"
        if self._own[0] in (0, status.st_uid) or top not in _SYSTEM or is_deep:
            return
        for path, child in self._listed(folder):
            if stat.S_ISDIR(child.st_mode):
                if self._add(path, child):
                    self._adopt(path, child)
            elif top == "/etc" and child.st_size <= _LARGEST_COPY:
                self._add(path, child)

    def _add(self, path: str, status: os.stat_result) -> bool:
        """Add a path to the layer, and return whether it can be read."""
        self._entries[path] = status
        needed = os.R_OK | os.X_OK if stat.S_ISDIR(status.st_mode) else os.R_OK
        if not stat.S_ISLNK(status.st_mode) and not os.access(path, needed):
            self._unreadable.add(path)
        return path not in self._unreadable

    def _listed(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        """Yield a folder's directories, files and links. What goes away meanwhile is left out."""
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.path in _EMPTY or self._mounts.get(entry.path) not in _NOT_ENTERED:
                    with contextlib.suppress(OSError):
                        status = entry.stat(follow_symlinks=False)
                        if stat.S_IFMT(status.st_mode) in _FILE_TYPES:
                            yield entry.path, status
