"""Finds what a plan would end for good, and tells whether the operator has agreed to that."""

import fnmatch
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Literal

from msgspec import Struct

from formup._engine.replacements import successor
from formup._model.blueprint import Blueprint
from formup._model.graph import UnitKey, stands_for
from formup._model.moves import role_scope
from formup._model.names import expand, fold, natural
from formup._model.providing import provider_at
from formup._model.records import GONE, Snapshot, TaskRecord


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

    def covers(self, keys: Collection[UnitKey]) -> bool:
        patterns = [name for pattern in self.nodes for name in expand(pattern)]
        tasks = {t for t in {task for task, _ in keys} if self._names(t)}
        nodes = {node for task, node in keys if task not in tasks} - set(patterns)
        return all(any(fnmatch.fnmatchcase(node, each) for each in patterns) for node in nodes)

    def grant(self, ending: Ending) -> None:
        if ending.option == "--remove":
            self.tasks += ending.tasks
        else:
            self.nodes += ending.nodes

    def _names(self, task: str) -> bool:
        return any(stands_for(name, task) or fnmatch.fnmatchcase(task, name) for name in self.tasks)


class Endings:
    """Judges a set of units that would lose their records."""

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

    def of_removals(self, removed: Iterable[UnitKey]) -> list[Ending]:
        """Whether something ends is told by the whole file, so a limit cannot slice it away."""
        keys = [key for key in removed if self._counts(key)]
        if self._consent.is_total:
            return list(self._protected(keys))
        roles = list(self._of_roles([*keys, *self._bare_machines(keys)], ()))
        told = {node for ending in roles for node in ending.nodes}
        tasks = [each for each in self._of_tasks(keys) if not told.issuperset(each.nodes)]
        return [*self._protected(keys), *roles, *self._of_shrinks(), *tasks, *self._of_once(keys)]

    def of_machines(self, replaced: Collection[str]) -> list[Ending]:
        """For nodes whose names lead to other machines now. Nothing is torn down on the old."""
        units = self._snapshot.units
        keys = [key for key in units if key[1] in replaced and not units[key].spec.once]
        return [*self._protected(keys), *self._of_roles(keys, replaced)]

    def _counts(self, key: UnitKey) -> bool:
        """What is left of a node that was given up, or of a replaced unit, has ended already."""
        return key in self._snapshot.units and not (key[1].endswith(GONE) or successor(key))

    def _bare_machines(self, keys: list[UnitKey]) -> list[UnitKey]:
        """A key for each machine that a provider would end, and that no unit stands for."""
        leaving = self._snapshot.veterans.keys() - self._blueprint.nodes.keys()
        bare = leaving - {node for _, node in keys}
        return [(_NO_TASK, node) for node in sorted(bare) if self._is_made(node)]

    def _is_made(self, node: str) -> bool:
        known = self._snapshot.nodes.get(node)
        return bool(known and known.node.origin)

    def _unagreed(self, keys: Iterable[UnitKey]) -> list[UnitKey]:
        """Those inside the limit, unless there is consent for all of them."""
        inside = [key for key in keys if self._covers(key[1])]
        return [] if self._consent.covers(inside) else inside

    def _of_tasks(self, keys: list[UnitKey]) -> Iterator[Ending]:
        units, family = self._snapshot.units, self._blueprint.family
        groups: dict[str, list[UnitKey]] = {}
        for key in filter(self._is_torn_down, keys):
            groups.setdefault(family(key[0]), []).append(key)
        tasks = Counter(key[0] for key in units if self._counts(key)) if groups else {}
        totals = Counter[str]()
        for task, number in tasks.items():
            totals[family(task)] += number
        for name, group in groups.items():
            if 2 * len(group) > totals[name] and (ended := self._unagreed(group)):
                nodes = fold({node for _, node in ended})
                if provider_at(ended[0][1]):
                    message = f"{name} would be deleted"
                else:
                    share = f"{len(group)} of the {totals[name]} that have it"
                    share = "and would be left nowhere" if len(group) == totals[name] else share
                    message = f"{name} would be torn down on {nodes}, {share}"
                yield _ending(name, message, ended, "--remove", self._task_hint(ended))

    def _is_torn_down(self, key: UnitKey) -> bool:
        """Whether its teardown runs, and is not part of replacing it by design."""
        (task, node), blueprint = key, self._blueprint
        teardown = self._snapshot.units[key].spec.teardown
        if teardown and (provider := provider_at(node)):
            survey = self._snapshot.surveys.get(provider)
            return survey is None or teardown.job.hook in survey.precious
        # What has run once is undone on the primary, wherever it has run.
        if node in blueprint.nodes or self._snapshot.units[key].spec.once:
            return bool(teardown) and not (blueprint.replaces_tasks and task in blueprint.tasks)
        return bool(teardown) and self._is_listed_by_hand(node)

    def _is_listed_by_hand(self, node: str) -> bool:
        known = self._snapshot.nodes.get(node)
        return bool(known and known.node.is_machine and not known.node.origin)

    def _of_roles(self, keys: list[UnitKey], replaced: Collection[str]) -> Iterator[Ending]:
        touched = {node for _, node in keys}
        worked = {node for _, node in self._snapshot.units} if touched else set()
        worked.update(filter(self._is_made, self._snapshot.veterans) if touched else ())
        whole = [node for node in worked if self._counts_as_member(node)]
        told: set[str] = set()
        for role, members in [*self._stored_roles().items(), ("", whole)] if touched else ():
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
                hint = self._node_hint(role, lost, replaced)
                yield _ending(role or "all", message, ended, "--remove-node", hint)

    def _of_shrinks(self) -> Iterator[Ending]:
        """Nobody knows yet which nodes go, so any of them may."""
        for role, shrink in self._blueprint.shrinks.items():
            members, resource = self._blueprint.roles[role], shrink.resource[0]
            choice = f"and {provider_at(shrink.resource[1])} picks which"
            for task in sorted(self._protected_tasks()):
                done = [k for k, r in self._snapshot.units.items() if k[0] == task]
                done = [k for k in done if self._snapshot.units[k].status == "done"]
                is_exposed = all(node in members for _, node in done)
                if done and is_exposed and len(done) <= len(members) - shrink.size:
                    message = f"{task} is protected, and could be left on no node:"
                    message += f" role {role} is to lose nodes, {choice}"
                    yield _ending(task, message, done, None, "")
            had = [node for node in members if self._counts_as_member(node)]
            keys = [(resource, node) for node in had]
            if 2 * shrink.size < len(had) and not self._consent.covers(keys):
                lost = f"{len(had) - shrink.size} of its {len(had)} nodes"
                yield _ending(
                    role, f"role {role} would lose {lost}, {choice}", keys, "--remove", ""
                )

    def _counts_as_member(self, node: str) -> bool:
        """A generation that has never taken over is not what a role stands on."""
        is_listed = self._is_listed_by_hand(node) and not node.endswith(GONE)
        return node in self._snapshot.veterans if self._is_made(node) else is_listed

    def _stored_roles(self) -> dict[str, Collection[str]]:
        """A state that has no roles yet still shows them in whose primary each task has."""
        if self._snapshot.roles:
            return dict(self._snapshot.roles)
        prefix, roles = role_scope(""), dict[str, set[str]]()
        for task, node in self._snapshot.units:
            if (scope := self._snapshot.tasks.get(task, _UNKNOWN).scope).startswith(prefix):
                roles.setdefault(scope.removeprefix(prefix), set()).add(node)
        return dict(roles)

    def _of_once(self, removed: list[UnitKey]) -> Iterator[Ending]:
        """One that has run and leaves is no removal, so the new one would just found again."""
        snapshot, tasks = self._snapshot, self._blueprint.tasks
        left = snapshot.tasks.keys() - tasks.keys()
        dropped = [key for key in snapshot.units if key[0] in left] if left else []
        dropped = [key for key in dropped if snapshot.units[key].spec.once]
        known = {task for task, _ in snapshot.units} if dropped else set()
        new = [name for name in self._blueprint.once if name not in known]
        for key in dropped if new else ():
            is_told = key in removed and self._is_torn_down(key)
            if not (is_told or self._consent.covers([key])):
                message = f"{key[0]} has run once and leaves, while {', '.join(new)} would run"
                hint = _was_hint(key[0], _closest(key[0], new))
                yield _ending(key[0], message, [key], "--remove", hint)

    def _protected_tasks(self) -> set[str]:
        records = (*self._snapshot.tasks.items(), *self._blueprint.tasks.items())
        return {name for name, task in records if task.protect} | self._consent.protected

    def _loses_its_machines(self, task: str) -> bool:
        """Whether a provider would end all machines of the role in which a task has run once."""
        snapshot = self._snapshot
        primary = snapshot.primaries.get(snapshot.tasks.get(task, _UNKNOWN).scope, "")
        if not (self._covers(primary) and self._is_made(primary)):
            return False
        roles = (members for members in self._stored_roles().values() if primary in members)
        had = {primary, *(node for members in roles for node in members)} & snapshot.veterans.keys()
        return bool(had) and had.isdisjoint(self._blueprint.nodes)

    def _protected(self, removed: list[UnitKey]) -> Iterator[Ending]:
        snapshot, blueprint, protected = self._snapshot, self._blueprint, self._protected_tasks()
        going = {key for key in removed if self._covers(key[1])}
        units: dict[str, list[UnitKey]] = {}
        for key in snapshot.units if protected else ():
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

    def _task_hint(self, ended: list[UnitKey]) -> str:
        task, nodes = ended[0][0], {node for _, node in ended}
        if task in self._blueprint.tasks or self._blueprint.replaces_tasks:
            return ""
        known = {task for task, _ in self._snapshot.units}
        keys = (v.key for v in self._blueprint.graph.vertices if isinstance(v.key, tuple))
        new = {key[0]: None for key in keys if key[0] not in known and key[1] in nodes}
        return "" if provider_at(ended[0][1]) or not new else _was_hint(task, _closest(task, new))

    def _node_hint(self, role: str, lost: Collection[str], replaced: Collection[str]) -> str:
        if replaced:
            return "See that --nodes and --ssh-config are this stack's."
        new = [n for n in self._blueprint.nodes if n not in self._snapshot.veterans]
        gone = [n for n in lost if n not in self._blueprint.nodes and self._is_listed_by_hand(n)]
        if not (new and gone):
            return ""
        old = min(gone, key=natural)
        heir = _closest(old, [n for n in self._blueprint.roles.get(role, ()) if n in new] or new)
        hint = "If these are another environment's nodes, give its stack with --name."
        return f"If {heir} is {old} renamed, write 'nodes: {{{heir}: {{was: {old}}}}}'. {hint}"


_UNKNOWN = TaskRecord(0, 0)
_NO_TASK = ""


def _ending(
    name: str,
    message: str,
    keys: list[UnitKey],
    option: Literal["--remove", "--remove-node"] | None,
    hint: str,
) -> Ending:
    tasks = list(dict.fromkeys(task for task, _ in keys if task != _NO_TASK))
    return Ending(name, message, tasks, sorted({n for _, n in keys}, key=natural), option, hint)


def _closest(name: str, candidates: Collection[str]) -> str:
    import difflib

    return difflib.get_close_matches(name, list(candidates)[:2000], n=1, cutoff=0)[0]


def _was_hint(old: str, new: str) -> str:
    return f"If {new} is {old} renamed, give it 'was: {old}'."
