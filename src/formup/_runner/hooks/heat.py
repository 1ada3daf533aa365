"""Runs a Heat deployment through the other hooks, and gives the reply that Heat's agent would.

The last step is the deployment's action, and gives the reply. Any other clears away what an
earlier config has left.
"""

import json
import os
import time

from formup._runner.context import Context, Failure
from formup._runner.disk import describe
from formup._runner.hooks import agent, ansible, containers, files, metadata, puppet, salt, script

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

    Map = Dict[str, Any]

_HOOKS: "Map" = {
    module.__name__.rpartition(".")[2]: module
    for module in (agent, ansible, containers, files, metadata, puppet, salt, script)
}
_PATH = "heat_outputs_path"
_ROOM = (1 << 20) - 1  # for the reply, which is an output


def run(context: Context, args: "Map") -> None:
    """Run the deployment's steps, and report the last one's reply as the output `reply`."""
    time.sleep(args["pause"])
    context.changed = context.plain_sh = True
    reply: "Map" = {}
    try:
        for step in args["steps"]:
            reply = _step(context, step)
    except (Failure, OSError) as error:
        if not args["silent"]:
            raise
        why = describe(error) if isinstance(error, OSError) else error
        context.remark = "it failed (%s), which NO_SIGNAL hides from the stack" % why
    context.changed, context.tap, context.wanted = True, None, ["reply"]
    context.output("reply", _fitted(reply))


def _step(context: Context, step: "Map") -> "Map":
    """Run the hooks of one step, and return the reply: its outputs, and both streams."""
    streams = {False: bytearray(), True: bytearray()}

    def tap(data: bytes, is_error: bool) -> None:
        streams[is_error] += data
        del streams[is_error][:-_ROOM]

    declared = {output["name"]: output for output in step.get("outputs", ())}
    prefix = context.file("heat-" + os.urandom(4).hex()).decode()
    context.tap, context.wanted = tap, [name for name in declared if "/" not in name]
    answer: "Map" = {}
    for call in step["calls"]:
        context.env.update(call.get("env", {}), **{_PATH: prefix})
        for key in set(call["args"]) & {"facts", "variables", "pillar"}:
            call["args"][key][_PATH] = prefix
        try:
            answer = _HOOKS[call["hook"]].run(context, call["args"]) or {}
        finally:
            for name in call.get("env", {}):
                context.env.pop(name, None)
    given = {name: answer[name] for name in declared if name in answer}
    for name in declared:
        given.update(_written(name, "%s.%s" % (prefix, name), chomp=False))
        given.update(_written(name, context.outputs_directory().decode() + "/" + name, chomp=True))
    for name in given:
        if declared[name]["error_output"]:
            raise Failure("it reported %s: %s" % (name, str(given[name]).strip()))
    reply = dict(step.get("earlier", {}), deploy_status_code=0, **given)
    for name, stream in (("deploy_stdout", streams[False]), ("deploy_stderr", streams[True])):
        reply[name] = stream.decode("utf-8", "replace")
    return reply


def _written(name: str, path: str, chomp: bool) -> "Dict[str, str]":
    """Return {name: text} if that file exists. With `chomp`, a final newline is dropped."""
    if not os.path.isfile(path.encode()):
        return {}
    with open(path.encode(), "rb") as file:
        text = file.read(_ROOM).decode("utf-8", "replace")
    return {name: text[:-1] if chomp and text.endswith("\n") else text}


def _fitted(reply: "Map") -> str:
    """Return the reply as JSON that fits in an output.

    Long logs lose their first lines. Whole lines go, so that no secret is cut in two.
    """
    while True:
        text = json.dumps(reply, ensure_ascii=False)
        name = max(("deploy_stdout", "deploy_stderr"), key=lambda name: len(reply.get(name, "")))
        log = reply.get(name, "")
        if len(text.encode("utf-8", "replace")) <= _ROOM or not log:
            return text
        reply[name] = log[len(log) // 8 :].partition("\n")[2]
