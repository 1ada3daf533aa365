"""Whether a unit runs, and why. Planning and applying both ask here, so they cannot disagree."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from formup._model.graph import UnitKey
from formup._model.records import UnitRecord
from formup._model.values import NotYetKnown
from formup._model.work import Action, Part, Work

_MOST_NAMED = 4


class Intent(Struct, frozen=True):
    """What this run knows beyond the file and the state."""

    forced: frozenset[str] = frozenset()  # tasks
    collected: frozenset[UnitKey] = frozenset()  # started by an earlier run, and just ended


class Change(Struct, frozen=True):
    name: str
    old: str | None  # a digest
    new: Part | None


class Decision(Struct, frozen=True):
    """A `held` unit is neither done nor allowed to run: it counts as failed."""

    action: Action | Literal["maybe", "held"]
    reason: str
    changes: tuple[Change, ...] = ()


def decide(
    key: UnitKey, work: Work, units: Mapping[UnitKey, UnitRecord], intent: Intent
) -> Decision | None:
    """Return None if there is nothing to do."""
    record = units.get(key)
    if record is None:
        return Decision("create", "new")
    action: Action = "update" if record.succeeded else "create"
    changes = _changes(record.spec.parts, work.parts)
    if key[0] in intent.forced:
        return Decision(action, "forced", changes)
    if record.status == "unknown":
        if work.idempotent:
            return Decision(action, "its last result is unknown, and it is idempotent", changes)
        return _lost(record)
    if changes:
        return Decision(action, _named(changes), changes)
    fresh = key in intent.collected and record.action != "delete"
    if record.status == "failed" and not fresh:
        return Decision(action, "failed last time")
    if record.status == "failed" and not work.unknown:
        return Decision("held", "it has just failed")
    return _decide_unchanged(record, work, units, fresh)


def _decide_unchanged(
    record: UnitRecord, work: Work, units: Mapping[UnitKey, UnitRecord], fresh: bool
) -> Decision | None:
    for task in work.watch:
        watched = units.get((task, record.node))
        if watched and watched.changed > record.succeeded and record.status == "done":
            return Decision("update", f"{task} changed")
    if work.always and not fresh:
        return Decision("update", "always runs")
    for name in work.job.outputs:
        if name not in record.outputs and record.status == "done":
            return Decision("update", f"output {name} is new")
    for name, part in work.parts.items():
        if isinstance(part, NotYetKnown):
            return Decision("maybe", f"may run: {name} depends on {part.reason}")
    return None


def decide_removal(record: UnitRecord, reason: str, intent: Intent) -> Decision:
    if record.action == "delete" and record.spec.teardown and record.task not in intent.forced:
        if record.status == "unknown" and not record.spec.idempotent:
            return _lost(record)
        if record.status == "failed" and (record.task, record.node) in intent.collected:
            return Decision("held", "its teardown has just failed")
    return Decision("delete", reason if record.spec.teardown else f"{reason}; it has no teardown")


def _lost(record: UnitRecord) -> Decision:
    reason = f"its last result is unknown; it runs again only with --force {record.task}"
    return Decision("held", reason)


def _changes(old: Mapping[str, str], new: Mapping[str, Part | NotYetKnown]) -> tuple[Change, ...]:
    changes = [
        Change(name, old.get(name), part if isinstance(part, Part) else Part("", "(not yet known)"))
        for name, part in new.items()
        if name not in old or (isinstance(part, Part) and part.digest != old[name])
    ]
    changes += [Change(name, digest, None) for name, digest in old.items() if name not in new]
    return tuple(changes)


def _named(changes: tuple[Change, ...]) -> str:
    names = ", ".join(change.name for change in changes[:_MOST_NAMED])
    rest = len(changes) - _MOST_NAMED
    return f"{names} and {rest} more changed" if rest > 0 else f"{names} changed"
