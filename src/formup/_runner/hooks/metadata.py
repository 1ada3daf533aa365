"""Keeps the configs that Heat would merge into a node's metadata, in metadata.json."""

import json
import os

from formup._runner import disk
from formup._runner.context import Context, Failure
from formup._runner.hooks import files, tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict


def run(context: Context, args: "Dict[str, Any]") -> None:
    """Store the owner's config, or take it out if `args` has no `name`, and merge all anew."""
    kept = context.spool.kept_file("metadata")
    configs = json.loads(disk.read(kept) or "{}")
    configs.pop(args["owner"], None)
    if "name" in args and isinstance(args["config"], dict):
        configs[args["owner"]] = [args["name"], args["config"]]
    merged: "Any" = {}
    for _, config in sorted(configs.values(), key=lambda pair: str(pair[0])):
        merged = _merged(merged, config)
    entries = [
        {"path": path, "kind": "file", "mode": 0o600, "data": json.dumps(data, indent=2).encode()}
        for path, data in ((kept.decode(), configs), ("metadata.json", merged))
    ]
    files.run(context, {"files": entries})
    program = args.get("applies") and tool.locate(context, "os-apply-config")
    if program:
        code = context.execute([program, b"--metadata", os.path.abspath(b"metadata.json")], {})
        if code:
            raise Failure("os-apply-config ended with exit code %d" % code, code)


def _merged(base: "Any", over: "Any") -> "Any":
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return {**base, **{key: _merged(base.get(key), value) for key, value in over.items()}}
