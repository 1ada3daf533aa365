"""Where a stored teardown runs, and with what."""

from msgspec.structs import replace

from formup._model.blueprint import Blueprint
from formup._model.records import Snapshot, UnitRecord
from formup._model.work import Job


def _survivor(record: UnitRecord, blueprint: Blueprint, snapshot: Snapshot) -> str | None:
    task = blueprint.tasks.get(record.task) or snapshot.tasks.get(record.task)
    return blueprint.primaries.get(task.scope) if task else None


def teardown_host(record: UnitRecord, blueprint: Blueprint, snapshot: Snapshot) -> str:
    assert record.spec.teardown
    if record.spec.teardown.at == "primary":
        return _survivor(record, blueprint, snapshot) or record.node
    return record.node


def teardown_job(record: UnitRecord, blueprint: Blueprint, snapshot: Snapshot) -> Job:
    """The stored job, told of today's primary."""
    assert record.spec.teardown
    job = record.spec.teardown.job
    if primary := _survivor(record, blueprint, snapshot):
        address = blueprint.nodes[primary].address
        env = job.env | {"FORMUP_PRIMARY": primary, "FORMUP_PRIMARY_ADDRESS": address}
        return replace(job, env=env)
    return job
