"""Which of a unit's hosts a run goes to. Planning and applying both ask here."""

from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from formup._engine import remedies
from formup._engine.decide import Decision, Intent
from formup._engine.joint import coverage
from formup._engine.removal.teardown import teardown_hosts
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostic
from formup._model.graph import Unit
from formup._model.hosts import original_name
from formup._model.names import fold
from formup._model.records import Attempt, Progress, Snapshot, UnitRecord
from formup._model.work import At, Work


class Route(Struct, frozen=True):
    """The hosts on which a unit or a teardown has yet to run."""

    at: At
    hosts: Mapping[str, str]  # those that this run goes to, in order, with the user to become
    owed: tuple[str, ...]  # those that it goes without
    earlier: Progress | None  # if it goes on from where earlier attempts have got


def route_of_unit(
    unit: Unit, work: Work, decision: Decision, snapshot: Snapshot, intent: Intent
) -> Route | None:
    """Return the route of a unit that is to run, or None if it runs on its own node."""
    if work.at is None:
        return None
    record, hosts = snapshot.units.get(unit.key), work.at.hosts
    earlier = record.spec.progress if record else None
    if earlier and decision.only_where_owed:
        hosts = {name: user for name, user in hosts.items() if name in earlier.owed}
    elif not (record and _still_counts(record, unit, work, snapshot)):
        earlier = None
    return _route(work.at, hosts, earlier, intent.without)


def route_of_teardown(
    record: UnitRecord, blueprint: Blueprint, snapshot: Snapshot, intent: Intent
) -> Route | None:
    """Return the route of a teardown, or None if it is one for the node or a survivor."""
    if not (record.spec.teardown and (at := record.spec.teardown.elsewhere)):
        return None
    earlier = record.spec.progress if record.action == "delete" else None
    return _route(at, teardown_hosts(record, blueprint, snapshot), earlier, intent.without)


def owed_hosts(unit: Unit, work: Work, snapshot: Snapshot) -> list[str]:
    """Return the hosts that an earlier run has gone without, and that the unit still has."""
    if unit.nodes:
        return coverage.owed_nodes(unit, work, snapshot)
    record = snapshot.units.get(unit.key)
    owed = record.spec.progress.owed if record and record.spec.progress else ()
    return [name for name in owed if work.at and name in work.at.hosts]


def catching_up(unit: Unit, work: Work, snapshot: Snapshot, intent: Intent) -> Decision | None:
    """Return why a unit that is done runs on the hosts that it has left out, if any is back."""
    back = [name for name in owed_hosts(unit, work, snapshot) if name not in intent.without]
    if not back:
        return None
    if unit.nodes:
        return Decision("update", f"it is still owed on {fold(back)}")
    return Decision("update", f"an earlier run went without {fold(back)}", only_where_owed=True)


def indispensable(route: Route, unit: Unit, work: Work) -> list[Diagnostic]:
    """Return the refusal to go without a host whose part of the work cannot be left for later."""
    if not (route.owed and (unit.is_sole or route.at.scope or work.job.outputs)):
        return []
    message = f"--without: {unit.key[0]} runs at {fold(route.owed)}, and no other host does that"
    remedy = "apply once that is back, or take it out of the file"
    return [Diagnostic(message, None, remedy)]


def out_of_sight(attempt: Attempt, intent: Intent) -> list[Diagnostic]:
    """Return the refusal to go on with a node while a host left out may be working for it."""
    if attempt.host not in intent.without or not intent.covers(attempt.node):
        return []
    message = f"--without: {attempt.task} on {attempt.node} may still be running at {attempt.host}"
    both = remedies.go_without({*intent.without, original_name(attempt.node)})
    commands = (replace(both, purpose="to go on without that node too"),)
    return [Diagnostic(message, None, commands=(*commands, *remedies.forget([attempt.host])))]


def _route(
    at: At, hosts: Mapping[str, str], earlier: Progress | None, without: Collection[str]
) -> Route:
    done = set(earlier.done if earlier else ())
    if at.scope and done:
        hosts = {}  # One primary has done it, whoever leads by now.
    left = {name: user for name, user in hosts.items() if name not in done}
    taken = {name: user for name, user in left.items() if name not in without}
    return Route(at, taken, tuple(name for name in left if name in without), earlier)


def _still_counts(record: UnitRecord, unit: Unit, work: Work, snapshot: Snapshot) -> bool:
    """Return whether the hosts that an unfinished unit has got through are as it would leave them.

    They are not if the work has changed since, or if anything has happened that it answers to.
    """
    progress = record.spec.progress
    if not progress or record.action == "delete" or record.status in ("done", "lost"):
        return False
    if work.once:
        return True
    units, around = snapshot.units, unit.around
    changes = (snapshot.last_change((task, unit.key[1])) for task in work.watch)
    members = map(units.get, (*around.earlier, *around.enclosed, *around.closing) if around else ())
    moments = [*changes, *(r.attempt for r in members if r)]
    is_same = record.spec.has_parts_of(work) and record.spec.lapsed in ("", "teardown")
    is_same |= snapshot.call is not None  # A call repeats nothing for an edit.
    return is_same and max(moments, default=0) < progress.since
