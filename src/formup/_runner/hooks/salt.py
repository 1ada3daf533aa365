"""Applies Salt states, without a master."""

import json
import os
import re

from formup._runner.context import Context, Failure
from formup._runner.hooks import salt_guard, tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Tuple

    Map = Dict[str, Any]


def run(context: Context, args: "Map") -> None:
    """Apply the states, and report their changes and outputs. Raises Failure if one fails."""
    with tool.Tool(context, "salt-call", "salt-minion") as salt:
        # Salt counts on its cache, its backups and its grains from one run to the next.
        home = context.spool.kept_file("salt")
        os.makedirs(home, 0o700, exist_ok=True)
        _forget(home)
        config = salt.write("minion", _config(context, salt, args, home.decode()))
        os.symlink(config.encode(), home + b"/minion")
        try:
            if args.get("guard", {}).get("tries") and not context.dry:
                # A dry run shows whether what needs a master is reached, before anything acts.
                changed = context.changed
                _apply(salt, home, _call(args, is_dry=True), lambda data, is_error: None)
                context.changed = changed
                _refuse_master(salt, _planned(salt.read("reply"), args["guard"]["spared"]))
            code = _apply(salt, home, _call(args, is_dry=context.dry), None)
        finally:
            _forget(home)
        _refuse_master(salt, [])
        _refuse_other_grains(salt.read("reply"), args.get("assumed_grains", {}))
        states = _states(salt.read("reply"), code)
        failed, changes = [], []
        for key, state in states:
            label = _label(key, state)
            _show(context, label, state)
            if state["result"] is False or (state["result"] is None and not context.dry):
                failed.append((label, state.get("comment")))
            elif state.get("changes") or state["result"] is None:
                changes.append((label, str(state.get("name"))))
            _give_outputs(context, key, state)
        if failed:
            label, why = failed[0]
            raise Failure("Salt state %s failed: %s" % (label, tool.one_line(why)), code or None)
        if code:
            raise Failure("Salt failed with exit code %d" % code, code)
        salt.conclude(changes)


def _apply(salt: tool.Tool, home: bytes, call: "List[str]", sink: "Any") -> int:
    """Run salt-call, which writes the file `reply`, and return its exit code."""
    words = ["--local", "--config-dir", home.decode(), "--retcode-passthrough", "--out=json"]
    words += ["--out-file", salt.write("reply", ""), "--log-level=warning"]
    return salt.run(words + call, {}, sink)


def _planned(reply: str, spared: "List[str]") -> "List[str]":
    """Return the functions that a dry run names, though it may not have called them."""
    try:
        states = _states(reply, 0)
    except Failure:
        return []  # The real run tells why.
    calls = []
    for key, state in states:
        module, function = key.split("_|-")[0], key.split("_|-")[-1]
        calls.append("states %s.%s" % (module, function))
        if module == "module":
            words = re.findall(r"\w+\.\w+", "%s %s" % (state.get("name"), state.get("comment")))
            calls += ["modules " + word for word in words]
    return [call for call in calls if call.replace(" ", "/").partition(".")[0] not in spared]


def _refuse_master(salt: tool.Tool, planned: "List[str]") -> None:
    """Raise Failure if Salt has come to a function that needs a master, or plans to."""
    for call in salt.read("refused").splitlines() + planned:
        kind, _, function = call.partition(" ")
        remedy = salt_guard.remedy_for(kind, function)
        if remedy:
            raise Failure("%s; %s" % (salt_guard.PROBLEM % function, remedy))


def _refuse_other_grains(reply: str, assumed: "Map") -> None:
    """Raise Failure if the pillar was chosen by a fact that differs from Salt's grain."""
    for name, value in assumed.items():
        if "'formup-assumed-%s'" % name in reply:
            raise Failure(
                "the pillar is that for the %s '%s', and Salt finds another; apply with --refresh,"
                " or set that grain under 'config: {grains: ...}'" % (name, value)
            )


def _forget(home: bytes) -> None:
    """Remove Salt's config, its log and the caches that hold the pillar, which may be secret."""
    caches = (b"highstate.cache.p", b"highstate.p", b"sls.p")
    cached = (b"var/cache/salt/minion/" + name for name in caches)
    for name in (b"minion", b"var/log/salt/minion", *cached):
        if os.path.lexists(home + b"/" + name):
            os.unlink(home + b"/" + name)


