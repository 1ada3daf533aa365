"""Loads kernel modules, and writes each to a file of its own for the next boot."""

import os

from formup._runner.context import Context, Failure
from formup._runner.hooks.marked_files import MarkedFiles
from formup._runner.hooks.system import System

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict


def run(context: Context, args: "Dict[str, Any]") -> None:
    """Load the modules. If the node lacks one of them, none is loaded."""
    system = System(context)
    unlisted = [name for name in args["modules"] if not os.path.exists("/sys/module/" + name)]
    if not system.is_stand_in:
        for name in [name for name in unlisted if _needs_loading(system, name)]:
            if system.must_mend("%s is not loaded" % name):
                system.run("load " + name, "modprobe", "--", name)
                if _needs_loading(system, name):
                    remedy = "look for an 'install' line in /etc/modprobe.d"
                    raise Failure("modprobe has not loaded %s; %s" % (name, remedy))
    elif unlisted:
        context.not_rehearsed("loading " + ", ".join(unlisted))
    files = {"formup-%s.conf" % name: name + "\n" for name in args["modules"]}
    MarkedFiles(system, args["owner"]).keep_only("/etc/modules-load.d", files)
    system.conclude()


def _needs_loading(system: System, name: str) -> bool:
    """Ask modprobe, since /sys/module lists neither aliases nor all that is built in."""
    answer = system.ask("modprobe", "--dry-run", "--verbose", "--", name)
    if answer.code:
        raise answer.failure("load " + name)
    return bool(answer.output.strip())
