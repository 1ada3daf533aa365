"""The tags by which a stack finds what is its own. They are stored in users' accounts."""

from collections.abc import Iterable, Mapping
from typing import Any

from formup._providers.aws.cloud import Answer, Cloud

STACK = "formup:stack"
RESOURCE = "formup:resource"
# The stack's id in the state that has claimed it. Nothing is found or compared by this one.
STATE = "formup:state"
RELEASED = "none"  # in place of an id, on what a stack has left behind on purpose
# On a node group.
SERIAL = "deployment_serial"
LAUNCH = "formup:launch"
COUNT = "formup:count"
SIZE = "formup:size"
READY = "formup:ready"
# On the parts of a network.
PRIVATE = "formup:private"
ZONE = "formup:zone"
# On an instance that has been taken out of its balancers, ahead of its teardowns.
WITHDRAWN = "formup:withdrawn"
# On an image and its builder.
RECIPE = "formup:recipe"


class TagSet(dict[str, str]):
    """The tags that something had when it was described, and the calls that change them in AWS.

    `add` and `remove` name those operations, and `target` is what both take to name the thing.
    """

    def __init__(
        self, cloud: Cloud, found: Mapping[str, str], add: str = "", remove: str = "", **target: Any
    ) -> None:
        super().__init__(found)
        self.cloud = cloud
        self.target = target
        self._add, self._remove = add, remove

    def add(self, new: Mapping[str, str]) -> None:
        """Set these tags in AWS, and leave the others as they are."""
        self.cloud.write(self._add, **self.target, Tags=listed(new))

    def remove(self, keys: list[str]) -> None:
        """Remove these tags in AWS."""
        if self._remove.startswith(("iam.", "elbv2.")):
            self.cloud.write(self._remove, **self.target, TagKeys=keys)
        else:
            self.cloud.write(self._remove, **self.target, Tags=[{"Key": key} for key in keys])


def in_ec2(cloud: Cloud, described: Answer, id_key: str) -> TagSet:
    """Return the tags of anything that EC2 has described, which has its id under `id_key`."""
    ids = [described[id_key]]
    return TagSet(cloud, of(described), "ec2.create_tags", "ec2.delete_tags", Resources=ids)


def of(described: Mapping[str, Any], key: str = "Tags") -> dict[str, str]:
    """Return as a map the list of keys and values that an answer has under `key`."""
    return {tag["Key"]: tag.get("Value", "") for tag in described.get(key) or ()}


def listed(tags: Mapping[str, str]) -> list[dict[str, str]]:
    """Return tags as the list of keys and values that AWS takes."""
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def at_creation(tags: Mapping[str, str], kind: str) -> list[Answer]:
    """Return the `TagSpecifications` with which EC2 tags something as it makes it."""
    return [{"ResourceType": kind, "Tags": listed(tags)}]


def filters(tags: Mapping[str, str], **more: str | Iterable[str]) -> list[Answer]:
    """Return the `Filters` of a listing for these tags, and for more, such as `vpc_id`."""
    given: dict[str, str | Iterable[str]] = {f"tag:{key}": value for key, value in tags.items()}
    given |= {key.replace("_", "-"): value for key, value in more.items()}
    return [{"Name": k, "Values": [v] if isinstance(v, str) else list(v)} for k, v in given.items()]
