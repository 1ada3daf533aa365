"""The tags by which a stack finds what is its own. They are stored in users' accounts."""

from collections.abc import Iterable, Mapping
from typing import Any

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
# On an image and its builder.
RECIPE = "formup:recipe"


def of(described: Mapping[str, Any], key: str = "Tags") -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in described.get(key) or ()}


def listed(tags: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def at_creation(tags: Mapping[str, str], *kinds: str) -> list[dict[str, Any]]:
    return [{"ResourceType": kind, "Tags": listed(tags)} for kind in kinds]


def filters(tags: Mapping[str, str], **more: str | Iterable[str]) -> list[dict[str, Any]]:
    given = {f"tag:{key}": value for key, value in tags.items()}
    return [
        {"Name": name, "Values": [values] if isinstance(values, str) else list(values)}
        for name, values in {**given, **{k.replace("_", "-"): v for k, v in more.items()}}.items()
    ]
