"""The programs that a stand-in has in place of the system's, first on its path."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from formup._rehearsal import init

FOLDER = "/run/formup/bin"

_SUDO = (Path(__file__).parent / "programs/sudo.py").read_text()
# The end of process 1 ends all others, and the supervisor starts the stand-in again.
_REBOOT = f"""\
#!/bin/sh
test -e {init.ASLEEP} || exec systemctl start --no-block reboot.target
kill -TERM 1
"""
# Some verbs, such as `enable`, work without systemd.
_SYSTEMCTL = """\
#!/bin/sh
{program} "$@" && exit
status=$?
echo {lack} >&2
exit $status
"""


def python() -> str:
    """Return this machine's Python for stand-ins. Other users may not read formup's own."""
    return shutil.which("python3", path="/usr/bin:/bin:/usr/local/bin") or sys.executable


def install(*, has_image: bool, is_real_root: bool, lack: str) -> None:
    """From inside a stand-in, write those that it needs. `lack` says why systemd cannot boot."""
    scripts = {"reboot": _REBOOT}
    if not (is_real_root and shutil.which("sudo")):
        scripts["sudo"] = f"#!{'/usr/bin/env python3' if has_image else python() + ' -IS'}\n{_SUDO}"
    if lack and init.systemd() and (program := shutil.which("systemctl", path="/usr/bin:/bin")):
        said = shlex.quote(f"formup: this stand-in has not booted: {lack}")
        scripts["systemctl"] = _SYSTEMCTL.format(program=program, lack=said)
    os.mkdir(FOLDER)
    for name, text in scripts.items():
        Path(FOLDER, name).write_text(text)
        Path(FOLDER, name).chmod(0o755)
