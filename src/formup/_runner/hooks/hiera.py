"""Makes a directory of Hiera data hold these files, and no others."""

import os

from formup._runner import disk
from formup._runner.context import Context
from formup._runner.hooks import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterator


def run(context: Context, args: "Dict[str, Any]") -> None:
    """Write the data, remove all else in its directory, and report the path of its hiera.yaml."""
    if args.get("script"):
        context.script(args["script"])
    directory = args["directory"].encode()
    wanted = {entry["path"].encode(): entry["kind"] for entry in args["files"]}
    strays = [
        {"path": path.decode("utf-8", "replace"), "kind": "absent"}
        for path in _strays(directory, wanted)
        if path != directory + b"/withheld"
    ]
    files.run(context, dict(args, files=strays + args["files"]))
    if not wanted and os.path.isdir(directory):
        disk.remove(directory)
    elif wanted and not context.dry:
        # By these names Puppet's hook tells if the node needs a file that it was not given.
        with os.fdopen(disk.create(directory + b"/withheld"), "wb") as file:
            file.write("\n".join(args.get("withheld", ())).encode())
    context.output("config", os.path.abspath(directory).decode() + "/hiera.yaml")


def _strays(directory: bytes, wanted: "Dict[bytes, str]") -> "Iterator[bytes]":
    """Yield each file or link that is not wanted, and whatever is wanted as another kind."""
    entries = list(os.scandir(directory)) if os.path.isdir(directory) else []
    for found in entries:
        kind = "link" if found.is_symlink() else "directory" if found.is_dir() else "file"
        if wanted.get(found.path, "directory") != kind:
            yield found.path
        elif kind == "directory":
            yield from _strays(found.path, wanted)
