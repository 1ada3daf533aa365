"""The cgroups of a rehearsal, which lie below those that formup was started in."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from formup._rehearsal import linux

_PREFIX = "formup-rehearsal-"
_PATIENCE = 5
_NO_HIERARCHY = "systemd needs cgroup v2, and this machine has not mounted it"
_NOT_DELEGATED = (
    "systemd needs a cgroup of its own, and {} is not yours to write to."
    " Run formup as root, or behind 'systemd-run --user --scope -p Delegate=yes'"
)


class Cgroups:
    """A cgroup in each hierarchy and, in that of version 2, one below it for each stand-in.

    Those of version 1 are not used. They keep a script that mounts one from this machine's own.
    It is made before this machine's mounts become read-only, and reaches them by descriptor.
    `lack` says why there are none, if so.
    """

    def __init__(self) -> None:
        self.lack = _NO_HIERARCHY
        self._name = _PREFIX + os.urandom(6).hex()
        self._parents: dict[str, str] = {}  # for each path, a way to it that stays writable
        self._unified = ""
        for path, is_unified in sorted(_own_cgroups(), key=lambda pair: not pair[1]):
            with contextlib.suppress(OSError):
                if is_unified:
                    self.lack = _NOT_DELEGATED.format(path)
                    self._make(path)
                    self._unified, self.lack = path, ""
                elif self._unified:
                    self._make(path)

    def renew(self, stand_in: str) -> list[int]:
        """Give a stand-in an empty cgroup. Return descriptors that a process joins its own by."""
        own = f"{self._parents[self._unified]}/{self._name}/{stand_in}"
        _remove(own)
        os.makedirs(own)
        others = [f"{way}/{self._name}" for way in list(self._parents.values())[1:]]
        return [os.open(f"{folder}/cgroup.procs", os.O_WRONLY) for folder in (own, *others)]

    def of_process_1(self, stand_in: str, *, is_due: bool) -> list[str]:
        """Return the cgroups of a stand-in's systemd, if that has booted or `is_due` to."""
        own = f"{self._unified}/{self._name}/{stand_in}/init.scope"
        others = [f"{path}/{self._name}" for path in list(self._parents)[1:]]
        return [own, *others] if self._unified and (is_due or os.path.isdir(own)) else []

    def remove(self) -> None:
        """Remove them all, once the stand-ins have been halted."""
        for way in self._parents.values():
            _remove(f"{way}/{self._name}")

    def _make(self, path: str) -> None:
        """Make the cgroup below `path`, and remove those whose supervisors were killed.

        A supervisor holds a lock on its cgroups for as long as it lives.
        """
        os.close(os.open(f"{path}/cgroup.procs", os.O_WRONLY))  # Moving a process takes this.
        parent = os.open(path, os.O_RDONLY)
        fcntl.flock(parent, fcntl.LOCK_EX)
        try:
            for other in Path(path).glob(f"{_PREFIX}*"):
                with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
                    opened.callback(os.close, fd := os.open(other, os.O_RDONLY))
                    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(str(other))
            os.mkdir(own := f"{path}/{self._name}")
            self._parents[path] = f"/proc/self/fd/{parent}"
            fcntl.flock(os.open(own, os.O_RDONLY), fcntl.LOCK_EX)
        finally:
            fcntl.flock(parent, fcntl.LOCK_UN)
        if os.path.exists(f"{own}/cpuset.memory_migrate"):  # Version 1's starts with no processor.
            for name in ("cpuset.cpus", "cpuset.mems"):
                Path(own, name).write_text(Path(path, name).read_text())


def _own_cgroups() -> Iterator[tuple[str, bool]]:
    """Yield this process's cgroup in each mounted hierarchy, and whether that is of version 2."""
    mounts = [mount for mount in linux.mounts() if mount.kind in ("cgroup", "cgroup2")]
    for line in Path("/proc/self/cgroup").read_text().splitlines() if mounts else ():
        _, names, path = line.split(":", 2)
        for mount in mounts:
            is_its = names.split(",")[0] in mount.options if names else mount.kind == "cgroup2"
            if is_its and Path(path).is_relative_to(mount.root) and ".." not in path.split("/"):
                yield str(mount.path / Path(path).relative_to(mount.root)), not names
                break


def _remove(top: str) -> None:
    """Remove a tree of cgroups. Its last processes may take a moment to end."""
    deadline = time.monotonic() + _PATIENCE
    while os.path.isdir(top) and time.monotonic() < deadline:
        for folder, _, _ in os.walk(top, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        if not os.access(top, os.W_OK):  # It is gone, or another user's.
            return
        with contextlib.suppress(OSError):
            Path(top, "cgroup.kill").write_text("1")
        time.sleep(0.01)
