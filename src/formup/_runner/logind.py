"""Takes the runner out of a login session whose processes logind would kill at its end.

With `KillUserProcesses=yes`, logind stops the session's cgroup, which `setsid` does not leave. Root
can move to a scope of the system's. Any other user can move to a scope of their own service
manager, which outlives their logins only if they are lingering.
"""

import marshal
import os
import pwd
import sys

from formup._runner import disk, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, List, Optional

_PATIENCE = 10.0
_ASK_SETTINGS = (
    "busctl get-property org.freedesktop.login1 /org/freedesktop/login1"
    " org.freedesktop.login1.Manager KillUserProcesses KillOnlyUsers KillExcludeUsers"
)
# These are a session's settings. Before systemd 253, a scope has no policy for lack of memory.
_PROPERTIES = (["-pTasksMax=infinity", "-pOOMPolicy=continue"], ["-pTasksMax=infinity"])
_RESTART = (
    "import marshal,os;file=open(%d,'rb');given=marshal.load(file);file.close();os.wait();"
    "exec(marshal.loads(given[0]['formup._runner.modules']));start(*given)"
)


def leave_session(arguments: "List[Any]") -> str:
    """If this process would end with its login, start it anew in a scope that does not.

    `arguments` are those of `modules.start`. This returns only if the process stays where it is:
    with "" if it is safe there, or else with the name of the user whose session it is in.
    """
    uid = _owner_of_session()
    if uid is None or not _is_killed(user_name(uid)):
        return ""
    is_root = not os.geteuid()
    if is_root or (uid == os.geteuid() and is_lingering(uid)):
        for properties in _PROPERTIES:
            argv = ["systemd-run", "--system" if is_root else "--user", "--scope", "--quiet"]
            argv += ["--description=formup's runner", *properties, "--"]
            # There is no way back from `exec`, so it is tried on another program first.
            if _output([*argv, "true"]) is not None:
                _restart(argv, arguments)
    return user_name(uid) if uid else ""


def enable_lingering() -> bool:
    """Ask logind to let this user linger. Return whether that is granted, and is new."""
    uid = os.geteuid()
    argv = ["loginctl", "--no-ask-password", "enable-linger", str(uid)]
    return not is_lingering(uid) and _output(argv) is not None


def _owner_of_session() -> "Optional[int]":
    """Return the id of the user whose login session this process is in, or None."""
    for line in disk.read(b"/proc/self/cgroup").split("\n"):
        parent, _, unit = line.rpartition("/")
        uid = parent.rpartition("/user-")[2].partition(".slice")[0]
        if unit.startswith("session-") and unit.endswith(".scope") and uid.isdecimal():
            return int(uid)
    return None


def _is_killed(user: str) -> bool:
    """Return whether logind may kill what this user's sessions leave behind.

    Its files do not tell, since each distribution builds it with a default of its own. Root is
    spared while `KillExcludeUsers` is unset, but that looks the same as empty from here.
    """
    lines = (_output(_ASK_SETTINGS.split()) or "").splitlines()
    if len(lines) != 3:
        return False
    # The lines are like `b true` and `as 2 "one" "other"`.
    only, excluded = (line.split('"')[1::2] for line in lines[1:])
    return user not in excluded and (user in only if only else lines[0] == "b true")


def is_lingering(uid: int) -> bool:
    """Return whether a user's service manager runs without a login, from the boot on."""
    return _output(["loginctl", "show-user", "--property=Linger", str(uid)]) == "Linger=yes\n"


def user_name(uid: int) -> str:
    """Return a user's name, or the id of one who has none."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _restart(prefix: "List[str]", arguments: "List[Any]") -> None:
    """Replace this process with a runner under that command. A child hands it the arguments."""
    reader, writer = os.pipe()
    if not os.fork():
        try:
            os.close(reader)
            with os.fdopen(writer, "wb") as pipe:
                marshal.dump(arguments, pipe)
        finally:
            os._exit(0)
    os.set_inheritable(reader, True)
    os.execvp(prefix[0], [*prefix, sys.executable, "-I", "-S", "-c", _RESTART % reader])


def _output(argv: "List[str]") -> "Optional[str]":
    """Return the little that a program prints, or None if it is missing, fails or hangs."""
    null = os.open(os.devnull, os.O_RDWR)
    reader, writer = os.pipe()
    try:
        pid = processes.spawn(list(map(os.fsencode, argv)), dict(os.environb), (null, writer, null))
        code = processes.wait(pid, _PATIENCE)
        if code is None:
            processes.end_group(pid, lambda: None)
        os.set_blocking(reader, False)
        os.write(writer, b"\0")  # So there is something to read.
        return os.read(reader, 1 << 16)[:-1].decode("utf-8", "replace") if code == 0 else None
    except OSError:
        return None
    finally:
        for fd in (null, reader, writer):
            os.close(fd)
