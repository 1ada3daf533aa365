"""Removes files that were shipped for tasks which no longer need them."""

import os

from formup._runner import disk
from formup._runner.context import Context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, List


def run(context: Context, args: "Dict[str, List[str]]") -> None:
    """Remove each of `names`: a path in the work directory, a claim, or a bundle's digest."""
    for path in (name.encode() for name in args["names"] if "/" in name):
        if os.path.lexists(path):
            disk.remove(path)
    bundles = context.spool.bundles()
    bundles.drop([name for name in args["names"] if "/" not in name])
    # Salt keeps copies of the files and the custom modules that it has used.
    cache = context.spool.kept_file("salt") + b"/var/cache/salt/minion/"
    for name in [b"files"] if context.spool.bundle_claims() else [b"files", b"extmods"]:
        if os.path.lexists(cache + name):
            disk.remove(cache + name)
