"""Finds what a plan would end for good, and tells whether the operator has agreed to that."""

import fnmatch
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Literal

from msgspec import Struct

from formup._engine.removal.hints import node_hint, task_hint, was_hint
from formup._engine.removal.replacements import successor
from formup._model.blueprint import Blueprint
from formup._model.graph import TaskRecord, UnitKey, stands_for
from formup._model.hosts import LOCALHOST, HostKind, is_departed, provider_at
from formup._model.moves import role_scope
from formup._model.names import expand, fold, natural
from formup._model.records import Snapshot

_UNKNOWN = TaskRecord(0, 0)
_MOST_HINTS = 20
_NO_TASK = ""  # in the key that stands for a machine without units


class Ending(Struct, frozen=True):
    """Something that a plan would end, and that needs more than a yes.

    `option` is the one that gives consent, for each of `tasks` or of `nodes`. What is protected
    has none.
    """

    name: str  # of the task or the role
    message: str
    tasks: list[str]
    nodes: list[str]
    option: Literal["--remove", "--remove-node"] | None
    hint: str = ""


class Consent(Struct):
    """What the operator has agreed to end. A question at the terminal may add to it."""

    tasks: list[str] = []  # globs
    nodes: list[str] = []
    is_total: bool = False  # to every removal of what is not protected
    protected: frozenset[str] = frozenset()  # beside the tasks that the state has as such
    # By node, another stack whose server is on that machine too. `is_total` does not cover these.
    sharers: dict[str, str] = {}
    records: Mapping[str, TaskRecord] = {}  # they tell which tasks a name stands for

    def covers(self, keys: Collection[UnitKey]) -> bool:
        """Return whether there is consent for each of these units, by its task or by its node."""
        patterns = [name for pattern in self.nodes for name in expand(pattern)]
        tasks = {t for t in {task for task, _ in keys} if self._names(t)}
        nodes = {node for task, node in keys if task not in tasks} - set(patterns)
        return all(any(fnmatch.fnmatchcase(node, each) for each in patterns) for node in nodes)

    def grant(self, ending: Ending) -> None:
        """Add the consent that an ending asks for."""
        if ending.option == "--remove":
            self.tasks += ending.tasks
        else:
            self.nodes += ending.nodes

    def _names(self, task: str) -> bool:
        return any(
            stands_for(name, task, self.records) or fnmatch.fnmatchcase(task, name)
            for name in self.tasks
        )


