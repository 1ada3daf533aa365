"""Finds what the file has under another name than the state does."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from formup._engine.identity.moves import apply_move, follow_renamed_scopes
from formup._engine.removal.replacements import successor
from formup._engine.results import StoredResults
from formup._model.blueprint import Blueprint
from formup._model.errors import InputError
from formup._model.graph import Expansion, TaskRecord, Unit, is_within
from formup._model.hosts import HostKind, is_departed
from formup._model.moves import KINDS, Move, moved_since, past_names
from formup._model.ports import Ledger
from formup._model.records import Snapshot, Spec
from formup._model.values import NotYetKnown
from formup._model.work import IDLE, Work


def with_moves(
    ledger: Ledger, compile: Callable[[], Blueprint], is_sound: Callable[[], bool]
) -> Blueprint:
    """Move the state's records until no more of them match the file under another name.

    Each move may let the next be seen, since a task's work may hold another's outputs. A file that
    has mistakes proves nothing, and moves nothing.
    """
    while True:
        blueprint = compile()
        if not is_sound():
            return blueprint
        names = _Names(blueprint, ledger.snapshot)
        if move := names.declared() or names.evident():
            apply_move(ledger, move)
        elif not follow_renamed_scopes(ledger, blueprint):
            return blueprint


def move_back(ledger: Ledger, run: int) -> None:
    """Give everything the name that it had after that run. Raises InputError."""
    snapshot = ledger.snapshot
    back = moved_since(snapshot.moves, run).reversed()
    present = {
        "tasks": {task for task, _ in snapshot.units} | snapshot.unproven.keys(),
        "nodes": snapshot.nodes_with_units(),
        "roles": set(snapshot.roles),
    }
    move = Move(*({n: o for n, o in back.of(k).items() if n in present[k]} for k in KINDS))
    for kind in KINDS:
        for name, old in move.of(kind).items():
            if old in present[kind] and old not in move.of(kind):
                message = f"{name} was called {old} then, and something else has that name now"
                raise InputError(message, f"rename or remove today's {old}, and apply that first")
    if move:
        apply_move(ledger, move)


class _Names:
    """Matches the names that only the state has with those that only the file has."""

    def __init__(self, blueprint: Blueprint, snapshot: Snapshot) -> None:
        self._blueprint = blueprint
        self._snapshot = snapshot
        keys = (
            *snapshot.units,
            *(k for k in snapshot.open_attempts if not snapshot.is_called(k[0])),
        )
        tasks = {task for task, _ in keys}
        nodes = {node for _, node in keys}.union(*snapshot.joint_nodes().values())
        self._leaving_tasks = (tasks | snapshot.unproven.keys()) - blueprint.tasks.keys()
        if self._leaving_tasks:
            hidden = [v.key for v in blueprint.graph.vertices if isinstance(v, Expansion)]
            self._leaving_tasks -= {
                key[0]
                for key in keys
                if HostKind.of(key[1]).holds_resources
                or successor(key)
                or any(is_within(key[0], e) for e in hidden)
            }
        self._unrecorded = sorted(self._leaving_tasks - tasks)  # `once` tasks without proof
        self._arriving_tasks = [task for task in blueprint.tasks if task not in tasks]
        self._leaving_nodes = {
            name
            for name, known in snapshot.nodes.items()
            if name not in blueprint.nodes and not known.node.origin
        }
        self._arriving_nodes = [name for name in blueprint.nodes if name not in nodes]
        self._leaving_roles = snapshot.roles.keys() - blueprint.roles.keys()
        self._arriving_roles = [role for role in blueprint.roles if role not in snapshot.roles]

    def declared(self) -> Move:
        """Return what `was` renames, and what has gone back to a name that the state remembers."""
        formers, history = self._blueprint.formers, self._snapshot.moves
        # Any other node's old name may be a new machine's, which only a login can tell.
        local = {n for n in self._leaving_nodes if self._snapshot.node(n).transport == "local"}
        back = ((old, new) for old, new in past_names(history, "nodes") if new in local)
        tasks, roles = past_names(history, "tasks"), past_names(history, "roles")
        return Move(
            _paired(self._arriving_tasks, self._leaving_tasks, formers.tasks, tasks),
            _paired(self._arriving_nodes, self._leaving_nodes, formers.nodes, back),
            _paired(self._arriving_roles, self._leaving_roles, formers.roles, roles),
        )

    def evident(self) -> Move:
        """Return the tasks with the same work on the same nodes, and roles with the same nodes.

        Nodes that join or leave are no obstacle, but a match on all nodes goes before such a one.
        """
        snapshot, blueprint = self._snapshot, self._blueprint
        same = list(self._same_tasks())
        tasks = _sole([(old, new) for old, new, is_exact in same if is_exact])
        tasks = tasks or _sole([(old, new) for old, new, _ in same]) or self._namesakes()
        staying = blueprint.nodes.keys() - self._arriving_nodes
        pairs = [(old, new) for old in self._leaving_roles for new in self._arriving_roles]
        exact = [(o, n) for o, n in pairs if set(snapshot.roles[o]) == set(blueprint.roles[n])]
        near = [
            (old, new)
            for old, new in pairs
            if (kept := staying.intersection(snapshot.roles[old]))
            if kept == staying.intersection(blueprint.roles[new])
        ]
        return Move(tasks=tasks, roles=_sole(exact) or _sole(near))

    def _namesakes(self) -> dict[str, str]:
        """Match `once` tasks without proof by the last part of their names.

        They have no work to compare, and moving their doubt runs nothing.
        """
        arriving = [task for task in self._arriving_tasks if task in self._blueprint.once]
        pairs = ((old, new) for old in self._unrecorded for new in arriving)
        return _sole([pair for pair in pairs if self._are_namesakes(*pair)])

    def _are_namesakes(self, old: str, new: str) -> bool:
        """Return whether the last part of a name stays. An item's key must stay too."""
        before, after = self._snapshot.tasks.get(old), self._blueprint.tasks[new]
        if before and before.keys and after.keys:
            return before.keys == after.keys and _last_parts(old, before) == _last_parts(new, after)
        return not _last_parts(old, before).isdisjoint(_last_parts(new, after))

    def _same_tasks(self) -> Iterator[tuple[str, str, bool]]:
        """Yield old and new names, and whether both have the very same nodes."""
        if not (self._leaving_tasks and self._arriving_tasks):
            return
        snapshot, family = self._snapshot, self._blueprint.conventions.family
        idle = self._blueprint.graph.idle
        specs: dict[str, dict[str, Spec]] = {task: {} for task in self._leaving_tasks}
        for begun in (snapshot.units, snapshot.open_attempts):
            for task, node in (k for k in begun if k[0] in specs and not is_departed(k[1])):
                specs[task][node] = begun[task, node].spec
        by_keys: dict[tuple[str, ...], list[str]] = {}
        for old in specs:
            by_keys.setdefault(
                snapshot.tasks[old].keys if old in snapshot.tasks else (), []
            ).append(old)
        for new, works in self._arriving_works().items():
            # An item with another key is another item, even if its work is the same.
            keys = self._blueprint.tasks[new].keys
            for old in [*by_keys.get((), ()), *by_keys.get(keys, ())] if keys else specs:
                stored = specs[old]
                # One member of a group that makes way for another is no renaming.
                if stored and family(old) != family(new) and self._is_same(old, stored, new, works):
                    active = {node for node in stored if (new, node) not in idle}
                    yield old, new, active == works.keys()

    def _arriving_works(self) -> dict[str, dict[str, Work | None]]:
        """Return the work of new tasks by node, with today's outputs. It is None where unknown."""
        graph = self._blueprint.graph
        results = StoredResults(self._snapshot, graph.idle)
        works: dict[str, dict[str, Work | None]] = {task: {} for task in self._arriving_tasks}
        for unit in graph.vertices:
            if isinstance(unit, Unit) and unit.key[0] in works:
                works[unit.key[0]][unit.host] = None
                with contextlib.suppress(NotYetKnown, InputError):
                    if work := unit.resolve(unit.host, results):
                        works[unit.key[0]][unit.host] = None if work.unknown else work
                    else:
                        del works[unit.key[0]][unit.host]
        return {task: by_node for task, by_node in works.items() if by_node}

    def _is_same(
        self, old: str, stored: Mapping[str, Spec], new: str, works: Mapping[str, Work | None]
    ) -> bool:
        """Return whether a stored task and a new one do the same work."""

        def is_alike(spec: Spec | None, work: Work | None) -> bool:
            return bool(spec and work and self._essence(spec) == self._essence(_like(spec, work)))

        idle = self._blueprint.graph.idle
        first = next(iter(works.values()))
        if first and first.once:
            # Its one unit stays where it ran, whoever is the primary now.
            return self._are_namesakes(old, new) and any(
                is_alike(spec, first) for spec in stored.values()
            )
        if shared := works.keys() & stored.keys():
            return all(is_alike(stored[node], works[node]) for node in shared)
        # It may be for a primary, and its new scope has yet to learn which node that is.
        is_for_one = len(works) == len(stored) == 1 and (new, min(stored)) in idle
        return is_for_one and is_alike(stored[min(stored)], first)

    def _essence(self, spec: Spec) -> object:
        """Return what has to be equal for two units to be the same work.

        A group's own unit has no fingerprints, so its check and teardown are all that it is.
        """
        parts = {
            self._blueprint.conventions.unlabelled(name): digest
            for name, digest in spec.parts.items()
        }
        if spec.audit and spec.audit.hook == IDLE and "script" not in parts:
            return parts, spec.once, spec.audit.check
        if "script" not in parts and spec.teardown and spec.teardown.job.hook == "script":
            return parts, spec.once, spec.teardown.job.args
        return parts, spec.once


