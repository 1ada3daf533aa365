"""Enables, starts, restarts and stops systemd's units."""

import time

from formup._runner.context import Context, Failure
from formup._runner.hooks.system import System
from formup._runner.hooks.systemctl import Systemctl
from formup._runner.hooks.unit_files import Restarts, UnitFiles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

    Map = Dict[str, Any]

_UP = ("active", "reloading", "refreshing")
_DOWN = ("inactive", "failed")
# Nothing can enable or disable a unit in these states: others start it, or nobody can.
_FIXED = ("static", "indirect", "generated", "transient", "masked", "masked-runtime")
# systemd calls a service of these types active before it has had any chance to fail.
_UNCONFIRMED = ("simple", "exec", "idle")
_SETTLE_SECONDS = 0.5


def run(context: Context, args: "Map") -> None:
    """Make the `units` as they are described. With `defined` in their place, it is a teardown."""
    if args.get("script"):
        context.script(args["script"])
    system = System(context)
    if "defined" in args:
        UnitFiles(system, Systemctl(system), args["owner"]).tear_down(args["defined"])
        Restarts(system, args["owner"]).forget()
    else:
        _Converger(system, args["owner"]).converge(args["units"])
    system.conclude()


def _is_template(unit: "Map") -> bool:
    return "@." in unit["name"]


class _Converger:
    """Converges one task's units."""

    def __init__(self, system: System, owner: str) -> None:
        self._system = system
        self._context = system.context
        self._systemctl = Systemctl(system)
        self._files = UnitFiles(system, self._systemctl, owner)
        self._restarts = Restarts(system, owner)
        self._starts: "Dict[str, str]" = {}  # the invocation of each unit that may yet fail

    def converge(self, units: "List[Map]") -> None:
        """Write the files, and once systemd has loaded them, take each unit in its order."""
        self._files.write(units, self._restarts, self._vet)
        self._files.let_go(units)
        for unit in units:
            if not _is_template(unit):
                self._converge(unit)
            if unit["state"] == "absent":
                self._files.remove(unit["name"])
        if self._starts:
            time.sleep(_SETTLE_SECONDS)
        for name, invocation in self._starts.items():
            now = self._systemctl.show(name)
            if now["ActiveState"] not in _UP or now.get("InvocationID", "") != invocation:
                raise self._systemctl.failure(name, "has ended right after its start")
        self._restarts.forget()

    def _vet(self, unit: "Map") -> None:
        if not _is_template(unit):
            self._refuse(unit, self._systemctl.show(unit["name"]))

    def _refuse(self, unit: "Map", now: "Map") -> None:
        """Raise Failure for a unit that can never be as it is declared."""
        name = unit["name"]
        if now["LoadState"] not in ("loaded", "masked"):
            raise self._systemctl.failure(name, "cannot be loaded: " + now["LoadError"])
        is_passing = now.get("Type") == "oneshot" and now.get("RemainAfterExit") == "no"
        if is_passing and unit["state"] == "started":
            remedy = "give it RemainAfterExit=yes, or write 'state: any' if a timer starts it"
            raise Failure("%s is a oneshot, which is never active; %s" % (name, remedy))

    def _converge(self, unit: "Map") -> None:
        name, now = unit["name"], self._systemctl.show(unit["name"])
        is_to_stop = unit["state"] in ("stopped", "absent")
        is_unknown = now["LoadState"] == "not-found" and not is_to_stop
        if (is_unknown or now["NeedDaemonReload"] == "yes") and not self._context.dry:
            self._systemctl.reload_files()  # Another task has changed or added its files.
            now = self._systemctl.show(name)
        if now["LoadState"] == "not-found" and now["ActiveState"] in _DOWN:
            if is_to_stop and not unit["enabled"]:
                if unit["state"] == "stopped":
                    self._system.remark("there is no unit " + name)
                return
            if self._context.dry:
                self._system.must_mend("there is no unit " + name)
                return
        if not is_to_stop:
            self._refuse(unit, now)
        # systemctl refuses to enable a unit by one of its other names.
        self._enable(unit, now["Id"])
        if not is_to_stop:
            self._keep_up(unit, now["ActiveState"])
        elif now["ActiveState"] not in _DOWN:
            self._stop(name, now["ActiveState"])

    def _enable(self, unit: "Map", name: str) -> None:
        if unit["enabled"] is None:
            return
        state = self._systemctl.enablement(name)
        if state in _FIXED:
            return
        verb = "enable" if unit["enabled"] else "disable"
        has_new_text = "unit" in unit and self._restarts.is_outdated(unit["name"])
        if unit["enabled"] != (state == "enabled"):
            if self._system.must_mend("%s is %s" % (name, state)):
                answer = self._systemctl.run(verb, name)
                if unit["enabled"] != (self._systemctl.enablement(name) == "enabled"):
                    raise answer.failure("%s %s" % (verb, name))
        elif unit["enabled"] and has_new_text and not self._context.dry:
            self._systemctl.run("reenable", name)  # Its [Install] section may be another.

    def _stop(self, name: str, state: str) -> None:
        if self._system.must_mend("%s is %s" % (name, state)):
            self._systemctl.run("stop", name)

    def _keep_up(self, unit: "Map", state: str) -> None:
        """Start a unit that is to run, and restart or reload one that runs with old settings."""
        name, on_change = unit["name"], unit["on_change"]
        is_stale = self._restarts.is_owed(name) and on_change != "none"
        if state in _UP:
            if is_stale and self._system.must_mend("%s is older than its settings" % name):
                self._start(on_change, name)
            if on_change == "reload" and self._restarts.is_outdated(name):
                self._system.remark("%s gets its new text only when it next restarts" % name)
        elif unit["state"] == "started" and self._system.must_mend("%s is %s" % (name, state)):
            # A start that is under way may have read the old settings, or hang because of them.
            self._start("restart" if is_stale and state not in _DOWN else "start", name)
        self._restarts.settle(name)

    def _start(self, verb: str, name: str) -> None:
        """Start, restart or reload a unit, and see that it is then active."""
        # After a few failed starts systemd would refuse this one, though the cause is mended.
        self._systemctl.forget_failures(name)
        answer = self._system.try_run(*self._systemctl.words(verb, name))
        now = self._systemctl.show(name)
        if answer.code:
            self._systemctl.show_journal(name)
            raise answer.failure("%s %s" % (verb, name))
        if now["ActiveState"] not in _UP:
            is_skipped = now.get("ConditionResult") == "no"
            why = "a condition of its own is not met" if is_skipped else "it has ended at once"
            raise self._systemctl.failure(name, "is not active: " + why)
        if now.get("Type") in _UNCONFIRMED:
            self._starts[name] = now.get("InvocationID", "")
