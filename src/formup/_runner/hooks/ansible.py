"""Runs a playbook on this node alone."""

import json
import os

from formup._runner.context import Context, Failure
from formup._runner.hooks import tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

    Map = Dict[str, Any]

# The screen's format is the user's to choose, so the results come through a plugin.
_CALLBACK = """\
import json, os
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "formup"
    report = {"changed": [], "failed": [], "plays": 0, "unmatched": 0, "tasks": 0}

    def v2_playbook_on_task_start(self, task, is_conditional):
        self.report["tasks"] += "always" not in task.tags

    def v2_playbook_on_play_start(self, play):
        self.report["plays"] += 1

    def v2_playbook_on_no_hosts_matched(self):
        self.report["unmatched"] += 1

    def v2_runner_on_ok(self, result):
        facts = result._result
        for item in facts.get("results") or [facts]:
            item = item if hasattr(item, "get") else facts
            if facts.get("changed") and item.get("changed", True):
                path = item.get("dest") or item.get("path") or result._task.args.get("dest")
                self.report["changed"].append([result._task.get_name(), str(path)])

    def v2_runner_on_failed(self, result, ignore_errors=False):
        if result._result.get("changed"):
            self.report["changed"].append([result._task.get_name(), ""])
        if not ignore_errors:
            items = [i for i in result._result.get("results") or () if hasattr(i, "get")]
            facts = next((item for item in items if item.get("failed")), result._result)
            why = facts.get("msg") or facts.get("reason")
            self.report["failed"].append([result._task.get_name(), why])

    v2_runner_on_unreachable = v2_runner_on_failed

    def v2_playbook_on_stats(self, stats):
        self.report["stats"] = {k: v for of in stats.custom.values() for k, v in of.items()}
        with open(os.path.join(os.path.dirname(__file__), "report"), "w") as file:
            json.dump(self.report, file, default=str)
"""


def run(context: Context, args: "Map") -> None:
    """Run the playbook, and report its changes and outputs. Raises Failure if a task fails."""
    with tool.Tool(context, "ansible-playbook", "ansible-core") as ansible:
        code = ansible.run(_arguments(context, ansible, args), _environment(context, ansible, args))
        text = ansible.read("plugins/report")
        if not text:
            raise Failure("Ansible ran no play to its end (exit code %d)" % code, code or None)
        report = json.loads(text)
        if code and not report["failed"]:
            raise Failure("Ansible failed with exit code %d" % code, code)
        if code:
            # The one before the last may be the cause, which a rescue has only passed on.
            failed = report["failed"][-2:]
            last = ["'%s' failed: %s" % (name, tool.one_line(why or "")) for name, why in failed]
            raise Failure("Ansible task " + "; before it, ".join(reversed(last)), code)
        if "hosts" in args and report["plays"] and report["plays"] == report["unmatched"]:
            message = "no play is for this node; give a play 'hosts' that are among: %s"
            raise Failure(message % ", ".join(["all", context.spool.node, *_groups(context, args)]))
        if not report["tasks"] and any(w.startswith("--tags") for w in args.get("options", ())):
            context.remark = "no task has one of its tags"
        for name, value in report["stats"].items():
            context.output(name, value if isinstance(value, str) else json.dumps(value))
        ansible.conclude([("'%s'" % name, path) for name, path in report["changed"]])


def _groups(context: Context, args: "Map") -> "List[str]":
    return [name for name, hosts in args.get("groups", {}).items() if context.spool.node in hosts]


def _arguments(context: Context, ansible: tool.Tool, args: "Map") -> "List[str]":
    variables = dict(args["variables"], **ansible.variables())
    words = ["--extra-vars", "@" + ansible.write("variables.yml", _yaml(variables, True))]
    if "inventory" in args:
        words += ["--inventory", args["inventory"]]
    else:
        inventory = _yaml(_inventory(context.spool.node, args), False)
        words += ["--inventory", ansible.write("inventory/hosts.yml", inventory)]
        for name, given in args["beside"].items():
            ansible.write(
                "inventory/" + name, given if isinstance(given, str) else _yaml(given, False)
            )
        words += ["--limit", context.spool.node + ",localhost"]
    if args.get("vault_password"):
        words += ["--vault-password-file", ansible.write("vault", args["vault_password"])]
    if context.dry:
        words.append("--check")
    words += args.get("options", [])
    if "text" in args:
        return [*words, ansible.write("playbook.yml", args["text"])]
    return [*words, tool.bundled_path(context, args["parcel"], args["playbook"])]


def _inventory(node: str, args: "Map") -> "Map":
    hosts = dict(args["hosts"])
    hosts[node] = dict(hosts[node], ansible_connection="local")
    groups: "Map" = {
        name: {"hosts": dict.fromkeys(nodes)} for name, nodes in args["groups"].items()
    }
    groups["all"] = {"hosts": hosts, "vars": {}}
    # A play for localhost is about this node too. Other hosts must not inherit its data, though.
    if len(hosts) == 1:
        groups["all"]["vars"] = {k: v for k, v in hosts[node].items() if k[:8] != "ansible_"}
    for name, variables in args["group_vars"].items():
        groups.setdefault(name, {}).setdefault("vars", {}).update(variables)
    return groups


def _environment(context: Context, ansible: tool.Tool, args: "Map") -> "Dict[str, str]":
    plugins = [os.path.dirname(ansible.write("plugins/formup.py", _CALLBACK))]
    plugins += [
        tool.bundled_path(context, args["parcel"], path) for path in args.get("plugins", ())
    ]
    plugins += filter(None, [context.variable("ANSIBLE_CALLBACK_PLUGINS")])
    defaults = {
        "ANSIBLE_PYTHON_INTERPRETER": "auto_silent",
        "ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS": "ignore",
        "ANSIBLE_RETRY_FILES_ENABLED": "false",
    }
    if "config" in args:
        defaults["ANSIBLE_CONFIG"] = tool.bundled_path(context, args["parcel"], args["config"])
    env = {name: context.variable(name) or value for name, value in defaults.items()}
    return dict(env, ANSIBLE_CALLBACK_PLUGINS=":".join(plugins))


def _yaml(value: "Any", final: bool) -> str:
    """Write a value as YAML.

    If it is `final`, its texts are tagged so that Ansible takes none for a template, which JSON
    cannot say.
    """
    if isinstance(value, str):
        text = '"%s"' % value.encode("unicode_escape").decode().replace('"', '\\"')
        return "!unsafe " + text if final and ("{" in value or "#jinja2" in value) else text
    if isinstance(value, list):
        return "[%s]" % ", ".join(_yaml(item, final) for item in value)
    if isinstance(value, dict) and list(value) == ["__ansible_unsafe"]:
        return _yaml(value["__ansible_unsafe"], True)
    if isinstance(value, dict) and list(value) == ["__ansible_vault"]:
        return "!vault " + _yaml(value["__ansible_vault"], False)
    if isinstance(value, dict):
        pairs = ("? %s : %s" % (_yaml(k, final), _yaml(v, final)) for k, v in value.items())
        return "{%s}" % ",\n".join(pairs)
    return json.dumps(value)
