"""Which nodes each task runs on, and which of them is its primary."""

from msgspec import Struct

from formup._clusterfile.tasks import TaskSpec
from formup._inventory.nodes import Inventory
from formup._inventory.primaries import Primaries, StoredState
from formup._inventory.targets import syntax
from formup._inventory.targets.selector import Selection, Selector
from formup._model.diagnostics import Diagnostic, Diagnostics, Place, suggest
from formup._model.errors import InputError


class Placement(Struct, frozen=True):
    nodes: tuple[str, ...] = ()  # in natural order
    members: frozenset[str] = frozenset()  # the same, for looking up
    undecided: frozenset[str] = frozenset()  # those of `nodes` whose facts have to tell
    scope: str = ""
    primary: str | None = None
    flawed: bool = False
    founder: str | None = None  # of a `once` task: where its one unit is kept


class Placer:
    def __init__(self, inventory: Inventory, memory: StoredState, diagnostics: Diagnostics) -> None:
        self._inventory = inventory
        self._diagnostics = diagnostics
        self.primaries = Primaries(inventory, memory, diagnostics)
        # A mistake that has been reported may have cost nodes.
        is_strict = not (inventory.flawed or diagnostics.allows_slips)
        self._selector = Selector(
            self.primaries.members, inventory.groups, memory.facts, checks_exclusions=is_strict
        )
        self._rank = {name: index for index, name in enumerate(inventory.members)}
        self._bad_groups = False
        self.empty: dict[str, Diagnostic] = {}  # mistakes, unless the task's guard is false
        for name, place in inventory.group_places.items():
            selection = self._checked(inventory.groups[name], f"group '{name}'", place, always=True)
            self._bad_groups |= selection is None

    def select(self, text: str, place: Place) -> Selection:
        """For `nodes()`, where selecting nobody is an answer."""
        target = syntax.parse(text)
        selection = self._selector.select(target)
        self._doubt(target, place)
        return selection

    def in_order(self, nodes: frozenset[str]) -> tuple[str, ...]:
        return tuple(sorted(nodes, key=self._rank.__getitem__))

    def place(self, task: TaskSpec) -> Placement:
        pool = self._pool(task)
        matches = self._target(task) if task.target else pool
        if pool is None or matches is None:
            return Placement(flawed=True)
        selection = pool & matches
        self._check_not_empty(task, pool, selection)
        nodes = self.in_order(selection.possible)
        scope = self._scope(task, nodes, selection.possible)
        primary = self.primaries.chosen.get(scope)
        flawed = task.flawed or self._inventory.flawed
        misses = task.only == "primary" and nodes and primary and primary not in selection.possible
        if misses and task.on_empty == "fail" and scope not in self.primaries.probes and not flawed:
            message = f"task '{task.name}' is for the primary, {primary}, which it does not select"
            self._diagnostics.error(message, task.place, "widen it, or add 'on_empty: skip'")
        return Placement(nodes, selection.possible, selection.undecided, scope, primary, flawed)

    def _scope(self, task: TaskSpec, nodes: tuple[str, ...], members: frozenset[str]) -> str:
        primaries = self.primaries
        if task.primary:
            owner, rule = task.primary
            scope = f"task {owner.name}"
            if owner is task:
                primaries.elect(scope, nodes, rule, optional=task.on_empty == "skip")
            return scope
        roles = sorted({role.text for role in task.roles or ()})
        if task.service:
            scopes = [primaries.service_scopes[task.service]]
        elif len(roles) == 1:
            scopes = [primaries.role_scopes[roles[0]]]
        else:
            scopes = self._scopes_holding(members)
        for scope in scopes:
            if scope in primaries.stated or not nodes:
                return scope
        for scope in scopes:
            if primaries.chosen.get(scope) in members:
                return scope
        words = task.target.text.split() if task.target else []
        scope = " ".join(filter(None, ["selection", task.service, ",".join(roles), *words]))
        primaries.elect(scope, nodes, None)
        return scope

    def _scopes_holding(self, members: frozenset[str]) -> list[str]:
        """Those of the roles and services that have all of these nodes, the smallest first."""
        primaries, inventory = self.primaries, self._inventory
        known = [(nodes, primaries.role_scopes[name]) for name, nodes in inventory.roles.items()]
        known += [
            (nodes, primaries.service_scopes[name]) for name, nodes in inventory.services.items()
        ]
        holding = [
            (len(nodes), scope) for nodes, scope in known if members and members <= set(nodes)
        ]
        return [scope for _, scope in sorted(holding, key=lambda pair: pair[0])]

    def _pool(self, task: TaskSpec) -> Selection | None:
        roles = self._inventory.roles
        pool = frozenset(self._inventory.services[task.service] if task.service else self._rank)
        if task.roles is None:
            return None if task.flawed and not task.target else Selection.exactly(pool)
        unknown = [role for role in task.roles if role.text not in roles]
        for role in unknown:
            remedy = suggest(role.text, roles)
            if role.text in self._inventory.groups:
                remedy = f"it is a group or a service: write 'target: N@{role.text}'"
            self._diagnostics.error(f"there is no role '{role.text}'", role.place, remedy)
        if not task.roles and not task.flawed:
            self._diagnostics.error("'role' is empty", task.place, "name a role, or remove the key")
        if unknown:
            return None
        return Selection.exactly(
            pool.intersection(n for role in task.roles for n in roles[role.text])
        )

    def _target(self, task: TaskSpec) -> Selection | None:
        assert task.target
        try:
            if "{{" in task.target.text:
                remedy = "write the condition in 'when', where nodes('TARGET') is at hand"
                raise InputError("it is not templated", remedy)
            target = syntax.parse(task.target.text)
        except InputError as error:
            self._diagnostics.error(f"bad target: {error}", task.target.place, error.remedy)
            return None
        if self._bad_groups and "N@" in task.target.text:
            return None
        return self._checked(target, "bad target", task.target.place, always=False)

    def _checked(
        self, target: syntax.Target, label: str, place: Place, *, always: bool
    ) -> Selection | None:
        try:
            selection = self._selector.select(target)
        except InputError as error:
            self._diagnostics.error(f"{label}: {error}", place, error.remedy)
            return None
        if always or selection.possible:
            self._doubt(target, place)
        return selection

    def _doubt(self, target: syntax.Target, place: Place) -> None:
        for message, remedy in () if self._inventory.flawed else self._selector.doubts(target):
            self._diagnostics.warn(message, place, remedy)

    def _check_not_empty(self, task: TaskSpec, pool: Selection, selection: Selection) -> None:
        if selection.possible or task.on_empty == "skip" or self._inventory.flawed:
            return
        if task.target and (pool.possible or not (task.roles or task.service)):
            word = task.target.text.strip()
            remedy = "correct it, or add 'on_empty: skip' if that may happen"
            if word in self._inventory.groups:
                remedy = f"a bare word matches node names: write 'N@{word}'"
            self.empty[task.name] = Diagnostic(
                "this target selects no node", task.target.place, remedy
            )
        elif not (task.roles or task.service):
            message = f"task '{task.name}' has no node to run on"
            remedy = "list nodes under 'roles' or 'nodes', or give them with --nodes"
            self._diagnostics.warn(message, task.place, remedy)
