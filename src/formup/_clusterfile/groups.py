"""Ties the units of a group's members to each other, and to the group's own unit."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from formup._clusterfile.tasks import TaskSpec
from formup._model.graph import Around, Unit, UnitKey


def tie_members(
    tasks: Iterable[TaskSpec], units: dict[UnitKey, Unit], ranks: Mapping[str, int]
) -> None:
    """Set `undone_by` and `around` in `units`. `ranks` has the order in which the tasks run."""
    groups = [t for t in tasks if t.members and (t.teardown or any(m.around for m in t.members))]
    groups = [group for group in groups if not group.loop]
    by_host: dict[str, dict[str, UnitKey]] = {}
    for unit in units.values() if groups else ():
        for host in unit.nodes or [unit.host]:
            by_host.setdefault(unit.key[0], {})[host] = unit.key
    for group in groups:
        names = sorted((t.name for t in group.runnable() if t is not group), key=ranks.__getitem__)
        keys_by_host: dict[str, list[UnitKey]] = {}
        for name in names:
            for host, key in by_host.get(name, {}).items():
                keys_by_host.setdefault(host, []).append(key)
        around = {t.name for member in group.members if member.around for t in member.runnable()}
        for host, keys in keys_by_host.items():
            own = by_host.get(group.name, {}).get(host) if group.teardown else None
            for index, key in enumerate(keys):
                if own:
                    units[key] = replace(units[key], undone_by=(*units[key].undone_by, own))
                if key[0] in around:
                    units[key] = _enclosing(units[key], keys[:index], keys[index + 1 :], around)


def _enclosing(unit: Unit, earlier: list[UnitKey], later: list[UnitKey], around: set[str]) -> Unit:
    """Return a unit that also runs around these other members on its node.

    One of a nested group may run around the members of that group, and of the outer one.
    """
    outer = unit.around or Around((), (), ())
    enclosed = (*outer.enclosed, *(key for key in later if key[0] not in around))
    closing = (*outer.closing, *(key for key in later if key[0] in around))
    return replace(unit, around=Around((*outer.earlier, *earlier), enclosed, closing))
