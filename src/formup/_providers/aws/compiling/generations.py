"""Decides what becomes of a role's groups and instances. It is pure."""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec import Struct

from formup._model.names import fold
from formup._providers.aws.values import Generation, Instance


class DesiredGroup(Struct, frozen=True):
    digest: str  # empty while its image has yet to be baked
    count: int
    least: int
    most: int
    replace: frozenset[str] = frozenset()


class GroupPlan(Struct, frozen=True):
    serial: int
    members: tuple[Instance, ...] = ()
    lacking: int = 0  # instances that have yet to come into service
    size: int | None = None  # to be set
    leaving: tuple[str, ...] = ()  # of this generation
    older: tuple[Generation, ...] = ()  # to go, once this one has taken over
    due: str = ""  # why the group has to be seen to, whatever the state says
    is_shrinking: bool = False  # it has room for instances that were leaving
    is_ready: bool = False
    # With two generations of which neither is wanted: the one that serves. The other goes first.
    keeper: Generation | None = None


def members_of(generation: Generation, known: Collection[str]) -> tuple[Instance, ...]:
    """A node that is sick or on standby stays one, or it would be torn down for that."""
    return tuple(each for each in generation.instances if each.serving or each.id in known)


class Standing(Struct, frozen=True):
    """What the state knows of nodes."""

    known: Collection[str] = ()  # they have been worked on
    veterans: Collection[str] = ()  # they were there when an apply ended well
    primaries: Collection[str] = ()


def course(wish: DesiredGroup, found: Sequence[Generation], standing: Standing) -> GroupPlan:
    """`found` has the oldest first."""
    live = [each for each in found if not each.is_deleting]
    keeper = next((g for g in reversed(live) if g.is_ready), live[0] if live else None)
    size = _size(wish, keeper) if keeper else wish.count
    current = next((g for g in reversed(live) if wish.digest and g.digest == wish.digest), None)
    if current:
        # The autoscaler may have grown the one that serves since this one was made.
        size = max(size, _size(wish, current))
        older = tuple(each for each in found if each is not current)
        return _kept(wish, current, size, older, standing)
    return GroupPlan(
        max((each.serial for each in found), default=0) + 1,
        lacking=size,
        size=size,
        older=tuple(found),
        due="it needs a new generation" if found else "its group is gone",
        keeper=(keeper or found[0]) if len(found) > 1 else None,
    )


def _size(wish: DesiredGroup, group: Generation) -> int:
    """What the autoscaler has made of it holds, until the file says another count."""
    if group.count != wish.count:
        return wish.count
    return min(max(group.desired if group.size is None else group.size, wish.least), wish.most)


def _kept(
    wish: DesiredGroup,
    group: Generation,
    size: int,
    older: tuple[Generation, ...],
    standing: Standing,
) -> GroupPlan:
    leaving = {each.id for each in group.instances if each.id in wish.replace}
    if size < group.desired:
        staying = [each for each in group.instances if each.id not in leaving]
        leaving |= _surplus(staying, size, standing)
    members = tuple(each for each in members_of(group, standing.known) if each.id not in leaving)
    is_resized = group.desired != size + len(leaving)
    is_resized |= group.size != size and (bool(leaving) or group.size is not None)
    # Nothing is drained before all that is to take its place is there.
    is_strict = is_resized or bool(leaving or older)
    present = sum(each.serving for each in members) if leaving or older else len(members)
    lacking = max(0, (size if is_strict else min(size, wish.count)) - present)
    due = f"{present} of {size} instances are in service" if lacking else ""
    if is_resized:
        due = f"its size is to be {size}" + f", without {fold(leaving)}" * bool(leaving)
    return GroupPlan(
        group.serial,
        members,
        lacking,
        size if is_strict else None,
        tuple(sorted(leaving)),
        older,
        due,
        bool(leaving) or group.size is not None,
        group.is_ready and not any(each.is_ready and not each.is_deleting for each in older),
    )


def _surplus(instances: list[Instance], size: int, standing: Standing) -> set[str]:
    """First those of no use yet, and last a primary. Else the newest in the fullest zone."""
    zones = Counter(each.zone for each in instances)

    def worth(each: Instance) -> tuple[object, ...]:
        ranks = (standing.primaries, standing.veterans, standing.known)
        return (
            *(each.id in rank for rank in ranks),
            each.serving,
            -zones[each.zone],
            -each.launched,
            each.id,
        )

    left, surplus = list(instances), set()
    while len(left) > size:
        left.remove(victim := min(left, key=worth))
        zones[victim.zone] -= 1
        surplus.add(victim.id)
    return surplus
