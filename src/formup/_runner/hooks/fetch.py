"""Finds that the files to fetch can be read. The controller then asks the runner for them."""

import os

from formup._runner import disk
from formup._runner.context import Context, Failure
from formup._runner.downloads import open_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict


def run(context: Context, args: "Dict[str, Any]") -> None:
    """Raise Failure unless every source is a file that this user can read. It changes nothing.

    Where only missing copies matter, the node need no longer have the files of the others.
    """
    if context.dry or args.get("only_missing"):
        return
    for path in args["sources"]:
        try:
            os.close(open_file(path))
        except OSError as error:
            remedy = "; give the task 'sudo'" if isinstance(error, PermissionError) else ""
            if isinstance(error, FileNotFoundError):
                remedy = "; in 'fetch', the path on the node comes second, and is no pattern"
            raise Failure("cannot fetch %s%s" % (disk.describe(error), remedy)) from None
