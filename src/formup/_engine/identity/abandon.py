"""Gives up a machine that is dead or replaced, or what was done on one that starts over."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from formup._engine.elsewhere.progress import after_visit, with_hosts_renamed
from formup._engine.joint.losses import owe_again
from formup._model.graph import UnitKey
from formup._model.hosts import departed, is_departed
from formup._model.ports import Ledger
from formup._model.records import NodeRecord, UnitRecord, health_key
from formup._model.work import Outcome


def abandon(ledger: Ledger, name: str) -> list[str]:
    """Drop all that was done on a node. Return the tasks whose teardown a survivor still owes."""
    snapshot = ledger.snapshot
    for attempt in [a for a in snapshot.open_attempts.values() if a.host == name]:
        outcome = Outcome("unknown", message="its node was given up", changed=True)
        ledger.finish(attempt, outcome)
        old = snapshot.units.get(attempt.key)
        record = attempt.record(old, "unknown", changed=True)
        ledger.put_unit(after_visit(record, old, attempt, outcome))
    for key, attempt in snapshot.open_attempts.items():
        # Another host is at work for it, and the result must not count for its next machine.
        if key[1] == name and key not in snapshot.units and not attempt.spec.once:
            ledger.put_unit(UnitRecord(*key, "unstarted", "create", attempt.spec, {}, 0))
    records = [r for r in snapshot.units.values() if r.node == name and not r.spec.once]
    owed = give_up(ledger, name, records)
    for record in list(snapshot.units.values()):
        spec = with_hosts_renamed(record.spec, lambda host: None if host == name else host)
        if spec != record.spec:
            ledger.put_unit(replace(record, spec=spec))
    ledger.put("nodes", name, NodeRecord(snapshot.nodes[name].node))
    ledger.put("facts", name, None)
    for scope in [scope for scope, primary in snapshot.primaries.items() if primary == name]:
        ledger.put("primaries", scope, None)
    for scope in [scope for scope, leader in snapshot.leaders.items() if leader == name]:
        # The cluster has had a leader all the same.
        ledger.put("leaders", scope, departed(name))
    for scope in [scope for scope, leader in snapshot.last_seen.items() if leader == name]:
        ledger.put("last_seen", scope, departed(name))
    _make_newcomer(ledger, name)
    return owed


def start_over(ledger: Ledger, keys: Iterable[UnitKey], nodes: Collection[str]) -> None:
    """Drop these units with no teardown, so that the next apply sets their nodes up as new."""
    for key in keys:
        ledger.drop_unit(key)
    for name in nodes:
        owe_again(ledger, name)
        _make_newcomer(ledger, name)


def _make_newcomer(ledger: Ledger, name: str) -> None:
    """Forget that a node has been through an apply, has held a slot, or has been healthy."""
    snapshot = ledger.snapshot
    ledger.put("established_nodes", name, None)
    for key in [key for key, slot in snapshot.slots.items() if slot.node == name]:
        ledger.put("slots", key, None)
    for key in [key for key in snapshot.healthy if key.startswith(health_key(("", name)))]:
        ledger.put("healthy", key, None)


def give_up(ledger: Ledger, name: str, records: list[UnitRecord]) -> list[str]:
    """Drop these units of a node. Return the tasks whose teardown a survivor still owes."""
    snapshot = ledger.snapshot
    elsewhere = {task for task, node in snapshot.units if node != name and not is_departed(node)}
    owed = []
    for record in records:
        ledger.drop_unit((record.task, name))
        teardown = record.spec.teardown
        # A survivor may be running the teardown just now. Its result has to find the record.
        attempt = snapshot.open_attempts.get(record.key)
        is_under_way = attempt is not None and attempt.host != name
        if attempt and is_under_way:
            ledger.reassign(attempt, departed(name))
        at = teardown.elsewhere if teardown else None
        is_for_primary = bool(teardown and teardown.at == "primary") or bool(at and at.scope)
        has_host = bool(at and at.hosts.keys() - {name})
        if is_under_way or has_host or (is_for_primary and record.task in elsewhere):
            ledger.put_unit(replace(record, node=departed(name)))
            owed.append(record.task)
    if owed:
        node = replace(snapshot.nodes[name].node, name=departed(name), folder=None)
        ledger.put("nodes", departed(name), NodeRecord(node))
    return owed
