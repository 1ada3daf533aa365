"""Finds which state a stack's resources are tagged as belonging to, and gives them to another.

A group's instances and an image's snapshots carry the tag too, but only their owner's counts. An
instance that somebody has detached, or a backup of one, is no longer the stack's.
"""

from collections.abc import Iterable, Iterator

from formup._model.errors import FormupError
from formup._providers.aws import discovery, tags
from formup._providers.aws.cloud import Answer, Cloud, batches
from formup._providers.aws.resources.registry import KINDS
from formup._providers.aws.values import Query, resource_name

_IDS_AT_ONCE = 200


def claimants(cloud: Cloud, query: Query, fleet: discovery.Fleet) -> frozenset[str]:
    """Return the states that the groups, images and builders name, or else one other resource.

    A stack is claimed as a whole, so a plan need not pay for a look at every resource.
    """
    if states := frozenset(each.get(tags.STATE, "") for each in _in_fleet(cloud, fleet)):
        return states
    for each in _others(cloud, query):
        if (state := each.get(tags.STATE, "")) != tags.RELEASED:
            return frozenset({state})
    return frozenset()


def claim(cloud: Cloud, query: Query, state: str) -> None:
    """Tag it all as that state's, but for what was left behind and the file does not want."""
    fleet = discovery.Fleet(cloud, query)
    wanted = {resource_name(kind, key) for kind, keys in query.resources.items() for key in keys}
    # What `claimants` reads goes last, so a takeover that is cut short does not pass for done.
    for each in reversed([*_in_fleet(cloud, fleet), *_others(cloud, query)]):
        is_left = each.get(tags.STATE) == tags.RELEASED and each.get(tags.RESOURCE) not in wanted
        if each.get(tags.STATE) != state and not is_left:
            each.add({tags.STATE: state})
    # From here on, the groups hand the new tag to what they launch.
    now = discovery.Fleet(cloud, query)
    members = {name for group in now.groups for name in group.instances if name in now.machines}
    ids = sorted(name for name in members if tags.of(now.machines[name]).get(tags.STATE) != state)
    ids += [each for image in _of_images(fleet.images) for each in discovery.snapshots(image)]
    for some in batches(ids, _IDS_AT_ONCE):
        cloud.write("ec2.create_tags", Resources=some, Tags=tags.listed({tags.STATE: state}))


def _in_fleet(cloud: Cloud, fleet: discovery.Fleet) -> Iterator[tags.TagSet]:
    """Yield the tags of the groups, images and builders, which every discovery reads anyway."""
    yield from (group.tags for group in fleet.groups if not group.is_deleting)
    yield from (tags.in_ec2(cloud, image, "ImageId") for image in _of_images(fleet.images))
    yield from (tags.in_ec2(cloud, m, "InstanceId") for m in _of_images(fleet.machines.values()))


def _others(cloud: Cloud, query: Query) -> Iterator[tags.TagSet]:
    """Yield the tags of the rest. The file's kinds come first, since they are likely to exist."""
    for kind in sorted(KINDS, key=lambda kind: not query.declared(kind)):
        try:
            found = KINDS[kind].holdings(cloud, query)
            yield from (each for each in found if each.get(tags.STACK) == query.stack)
        except FormupError:
            # Nobody has to allow, or to have a route to, a service that the file does not use.
            if query.declared(kind):
                raise


def _of_images(described: Iterable[Answer]) -> list[Answer]:
    """Return the baked images or the builders among these."""
    prefix = resource_name("images") + "."
    return [each for each in described if tags.of(each).get(tags.RESOURCE, "").startswith(prefix)]
