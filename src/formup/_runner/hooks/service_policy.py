"""Keeps Debian's packages from starting and stopping their services, through policy-rc.d.

The policy denies only what formup's own apt asks, which it tells by a variable. So one that a crash
leaves behind changes nothing for anybody, and it hands all else to the node's own policy.
"""

import fcntl
import os

from formup._runner import disk
from formup._runner.hooks import marked_files
from formup._runner.hooks.system import System

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import List

_PATH = "/usr/sbin/policy-rc.d"
_SAVED = _PATH + ".before-formup"
_VARIABLE = "FORMUP_PACKAGES_LEAVING"
_SCRIPT = """#!/bin/sh
# formup puts this here while it installs packages with 'start: false'.
if [ -n "$FORMUP_PACKAGES_LEAVING" ]; then
    # Only a package that is being removed may stop its service.
    case $FORMUP_PACKAGES_LEAVING in *" $DPKG_MAINTSCRIPT_PACKAGE "*) ;; *) exit 101 ;; esac
fi
[ ! -x /usr/sbin/policy-rc.d.before-formup ] || exec /usr/sbin/policy-rc.d.before-formup "$@"
# An action in parentheses is outside the runlevel, and is denied where there is no policy too.
case $* in *"("*) exit 101 ;; esac
"""


class Policy:
    """The policy for the length of a `with` block. It is only in force unless services `start`."""

    def __init__(self, system: System, start: bool, leaving: "List[str]") -> None:
        self._system = system
        self._start = start
        self._leaving = [name.partition(":")[0] for name in leaving]
        self._lock = -1

    def __enter__(self) -> None:
        # Another stack's task must not take the policy away in the middle of this one.
        self._lock = os.open(os.path.dirname(_PATH), os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        _restore()
        if not self._start:
            if os.path.lexists(_PATH):
                os.link(_PATH, _SAVED, follow_symlinks=False)
            marked_files.write(_PATH, _SCRIPT.encode(), 0o755)
            # The script looks for a name between spaces.
            self._system.env[_VARIABLE] = " %s " % " ".join(self._leaving or ["-"])

    def __exit__(self, *_: object) -> None:
        self._system.env.pop(_VARIABLE, None)
        try:
            _restore()
        finally:
            os.close(self._lock)


def _restore() -> None:
    """Put the node's own policy back, if formup's is in its place."""
    is_ours = _VARIABLE in disk.read(_PATH.encode())
    if os.path.lexists(_SAVED) and is_ours:
        os.rename(_SAVED, _PATH)
    elif os.path.lexists(_SAVED):
        os.unlink(_SAVED)
    elif is_ours:
        os.unlink(_PATH)
