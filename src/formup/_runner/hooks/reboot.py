"""Restarts the node. It is done when the boot id has changed, and the boot has ended."""

import os
import time

from formup._runner.context import Context, Failure
from formup._runner.processes import boot_id
from formup._runner.shells import BROKEN_PIPE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

_PATIENCE = 30


def run(context: Context, args: "Dict[str, Any]") -> None:
    """Run the script that restarts the node, and wait to be ended by the restart."""
    before = boot_id()
    if not before:
        raise Failure("this system has no boot id, so a restart could not be told")
    context.changed = True
    context.note(before)
    try:
        context.script(args["script"])
    except Failure as failure:
        # The shutdown itself may kill the command.
        if not failure.exit_code or failure.exit_code <= 128:
            raise
        if failure.exit_code == BROKEN_PIPE:
            # The script may just as well have ended before it came to the restart.
            try:
                resume(context, before)
            except Failure as late:
                raise Failure("%s, after %s" % (late, failure), BROKEN_PIPE) from None
    resume(context, before)


def resume(context: Context, before: str) -> None:
    """Return once a boot after the one `before` has ended. Raises Failure at the deadline."""
    while boot_id() in (before, ""):
        if context.time_left <= 0:
            raise Failure("the node did not restart in time: its boot id is the same")
        time.sleep(0.1)
    # A rehearsal's stand-in would boot its systemd only to be asked.
    if os.path.isdir("/run/systemd/system") and not os.path.exists("/run/formup/asleep"):
        _wait_for_systemd(context)


def _wait_for_systemd(context: Context) -> None:
    """Wait until systemd has started what it starts at a boot, which sshd is only a part of."""
    jobs = ""
    while _systemctl("is-system-running") in ("initializing", "starting"):
        rows = [line.split() for line in _systemctl("list-jobs").splitlines()]
        running = ", ".join(sorted(row[1] for row in rows if row[3:] == ["running"]))
        if running and running != jobs:
            jobs = running
            context.log(("formup: the boot waits for %s\n" % jobs).encode())
        if context.time_left <= 0:
            message = "the node has restarted, but its boot has not ended in time: it waits for "
            raise Failure(message + (jobs or "systemd"))
        time.sleep(0.2)


def _systemctl(verb: str) -> str:
    """Return what systemctl prints, whatever its exit code. No answer counts as "starting"."""
    import subprocess

    try:
        argv = ["systemctl", "--no-legend", "--full", verb]
        printed = subprocess.run(argv, stdout=subprocess.PIPE, timeout=_PATIENCE).stdout
    except subprocess.TimeoutExpired:
        return "starting"
    except OSError:
        return ""
    return printed.decode("utf-8", "replace").strip()