class Endings:
    """Judges a set of units that would lose their records, and finds what ends without consent."""

    def __init__(
        self,
        blueprint: Blueprint,
        snapshot: Snapshot,
        consent: Consent,
        covers: Callable[[str], bool] = lambda node: True,
    ) -> None:
        """`covers` tells whether the run acts on a node."""
        self._blueprint = blueprint
        self._snapshot = snapshot
        self._consent = consent
        self._covers = covers
        self._hints_left = _MOST_HINTS

    def of_removals(self, removed: Iterable[UnitKey]) -> list[Ending]:
        """Judge the units that a plan would remove.

        Whether something ends is told by the whole file, so a limit cannot slice it away.
        """
        keys = [key for key in removed if self._counts(key)]
        protected = list(self._protected([key for key in keys if self._covers(key[1])]))
        shared = list(self._of_shared_machines(keys))
        if self._consent.is_total:
            return [*protected, *shared]
        lost = [*keys, *self._bare_machines(keys), *self._joint_shares()]
        roles = list(self._of_roles(lost, ()))
        told = {node for ending in roles for node in ending.nodes}
        tasks = [each for each in self._of_tasks(keys) if not told.issuperset(each.nodes)]
        return [*protected, *shared, *roles, *self._of_shrinks(), *tasks, *self._of_once(keys)]

    def of_machines(self, replaced: Collection[str], doubted: Collection[str] = ()) -> list[Ending]:
        """Judge nodes whose names lead to other machines now. Nothing is torn down on the old.

        The `doubted` have a new route too. They count, so that a limit cannot slice an ending
        away, and consent is asked for those that the run acts on.
        """
        units, lost = self._snapshot.units, {*replaced, *doubted} if replaced else set()
        keys = [key for key in units if key[1] in lost and not units[key].spec.once]
        bare = (lost & self._snapshot.nodes_with_units()) - {node for _, node in keys}
        once = [k for k, r in units.items() if r.spec.once and self._peers(k[1]) <= lost]

        def covers(node: str) -> bool:
            # A probe or a shift of names may reach a node outside the limit.
            return node in replaced or self._covers(node)

        judge = Endings(self._blueprint, self._snapshot, self._consent, covers)
        roles = judge._of_roles([*keys, *((_NO_TASK, node) for node in sorted(bare))], lost)
        joint = [(t, LOCALHOST) for t, on in self._snapshot.joint_nodes().items() if lost >= {*on}]
        return [*self._protected({*keys, *once, *(joint if lost else ())}), *roles]

    def of_starting_over(self, dropped: Collection[UnitKey]) -> list[Ending]:
        """Judge units that are to run as new, over what is there. Only a protection forbids it."""
        return list(self._protected(dropped))

    def _peers(self, node: str) -> set[str]:
        """Return the nodes that may hold what has run once on this one: its roles', or all."""
        roles = [members for members in self._stored_roles().values() if node in members]
        peers = {peer for members in roles for peer in members}
        return peers or {other for _, other in self._snapshot.units}

    def _counts(self, key: UnitKey) -> bool:
        """Return whether a unit can still end. That of a departed node or a replaced one has."""
        return key in self._snapshot.units and not (is_departed(key[1]) or successor(key))

    def _bare_machines(self, keys: list[UnitKey]) -> list[UnitKey]:
        """Return a key for each machine that a provider would end, and that has no unit."""
        leaving = self._snapshot.established_nodes.keys() - self._blueprint.nodes.keys()
        bare = leaving - {node for _, node in keys}
        return [(_NO_TASK, node) for node in sorted(bare) if self._is_made(node)]

    def _joint_shares(self) -> list[UnitKey]:
        """Return a key for each node of a joint unit. It has no record of its own to lose."""
        joint = self._snapshot.joint_nodes()
        return [(task, node) for task, nodes in joint.items() for node in nodes]

    def _is_made(self, node: str) -> bool:
        """Return whether a node's machine comes from a provider."""
        known = self._snapshot.nodes.get(node)
        return bool(known and known.node.origin)

    def _unagreed(self, keys: Iterable[UnitKey]) -> list[UnitKey]:
        """Return those of the units inside the limit, unless there is consent for all of them."""
        inside = [key for key in keys if self._covers(key[1])]
        return [] if self._consent.covers(inside) else inside

    def _of_tasks(self, keys: list[UnitKey]) -> Iterator[Ending]:
        """Yield the tasks that would be torn down on more than half of their nodes."""
        units, family = self._snapshot.units, self._blueprint.conventions.family
        groups: dict[str, list[UnitKey]] = {}
        for key in filter(self._is_torn_down, keys):
            groups.setdefault(family(key[0]), []).append(key)
        if not groups:
            return
        totals = Counter[str]()
        for task, number in Counter(key[0] for key in units if self._counts(key)).items():
            totals[family(task)] += number
        for name, group in groups.items():
            if 2 * len(group) > totals[name] and (ended := self._unagreed(group)):
                nodes = fold({node for _, node in ended})
                if HostKind.of(ended[0][1]).holds_resources:
                    message = f"{name} would be deleted"
                else:
                    share = f"{len(group)} of the {totals[name]} that have it"
                    share = "and would be left nowhere" if len(group) == totals[name] else share
                    message = f"{name} would be torn down on {nodes}, {share}"
                hint = self._task_hint(ended)
                yield _ending(name, message, ended, "--remove", hint)

    def _task_hint(self, ended: list[UnitKey]) -> str:
        """Return a hint for the first few tasks only, since each takes a look at all units."""
        self._hints_left -= 1
        return task_hint(ended, self._blueprint, self._snapshot) if self._hints_left >= 0 else ""

    def _of_shared_machines(self, keys: list[UnitKey]) -> Iterator[Ending]:
        """Yield the machines on which a teardown could undo the work of another stack."""
        for node, stack in self._consent.sharers.items():
            there = (k for k in keys if k[1] == node and self._snapshot.units[k].spec.teardown)
            if ended := self._unagreed(there):
                message = (
                    f"{node} is also a server of stack {stack}, whose work a DELETE there may undo"
                )
                hint = (
                    "To leave the machine as it is, first apply 'deletion_policy: Retain' to this"
                    " stack's deployments there."
                )
                yield _ending(node, message, ended, "--remove-node", hint)

    def _is_torn_down(self, key: UnitKey) -> bool:
        """Return whether a unit's teardown runs, and is not part of replacing it by design."""
        (task, node), blueprint = key, self._blueprint
        teardown = self._snapshot.units[key].spec.teardown
        if teardown and (provider := provider_at(node)):
            discovery = self._snapshot.discoveries.get(provider)
            return discovery is None or teardown.job.hook in discovery.precious
        # What has run once is undone on the primary, wherever it has run.
        if node in blueprint.nodes or self._snapshot.units[key].spec.once:
            changes_node = blueprint.conventions.has_derived_tasks and task in blueprint.tasks
            return bool(teardown) and not changes_node
        return bool(teardown) and self._is_listed_by_hand(node)

    def _is_listed_by_hand(self, node: str) -> bool:
        known = self._snapshot.nodes.get(node)
        return bool(known and known.node.kind.is_machine and not known.node.origin)

    def _of_roles(self, keys: list[UnitKey], replaced: Collection[str]) -> Iterator[Ending]:
        """Yield the roles that would lose more than half of their nodes, and then the stack."""
        touched = {node for _, node in keys}
        if not touched:
            return
        worked = self._snapshot.nodes_with_units()
        worked.update(filter(self._is_made, self._snapshot.established_nodes))
        whole = [node for node in worked if self._counts_as_member(node)]
        told: set[str] = set()
        for role, members in [*self._stored_roles().items(), ("", whole)]:
            had = [node for node in members if node in worked and self._counts_as_member(node)]
            now = set(self._blueprint.roles.get(role, ()) if role else self._blueprint.nodes)
            lost = {n for n in had if n in replaced or (n in touched and n not in now)}
            number = len(lost)
            if not all(map(self._is_listed_by_hand, lost)):
                # A provider replaces machines by design, and deleting its group is an ending too.
                number = len(had) - len(now) if role in self._blueprint.roles else 0
            ended = self._unagreed(key for key in keys if key[1] in lost - told)
            if 2 * number > len(had) and ended:
                told |= lost
                whose = f"role {role}" if role else "the stack"
                message = f"{whose} would lose {fold(lost)}, {number} of its {len(had)} nodes"
                if replaced:
                    message += ": their names lead to other machines than before"
                    hint = "See that --nodes and --ssh-config are this stack's."
                else:
                    gone = filter(self._is_listed_by_hand, lost - self._blueprint.nodes.keys())
                    hint = node_hint(role, list(gone), self._blueprint, self._snapshot)
                yield _ending(role or "all", message, ended, "--remove-node", hint)

    def _of_shrinks(self) -> Iterator[Ending]:
        """Yield what may end where a provider picks the nodes that go: any of them may."""
        for role, shrink in self._blueprint.shrinks.items():
            members, resource = self._blueprint.roles[role], shrink.resource[0]
            choice = f"and {provider_at(shrink.resource[1])} picks which"
            for task in sorted(self._protected_tasks()):
                records = self._snapshot.units.values()
                done = [r.key for r in records if r.task == task and r.status == "done"]
                is_exposed = all(node in members for _, node in done)
                if done and is_exposed and len(done) <= len(members) - shrink.size:
                    message = f"{task} is protected, and could be left on no node:"
                    message += f" role {role} is to lose nodes, {choice}"
                    yield _ending(task, message, done, None, "")
            had = [node for node in members if self._counts_as_member(node)]
            keys = [(resource, node) for node in had]
            if 2 * shrink.size < len(had) and not self._consent.covers(keys):
                message = f"role {role} would lose {len(had) - shrink.size} of its {len(had)} nodes"
                yield _ending(role, f"{message}, {choice}", keys, "--remove", "")

    def _counts_as_member(self, node: str) -> bool:
        """Return whether a role rests on a node. It does not on one that never took over."""
        is_listed = self._is_listed_by_hand(node) and not is_departed(node)
        return node in self._snapshot.established_nodes if self._is_made(node) else is_listed

    def _stored_roles(self) -> dict[str, Collection[str]]:
        """Return the nodes of each role, as of the last apply.

        A state that has no roles yet still shows them in whose primary each task has.
        """
        if self._snapshot.roles:
            return dict(self._snapshot.roles)
        prefix, roles = role_scope(""), dict[str, set[str]]()
        for task, node in self._snapshot.units:
            if (scope := self._snapshot.tasks.get(task, _UNKNOWN).scope).startswith(prefix):
                roles.setdefault(scope.removeprefix(prefix), set()).add(node)
        return dict(roles)

    def _of_once(self, removed: list[UnitKey]) -> Iterator[Ending]:
        """Yield the `once` tasks that leave while a new one arrives.

        One that has run and leaves is no removal, so the new one would just found the cluster
        again.
        """
        snapshot, tasks = self._snapshot, self._blueprint.tasks
        left = snapshot.tasks.keys() - tasks.keys()
        if not left:
            return
        dropped = [key for key, r in snapshot.units.items() if key[0] in left and r.spec.once]
        # One that has no proof may have run just as well.
        doubted = (left & snapshot.unproven.keys()) - {task for task, _ in dropped}
        for task in sorted(doubted):
            dropped.append((task, snapshot.primaries.get(snapshot.tasks[task].scope, "")))
        known = {task for task, _ in snapshot.units}
        new = [n for n in self._blueprint.once if n not in known and n not in snapshot.unproven]
        for key in dropped:
            is_told = key in removed and self._is_torn_down(key)
            if new and not (is_told or self._consent.covers([key])):
                has = "may have" if key[0] in snapshot.unproven else "has"
                message = f"{key[0]} {has} run once and leaves, while {', '.join(new)} would run"
                hint = was_hint(key[0], new, self._blueprint, snapshot)
                yield _ending(key[0], message, [key], "--remove", hint)

    def _protected_tasks(self) -> set[str]:
        records = (*self._snapshot.tasks.items(), *self._blueprint.tasks.items())
        return {name for name, task in records if task.protect} | self._consent.protected

    def _loses_its_machines(self, task: str) -> bool:
        """Return whether a provider would end all machines of the role where a task ran once."""
        snapshot = self._snapshot
        primary = snapshot.primaries.get(snapshot.tasks.get(task, _UNKNOWN).scope, "")
        if not (self._covers(primary) and self._is_made(primary)):
            return False
        roles = (members for members in self._stored_roles().values() if primary in members)
        had = {
            primary,
            *(node for members in roles for node in members),
        } & snapshot.established_nodes.keys()
        return bool(had) and had.isdisjoint(self._blueprint.nodes)

    def _protected(self, removed: Iterable[UnitKey]) -> Iterator[Ending]:
        """Yield the protected tasks that would be left on no node."""
        snapshot, blueprint, protected = self._snapshot, self._blueprint, self._protected_tasks()
        if not protected:
            return
        going = set(removed)
        units: dict[str, list[UnitKey]] = {}
        for key in snapshot.units:
            if key[0] in protected and self._counts(key):
                units.setdefault(key[0], []).append(key)
        for task, keys in units.items():
            has_left = bool(blueprint.tasks or blueprint.nodes) and task not in blueprint.tasks
            # What has run once keeps its record when its node goes, so it is never among those.
            if snapshot.units[keys[0]].spec.once and self._loses_its_machines(task):
                going.update(keys)
            lives_on = any(snapshot.units[k].status == "done" for k in keys if k not in going)
            if has_left or not (lives_on or going.isdisjoint(keys)):
                message = f"{task} is protected, and would be left on no node"
                hint = self._task_hint(keys) if has_left else ""
                yield _ending(task, message, keys, None, hint)


def _ending(
    name: str,
    message: str,
    keys: list[UnitKey],
    option: Literal["--remove", "--remove-node"] | None,
    hint: str,
) -> Ending:
    tasks = list(dict.fromkeys(task for task, _ in keys if task != _NO_TASK))
    return Ending(name, message, tasks, sorted({n for _, n in keys}, key=natural), option, hint)
