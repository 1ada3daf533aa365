"""Chooses the shell for a script without a shebang, so that a failure in a pipe is a failure."""

import os

from formup._runner import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, List, Optional, Tuple

SH = b"/bin/sh"
# Without --norc, bash would read ~/.bashrc because it finds itself under sshd.
BASH_OPTIONS = [b"--norc", b"--posix"]
# Makes bash's `echo` mean what dash's does. With `xpg_echo` alone, `echo -n` would print "-n".
DASH_ECHO = (
    b"shopt -s xpg_echo; echo() { { local - && set +x || :; } 2>/dev/null; local IFS=' ';"
    b' if [ "${1-}" = -n ]; then shift; builtin printf %b "$*"; else builtin echo "$@"; fi; }'
)
BROKEN_PIPE = 141
PIPE_ADVICE = (
    "a command wrote to a pipe whose reader had ended, as `head` and `grep -q` do early;"
    " let the reader take it all (`grep X >/dev/null`, `sed -n 1p`),"
    " or put `set +o pipefail` before it"
)
NO_PIPEFAIL = (
    "the script has a '|', but a failure in a pipe would go unseen: the node's sh has no pipefail,"
    " and there is no bash; install bash, or accept that with the first line '#!/bin/sh -e'"
)
_PROBE = b'echo "\\t,${BASH_VERSION:+bash}"; set -o pipefail'

_probed: "Dict[Tuple[int, ...], Tuple[bool, bytes]]" = {}  # by the inode of /bin/sh


class Shell:
    """A shell's command line, and the commands that it must run before a script."""

    def __init__(self, argv: "List[bytes]", setup: "List[bytes]", is_bash: bool) -> None:
        self.argv = argv
        self.setup = setup
        self.is_bash = is_bash


PLAIN = Shell([SH], [], False)


def with_pipefail() -> "Optional[Shell]":
    """Return the node's sh if it has pipefail, or else bash, or else None.

    The choice is made for each script, since a task may install or upgrade either.
    """
    status = os.stat(SH)
    key = (status.st_dev, status.st_ino, status.st_ctime_ns)
    if key not in _probed:
        _probed[key] = _probe_sh()
    has_pipefail, printed = _probed[key]
    if has_pipefail:
        return Shell([SH, b"-o", b"pipefail"], [], b",bash" in printed)
    bash = _find_bash()
    if not bash:
        return None
    echo = [DASH_ECHO] if printed.startswith(b"\t") else []
    return Shell([bash, *BASH_OPTIONS, b"-o", b"pipefail"], echo, True)


def may_have_pipe(source: bytes) -> bool:
    """Return whether a script may have a pipe. A `|` in quotes counts, as it may be evaluated."""
    return b"|" in source.replace(b"||", b"")


def _probe_sh() -> "Tuple[bool, bytes]":
    """Return whether sh has pipefail, and output that shows its `echo` and if it is bash."""
    reader, writer = os.pipe()
    with open(reader, "rb") as output:
        try:
            pid = processes.spawn([SH, b"-c", _PROBE], {}, (0, writer, writer))
        finally:
            os.close(writer)
        printed = output.read()
    return processes.wait(pid) == 0, printed


def _find_bash() -> "Optional[bytes]":
    for directory in [b"/bin", b"/usr/bin", *os.environb.get(b"PATH", b"").split(b":")]:
        if directory.startswith(b"/") and os.access(directory + b"/bash", os.X_OK):
            return directory + b"/bash"
    return None
