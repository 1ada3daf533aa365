"""Gives what the state has under old names its new ones. Nothing on a node has to change."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from formup._engine.elsewhere.progress import with_hosts_renamed
from formup._model.blueprint import Blueprint
from formup._model.graph import TaskRecord
from formup._model.moves import Move, role_scope
from formup._model.ports import Ledger
from formup._model.procedures import Call, group_of, procedure_of
from formup._model.records import EntryKind, NodeRecord, RolloutSlot, health_key
from formup._model.rollout import OF_A_TEARDOWN


def apply_move(ledger: Ledger, move: Move) -> None:
    """Rename tasks, nodes and roles wherever the state has them.

    All of it goes into one commit, so a kill leaves either the old names or the new.
    """
    snapshot = ledger.snapshot
    records = [r for r in snapshot.all_records() if r.task in move.tasks or r.node in move.nodes]
    for record in records:
        ledger.drop_unit(record.key)
    for record in records:
        ledger.put_unit(replace(record, task=move.task(record.task), node=move.node(record.node)))
    for record in snapshot.all_records() if move.nodes else ():
        if (spec := with_hosts_renamed(record.spec, move.node)) != record.spec:
            ledger.put_unit(replace(record, spec=spec))
    ledger.rename_attempts(move)

    def rename(
        kind: EntryKind,
        names: Mapping[str, str],
        change: Callable[[str, Any], object] = lambda name, value: value,
    ) -> None:
        before = dict(getattr(snapshot, kind))
        # What moves takes the place of whatever has its new name.
        order = sorted(before, key=names.__contains__)
        after = {names.get(name, name): change(name, before[name]) for name in order}
        for name in before.keys() | after.keys():
            ledger.put(kind, name, after.get(name))

    scopes = {role_scope(old): role_scope(new) for old, new in move.roles.items()}
    rename("tasks", move.tasks, lambda name, task: _task(name, task, move, scopes))
    rename("unproven", move.tasks)
    rename("nodes", move.nodes, lambda name, known: _node(known, move.node(name)))
    rename("facts", move.nodes)
    rename("calls", {}, lambda _, call: _call(call, move, scopes))
    rename("established_nodes", move.nodes)
    rename("roles", move.roles, lambda _, nodes: tuple(map(move.node, nodes)))
    rename("primaries", scopes, lambda _, node: move.node(node))
    rename("leaders", scopes, lambda _, node: move.node(node))
    rename("last_seen", scopes, lambda _, node: move.node(node))
    rename("probes", scopes, lambda _, p: replace(p, nodes=tuple(map(move.node, p.nodes))))
    # A value that is a node's name binds something to that node.
    rename("metadata", {}, lambda _, data: move.node(data) if isinstance(data, str) else data)
    slots = {
        key: RolloutSlot.key(RolloutSlot.rollout_in(key), move.node(slot.node))
        for key, slot in snapshot.slots.items()
    }
    rename("slots", slots, lambda _, slot: _slot(slot, move))
    healthy = {}
    for key in snapshot.healthy:
        node, _, task = key.partition(" ")
        healthy[key] = health_key((move.task(task), move.node(node)))
    rename("healthy", healthy)
    ledger.put("moves", str(snapshot.run), snapshot.move.then(move) or None)


def follow_renamed_scopes(ledger: Ledger, blueprint: Blueprint) -> bool:
    """Let primaries and slots in rollouts follow tasks whose scope or rollout has a new name.

    Return whether a primary has, which the blueprint should have known.
    """
    snapshot, has_followed = ledger.snapshot, False
    moved = set(snapshot.move.tasks.values())
    rollouts = {task.rollout for task in blueprint.tasks.values()}
    for name, task in blueprint.tasks.items():
        old = snapshot.tasks.get(name, task)
        is_renamed = name in moved or old.scope not in blueprint.primaries
        is_unknown = task.scope in blueprint.primaries and task.scope not in snapshot.primaries
        if is_renamed and is_unknown and old.scope in snapshot.primaries:
            ledger.put("primaries", task.scope, snapshot.primaries[old.scope])
            ledger.put("leaders", task.scope, snapshot.leaders.get(old.scope))
            ledger.put("last_seen", task.scope, snapshot.last_seen.get(old.scope))
            for call in list(snapshot.calls.values()):
                ledger.put("calls", call.procedure, _call(call, Move(), {old.scope: task.scope}))
            has_followed = True
        if old.rollout and task.rollout and old.rollout not in rollouts:
            _move_slots(ledger, old.rollout, task.rollout)
            _move_slots(ledger, old.rollout + OF_A_TEARDOWN, task.rollout + OF_A_TEARDOWN)
            ledger.put("tasks", name, replace(old, rollout=task.rollout))
    return has_followed


def follow_renamed_procedure(ledger: Ledger, old: str, new: str) -> None:
    """Give a procedure's last call, and all that it has left, the procedure's new name."""
    snapshot = ledger.snapshot

    def renamed(task: str) -> str:
        is_own = procedure_of(task) == old
        return group_of(new) + task.removeprefix(group_of(old)) if is_own else task

    ledger.put("calls", new, snapshot.calls[old].renamed(new))
    records = [record for record in snapshot.aside.values() if procedure_of(record.task) == old]
    tasks = {task for task, _ in (*snapshot.aside, *snapshot.open_attempts)}
    for record in records:
        ledger.drop_unit(record.key)
        ledger.put_unit(replace(record, task=renamed(record.task)))
    ledger.rename_attempts(Move({task: renamed(task) for task in tasks if renamed(task) != task}))
    for key, slot in list(snapshot.slots.items()):
        if procedure_of(rollout := RolloutSlot.rollout_in(key)) == old:
            ledger.put("slots", key, None)
            moved = replace(slot, owed=tuple(map(renamed, slot.owed)))
            ledger.put("slots", RolloutSlot.key(renamed(rollout), slot.node), moved)
    # The old name stays known as a procedure's, since the history may still have it.
    ledger.put("calls", old, Call(old, snapshot.last_attempt, is_done=True))


def _call(call: Call, move: Move, scopes: Mapping[str, str]) -> Call:
    pinned = {scopes.get(scope, scope): move.node(node) for scope, node in call.pinned.items()}
    return replace(call, limit=call.limit and tuple(map(move.node, call.limit)), pinned=pinned)


def _move_slots(ledger: Ledger, old: str, new: str) -> None:
    for key, slot in list(ledger.snapshot.slots.items()):
        if key == RolloutSlot.key(old, slot.node):
            ledger.put("slots", key, None)
            ledger.put("slots", RolloutSlot.key(new, slot.node), slot)


def _task(old: str, task: TaskRecord, move: Move, scopes: Mapping[str, str]) -> TaskRecord:
    """Return a task's record after a move. Its label stays what it was."""
    label = task.label or old
    return replace(
        task,
        after=tuple(map(move.task, task.after)),
        scope=scopes.get(task.scope, task.scope),
        pools={move.node(node): pool for node, pool in task.pools.items()},
        label="" if label == move.task(old) else label,
    )


def _node(known: NodeRecord, name: str) -> NodeRecord:
    """Return a node's record under a new name.

    It is still dialled as before, until its new name has been seen to lead to it.
    """
    old = known.node
    if name == old.name:
        return known
    host = (old.ssh.host or old.name) if old.transport == "ssh" else old.ssh.host
    node = replace(old, name=name, ssh=replace(old.ssh, host=None if host == name else host))
    return replace(known, node=node.labelled(old.label))


def _slot(slot: RolloutSlot, move: Move) -> RolloutSlot:
    return RolloutSlot(move.node(slot.node), slot.since, tuple(map(move.task, slot.owed)))
