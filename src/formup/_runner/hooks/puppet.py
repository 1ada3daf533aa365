"""Applies a Puppet manifest, without a server."""

import json
import os
import re

from formup._runner import disk
from formup._runner.context import Context, Failure
from formup._runner.hooks import tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

    Map = Dict[str, Any]

_CHANGED, _FAILED = 2, 4  # bits of a detailed exit code
_EVENT = re.compile(r"Notice: /(?:Stage\[main\]/)?(.*?\])(?:/\w+)?: ")


class _Console:
    """Passes Puppet's output on, and notes its events and errors."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._rest = {False: b"", True: b""}
        self.events: "List[str]" = []
        self.errors: "List[str]" = []

    def __call__(self, data: bytes, is_error: bool) -> None:
        self._context.show(data, is_error)
        *lines, rest = (self._rest[is_error] + data).split(b"\n")
        self._rest[is_error] = rest[:4096]
        for line in (line.decode("utf-8", "replace") for line in lines):
            event = _EVENT.match(line)
            if event and (line.endswith("(noop)") or not self._context.dry):
                self.events.append(event.group(1))
            elif line.startswith("Error: "):
                self.errors.append(line[7:])


def run(context: Context, args: "Map") -> None:
    """Apply the manifest, and report whether it has changed anything."""
    with tool.Tool(context, "puppet", "puppet-agent") as puppet:
        console = _Console(context)
        code = puppet.run(_arguments(context, puppet, args), {}, console)
        if code not in (0, _CHANGED):
            of_resource = [error for error in console.errors if error.startswith("/")]
            why = next(iter(of_resource + console.errors), "exit code %d" % code)
            what = "a Puppet resource failed" if code in (_FAILED, _FAILED | _CHANGED) else "Puppet"
            raise Failure("%s: %s" % (what, tool.one_line(why)), code)
        changes = [(event, event) for event in console.events]
        if not context.dry:
            # The exit code decides. The events only tell whether it was just the outputs.
            changes = (changes or [("", "")]) if code == _CHANGED else []
        puppet.conclude(changes)


def _arguments(context: Context, puppet: tool.Tool, args: "Map") -> "List[str]":
    words = ["apply", "--detailed-exitcodes", "--color=false"]
    if context.dry:
        words.append("--noop")
    # Facts from a file keep their types, and have no limit of size.
    facts = puppet.write("facts/formup.json", json.dumps(dict(args["facts"], **puppet.variables())))
    words += ["--pluginfactdest", os.path.dirname(facts)]
    modules = [tool.bundled_path(context, digest) for digest in args.get("modules", ())]
    if modules or args.get("modulepath"):
        words += ["--modulepath", ":".join(modules + args["modulepath"])]
    levels = _levels(puppet, args)
    if levels:
        words += ["--hiera_config", puppet.write("hiera.yaml", {"version": 5, "hierarchy": levels})]
    words += args.get("options", [])
    if "text" in args:
        return [*words, puppet.write("manifest.pp", args["text"])]
    return [*words, tool.bundled_path(context, args["parcel"], args["manifest"])]


def _levels(puppet: tool.Tool, args: "Map") -> "List[Map]":
    levels = []
    if args.get("data"):
        path = puppet.write("inputs.json", json.dumps(args["data"]))
        levels.append({"name": "inputs", "data_hash": "json_data", "path": path})
    for directory in args.get("hiera", ()):
        text = disk.read((directory + "/hiera.yaml").encode())
        if not text:
            message = (
                "the Hiera data in %s is gone or another user's; try 'sudo', or apply --repair"
            )
            raise Failure(message % directory)
        for level in json.loads(text)["hierarchy"]:
            datadir = os.path.join(os.getcwdb().decode(), directory, level["datadir"])
            levels.append(dict(level, name="%s: %s" % (directory, level["name"]), datadir=datadir))
    return levels
