"""Finds a stack's target groups, which only their names and tags tie to it."""

import hashlib

from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud, batches

_TAGGED_AT_ONCE = 20
_GONE = ("TargetGroupNotFound", "LoadBalancerNotFound")


def name_for(stack: str, port: int, fixed: str) -> str:
    """Return a target group's name. What it cannot change is `fixed`, so a change makes another."""
    return f"{_prefix(stack)}{port}-{_digest(fixed)}"


def of_stack(cloud: Cloud, stack: str) -> dict[str, Answer]:
    """Return the stack's target groups by ARN, each with a TagSet under `TagSet`."""
    listed, prefix = cloud.every("elbv2.describe_target_groups"), _prefix(stack)
    found = {g["TargetGroupArn"]: g for g in listed if g["TargetGroupName"].startswith(prefix)}
    own = {arn: t for arn, t in tag_sets(cloud, list(found)).items() if t.get(tags.STACK) == stack}
    return {arn: found[arn] | {"TagSet": own[arn]} for arn in own}


def balancers(cloud: Cloud, stack: str) -> dict[str, str]:
    """Return the resource that each of the stack's target groups belongs to, by ARN."""
    return {arn: each["TagSet"][tags.RESOURCE] for arn, each in of_stack(cloud, stack).items()}


def tag_sets(cloud: Cloud, arns: list[str]) -> dict[str, tags.TagSet]:
    """Return the tags of these balancers or target groups, which their listings leave out.

    One that has been deleted since it was listed is left out.
    """
    found: dict[str, tags.TagSet] = {}
    operations = ("elbv2.add_tags", "elbv2.remove_tags")
    for some in batches(arns, _TAGGED_AT_ONCE):
        answer = cloud.read("elbv2.describe_tags", _GONE, ResourceArns=some)
        if not answer and len(some) > 1:
            # AWS refuses them all for one, and does not say which.
            for arn in some:
                found |= tag_sets(cloud, [arn])
        for each in answer.get("TagDescriptions", ()):
            arn = each["ResourceArn"]
            found[arn] = tags.TagSet(cloud, tags.of(each), *operations, ResourceArns=[arn])
    return found


def _prefix(stack: str) -> str:
    return f"fu{_digest(stack)}-"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