def _like(stored: Spec, work: Work) -> Spec:
    """Return the work's spec, with the stored digest for what is secret on one side only."""
    known, is_keyed = set(stored.parts.values()), bool(stored.secrets)
    parts = {
        name: next((d for d in each.digests(keyed=is_keyed) if d in known), each.digest)
        for name, each in work.known_fingerprints.items()
    }
    return replace(Spec.of(work), parts=parts)


def _last_parts(name: str, task: TaskRecord | None) -> set[str]:
    """Return the last part of a task's name. An item has two: its loop's, and its key."""
    if task and task.keys and name == f"{task.loop}/{task.keys[-1]}":
        return {task.loop.rpartition(".")[2], task.keys[-1]}
    return {name.rpartition(".")[2]}


def _paired(
    arriving: Iterable[str],
    leaving: Collection[str],
    formers: Mapping[str, Sequence[str]],
    past: Iterable[tuple[str, str]],
) -> dict[str, str]:
    """Return old names with their new ones, by `formers` or else by the `past`.

    `past` has earlier names with the ones that took their place.
    """
    later: dict[str, list[str]] = {}
    for old, new in past:
        later.setdefault(old, []).append(new)
    pairs: dict[str, str] = {}
    for name in arriving:
        names = (*formers.get(name, ()), *later.get(name, ()))
        if found := [old for old in names if old in leaving and old not in pairs]:
            pairs[found[0]] = name
    return pairs


def _sole(matches: list[tuple[str, str]]) -> dict[str, str]:
    """Return the matches in which neither side has another."""
    olds, news = Counter(old for old, _ in matches), Counter(new for _, new in matches)
    return {old: new for old, new in matches if olds[old] == news[new] == 1}
