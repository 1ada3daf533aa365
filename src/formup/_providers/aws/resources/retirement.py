"""The end of an upgrade: the new generation takes over, and what has been drained goes."""

import functools
from typing import Any

from msgspec import Struct

from formup._model.errors import FormupError
from formup._providers.aws import discovery, tags, target_groups, traffic
from formup._providers.aws.cloud import first
from formup._providers.aws.resources.base import Resource
from formup._providers.aws.resources.node_group import delete_groups, tell_of_kept_volumes
from formup._providers.aws.resources.vpc import release_unused_nat
from formup._providers.aws.scaling_groups import ScalingGroup, scaling_groups


class RetirementSpec(Struct, frozen=True, omit_defaults=True):
    """The generation that stays, and what goes once it is drained. Nothing else does."""

    group: str  # the resource's name
    keep: int  # a serial
    most: int | None = None
    serials: tuple[int, ...] = ()
    instances: tuple[str, ...] = ()
    timeout: float = 600.0
    relieved: tuple[str, ...] = ()  # instances of other roles, which leave this one's balancers
    # The balancers that the role gives up, each with all the instances that leave it.
    dropped: dict[str, tuple[str, ...]] = {}


_REMEDY = "nothing has been drained; see the 'health_check'"


class _Generations(Resource[RetirementSpec]):
    """A step that works on all the generations of one role."""

    Spec, layer, is_step = RetirementSpec, 5, True

    def _groups(self) -> tuple[ScalingGroup, list[ScalingGroup]]:
        """Return the group that stays, and the others. Raises FormupError if the first is gone."""
        groups = scaling_groups(self.cloud, self.identity(self.spec.group))
        kept = first([group for group in groups if group.serial == self.spec.keep])
        if kept is None or kept.is_deleting:
            message = f"generation {self.spec.keep} is gone, so the other has to stay"
            raise FormupError(message, "apply again")
        return kept, [group for group in groups if group is not kept]


class Cutover(_Generations):
    """The last gate before draining. Its tag tells a later run which generation serves."""

    kind = "cutover"

    def ensure(self) -> dict[str, Any]:
        """Wait until the balancers find the staying instances healthy, and then move the tag."""
        kept, others = self._groups()
        going = {*self.spec.instances, *(name for group in others for name in group.instances)}
        traffic.put_back(self.cloud, kept, going)

        def staying() -> set[str]:
            return self._groups()[0].in_service - going

        dropped = self._dropped()
        for arn in sorted(kept.target_groups - dropped.keys()):
            # A balancer that sends to nobody today has nothing to lose.
            if going.union(self.spec.relieved) & traffic.healthy(self.cloud, arn):
                traffic.await_health(self.cloud, arn, staying, self.spec.timeout, _REMEDY)
        for arn, leaving in sorted(dropped.items()):
            if leaving & traffic.healthy(self.cloud, arn):
                heirs = functools.partial(
                    traffic.staying, self.cloud, self.account.stack, arn, leaving
                )
                traffic.await_health(self.cloud, arn, heirs, self.spec.timeout, _REMEDY)
        if tags.READY not in kept.tags:
            kept.tags.add({tags.READY: "true"})
        for group in others:
            if tags.READY in group.tags and not group.is_deleting:
                group.tags.remove([tags.READY])
        if dropped:
            traffic.detach(self.cloud, [kept, *others], set(dropped))
        return {}

    def _dropped(self) -> dict[str, set[str]]:
        """Return the target groups that the role gives up, each with the instances that leave."""
        dropped = self.spec.dropped
        owners = target_groups.balancers(self.cloud, self.account.stack) if dropped else {}
        return {arn: set(dropped[owner]) for arn, owner in owners.items() if owner in dropped}


class Retire(_Generations):
    """The step that removes older generations and leaving instances, after their teardowns."""

    kind = "retire"

    def ensure(self) -> dict[str, Any]:
        """Delete the drained groups, and end the drained instances of the one that stays."""
        kept, others = self._groups()
        drained = [group for group in others if group.serial in self.spec.serials]
        delete_groups(self.cloud, self.identity(self.spec.group), drained)
        release_unused_nat(self)
        if self.spec.most is not None:
            self._shrink(kept, self.spec.most)
        return {}

    def _shrink(self, group: ScalingGroup, most: int) -> None:
        """End the instances that leave, and put the group's limit back to `most`."""
        machines = discovery.instances(self.cloud, self.identity(self.spec.group))
        leaving = sorted(set(group.members).intersection(self.spec.instances))
        tell_of_kept_volumes(self.cloud, (machines[each] for each in leaving if each in machines))
        for each in leaving:
            self.cloud.write(
                "autoscaling.terminate_instance_in_auto_scaling_group",
                InstanceId=each,
                ShouldDecrementDesiredCapacity=True,
            )
        # A lower limit would make AWS end an instance that nobody has drained.
        limit = max(most, group.described["DesiredCapacity"] - len(leaving))
        if group.described["MaxSize"] != limit:
            group.write("autoscaling.update_auto_scaling_group", MaxSize=limit)
        if tags.SIZE in group.tags:
            group.tags.remove([tags.SIZE])
