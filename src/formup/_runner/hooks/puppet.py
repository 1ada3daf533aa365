"""Applies a Puppet manifest, without a server."""

import json
import os
import re
import shlex

from formup._runner import disk
from formup._runner.context import Context, Failure
from formup._runner.hooks import tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

    Map = Dict[str, Any]

_CHANGED, _FAILED = 2, 4  # bits of a detailed exit code
_EVENT = re.compile(r"Notice: /(?:Stage\[main\]/)?(.*?\])(?:/\w+)?: ")

QUERIES = ("puppetdb_query", "query_nodes", "query_facts", "query_resources")
NEEDS_PUPPETDB = "%s needs PuppetDB, and each node runs Puppet by itself"
WITHOUT_PUPPETDB = (
    "give the task an input from 'roles' or from another task's outputs, as in"
    " \"{{ roles.web.nodes | map(attribute='address') | list }}\", and declare the resources from"
    " that; or if the nodes do have a PuppetDB, add 'puppetdb: true'"
)
# Puppet only warns of an export or a collector that it ignores. The pattern is grep's too.
_IGNORED = "You cannot collect exported resources without storeconfigs"
_PLACES = ("path", "paths", "glob", "globs", "mapped_paths")  # the keys of a level that name files
_CONFIGS = (
    b"/etc/puppetlabs/puppet/puppet.conf",
    b"/etc/puppet/puppet.conf",
    b"~/.puppetlabs/etc/puppet/puppet.conf",
)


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
        if args.get("guard"):
            _refuse_puppetdb(puppet.read("log"))
        _refuse_withheld(console.errors, puppet.path("withheld"))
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


def _guard(puppet: tool.Tool) -> "List[str]":
    """Return the options that stop Puppet once it has compiled, if it has ignored an export."""
    log = puppet.write("log", "")
    own = "\n".join(disk.read(os.path.expanduser(path)) for path in _CONFIGS)
    commands = re.findall(r"(?m)^\s*prerun_command\s*=\s*(.*?)\s*$", own)[-1:]
    # The option hides the node's own command, so the script runs that too.
    lines = ["! grep -q '%s' %s || exit 1" % (_IGNORED, shlex.quote(log))]
    script = puppet.write("prerun", "\n".join(lines + [each.strip("\"'") for each in commands]))
    prerun = "/bin/sh " + shlex.quote(script)
    return ["--logdest", "console", "--logdest", log, "--prerun_command", prerun]


def _refuse_puppetdb(log: str) -> None:
    """Raise Failure if the code has come to something that needs PuppetDB."""
    pattern = r"(?:%s[^(\n]*|Unknown function: '(%s)'\.? *)(?:\(file: (.*?), line: (\d+))?"
    found = re.search(pattern % (_IGNORED, "|".join(QUERIES)), log)
    if found:
        what = found.group(1) or "an exported resource or its collector"
        if found.group(2):
            name = re.sub(r".*/(?:parcels|live)/[^/]+/", "", found.group(2))
            what += " at %s:%s" % (name, found.group(3))
        raise Failure("%s; %s" % (NEEDS_PUPPETDB % what, WITHOUT_PUPPETDB))


def _refuse_withheld(errors: "List[str]", folder: str) -> None:
    """Raise Failure if Hiera has come to a file that was taken for another node's."""
    found = re.search(re.escape(folder) + r"/\d+/[^/]+/([^)\n]+)", "\n".join(errors))
    if found:
        raise Failure(
            "Hiera wants %s, which formup has taken for another node's; give the hiera task the"
            " right value of that level's variable as an input, or list the file under its 'shared'"
            % found.group(1)
        )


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
    if args.get("guard"):
        words += _guard(puppet)
    if "text" in args:
        return [*words, puppet.write("manifest.pp", args["text"])]
    return [*words, tool.bundled_path(context, args["parcel"], args["manifest"])]


def _levels(puppet: tool.Tool, args: "Map") -> "List[Map]":
    levels = []
    if args.get("data"):
        path = puppet.write("inputs.json", json.dumps(args["data"]))
        levels.append({"name": "inputs", "data_hash": "json_data", "path": path})
    for number, directory in enumerate(args.get("hiera", ())):
        text = disk.read((directory + "/hiera.yaml").encode())
        if not text:
            message = (
                "the Hiera data in %s is gone or another user's; try 'sudo', or apply --repair"
            )
            raise Failure(message % directory)
        # In place of each file that is withheld there is one that fails whoever reads it.
        traps, withheld = "withheld/%d/" % number, disk.read((directory + "/withheld").encode())
        for path in filter(None, withheld.split("\n")):
            puppet.write(traps + path, "[")
        for level in json.loads(text)["hierarchy"]:
            places = {key: level[key] for key in _PLACES if key in level}
            if withheld and places and not os.path.isabs(level["datadir"]):
                trap = {"data_hash": "yaml_data", "datadir": puppet.path(traps + level["datadir"])}
                levels.append(dict(trap, name="withheld %d" % len(levels), **places))
            datadir = os.path.join(os.getcwdb().decode(), directory, level["datadir"])
            levels.append(dict(level, name="%s: %s" % (directory, level["name"]), datadir=datadir))
    return levels
