"""Chooses the image behind each lookup. A new release alone never changes a choice."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.scaling_groups import ScalingGroup
from formup._providers.aws.values import Lookup, Pin, Query

# EC2's codes for an id that it does not know, and for an image that has been deregistered.
NO_IMAGE = ("InvalidAMIID.NotFound", "InvalidAMIID.Unavailable")


def choose(
    cloud: Cloud, query: Query, groups: list[ScalingGroup], baked: list[Answer]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return, by key, the id of the image that the stack has, and that of the newest one.

    It has the pinned one. With no pin, as after a lost state, it has the one that is in use.
    """
    chosen, newest = {}, {}
    for key, lookup in query.lookups.items():
        if found := _matching(cloud, lookup):
            ranked = ((each["CreationDate"], each["Name"], each["ImageId"]) for each in found)
            chosen[key] = newest[key] = max(ranked)[2]
        if pin := query.pins.get(key):
            kept = pin.image if pin.lookup == replace(lookup, users=()) else None
        else:
            kept = next(
                (i for i in _in_use(lookup, groups, baked) if _fits(cloud, lookup, i)), None
            )
        if kept:
            chosen[key] = kept
    return chosen, newest


def pins_of(lookups: Mapping[str, Lookup], ids: Mapping[str, str]) -> dict[str, Pin]:
    """Return the pins that hold these lookups to their `ids`."""
    return {key: Pin(replace(lookups[key], users=()), ids[key]) for key in lookups if key in ids}


def _matching(cloud: Cloud, lookup: Lookup, **more: list[str]) -> list[Answer]:
    wanted = tags.filters(lookup.tags, name=lookup.name, state="available")
    listing = "ec2.describe_images"
    return cloud.every(listing, NO_IMAGE, Owners=[lookup.owner], Filters=wanted, **more)


def _fits(cloud: Cloud, lookup: Lookup, image: str) -> bool:
    """Return whether a lookup may have found an image. One that is gone cannot be ruled out.

    Nor can one that lacks the tags, since those move on to newer images.
    """
    if _matching(cloud, replace(lookup, tags={}), ImageIds=[image]):
        return True
    found = cloud.one("ec2.describe_images", NO_IMAGE, ImageIds=[image])
    return found is None or found["State"] != "available"


def _in_use(lookup: Lookup, groups: list[ScalingGroup], baked: list[Answer]) -> Iterator[str]:
    """Yield the images that a lookup's users are made from, the latest first.

    Of baked images, those that a group runs come first.
    """
    running = {group.tags.get("ami") for group in groups}
    ranked = sorted(baked, key=lambda each: (each["ImageId"] in running, each["CreationDate"]))
    made = [(tags.of(each), "parent") for each in ranked]
    made += [(group.tags, "ami") for group in groups if not group.is_deleting]
    for tagged, key in reversed(made):
        if tagged.get(tags.RESOURCE) in lookup.users and key in tagged:
            yield tagged[key]
