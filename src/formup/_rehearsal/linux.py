"""The system calls that Python lacks."""

import ctypes
import itertools
import os
import re
import select
import signal
import socket
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

NEW_MOUNTS, NEW_CGROUPS, NEW_UTS, NEW_IPC = 0x20000, 0x2000000, 0x4000000, 0x8000000
NEW_USERS, NEW_PIDS, NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
READ_ONLY, HARMLESS, BIND, RECURSIVE, PRIVATE = 0x1, 0xE, 0x1000, 0x4000, 0x40000
SHARED = 0x100000

_FSCONFIG, _FSPICK, _MOUNT_SETATTR = 431, 433, 442  # on every architecture
_CLOSE_ON_EXEC, _NO_FOLLOW, _RECONFIGURE = 1, 2, 7
_AT_CWD, _AT_RECURSIVE, _DETACH, _SET_DEATH_SIGNAL = -100, 0x8000, 2, 1
_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, what: str, *args: str | bytes | int | None) -> int:
    """Call a function of libc. If it fails, raise an OSError that says it cannot do `what`."""
    encoded = (os.fsencode(arg) if isinstance(arg, str) else arg for arg in args)
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in encoded]
    if (result := int(getattr(_libc, function)(*words))) < 0:
        raise OSError(ctypes.get_errno(), f"cannot {what}: {os.strerror(ctypes.get_errno())}")
    return result


def unshare(kinds: int) -> None:
    """Move this process into new namespaces, given as `NEW_` flags."""
    _call("unshare", "make a namespace", kinds)


def mount(kind: str, target: str, options: str = "", flags: int = 0) -> None:
    """Mount a file system that needs no device, such as tmpfs or an overlay."""
    _call("mount", f"mount {kind}", kind, target, kind, flags, options)


def bind(source: str, target: str) -> None:
    """Show a file or directory at another path too, without the mounts below it."""
    _call("mount", f"bind {source}", source, target, None, BIND, None)


def make_private(target: str) -> None:
    """Keep mounts at and below a path from spreading to other namespaces, or from them."""
    _call("mount", "set mounts apart", None, target, None, RECURSIVE | PRIVATE, None)


def make_shared(target: str) -> None:
    """Let mounts at and below a path spread to the namespaces that are made from this one."""
    _call("mount", "share mounts", None, target, None, RECURSIVE | SHARED, None)


def lock_mounts() -> None:
    """Keep this namespace's mounts from being removed, or made writable, from inside.

    Nor can /proc and /sys then be mounted anew, without what covers parts of them. The kernel does
    all that to mounts which come from another user namespace, so they are taken through one.
    """

    def copy(say: Callable[[str], None]) -> None:
        unshare(NEW_USERS | NEW_MOUNTS)
        say("made")
        signal.pause()

    helper = Child(copy)
    try:
        helper.hear()
        with open(f"/proc/{helper.pid}/ns/mnt") as namespace:
            _call("setns", "lock mounts", namespace.fileno(), NEW_MOUNTS)
    finally:
        os.kill(helper.pid, signal.SIGKILL)
        helper.wait()
    unshare(NEW_MOUNTS)


class Mount(NamedTuple):
    """A mount, which shows the directory `root` of a file system at `path`."""

    path: str
    root: str
    kind: str
    options: list[str]  # of the file system


def mounts() -> Iterator[Mount]:
    """Yield the mounts that this process sees."""
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        words = [
            os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), word))
            for word in line.split(b" ")
        ]
        yield Mount(words[4], words[3], words[-3], words[-1].split(","))


def make_read_only(target: str) -> None:
    """Make a mount read-only, with all that is mounted below it."""
    wanted = struct.pack("4Q", READ_ONLY, 0, 0, 0)
    arguments = (_AT_CWD, target, _AT_RECURSIVE, wanted, len(wanted))
    _call("syscall", "make mounts read-only", _MOUNT_SETATTR, *arguments)


def drop_lookups(target: str) -> None:
    """Have the kernel forget a mount's names that are not in use, by a remount with no change."""
    fd = _call("syscall", "open a mount", _FSPICK, _AT_CWD, target, _CLOSE_ON_EXEC | _NO_FOLLOW)
    try:
        _call("syscall", "remount", _FSCONFIG, fd, _RECONFIGURE, None, None, 0)
    finally:
        os.close(fd)


def change_root(target: str) -> None:
    """Make a mount the root, so that nothing of the old root stays in reach."""
    os.chdir(target)
    _call("pivot_root", "change the root", ".", ".")
    _call("umount2", "drop the old root", ".", _DETACH)
    os.chdir("/")


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends."""
    _call("prctl", "follow the parent", _SET_DEATH_SIGNAL, int(signal.SIGKILL), 0, 0, 0)


def close_all_but(*kept: int) -> None:
    """Close every descriptor but these and the three standard ones."""
    edges = sorted({2, *(fd for fd in kept if fd > 2), os.sysconf("SC_OPEN_MAX")})
    for low, high in itertools.pairwise(edges):
        os.closerange(low + 1, high)


def readable(sockets: list[socket.socket], seconds: float | None = None) -> list[socket.socket]:
    """Wait until some sockets can be read or the time is over, and return those."""
    poll = select.poll()
    for each in sockets:
        poll.register(each, select.POLLIN)
    ready = dict(poll.poll(None if seconds is None else max(seconds, 0) * 1000))
    return [each for each in sockets if each.fileno() in ready]


class Child:
    """A fork that runs `work`, and may tell its parent a line at a time."""

    def __init__(self, work: Callable[[Callable[[str], None]], object]) -> None:
        reader, writer = os.pipe()
        self.pid = os.fork()
        if self.pid:
            os.close(writer)
            self._said = os.fdopen(reader, errors="replace")
            return

        def say(text: str) -> None:
            os.write(writer, os.fsencode(text.replace("\n", " ") + "\n"))

        try:
            work(say)
            say("")
        except BaseException as error:
            say(f"!{reason(error)}")
        finally:
            os._exit(0)

    def hear(self) -> str:
        """Return the child's next line. Raises OSError with what the child has raised."""
        line = self._said.readline() or "!it has died"
        if line.startswith("!"):
            raise OSError(line[1:].strip())
        return line.strip()

    def wait(self) -> None:
        """Stop listening to the child, and wait for its end."""
        self._said.close()
        os.waitpid(self.pid, 0)

    def finish(self) -> None:
        """Wait for a child that says nothing. Raises OSError if its work has failed."""
        try:
            self.hear()
        finally:
            self.wait()


def reason(error: BaseException) -> str:
    """Return an error's cause in words, without Python's number for it."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__
