"""Starts, recognises and ends process groups."""

import os
import time

from formup._runner import disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any, Callable, Dict, List, Optional, Sequence
else:
    import _signal as signal  # `signal` would import `enum`

GRACE = 3.0
_CLOCK_BOOTTIME = 7
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_this_boot: "List[str]" = []
# Python ignores these, and a child would inherit that.
_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ)


def keep_statuses() -> None:
    """Have the kernel keep children's exit statuses, though a parent may have ignored SIGCHLD."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def spawn(argv: "List[bytes]", env: "Dict[bytes, bytes]", stdio: "Sequence[int]") -> int:
    """Start a program as the leader of a new process group."""
    if hasattr(os, "posix_spawnp"):
        actions = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(stdio)]
        return os.posix_spawnp(
            argv[0], argv, env, file_actions=actions, setpgroup=0, setsigdef=_IGNORED
        )
    errors, report = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            os.setpgid(0, 0)
            for target, fd in enumerate(stdio):
                os.dup2(fd, target)
            for number in _IGNORED:
                signal.signal(number, signal.SIG_DFL)
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            os.write(report, bytes([error.errno or 0]))
        finally:
            os._exit(127)
    os.close(report)
    failure = os.read(errors, 1)
    os.close(errors)
    if failure:
        os.waitpid(pid, 0)
        raise OSError(failure[0], os.strerror(failure[0]), argv[0])
    return pid


def wait(pid: int, seconds: float = float("inf")) -> "Optional[int]":
    """Wait for a child, and return its exit code, or the negated number of a fatal signal.

    Return None if it still runs when the time is up.
    """
    deadline, pause = time.monotonic() + seconds, 0.0002
    while True:
        ended, status = os.waitpid(pid, 0 if seconds == float("inf") else os.WNOHANG)
        if ended:
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if time.monotonic() >= deadline:
            return None
        time.sleep(pause)
        pause = min(2 * pause, 0.05)


def drain(pipe: int) -> None:
    """Leave a reader on a pipe that a daemon has kept, for as long as it keeps it."""
    try:
        # The shell leaves at once, so that the reader is nobody's child to be waited for.
        script = b"cd /; exec 3<&0; cat <&3 3<&- &"
        wait(spawn([b"/bin/sh", b"-c", script], {b"PATH": os.defpath.encode()}, (pipe, 1, 2)))
    except OSError:
        pass


def boot_id() -> str:
    """Return the kernel's id for this boot, or "" if it has none."""
    return disk.read(b"/proc/sys/kernel/random/boot_id")


def identity(pid: int) -> "List[Any]":
    """Return what `is_alive` needs to tell a process that has just started from a later one."""
    if not _this_boot:
        _this_boot.append(boot_id())
    ticks = time.clock_gettime(_CLOCK_BOOTTIME) * _TICKS_PER_SECOND if _this_boot[0] else 0
    return [pid, _this_boot[0], int(ticks) + 1]


def is_alive(pid: int, boot: str, started_by: int) -> bool:
    """Return whether the process with this `identity` still runs."""
    fields = disk.read(b"/proc/%d/stat" % pid).rpartition(")")[2].split()
    return bool(fields) and fields[0] != "Z" and boot == boot_id() and int(fields[19]) <= started_by


def end_group(group: int, pause: "Callable[[], object]") -> None:
    """Ask a process group to end, and kill what is left of it when its time is over."""
    deadline = time.monotonic() + GRACE
    _signal_group(group, signal.SIGTERM)
    while time.monotonic() < deadline and _signal_group(group, 0):
        pause()
        _reap(group, 0)
    _signal_group(group, signal.SIGKILL)
    _reap(group, GRACE)


def _reap(pid: int, seconds: float) -> None:
    try:
        wait(pid, seconds)
    except ChildProcessError:
        pass


def _signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True
