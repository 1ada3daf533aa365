"""When a teardown is stored, where it runs, and with what."""

from collections.abc import Mapping

from msgspec.structs import replace

from formup._engine.elsewhere.hosts import hosts_today
from formup._model.blueprint import Blueprint
from formup._model.graph import UnitKey
from formup._model.hosts import is_departed, original_name
from formup._model.names import is_host
from formup._model.ports import Ledger
from formup._model.records import Snapshot, Spec, UnitRecord
from formup._model.work import Job, Node


def store_ahead(ledger: Ledger, key: UnitKey, spec: Spec) -> None:
    """Store a group's teardown before one of its members runs. What is due stays due."""
    if (record := ledger.snapshot.units.get(key)) is None:
        ledger.put_unit(UnitRecord(*key, "unstarted", "create", spec, {}, 0))
    elif record.spec.teardown != spec.teardown:
        secrets = tuple(sorted({*record.spec.secrets, *spec.secrets}))
        spec = replace(record.spec, teardown=spec.teardown, secrets=secrets)
        ledger.put_unit(replace(record, spec=spec))


def _primary(record: UnitRecord, blueprint: Blueprint, snapshot: Snapshot) -> Node | None:
    """Return the primary of a unit's task: today's, or the last one where nobody stays."""
    task = blueprint.tasks.get(record.task) or snapshot.tasks.get(record.task)
    scope = task.scope if task else ""
    if scope in blueprint.primaries:
        return blueprint.nodes[blueprint.primaries[scope]]
    last = (snapshot.last_seen.get(scope), snapshot.primaries.get(scope))
    return next((snapshot.node(name) for name in last if name and name in snapshot.nodes), None)


def scope_of_teardown(record: UnitRecord, snapshot: Snapshot) -> str:
    """Return the scope at whose primary a unit's teardown runs, or "" if it runs elsewhere."""
    teardown, task = record.spec.teardown, snapshot.tasks.get(record.task)
    if teardown and teardown.elsewhere:
        return teardown.elsewhere.scope
    return task.scope if task and teardown and teardown.at == "primary" else ""


def teardown_hosts(
    record: UnitRecord, blueprint: Blueprint, snapshot: Snapshot
) -> Mapping[str, str]:
    """Return where a unit's teardown runs, with the user to become on each host, or ""."""
    teardown = record.spec.teardown
    if teardown and teardown.elsewhere:
        return hosts_today(teardown.elsewhere, blueprint, snapshot)
    return {teardown_host(record, blueprint, snapshot): (teardown and teardown.job.user) or ""}


def teardown_host(record: UnitRecord, blueprint: Blueprint, snapshot: Snapshot) -> str:
    """Return where a unit's teardown runs, unless it has hosts `elsewhere`.

    One that is for the primary falls back to any known machine, best one that had the task.
    """
    if (
        record.spec.teardown
        and record.spec.teardown.elsewhere
        and record.node not in snapshot.nodes
    ):
        # What has run once outlives its node.
        return next(iter(teardown_hosts(record, blueprint, snapshot)), record.node)
    if record.spec.teardown and record.spec.teardown.at == "primary":
        if primary := _primary(record, blueprint, snapshot):
            return primary.name
        others = (node for task, node in snapshot.units if task == record.task)
        known = filter(None, map(snapshot.nodes.get, (record.node, *others, *snapshot.nodes)))
        return next(
            (k.node.name for k in known if k.machine and k.node.kind.is_machine), record.node
        )
    return record.node


def is_owed(record: UnitRecord, blueprint: Blueprint, snapshot: Snapshot) -> bool:
    """Return whether a unit has a teardown, and a host is left that could run it."""
    if record.spec.teardown is None:
        return False
    if record.spec.teardown.elsewhere:
        return bool(teardown_hosts(record, blueprint, snapshot))
    host = teardown_host(record, blueprint, snapshot)
    is_known = host in blueprint.nodes or host in snapshot.nodes or not is_host(host)
    return is_known and not is_departed(host)


def teardown_job(record: UnitRecord, blueprint: Blueprint, snapshot: Snapshot) -> Job:
    """Return a unit's stored teardown, with the variables for its node and today's primary."""
    assert record.spec.teardown
    job = record.spec.teardown.job
    env = dict(job.env)
    if known := snapshot.nodes.get(record.node):
        env = replace(known.node, name=original_name(record.node)).variables | env
    if primary := _primary(record, blueprint, snapshot):
        env |= {"FORMUP_PRIMARY": primary.name, "FORMUP_PRIMARY_ADDRESS": primary.address}
    return replace(job, env=env)
