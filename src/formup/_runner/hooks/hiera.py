"""Makes a directory of Hiera data hold these files, and no others."""

import os

from formup._runner import disk
from formup._runner.context import Context
from formup._runner.hooks import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterator


def run(context: Context, args: "Dict[str, Any]") -> None:
    if args.get("script"):
        context.script(args["script"])
    directory = args["directory"].encode()
    wanted = {entry["path"].encode() for entry in args["files"]}
    strays = [
        {"path": path.decode("utf-8", "replace"), "kind": "absent"}
        for path in _files(directory)
        if path not in wanted
    ]
    files.run(context, dict(args, files=strays + args["files"]))
    if not wanted and os.path.isdir(directory):
        disk.remove(directory)
    context.output("config", os.path.abspath(directory).decode() + "/hiera.yaml")


def _files(directory: bytes) -> "Iterator[bytes]":
    for parent, _, names in os.walk(directory):
        for name in names:
            yield parent + b"/" + name
