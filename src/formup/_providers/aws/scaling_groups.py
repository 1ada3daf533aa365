"""Finds a stack's Auto Scaling groups, and makes the calls that name one."""

import re
from collections.abc import Mapping
from typing import Any

from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud, batches
from formup._providers.aws.values import resource_name

_UNPROPAGATED = (tags.LAUNCH, tags.COUNT, tags.SIZE, tags.READY)
_ATTACHED_AT_ONCE = 10


class GroupTags(tags.TagSet):
    """The tags of an Auto Scaling group, which hands most of them on to what it launches."""

    def __init__(self, cloud: Cloud, name: str, found: Mapping[str, str]) -> None:
        super().__init__(cloud, found, ResourceId=name, ResourceType="auto-scaling-group")

    def listed(self, given: Mapping[str, str]) -> list[Answer]:
        """Return tags in the form that Auto Scaling takes for this group."""
        named = (self.target | tag for tag in tags.listed(given))
        return [tag | {"PropagateAtLaunch": tag["Key"] not in _UNPROPAGATED} for tag in named]

    def add(self, new: Mapping[str, str]) -> None:
        """Set these tags on the group. Instances that are running do not get them."""
        self.cloud.write("autoscaling.create_or_update_tags", Tags=self.listed(new))

    def remove(self, keys: list[str]) -> None:
        """Remove these tags from the group."""
        self.cloud.write("autoscaling.delete_tags", Tags=[self.target | {"Key": k} for k in keys])


class ScalingGroup:
    """An Auto Scaling group as AWS described it. Its methods change AWS, and not this object."""

    def __init__(self, cloud: Cloud, described: Answer) -> None:
        self._cloud = cloud
        self.described = described
        self.name: str = described["AutoScalingGroupName"]
        self.tags = GroupTags(cloud, self.name, tags.of(described))
        self.is_deleting = bool(described.get("Status"))
        self.target_groups: set[str] = set(described["TargetGroupARNs"])
        self.instances = {each["InstanceId"]: each for each in described["Instances"]}
        # The ids of the instances that are not on their way out of the group.
        self.members = [
            name
            for name, listed in self.instances.items()
            if not listed["LifecycleState"].startswith(("Terminat", "Detach"))
        ]

    @property
    def serial(self) -> int:
        """The number of its generation. It is taken from the name, which nobody can edit."""
        return int(self.name.rpartition("-")[2])

    @property
    def in_service(self) -> set[str]:
        """The ids of the instances that it keeps in its target groups."""
        return {name for name, i in self.instances.items() if i["LifecycleState"] == "InService"}

    def write(self, operation: str, **arguments: Any) -> None:
        """Call an operation that changes this group."""
        self._cloud.write(operation, AutoScalingGroupName=self.name, **arguments)

    def attach(self, arns: set[str]) -> None:
        """Have it register its instances with those of these target groups that it lacks."""
        for some in batches(sorted(arns - self.target_groups), _ATTACHED_AT_ONCE):
            self.write("autoscaling.attach_load_balancer_target_groups", TargetGroupARNs=some)

    def detach(self, arns: set[str]) -> None:
        """Have it begin to leave those of these target groups that it has."""
        for some in batches(sorted(arns & self.target_groups), _ATTACHED_AT_ONCE):
            # An instance that has been withdrawn is no longer a target.
            operation, named = "autoscaling.detach_load_balancer_target_groups", self.name
            self._cloud.write(
                operation, ["InvalidTarget"], AutoScalingGroupName=named, TargetGroupARNs=some
            )


def scaling_groups(cloud: Cloud, having: Mapping[str, str]) -> list[ScalingGroup]:
    """List the generations that have these tags, the oldest first."""
    found = cloud.every("autoscaling.describe_auto_scaling_groups", Filters=tags.filters(having))
    groups = filter(_is_generation, (ScalingGroup(cloud, each) for each in found))
    return sorted(groups, key=lambda group: group.serial)


def _is_generation(group: ScalingGroup) -> bool:
    """Return whether a group is named as formup names one. Somebody's copy has its tags too."""
    role = group.tags.get(tags.RESOURCE, "").removeprefix(resource_name("groups") + ".")
    prefix = re.escape(f"{group.tags[tags.STACK]}-{role}")
    return re.fullmatch(f"{prefix}-[1-9][0-9]*", group.name) is not None
