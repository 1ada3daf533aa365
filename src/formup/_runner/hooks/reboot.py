"""Restarts the node. It is done when a runner finds that the boot id has changed."""

import time

from formup._runner.context import Context, Failure
from formup._runner.processes import boot_id
from formup._runner.shells import BROKEN_PIPE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict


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
    """Return once the boot id is another than `before`. Raises Failure at the deadline."""
    while boot_id() in (before, ""):
        if context.time_left <= 0:
            raise Failure("the node did not restart in time: its boot id is the same")
        time.sleep(0.1)
