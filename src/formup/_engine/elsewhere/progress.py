"""Keeps a unit's record true as its work goes from host to host. It is pure."""

from collections.abc import Callable

from msgspec.structs import replace

from formup._model.records import Attempt, Joint, Progress, Spec, UnitRecord
from formup._model.work import IDLE, At, Outcome


def after_visit(
    record: UnitRecord, old: UnitRecord | None, attempt: Attempt, outcome: Outcome
) -> UnitRecord:
    """Return a record that tells of one attempt as it has to be for all of the unit's hosts."""
    if not (visit := attempt.job.visit):
        return _with(record, None)
    # The first host begins anew, and each later one adds to what the others have done.
    earlier = old.spec.progress if old and not visit.is_first else None
    done, since = (earlier.done, earlier.since) if earlier else ((), attempt.number)
    if old and attempt.action == "delete":
        record = replace(record, spec=old.spec)  # It has followed any renaming since the start.
    if outcome.status != "done":
        # It stops at this host. A check that fails again does not undo that the script has run.
        only_checked = bool(earlier and earlier.has_acted and attempt.job.hook == IDLE)
        has_acted = outcome.has_acted or only_checked
        return _with(record, Progress(since, done, stopped_at=attempt.host, has_acted=has_acted))
    done = (*done, attempt.host) if visit.has_work else done
    if not visit.is_last or (visit.owed and attempt.action == "delete"):
        # More hosts follow. A teardown that owes one is not over either, or its record would go.
        record = replace(record, status="partial", succeeded=old.succeeded if old else 0)
        return _with(record, Progress(since, done))
    # It is done, and only remembers the hosts that the run has gone without.
    return _with(record, Progress(since, done, owed=visit.owed) if visit.owed else None)


def assumed(record: UnitRecord) -> UnitRecord:
    """Return a record once its unknown attempt is vouched for, which tells of no later host."""
    progress, teardown = record.spec.progress, record.spec.teardown
    at = teardown.elsewhere if teardown and record.action == "delete" else record.spec.at
    if progress and at:
        done = (*progress.done, progress.stopped_at)
        if at.hosts.keys() - done:
            return _with(replace(record, status="partial"), Progress(progress.since, done))
    return _with(replace(record, status="done", succeeded=record.attempt), None)


def with_hosts_renamed(spec: Spec, rename: Callable[[str], str | None]) -> Spec:
    """Return a spec with new names for the hosts in it. One for which there is none is dropped."""

    def names(old: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(filter(None, map(rename, old)))

    def moved(at: At) -> At:
        hosts = {new: user for old, user in at.hosts.items() if (new := rename(old))}
        return replace(at, hosts=hosts)

    if spec.joint:
        changed = {new: at for old, at in spec.joint.changed.items() if (new := rename(old))}
        spec = replace(spec, joint=Joint(names(spec.joint.done), changed))
    if spec.at:
        spec = replace(spec, at=moved(spec.at))
    if spec.teardown and (at := spec.teardown.elsewhere):
        spec = replace(spec, teardown=replace(spec.teardown, elsewhere=moved(at)))
    if progress := spec.progress:
        stop = rename(progress.stopped_at) or progress.stopped_at  # It may yet be vouched for.
        done, owed = names(progress.done), names(progress.owed)
        spec = replace(spec, progress=replace(progress, done=done, stopped_at=stop, owed=owed))
    return spec


def _with(record: UnitRecord, progress: Progress | None) -> UnitRecord:
    if record.spec.progress == progress:
        return record
    return replace(record, spec=replace(record.spec, progress=progress))
