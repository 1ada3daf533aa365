"""Writes systemd's unit files, and enables, starts, restarts and stops the units."""

import os
import time

from formup._runner import disk
from formup._runner.context import Context, Failure
from formup._runner.hooks.marked_files import MarkedFiles, listing
from formup._runner.hooks.system import System
from formup._runner.hooks.systemctl import Systemctl

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Set

    Map = Dict[str, Any]

_UNITS = "/etc/systemd/system"
_UP = ("active", "reloading", "refreshing")
_DOWN = ("inactive", "failed")
# Nothing can enable or disable a unit in these states: others start it, or nobody can.
_FIXED = ("static", "indirect", "generated", "transient", "masked", "masked-runtime")
# systemd calls a service of these types active before it has had any chance to fail.
_UNCONFIRMED = ("simple", "exec", "idle")
_SETTLE_SECONDS = 0.5


def run(context: Context, args: "Map") -> None:
    """Make the units as `args` describes them. An empty list removes the task's files."""
    if args.get("script"):
        context.script(args["script"])
    system = System(context)
    _Converger(system, args).converge()
    system.conclude()


def _unit_of(path: str) -> str:
    """Return the unit that a unit file or a drop-in belongs to."""
    first = path[len(_UNITS) + 1 :].split("/")
    return first[0] if len(first) == 1 else first[0][: -len(".d")]


def _template_of(name: str) -> str:
    """Return the template of an instance such as `getty@tty1.service`, or else the name itself."""
    return name.partition("@")[0] + "@." + name.rpartition(".")[2] if "@" in name else name


class _Converger:
    """Converges one task's units."""

    def __init__(self, system: System, args: "Map") -> None:
        self._system = system
        self._context = system.context
        self._systemctl = Systemctl(system)
        self._files = MarkedFiles(system, args["owner"])
        self._units: "List[Map]" = args["units"]
        self._drop_in = "/formup-%s.conf" % self._context.spool.stack
        # The units whose text has changed since they started. A crash must not make us forget them.
        self._memory = self._context.spool.kept_file("systemd " + args["owner"])
        self._outdated: "Set[str]" = set(disk.read(self._memory).split())
        self._starts: "Dict[str, str]" = {}  # the invocation of each unit that may yet fail

    def converge(self) -> None:
        """Write the files, then enable and start each unit in its order."""
        self._write_files()
        for unit in self._units:
            if "@." not in unit["name"]:
                self._converge(unit)
        if self._starts:
            time.sleep(_SETTLE_SECONDS)
        for name, invocation in self._starts.items():
            now = self._systemctl.show(name)
            if now["ActiveState"] not in _UP or now.get("InvocationID", "") != invocation:
                raise self._systemctl.failure(name, "has ended right after its start")
        if self._outdated and not self._context.dry:
            os.unlink(self._memory)

    def _write_files(self) -> None:
        """Make the task's files the wanted ones. Those that systemd rejects are taken back."""
        wanted = {}
        for unit in self._units:
            for key, rest in (("unit", ""), ("override", ".d" + self._drop_in)):
                if key in unit:
                    wanted[_UNITS + "/" + unit["name"] + rest] = unit[key]
        present = [p + self._drop_in if p.endswith(".d") else p for p in listing(_UNITS)]
        left = self._files.others(present, wanted)
        listed = {unit["name"] for unit in self._units}
        for path in left:
            is_defined = path == _UNITS + "/" + _unit_of(path) and not self._files.is_shared(path)
            if is_defined and _unit_of(path) not in listed:
                self._retire(path)
        changing = [path for path in left if not self._files.is_shared(path)]
        changing += [path for path, text in wanted.items() if not self._files.has(path, text)]
        was_changed, was_outdated = self._context.changed, set(self._outdated)
        self._remember(self._outdated | set(map(_unit_of, changing)))
        for path, text in wanted.items():
            self._files.put(path, text)
        for path in left:
            self._files.release(path)
        if self._outdated and not self._context.dry:
            try:
                self._load_files()
            except Failure:
                self._files.undo()
                self._remember(was_outdated)
                self._context.changed = was_changed
                self._systemctl.reload_files()
                raise
            finally:
                for directory in {os.path.dirname(path) for path in changing} - {_UNITS}:
                    if not os.listdir(directory):
                        os.rmdir(directory)

    def _remember(self, outdated: "Set[str]") -> None:
        if outdated != self._outdated and not self._context.dry:
            disk.replace(self._memory, " ".join(sorted(outdated)).encode())
            self._outdated = outdated

    def _retire(self, path: str) -> None:
        """Stop and disable a unit that the task has defined, and no longer has."""
        name = _unit_of(path)
        if self._system.differs("%s has left the task" % name):
            # For a template, these are all of its instances.
            self._systemctl.run("stop", name.replace("@.", "@*."))
            self._systemctl.run("disable", name)
            self._systemctl.forget_failures(name.replace("@.", "@*."))

    def _load_files(self) -> None:
        """Have systemd read the files, and raise Failure if it cannot use one of the new ones."""
        self._systemctl.reload_files()
        for unit in self._units:
            if self._is_outdated(unit) and "@." not in unit["name"]:
                self._refuse(unit, self._systemctl.show(unit["name"]))

    def _is_outdated(self, unit: "Map") -> bool:
        return bool(self._outdated & {unit["name"], _template_of(unit["name"])})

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
        is_unknown = now["LoadState"] == "not-found"
        if (is_unknown or now["NeedDaemonReload"] == "yes") and not self._context.dry:
            self._systemctl.reload_files()  # Another task has changed or added its files.
            now = self._systemctl.show(name)
        if now["LoadState"] == "not-found" and now["ActiveState"] in _DOWN:
            if unit["state"] == "stopped" and not unit["enabled"]:
                self._context.remark = "there is no unit " + name
                return
            if self._context.dry:
                self._system.differs("there is no unit " + name)
                return
        if unit["state"] != "stopped":
            self._refuse(unit, now)
        # systemctl refuses to enable a unit by one of its other names.
        self._enable(unit, now["Id"])
        self._start_or_stop(unit, now)

    def _enable(self, unit: "Map", name: str) -> None:
        if unit["enabled"] is None:
            return
        state, is_dry = self._systemctl.enablement(name), self._context.dry
        if state in _FIXED:
            return
        if unit["enabled"] != (state == "enabled"):
            if self._system.differs("%s is %s" % (name, state)):
                answer = self._systemctl.run("enable" if unit["enabled"] else "disable", name)
                if unit["enabled"] != (self._systemctl.enablement(name) == "enabled"):
                    raise answer.failure("%sable %s" % ("en" if unit["enabled"] else "dis", name))
        elif unit["enabled"] and "unit" in unit and self._is_outdated(unit) and not is_dry:
            self._systemctl.run("reenable", name)  # Its [Install] section may be another.

    def _start_or_stop(self, unit: "Map", now: "Map") -> None:
        name, state = unit["name"], now["ActiveState"]
        if unit["state"] == "stopped":
            if state not in _DOWN and self._system.differs("%s is %s" % (name, state)):
                self._systemctl.run("stop", name)
            return
        is_stale = self._context.watched_changed or self._is_outdated(unit)
        is_stale = is_stale and unit["on_change"] != "none"
        if state in _UP:
            if is_stale and self._system.differs("%s is older than its settings" % name):
                self._start(unit["on_change"], name)
        elif unit["state"] == "started" and self._system.differs("%s is %s" % (name, state)):
            # A start that is under way may have read the old settings, or hang because of them.
            self._start("restart" if is_stale and state not in _DOWN else "start", name)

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
