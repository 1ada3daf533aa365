"""Learns from a run of Ansible what it has changed, what has failed, and its outputs."""

import json
import os

from formup._runner.context import Context, Failure
from formup._runner.hooks import tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterable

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

    def _about(self, result, detail):
        return [result._task.get_name(), detail, result._host.get_name()]

    def v2_runner_on_ok(self, result):
        facts = result._result
        for item in facts.get("results") or [facts]:
            item = item if hasattr(item, "get") else facts
            if facts.get("changed") and item.get("changed", True):
                path = item.get("dest") or item.get("path") or result._task.args.get("dest")
                self.report["changed"].append(self._about(result, str(path)))

    def v2_runner_on_failed(self, result, ignore_errors=False):
        if result._result.get("changed"):
            self.report["changed"].append(self._about(result, ""))
        if not ignore_errors:
            items = [i for i in result._result.get("results") or () if hasattr(i, "get")]
            bad = [item for item in items if item.get("unreachable") or item.get("failed")]
            facts = max(bad, key=lambda item: "unreachable" in item, default=result._result)
            why = facts.get("msg") or facts.get("reason")
            self.report["failed"].append(self._about(result, why))

    def v2_runner_on_unreachable(self, result):
        self.v2_runner_on_failed(result, result._task.ignore_unreachable)

    def v2_playbook_on_stats(self, stats):
        self.report["stats"] = {k: v for of in stats.custom.values() for k, v in of.items()}
        with open(os.path.join(os.path.dirname(__file__), "report"), "w") as file:
            json.dump(self.report, file, default=str)
"""


def install_callback(ansible: tool.Tool) -> str:
    """Write the plug-in that makes the report, and return the directory that it is in."""
    return os.path.dirname(ansible.write("plugins/formup.py", _CALLBACK))


def read_report(context: Context, ansible: tool.Tool, code: int) -> "Map":
    """Return the report of a run that has ended with `code`. Raises Failure if the run failed."""
    text = ansible.read("plugins/report")
    if not text:
        raise Failure("Ansible ran no play to its end (exit code %d)" % code, code or None)
    report: "Map" = json.loads(text)
    if code and not report["failed"]:
        raise Failure("Ansible failed with exit code %d" % code, code)
    if code:
        # The one before the last may be the cause, which a rescue has only passed on.
        failed = report["failed"][-2:]
        last = [
            "'%s' failed%s: %s" % (name, _on(context, host), tool.one_line(why or ""))
            for name, why, host in failed
        ]
        raise Failure("Ansible task " + "; before it, ".join(reversed(last)), code)
    return report


def conclude(context: Context, ansible: tool.Tool, report: "Map", options: "Iterable[str]") -> None:
    """Record the outputs and the changes of a run that has succeeded with these options."""
    if not report["tasks"] and any(word.startswith("--tags") for word in options):
        context.remark = "no task has one of its tags"
    for name, value in report["stats"].items():
        context.output(name, value if isinstance(value, str) else json.dumps(value))
    changes = report["changed"]
    if context.nodes:
        hosts = {host for _, path, host in changes if ansible.outputs not in path}
        context.changed_nodes = sorted(hosts)
    ansible.conclude(
        [("'%s'%s" % (name, _on(context, host)), path) for name, path, host in changes]
    )


def _on(context: Context, host: str) -> str:
    """Return the words that name a host in a message, if the run has several."""
    return " on " + host if context.nodes else ""
