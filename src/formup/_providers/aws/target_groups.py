"""Finds a stack's target groups, and joins node groups to them."""

import hashlib

from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud, batches

_TAGGED_AT_ONCE = 20
_ATTACHED_AT_ONCE = 10


def name_for(stack: str, port: int, fixed: str) -> str:
    """Return a target group's name. What it cannot change is `fixed`, so a change makes another."""
    return f"{_prefix(stack)}{port}-{_digest(fixed)}"


def of_stack(cloud: Cloud, stack: str) -> dict[str, Answer]:
    """Return the stack's target groups by ARN, each with a TagSet under `TagSet`."""
    listed, prefix = cloud.every("elbv2.describe_target_groups"), _prefix(stack)
    found = {g["TargetGroupArn"]: g for g in listed if g["TargetGroupName"].startswith(prefix)}
    tagged = tag_sets(cloud, list(found)).items()
    return {
        arn: found[arn] | {"TagSet": has} for arn, has in tagged if has.get(tags.STACK) == stack
    }


def tag_sets(cloud: Cloud, arns: list[str]) -> dict[str, tags.TagSet]:
    """Return the tags of these balancers or target groups, which their listings leave out."""
    found, operations = {}, ("elbv2.add_tags", "elbv2.remove_tags")
    for some in batches(arns, _TAGGED_AT_ONCE):
        for each in cloud.read("elbv2.describe_tags", ResourceArns=some)["TagDescriptions"]:
            arn = each["ResourceArn"]
            found[arn] = tags.TagSet(cloud, tags.of(each), *operations, ResourceArns=[arn])
    return found


def attach(cloud: Cloud, group: Answer, arns: set[str]) -> None:
    """Have a node group register its instances with those target groups that it lacks."""
    new = arns.difference(group["TargetGroupARNs"])
    _in_batches(cloud, "autoscaling.attach_load_balancer_target_groups", group, new)


def detach(cloud: Cloud, group: Answer, arns: set[str]) -> None:
    """Have a node group begin to leave those target groups that it has."""
    old = arns.intersection(group["TargetGroupARNs"])
    _in_batches(cloud, "autoscaling.detach_load_balancer_target_groups", group, old)


def _in_batches(cloud: Cloud, operation: str, group: Answer, arns: set[str]) -> None:
    for some in batches(sorted(arns), _ATTACHED_AT_ONCE):
        cloud.write(
            operation, AutoScalingGroupName=group["AutoScalingGroupName"], TargetGroupARNs=some
        )


def _prefix(stack: str) -> str:
    return f"fu{_digest(stack)}-"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
