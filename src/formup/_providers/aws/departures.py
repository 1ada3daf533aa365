"""Tells which instances leave each balancer of a stack, whatever their role. It is pure."""

from collections.abc import Iterable, Mapping, Sequence

from formup._providers.aws.generations import Generation


class Departures:
    """The instances that leave balancers in one plan. Groups and balancers go by resource name.

    `wanted` has the balancers of each role in the file, and `going` the instances that leave those.
    """

    def __init__(
        self,
        found: Mapping[str, Sequence[Generation]],
        wanted: Mapping[str, set[str]],
        going: Iterable[str],
    ) -> None:
        self._wanted = wanted
        self._going = set(going)
        # Where a role has left the file, or has given up a balancer.
        self._unwanted = [
            (role, balancer, generation)
            for role, generations in found.items()
            for generation in generations
            if not generation.is_deleting
            for balancer in sorted(generation.balancers.difference(wanted.get(role, ())))
        ]

    def leaving(self, balancer: str) -> tuple[str, ...]:
        """Return instances that need not answer a balancer, since they do not stay in it."""
        return tuple(sorted(self._going | self._yielding({balancer})))

    def relieved_by(self, role: str) -> tuple[str, ...]:
        """Return the instances of other roles that give up a balancer which this one has."""
        return tuple(sorted(self._yielding(self._wanted[role])))

    def dropped_by(self, role: str) -> dict[str, tuple[str, ...]]:
        """Return the balancers that a role gives up, each with all that is `leaving` it."""
        return {name: self.leaving(name) for whose, name, _ in self._unwanted if whose == role}

    def _yielding(self, balancers: set[str]) -> set[str]:
        groups = (group for _, balancer, group in self._unwanted if balancer in balancers)
        return {each.id for group in groups for each in group.instances}
