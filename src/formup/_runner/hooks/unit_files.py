"""The unit files and drop-ins of one task, and the restarts that are owed for them."""

import os
import time

from formup._runner import disk
from formup._runner.context import Failure
from formup._runner.hooks.marked_files import MarkedFiles, listing
from formup._runner.hooks.system import System
from formup._runner.hooks.systemctl import Systemctl

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List

    Map = Dict[str, Any]

_UNITS = "/etc/systemd/system/"
_OUTDATED = "outdated"


def _unit_of(path: str) -> str:
    """Return the unit that a unit file or a drop-in belongs to."""
    name, is_drop_in, _ = path[len(_UNITS) :].partition("/")
    return name[: -len(".d")] if is_drop_in else name


def _template_of(name: str) -> str:
    """Return the template of an instance such as `getty@tty1.service`, or else the name itself."""
    return name.partition("@")[0] + "@." + name.rpartition(".")[2] if "@" in name else name


class Restarts:
    """What a task's units are owed and have had, kept on the disk until the task succeeds.

    A crash must not lose a restart, and another unit's failure must not repeat one.
    """

    def __init__(self, system: System, owner: str) -> None:
        self._context = system.context
        self._path = self._context.spool.kept_file("systemd " + owner)
        # By unit: that its text is newer than it is, or the watched change that it has started for.
        self._units = dict(line.split() for line in disk.read(self._path).splitlines())

    def is_outdated(self, name: str) -> bool:
        """Return whether a unit's text has changed since it started."""
        return self._units.get(name) == _OUTDATED

    def is_owed(self, name: str) -> bool:
        """Return whether a unit has yet to learn of its text, or of a watched task's change."""
        change = self._context.watched_change
        return self.is_outdated(name) or bool(change and self._units.get(name) != str(change))

    def owe(self, names: "List[str]") -> "Callable[[], None]":
        """Note that the text of these units is about to change. Return what takes that back."""
        before = self._units
        self._save(dict(before, **dict.fromkeys(names, _OUTDATED)))
        return lambda: self._save(before)

    def settle(self, name: str) -> None:
        """Note that a unit has all changes so far."""
        if self.is_owed(name):
            self._save(dict(self._units, **{name: str(self._context.watched_change)}))

    def forget(self) -> None:
        """Drop all notes, since the task has done its work."""
        if not self._context.dry and os.path.exists(self._path):
            os.unlink(self._path)

    def _save(self, units: "Dict[str, str]") -> None:
        if units != self._units and not self._context.dry:
            disk.replace(self._path, "".join("%s %s\n" % pair for pair in units.items()).encode())
            self._units = units


class UnitFiles:
    """One task's files in /etc/systemd/system."""

    def __init__(self, system: System, systemctl: Systemctl, owner: str) -> None:
        self._system = system
        self._systemctl = systemctl
        self._files = MarkedFiles(system, owner)
        self._drop_in = ".d/formup-%s.conf" % system.context.spool.stack

    def _own(self) -> "List[str]":
        """Return the paths that have the task's mark."""
        found = listing(_UNITS.rstrip("/"))
        paths = [path[:-2] + self._drop_in if path.endswith(".d") else path for path in found]
        return self._files.others(paths, ())

    def write(self, units: "List[Map]", restarts: Restarts, vet: "Callable[[Map], None]") -> None:
        """Give the units their texts. If `vet` raises Failure for one, all are taken back."""
        wanted = {}
        for unit in units:
            for key, rest in (("unit", ""), ("override", self._drop_in)):
                if key in unit:
                    wanted[_UNITS + unit["name"] + rest] = unit[key]
        names = [unit["name"] for unit in units if unit["state"] != "absent"]
        dropped = [path for path in self._own() if path not in wanted and _unit_of(path) in names]
        changing = [path for path in dropped if not self._files.is_shared(path)]
        changing += [path for path, text in wanted.items() if not self._files.has(path, text)]
        edited = set(map(_unit_of, changing))
        began = time.time()
        take_back = restarts.owe([name for name in names if edited & {name, _template_of(name)}])
        with self._system.all_or_nothing(take_back, lambda: self._undo(changing)):
            for path, text in wanted.items():
                self._files.put(path, text)
            for path in dropped:
                self._files.release(path)
            outdated = [unit for unit in units if restarts.is_outdated(unit["name"])]
            if outdated and not self._system.context.dry:
                self._systemctl.reload_files()
                for unit in outdated:
                    vet(unit)
                self._tell_of_ignored_lines(changing, began)
        _remove_empty(dropped)

    def _undo(self, paths: "List[str]") -> None:
        self._files.undo()
        _remove_empty(paths)
        try:
            self._systemctl.reload_files()
        except Failure:
            pass  # The failure that is being undone says more.

    def _tell_of_ignored_lines(self, paths: "List[str]", since: float) -> None:
        """Pass on what systemd has said of the files. It only warns of a key that it lacks."""
        said = [line for line in self._systemctl.said(since) if line.startswith(tuple(paths))]
        if said:
            self._system.remark(*dict.fromkeys(said))

    def let_go(self, units: "List[Map]") -> None:
        """Leave the files of the units that are no longer listed as they are, but for the mark.

        A slip in a name, or a unit on its way to another task, must not stop a service.
        """
        names = {unit["name"] for unit in units}
        for path in self._own():
            if _unit_of(path) not in names and self._files.disown(path):
                left = "%s has left the task and stays as it is; 'state: absent' would remove it"
                self._system.remark(left % _unit_of(path))

    def remove(self, name: str) -> None:
        """Remove the files that formup has written for a unit, unless another task wants them."""
        paths = [_UNITS + name, _UNITS + name + self._drop_in]
        self._release([path for path in paths if self._files.is_own_or_disowned(path)])

    def tear_down(self, defined: "List[str]") -> None:
        """Stop and disable the units that the task has defined, and remove all of its files.

        The file of one that is `defined` has no mark if it was adopted, and then stays.
        """
        own = self._own()
        for name in dict.fromkeys([*map(_unit_of, own), *defined]):
            path = _UNITS + name
            is_ours = path in own or (name in defined and os.path.isfile(path))
            if is_ours and not self._files.is_shared(path):
                self._system.must_mend("the task has defined " + name)
                self._systemctl.retire(name)
        self._release(own)

    def _release(self, paths: "List[str]") -> None:
        for path in paths:
            self._files.release(path)
        if paths and not self._system.context.dry:
            _remove_empty(paths)
            self._systemctl.reload_files()


def _remove_empty(paths: "List[str]") -> None:
    """Remove the directories of these drop-ins, if nothing is left in them."""
    for directory in {os.path.dirname(path) for path in paths}:
        if directory.endswith(".d") and os.path.isdir(directory) and not os.listdir(directory):
            os.rmdir(directory)