def _pillar_roots(context: Context, salt: tool.Tool, args: "Map") -> "Map":
    """Write the pillar's files, and return their roots. A later environment wins."""
    # A dry run that an earlier formup has stored names whole bundles.
    base = [tool.bundled_path(context, digest) for digest in args.get("pillars", ())]
    for path, text in args.get("pillar_files", {}).items():
        salt.write("own/" + path, text)
        base = [salt.path("own")]
    # The shebang keeps Jinja away from the values.
    texts = {"formup": "#!json\n" + json.dumps(dict(args["pillar"], **salt.variables()))}
    for name, value in args.get("assumed_grains", {}).items():
        # Salt applies no state if a pillar fails to render, as this does on another machine.
        test = "grains.get(%s) != %s" % (json.dumps(name), json.dumps(value))
        texts["formup-assumed-" + name] = (
            "#!jinja|yaml\n{%% if %s %%}{{ 1 / 0 }}{%% endif %%}" % test
        )
    for name, text in texts.items():
        salt.write("pillar/%s.sls" % name, text)
    salt.write("pillar/top.sls", {"formup": {"*": list(texts)}})
    return {"base": base, "formup": [salt.path("pillar")]}


def _config(context: Context, salt: tool.Tool, args: "Map", home: str) -> "Map":
    roots = [tool.bundled_path(context, digest) for digest in args.get("trees", ())]
    if "text" in args:
        roots.append(os.path.dirname(salt.write("states/%s.sls" % args["states"][0], args["text"])))
    config: "Map" = {
        "id": context.spool.node,
        "master": "127.0.0.1",
        # Both ask the network, and can take many seconds.
        "metadata_server_grains": False,
        "enable_fqdns_grains": False,
    }
    config.update(args.get("config", {}))
    if "guard" in args:
        for path, text in salt_guard.stand_ins(
            salt.path("refused"), args["guard"]["spared"]
        ).items():
            salt.write("guard/" + path, text)
        config["module_dirs"] = [salt.path("guard"), *config.get("module_dirs", ())]
    return dict(
        config,
        file_client="local",
        root_dir=home,
        grains=dict({"roles": args.get("roles", [])}, **(config.get("grains") or {})),
        file_roots={"base": roots},
        pillar_roots=_pillar_roots(context, salt, args),
    )


def _call(args: "Map", is_dry: bool) -> "List[str]":
    words = ["state.apply"]
    if args["states"]:
        words.append(json.dumps(args["states"]))
        if args.get("sync"):
            words.append("sync_mods=all")
    if args.get("exclude"):
        words.append("exclude=" + json.dumps(args["exclude"]))
    return [*words, "test=True"] if is_dry else words


def _states(text: str, code: int) -> "List[Tuple[str, Map]]":
    """Return the results of the states in the order in which they ran, or raise Failure.

    Salt answers a failure to render or compile with text, a list of texts or `false`.
    """
    try:
        reply = json.loads(text)["local"]
    except (ValueError, KeyError, TypeError):
        reply = text or "nothing (exit code %d)" % code
    if isinstance(reply, dict) and all(
        isinstance(state, dict) and "result" in state for state in reply.values()
    ):
        return sorted(reply.items(), key=lambda item: item[1].get("__run_num__", 0))
    words = " ".join(map(str, reply)) if isinstance(reply, list) else reply
    raise Failure("Salt ran no state, and answered: " + tool.one_line(words), code or None)


def _label(key: str, state: "Map") -> str:
    parts = key.split("_|-")
    name = state.get("__id__") or parts[min(1, len(parts) - 1)]
    return "'%s' (%s.%s)" % (name, parts[0], parts[-1])


def _show(context: Context, label: str, state: "Map") -> None:
    failed = state["result"] is False
    changes = state.get("changes")
    verdict = "changed" if changes else "ok"
    if failed or state["result"] is None:
        verdict = "failed" if failed else "would change"
    lines = ["%s: %s: %s" % (verdict, label, state.get("comment"))]
    if isinstance(changes, dict):
        for name, value in sorted(changes.items()):
            lines += ["    %s: %s" % (name, line) for line in str(value).splitlines()]
    context.show("".join(line + "\n" for line in lines).encode("utf-8", "replace"), failed)


def _give_outputs(context: Context, key: str, state: "Map") -> None:
    context.output(key, json.dumps(state))
    changes = state.get("changes")
    if isinstance(changes, dict) and "stdout" in changes:
        context.output(str(state.get("__id__")), str(changes["stdout"]))
