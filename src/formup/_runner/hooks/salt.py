"""Applies Salt states, without a master."""

import json
import os

from formup._runner.context import Context, Failure
from formup._runner.hooks import tool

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
        words = ["--local", "--config-dir", home.decode(), "--retcode-passthrough", "--out=json"]
        words += ["--out-file", salt.path("reply"), "--log-level=warning"]
        try:
            code = salt.run(words + _call(context, args), {})
        finally:
            _forget(home)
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


def _forget(home: bytes) -> None:
    """Remove Salt's config and the caches that hold the inputs, which may be secret."""
    cached = (b"highstate.cache.p", b"highstate.p", b"sls.p")
    for name in (b"minion", *(b"var/cache/salt/minion/" + name for name in cached)):
        if os.path.lexists(home + b"/" + name):
            os.unlink(home + b"/" + name)


def _config(context: Context, salt: tool.Tool, args: "Map", home: str) -> "Map":
    roots = [tool.bundled_path(context, digest) for digest in args.get("trees", ())]
    if "text" in args:
        roots.append(os.path.dirname(salt.write("states/%s.sls" % args["states"][0], args["text"])))
    # The shebang keeps Jinja away from the values. A later environment wins over an earlier one.
    pillar = dict(args["pillar"], **salt.variables())
    salt.write("pillar/formup.sls", "#!json\n" + json.dumps(pillar))
    salt.write("pillar/top.sls", {"formup": {"*": ["formup"]}})
    pillars = {"base": [tool.bundled_path(context, digest) for digest in args.get("pillars", ())]}
    config: "Map" = {
        "id": context.spool.node,
        "master": "127.0.0.1",
        # Both ask the network, and can take many seconds.
        "metadata_server_grains": False,
        "enable_fqdns_grains": False,
    }
    config.update(args.get("config", {}))
    return dict(
        config,
        file_client="local",
        root_dir=home,
        grains=dict({"roles": args.get("roles", [])}, **(config.get("grains") or {})),
        file_roots={"base": roots},
        pillar_roots=dict(pillars, formup=[salt.path("pillar")]),
    )


def _call(context: Context, args: "Map") -> "List[str]":
    words = ["state.apply"]
    if args["states"]:
        words.append(json.dumps(args["states"]))
        if args.get("sync"):
            words.append("sync_mods=all")
    if args.get("exclude"):
        words.append("exclude=" + json.dumps(args["exclude"]))
    return [*words, "test=True"] if context.dry else words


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
