"""The end of an upgrade: the new generation takes over, and what has been drained goes."""

from typing import Any

from formup._model.errors import FormupError
from formup._model.names import fold
from formup._providers.aws import surveying, tags
from formup._providers.aws.balancers import detach
from formup._providers.aws.cloud import Answer
from formup._providers.aws.groups import delete_groups, put_tags, remove_tags, tell_of_kept_volumes
from formup._providers.aws.resource import Resource, first
from formup._providers.aws.values import Retirement

# The longest delay that a target group can have, and some more.
_DEREGISTERED_WITHIN = 3900


class _Generations(Resource[Retirement]):
    Spec = Retirement

    def _groups(self) -> tuple[Answer, list[Answer]]:
        """The one that stays, and the others."""
        groups = surveying.scaling_groups(self.cloud, self.identity(self.spec.group))
        kept = first([group for group in groups if surveying.serial(group) == self.spec.keep])
        if kept is None or kept.get("Status"):
            message = f"generation {self.spec.keep} is gone, so the other has to stay"
            raise FormupError(message, "apply again")
        return kept, [group for group in groups if group is not kept]


class Cutover(_Generations):
    """The last gate before draining. Its tag tells a later run which generation serves."""

    def ensure(self) -> dict[str, Any]:
        kept, others = self._groups()
        going = {i["InstanceId"] for group in others for i in group["Instances"]}
        going.update(self.spec.instances)
        for arn in kept["TargetGroupARNs"]:
            # A balancer that sends to nobody today has nothing to lose.
            if going & self._healthy(arn):
                self._await_health(arn, going)
        if tags.READY not in tags.of(kept):
            put_tags(self.cloud, kept["AutoScalingGroupName"], {tags.READY: "true"})
        for group in others:
            if tags.READY in tags.of(group) and not group.get("Status"):
                remove_tags(self, group["AutoScalingGroupName"], [tags.READY])
        return {}

    def _healthy(self, arn: str) -> set[str]:
        found = self.cloud.read("elbv2.describe_target_health", TargetGroupArn=arn)
        targets = found["TargetHealthDescriptions"]
        return {t["Target"]["Id"] for t in targets if t["TargetHealth"]["State"] == "healthy"}

    def _await_health(self, arn: str, going: set[str]) -> None:
        def sick() -> set[str]:
            listed = self._groups()[0]["Instances"]
            staying = {i["InstanceId"] for i in listed if i["LifecycleState"] == "InService"}
            return staying - going - self._healthy(arn)

        if not self.cloud.within(self.spec.timeout, lambda: not sick(), "the balancer's checks"):
            message = f"{fold(sick())} fail the checks of the target group {arn.split('/')[1]}"
            raise FormupError(message, "nothing has been drained; see the 'health_check'")


class Retire(_Generations):
    def ensure(self) -> dict[str, Any]:
        kept, others = self._groups()
        drained = [group for group in others if surveying.serial(group) in self.spec.serials]
        for group in drained:
            self._let_connections_end(group)
        delete_groups(self, self.identity(self.spec.group), drained)
        if self.spec.most is not None:
            self._shrink(kept, self.spec.most)
        return {}

    def _let_connections_end(self, group: Answer) -> None:
        """Deleting a group by force would cut them."""
        name = group["AutoScalingGroupName"]

        def is_detached() -> bool:
            states = self.cloud.every(
                "autoscaling.describe_load_balancer_target_groups",
                "LoadBalancerTargetGroups",
                AutoScalingGroupName=name,
            )
            return all(each["State"] == "Removed" for each in states)

        if not group.get("Status"):
            detach(self, name, set(group["TargetGroupARNs"]))
            self.cloud.until(is_detached, f"{name} to leave its balancers", _DEREGISTERED_WITHIN)

    def _shrink(self, group: Answer, most: int) -> None:
        name = group["AutoScalingGroupName"]
        machines = surveying.instances(self.cloud, self.identity(self.spec.group))
        listed = {each.id for each in surveying.generation(group, {}).instances}
        leaving = sorted(listed.intersection(self.spec.instances))
        tell_of_kept_volumes(self, (machines[each] for each in leaving if each in machines))
        for each in leaving:
            self.cloud.write(
                "autoscaling.terminate_instance_in_auto_scaling_group",
                InstanceId=each,
                ShouldDecrementDesiredCapacity=True,
            )
        # A lower limit would make AWS end an instance that nobody has drained.
        limit = max(most, group["DesiredCapacity"] - len(leaving))
        if group["MaxSize"] != limit:
            self.cloud.write(
                "autoscaling.update_auto_scaling_group", AutoScalingGroupName=name, MaxSize=limit
            )
        if tags.SIZE in tags.of(group):
            remove_tags(self, name, [tags.SIZE])
