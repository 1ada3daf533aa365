"""Takes instances out of their balancers, puts them back, and waits for a balancer's checks."""

from collections.abc import Callable, Collection, Iterable

from formup._model.errors import FormupError
from formup._model.names import fold
from formup._providers.aws import discovery, tags
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.scaling_groups import ScalingGroup, scaling_groups

# The longest delay that a target group can have, and some more.
_DRAINED_WITHIN = 3900
_DRAINING = ("draining", "unhealthy.draining")
_GONE = ["TargetGroupNotFound"]


def healthy(cloud: Cloud, arn: str) -> set[str]:
    """Return the instances that pass the checks of a target group."""
    return {t["Target"]["Id"] for t in _targets(cloud, arn) if _state(t) == "healthy"}


def staying(cloud: Cloud, stack: str, arn: str, going: set[str]) -> set[str]:
    """Return the instances that a stack's groups keep in a target group, but for the `going`."""
    found = scaling_groups(cloud, {tags.STACK: stack})
    groups = (group for group in found if arn in group.target_groups and not group.is_deleting)
    return {name for group in groups for name in group.in_service} - going


def await_health(
    cloud: Cloud, arn: str, wanted: Callable[[], set[str]], timeout: float, remedy: str
) -> None:
    """Wait until the `wanted` instances pass a target group's checks, or raise FormupError."""

    def sick() -> set[str]:
        return wanted() - healthy(cloud, arn)

    if not cloud.within(timeout, lambda: not sick(), "the balancer's checks"):
        message = f"{fold(sick())} fail the checks of the target group {arn.split('/')[1]}"
        raise FormupError(message, remedy)


def withdraw(cloud: Cloud, stack: str, instance: str) -> None:
    """Take an instance out of all its group's target groups, and wait until it has drained.

    It stays in its group, which goes by EC2's health checks and so does not end it for that.
    """
    own = {tags.STACK: stack}
    groups = (group for group in scaling_groups(cloud, own) if instance in group.instances)
    arns = [arn for group in groups for arn in _attached(cloud, group)]

    def listed(arn: str) -> list[Answer]:
        return [each for each in _targets(cloud, arn) if each["Target"]["Id"] == instance]

    if not (found := {arn: targets for arn in arns if (targets := listed(arn))}):
        return
    cloud.context.tell(f"{instance} leaves its balancers, and is torn down once it has drained")
    # The tag first: if the node is to stay after all, a later run has to put it back.
    _tags(cloud, instance).add({tags.WITHDRAWN: "true"})
    for arn, targets in found.items():
        if serving := [each["Target"] for each in targets if _state(each) not in _DRAINING]:
            operation = "elbv2.deregister_targets"
            cloud.write(operation, ["InvalidTarget"], TargetGroupArn=arn, Targets=serving)

    def has_drained() -> bool:
        return all(_state(each) == "unused" for arn in found for each in listed(arn))

    cloud.until(has_drained, f"{instance} to leave its balancers", _DRAINED_WITHIN)


def put_back(cloud: Cloud, group: ScalingGroup, but: Collection[str]) -> None:
    """Register anew the instances of a group that were withdrawn, `but` for those that leave."""
    having = {tags.STACK: group.tags[tags.STACK], tags.WITHDRAWN: "true"}
    for name in sorted(discovery.instances(cloud, having).keys() & set(group.members) - set(but)):
        for arn in sorted(group.target_groups):
            cloud.write("elbv2.register_targets", TargetGroupArn=arn, Targets=[{"Id": name}])
        _tags(cloud, name).remove([tags.WITHDRAWN])


def detach(cloud: Cloud, groups: Iterable[ScalingGroup], arns: set[str] | None = None) -> None:
    """Take groups out of these target groups, or out of all, and wait until they have drained."""
    living = [group for group in groups if not group.is_deleting]
    for group in living:
        group.detach(group.target_groups if arns is None else arns)

    def have_drained() -> bool:
        left = {arn for group in living for arn in _attached(cloud, group)}
        return not (left if arns is None else left & arns)

    cloud.until(have_drained, "the connections to drain", _DRAINED_WITHIN)


def _attached(cloud: Cloud, group: ScalingGroup) -> list[str]:
    """Return a group's target groups, with those that it has only begun to leave."""
    listing = "autoscaling.describe_load_balancer_target_groups"
    # That is Auto Scaling's code for a group that has gone.
    found = cloud.every(listing, ["ValidationError"], AutoScalingGroupName=group.name)
    return [each["LoadBalancerTargetGroupARN"] for each in found if each.get("State") != "Removed"]


def _targets(cloud: Cloud, arn: str) -> list[Answer]:
    found = cloud.read("elbv2.describe_target_health", _GONE, TargetGroupArn=arn)
    return list(found.get("TargetHealthDescriptions", ()))


def _state(target: Answer) -> str:
    return str(target["TargetHealth"]["State"])


def _tags(cloud: Cloud, instance: str) -> tags.TagSet:
    return tags.in_ec2(cloud, {"InstanceId": instance}, "InstanceId")
