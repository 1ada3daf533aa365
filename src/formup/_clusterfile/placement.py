"""Which nodes each task runs on, and which of them is its primary."""

from collections.abc import Sequence

from msgspec import Struct

from formup._clusterfile.inventory import Inventory
from formup._clusterfile.tasks import Task
from formup._model.diagnostics import Diagnostics, Place, suggest
from formup._model.errors import InputError
from formup._model.records import Snapshot
from formup._targets import syntax
from formup._targets.selector import Selection, Selector


class Placement(Struct, frozen=True):
    nodes: tuple[str, ...] = ()  # in natural order
    members: frozenset[str] = frozenset()  # the same, for looking up
    undecided: frozenset[str] = frozenset()  # those of `nodes` whose facts have to tell
    scope: str = ""
    primary: str | None = None
    flawed: bool = False


class Placer:
    def __init__(self, inventory: Inventory, snapshot: Snapshot, diagnostics: Diagnostics) -> None:
        self._inventory = inventory
        self._snapshot = snapshot
        self._diagnostics = diagnostics
        self._selector = Selector(inventory.members, inventory.groups, snapshot.facts)
        self._rank = {name: index for index, name in enumerate(inventory.members)}
        self._veterans = {node for _, node in snapshot.units}
        self._bad_groups = False
        self.primaries: dict[str, str] = {}
        for role, nodes in inventory.roles.items():
            self._elect(role_scope(role), nodes)
        for name, place in inventory.group_places.items():
            self._bad_groups |= (
                self._checked(inventory.groups[name], f"group '{name}'", place) is None
            )

    def select(self, text: str) -> Selection:
        return self._selector.select(syntax.parse(text))

    def in_order(self, nodes: frozenset[str]) -> tuple[str, ...]:
        return tuple(sorted(nodes, key=self._rank.__getitem__))

    def place(self, task: Task) -> Placement:
        pool = self._pool(task)
        matches = self._target(task) if task.target else pool
        if pool is None or matches is None:
            return Placement(flawed=True)
        selection = pool & matches
        self._check_not_empty(task, pool, selection)
        nodes = self.in_order(selection.possible)
        roles = sorted({role.text for role in task.roles or ()})
        scope = role_scope(roles[0]) if len(roles) == 1 else ""
        if not scope or (nodes and self.primaries[scope] not in selection.possible):
            words = task.target.text.split() if task.target else []
            scope = f"selection {','.join(roles)} {' '.join(words)}".strip()
            self._elect(scope, nodes)
        flawed = task.flawed or self._inventory.flawed
        primary = self.primaries.get(scope)
        return Placement(nodes, selection.possible, selection.undecided, scope, primary, flawed)

    def _elect(self, scope: str, nodes: Sequence[str]) -> None:
        """Keep the primary while it is a member. Its heir is a node that has been set up."""
        if nodes and scope not in self.primaries:
            remembered = self._snapshot.primaries.get(scope)
            heir = next((node for node in nodes if node in self._veterans), nodes[0])
            self.primaries[scope] = remembered if remembered and remembered in nodes else heir

    def _pool(self, task: Task) -> Selection | None:
        roles = self._inventory.roles
        if task.roles is None:
            return (
                None
                if task.flawed and not task.target
                else Selection.exactly(frozenset(self._rank))
            )
        unknown = [role for role in task.roles if role.text not in roles]
        for role in unknown:
            remedy = suggest(role.text, roles)
            if role.text in self._inventory.groups:
                remedy = f"it is a group: write 'target: N@{role.text}'"
            self._diagnostics.error(f"there is no role '{role.text}'", role.place, remedy)
        if not task.roles and not task.flawed:
            self._diagnostics.error("'role' is empty", task.place, "name a role, or remove the key")
        if unknown:
            return None
        return Selection.exactly(
            frozenset(node for role in task.roles for node in roles[role.text])
        )

    def _target(self, task: Task) -> Selection | None:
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
        return self._checked(target, "bad target", task.target.place)

    def _checked(self, target: syntax.Target, label: str, place: Place) -> Selection | None:
        try:
            selection = self._selector.select(target)
        except InputError as error:
            self._diagnostics.error(f"{label}: {error}", place, error.remedy)
            return None
        if selection.possible and not self._inventory.flawed:
            for message, remedy in self._selector.doubts(target):
                self._diagnostics.warn(message, place, remedy)
        return selection

    def _check_not_empty(self, task: Task, pool: Selection, selection: Selection) -> None:
        if selection.possible or task.on_empty == "skip" or self._inventory.flawed:
            return
        if task.target and (pool.possible or task.roles is None):
            word = task.target.text.strip()
            remedy = "correct it, or add 'on_empty: skip' if that may happen"
            if word in self._inventory.groups:
                remedy = f"a bare word matches node names: write 'N@{word}'"
            message = f"the target of task '{task.name}' selects no node"
            self._diagnostics.error(message, task.target.place, remedy)
        elif task.roles is None:
            message = f"task '{task.name}' has no node to run on"
            remedy = "list nodes under 'roles' or 'nodes', or give them with --nodes"
            self._diagnostics.warn(message, task.place, remedy)


def role_scope(role: str) -> str:
    return f"role {role}"
