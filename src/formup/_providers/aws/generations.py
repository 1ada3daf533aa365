"""Decides what becomes of a role's groups and instances. It is pure.

A role has one Auto Scaling group for each set of launch settings, which is called a generation. An
upgrade makes a second one, and deletes the first once that has been drained.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec import Struct

from formup._model.names import fold


class Instance(Struct, frozen=True):
    """An EC2 instance as it is found. One that EC2 does not list yet has only its id."""

    id: str
    serving: bool = False  # in service and healthy, with an address
    address: str = ""
    public_address: str = ""
    private_dns: str = ""
    zone: str = ""
    launched: float = 0.0
    is_withdrawn: bool = False  # from its balancers


class Generation(Struct, frozen=True):
    """One Auto Scaling group of a role, as it is found."""

    name: str
    serial: int
    digest: str
    count: int  # what the file said when it was last applied
    desired: int
    instances: tuple[Instance, ...] = ()  # but for those that are terminating
    size: int | None = None  # how many are to stay, while some are leaving
    is_ready: bool = False  # it has taken over from another
    is_deleting: bool = False
    image: str = ""
    subnets: tuple[str, ...] = ()
    balancers: frozenset[str] = frozenset()  # the resources whose target groups it is in


class DesiredGroup(Struct, frozen=True):
    """What the file asks of a role: launch settings, a size, and instances to replace."""

    digest: str  # empty while its image has yet to be baked
    count: int
    least: int
    most: int
    replace: frozenset[str] = frozenset()


class GroupPlan(Struct, frozen=True):
    """The generation that a role is to have, and what it takes to get there."""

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

    @property
    def going(self) -> tuple[str, ...]:
        """The instances that leave the role."""
        return (*self.leaving, *(each.id for old in self.older for each in old.instances))


def serving(found: Sequence[Generation]) -> Generation | None:
    """Return the generation that has taken over last, or else the first. `found` is by age."""
    live = [each for each in found if not each.is_deleting]
    return next((g for g in reversed(live) if g.is_ready), live[0] if live else None)


def members_of(generation: Generation, known: Collection[str]) -> tuple[Instance, ...]:
    """Return the instances that count as nodes.

    A known one stays a node while it is sick or on standby, or it would be torn down for that.
    """
    return tuple(each for each in generation.instances if each.serving or each.id in known)


class KnownNodes(Struct, frozen=True):
    """What the state knows of nodes, which decides who leaves when a group shrinks."""

    known: Collection[str] = ()  # they have been worked on
    established: Collection[str] = ()  # they were there when an apply ended well
    primaries: Collection[str] = ()


def plan_group(desired: DesiredGroup, found: Sequence[Generation], nodes: KnownNodes) -> GroupPlan:
    """Keep the generation that has the desired settings, or plan a new one.

    `found` has the oldest first.
    """
    live = [each for each in found if not each.is_deleting]
    keeper = serving(found)
    size = _size(desired, keeper) if keeper else desired.count
    matching = [each for each in live if desired.digest and each.digest == desired.digest]
    if matching:
        current = matching[-1]
        # The autoscaler may have grown the one that serves since this one was made.
        size = max(size, _size(desired, current))
        older = tuple(each for each in found if each is not current)
        return _kept(desired, current, size, older, nodes)
    return GroupPlan(
        max((each.serial for each in found), default=0) + 1,
        lacking=size,
        size=size,
        older=tuple(found),
        due="it needs a new generation" if found else "its group is gone",
        keeper=(keeper or found[0]) if len(found) > 1 else None,
    )


def _size(desired: DesiredGroup, group: Generation) -> int:
    """Return the size to have. The autoscaler's choice holds until the file has another count."""
    if group.count != desired.count:
        return desired.count
    size = group.desired if group.size is None else group.size
    return min(max(size, desired.least), desired.most)


def _kept(
    desired: DesiredGroup,
    group: Generation,
    size: int,
    older: tuple[Generation, ...],
    nodes: KnownNodes,
) -> GroupPlan:
    """Plan a generation that exists and stays: its size, and the instances that leave it."""
    leaving = {each.id for each in group.instances if each.id in desired.replace}
    if size < group.desired:
        staying = [each for each in group.instances if each.id not in leaving]
        leaving |= _surplus(staying, size, nodes)
    members = tuple(each for each in members_of(group, nodes.known) if each.id not in leaving)
    is_resized = group.desired != size + len(leaving)
    is_resized |= group.size != size and (bool(leaving) or group.size is not None)
    # Nothing is drained before all that is to take its place is there.
    is_strict = is_resized or bool(leaving or older)
    present = sum(each.serving for each in members) if leaving or older else len(members)
    lacking = max(0, (size if is_strict else min(size, desired.count)) - present)
    due = f"{present} of {size} instances are in service" if lacking else ""
    if is_resized:
        due = f"its size is to be {size}" + (f", without {fold(leaving)}" if leaving else "")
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


def _surplus(instances: list[Instance], size: int, nodes: KnownNodes) -> set[str]:
    """Choose the instances that leave, so that `size` stay.

    Those of no use yet go first, and a primary last. Among equals, it is the newest in the fullest
    zone.
    """
    zones = Counter(each.zone for each in instances)

    def worth(each: Instance) -> tuple[object, ...]:
        ranks = (nodes.primaries, nodes.established, nodes.known)
        standing = [each.id in rank for rank in ranks]
        return (*standing, each.serving, -zones[each.zone], -each.launched, each.id)

    left, surplus = list(instances), set()
    while len(left) > size:
        left.remove(victim := min(left, key=worth))
        zones[victim.zone] -= 1
        surplus.add(victim.id)
    return surplus
