"""The end of an upgrade: the new generation takes over, and what has been drained goes."""

from typing import Any

from msgspec import Struct

from formup._model.errors import FormupError
from formup._model.names import fold
from formup._providers.aws import discovery, tags
from formup._providers.aws.cloud import first
from formup._providers.aws.resources.base import Resource
from formup._providers.aws.resources.node_group import delete_groups, tell_of_kept_volumes
from formup._providers.aws.scaling_groups import ScalingGroup, scaling_groups

# The longest delay that a target group can have, and some more.
_DEREGISTERED_WITHIN = 3900


class RetirementSpec(Struct, frozen=True, omit_defaults=True):
    """The generation that stays, and what goes once it is drained. Nothing else does."""

    group: str  # the resource's name
    keep: int  # a serial
    most: int | None = None
    serials: tuple[int, ...] = ()
    instances: tuple[str, ...] = ()
    timeout: float = 600.0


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
        for arn in sorted(kept.target_groups):
            # A balancer that sends to nobody today has nothing to lose.
            if going & self._healthy(arn):
                self._await_health(arn, going)
        if tags.READY not in kept.tags:
            kept.tags.add({tags.READY: "true"})
        for group in others:
            if tags.READY in group.tags and not group.is_deleting:
                group.tags.remove([tags.READY])
        return {}

    def _healthy(self, arn: str) -> set[str]:
        found = self.cloud.read("elbv2.describe_target_health", TargetGroupArn=arn)
        targets = found["TargetHealthDescriptions"]
        return {t["Target"]["Id"] for t in targets if t["TargetHealth"]["State"] == "healthy"}

    def _await_health(self, arn: str, going: set[str]) -> None:
        def sick() -> set[str]:
            listed = self._groups()[0].instances.values()
            staying = {i["InstanceId"] for i in listed if i["LifecycleState"] == "InService"}
            return staying - going - self._healthy(arn)

        if not self.cloud.within(self.spec.timeout, lambda: not sick(), "the balancer's checks"):
            message = f"{fold(sick())} fail the checks of the target group {arn.split('/')[1]}"
            raise FormupError(message, "nothing has been drained; see the 'health_check'")


class Retire(_Generations):
    """The step that removes older generations and leaving instances, after their teardowns."""

    kind = "retire"

    def ensure(self) -> dict[str, Any]:
        """Delete the drained groups, and end the drained instances of the one that stays."""
        kept, others = self._groups()
        drained = [group for group in others if group.serial in self.spec.serials]
        for group in drained:
            self._let_connections_end(group)
        delete_groups(self.cloud, self.identity(self.spec.group), drained)
        if self.spec.most is not None:
            self._shrink(kept, self.spec.most)
        return {}

    def _let_connections_end(self, group: ScalingGroup) -> None:
        """Take a group out of its balancers and wait, since deleting it would cut connections."""
        name = group.name

        def is_detached() -> bool:
            listing = "autoscaling.describe_load_balancer_target_groups"
            states = self.cloud.every(listing, AutoScalingGroupName=name)
            return all(each["State"] == "Removed" for each in states)

        if not group.is_deleting:
            group.detach(group.target_groups)
            self.cloud.until(is_detached, f"{name} to leave its balancers", _DEREGISTERED_WITHIN)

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
