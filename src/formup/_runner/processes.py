"""Starts, recognises and ends process groups."""

import os
import time

from formup._runner import spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signal
    from typing import Dict, List, Sequence
else:
    import _signal as signal  # `signal` would import `enum`

GRACE = 3.0
# Python ignores these, and a child would inherit that.
_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ)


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


def wait(pid: int) -> int:
    """The exit code, or the negated number of the signal that ended the process."""
    status = os.waitpid(pid, 0)[1]
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def boot_id() -> str:
    return spool.read(b"/proc/sys/kernel/random/boot_id")


def birth(pid: int) -> str:
    """Tells a living process from any other with its id. Empty if there is none."""
    fields = spool.read(b"/proc/%d/stat" % pid).rpartition(")")[2].split()
    return boot_id() + " " + fields[19] if fields and fields[0] != "Z" else ""


def signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def finish_group(group: int, asked_at: float) -> None:
    """Kill what is left of a group once its time to end on SIGTERM is over."""
    while signal_group(group, 0) and time.monotonic() < asked_at + GRACE:
        time.sleep(0.05)
    signal_group(group, signal.SIGKILL)
