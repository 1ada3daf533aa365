"""Finds the hosts that each `at` stands for."""

import functools
from collections.abc import Iterable, Mapping

from msgspec import Struct

from formup._clusterfile.locations import Location
from formup._clusterfile.placement import Placer
from formup._clusterfile.spec import ClusterSpec
from formup._clusterfile.tasks import TaskSpec
from formup._inventory.targets import syntax
from formup._model.diagnostics import Diagnostic, Diagnostics, suggest
from formup._model.errors import InputError
from formup._model.hosts import LOCALHOST
from formup._model.moves import role_scope
from formup._model.names import fold
from formup._model.work import At
from formup._source.tree import Scalar


class TaskHosts(Struct, frozen=True):
    """Where a task's work and its teardown run, if not on the unit's node."""

    work: At | None = None
    teardown: At | None = None
    mistakes: tuple[Diagnostic, ...] = ()  # they count only where the task is not skipped


class HostFinder:
    """Selects the hosts of all tasks that have an `at`. Making one reports their mistakes."""

    def __init__(self, cluster: ClusterSpec, placer: Placer, diagnostics: Diagnostics) -> None:
        self._inventory = cluster.inventory
        self._placer = placer
        self._primaries = placer.primaries
        self._diagnostics = diagnostics
        self._selected = functools.cache(self._select)
        self.of = {name: self._of_task(task) for name, task in cluster.tasks.items()}

    def locate(self, at: At) -> Mapping[str, str]:
        """Return the hosts that a stored `at` selects now, with their users. There may be none."""
        return self._selected(at.scope, at.target, at.user)

    def _select(self, scope: str, target: str, user: str | None) -> dict[str, str]:
        if scope:
            return self._with_users(filter(None, [self._primaries.chosen.get(scope)]), user)
        try:
            selection = self._primaries.selector().select(syntax.parse(target))
        except InputError:
            return {}  # It names a group that has left the file.
        return self._with_users(self._placer.in_order(selection.certain), user)

    def _with_users(self, names: Iterable[str], user: str | None) -> dict[str, str]:
        members = self._inventory.members
        return {name: (members[name].sudo if user is None else user) or "" for name in names}

    def _of_task(self, task: TaskSpec) -> TaskHosts:
        mistakes: list[Diagnostic] = []
        work = self._find(task, task.at, task.user, mistakes) if task.at else None
        teardown, location = None, task.teardown_at
        # Where only the teardown runs at the primary, it has the node's user, and any survivor.
        if task.teardown and location and (task.at or not location.is_own_primary):
            # A task's `sudo` is meant for nodes, unless the task itself runs on this machine.
            is_meant = location.kind != "localhost" or location is task.at
            user = task.user if is_meant else None
            teardown = work if location is task.at else self._find(task, location, user, mistakes)
        hosts = work.hosts if work and (task.outputs or task.action.writes_on_controller) else {}
        if task.at and len(hosts) > 1 and self._primaries.facts_wanted.isdisjoint(hosts):
            what = "has outputs" if task.outputs else "fetches to one path"
            message = f"task '{task.name}' {what}, and 'at' selects {fold(hosts)}"
            remedy = "select exactly one host, as 'at: {primary: ROLE}' does"
            mistakes.append(Diagnostic(message, task.at.place, remedy))
        return TaskHosts(work, teardown, tuple(mistakes))

    def _find(
        self, task: TaskSpec, location: Location, user: str | None, mistakes: list[Diagnostic]
    ) -> At | None:
        """Return a location's hosts, and add to `mistakes` if it has none."""
        if location.kind == "localhost":
            return At({LOCALHOST: user or ""})
        remedy = "correct it, or skip the task with 'when' while there is no such node"
        if location.kind == "primary":
            if (scope := self._scope(task, location)) is None:
                return At({})
            at = At(self._selected(scope, "", user), scope=scope, user=user)
        else:
            if not (selection := self._placer.target(Scalar(location.text, location.place))):
                return At({})
            self._primaries.facts_wanted |= selection.undecided
            hosts = self._with_users(self._placer.in_order(selection.possible), user)
            at = At(hosts, target=location.text, user=user)
            if (word := location.text.strip()) in self._inventory.groups:
                remedy = f"a bare word matches node names: write 'N@{word}'"
            elif not hosts:
                remedy = suggest(word, ["localhost", "primary", *self._inventory.members], remedy)
        if not at.hosts and not self._inventory.flawed:
            mistakes.append(Diagnostic("'at' selects no host", location.place, remedy))
        return at

    def _scope(self, task: TaskSpec, location: Location) -> str | None:
        """Return the scope whose primary is meant, or None after a mistake."""
        name, services = location.text, self._primaries.service_scopes
        if not name:
            return self._placer.placements[task.name].scope or None
        if name in self._inventory.roles:
            return role_scope(name)
        if name not in services:
            remedy = suggest(name, [*self._inventory.roles, *services])
            self._diagnostics.error(f"there is no role or service '{name}'", location.place, remedy)
        return services.get(name)
