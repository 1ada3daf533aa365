"""Which nodes a joint unit runs for, and what its record says of each. It is pure."""

from msgspec.structs import replace

from formup._engine import remedies
from formup._engine.decide import Intent
from formup._model.diagnostics import Diagnostic
from formup._model.graph import Unit
from formup._model.names import fold
from formup._model.records import Attempt, Snapshot, Spec, UnitRecord
from formup._model.work import Job, Outcome, Work


def owed_nodes(unit: Unit, work: Work, snapshot: Snapshot) -> list[str]:
    """Return the nodes that the unit's last run has gone without, or that have lost its work."""
    record = snapshot.units.get(unit.key)
    if not (record and record.spec.joint) or work.once:
        return []
    return [node for node in work.job.nodes if node not in record.spec.joint.done]


def narrowed(job: Job, intent: Intent) -> Job:
    """Return a joint job for those of its nodes that the run acts on."""
    return replace(job, nodes={n: user for n, user in job.nodes.items() if intent.covers(n)})


def started(spec: Spec, job: Job) -> Spec:
    """Return the spec to store with an attempt, whose job may have fewer nodes than the unit."""
    assert spec.joint
    return replace(spec, joint=replace(spec.joint, done=tuple(job.nodes)))


def refusals(unit: Unit, work: Work, intent: Intent) -> list[Diagnostic]:
    """Return why a partial run may not take only some of the nodes of a unit that is to run."""
    task, nodes = unit.key[0], work.job.nodes
    left_out = [node for node in nodes if not intent.covers(node)]
    message = f"{task} runs for {fold(nodes)} together"
    if left_out and work.once:
        option = "--without" if intent.without.intersection(nodes) else "--limit"
        remedy = f"apply it with {fold(left_out)} too, since it will never run again"
        return [Diagnostic(f"{option}: {message}, and only once", None, remedy)]
    if outside := [node for node in left_out if node not in intent.without]:
        # Whatever needs the task would otherwise take it for done on the rest.
        waive = remedies.go_without({*intent.without, *outside})
        commands = (replace(waive, purpose="to leave it owed on the rest"),)
        return [Diagnostic(f"--limit: {message}", None, "widen the limit", commands=commands)]
    return []


def after_attempt(
    record: UnitRecord, old: UnitRecord | None, attempt: Attempt, outcome: Outcome
) -> UnitRecord:
    """Return a record that also tells which nodes the attempt has changed. In doubt, all."""
    if not (joint := record.spec.joint):
        return record
    earlier = old.spec.joint.changed if old and old.spec.joint else {}
    changed = {node: earlier.get(node, 0) for node in joint.changed}
    if outcome.changed:
        named = attempt.job.nodes if outcome.changed_nodes is None else outcome.changed_nodes
        changed |= {node: attempt.number for node in named if node in changed}
    return replace(record, spec=replace(record.spec, joint=replace(joint, changed=changed)))
