"""Finds a stack's node groups, instances and images. It changes nothing."""

import contextlib
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from formup._model.errors import FormupError, InputError
from formup._model.providing import Discovery
from formup._providers.aws import lookups, tags, target_groups
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.generations import Generation, Instance, serving
from formup._providers.aws.resources import certificate
from formup._providers.aws.scaling_groups import ScalingGroup, scaling_groups
from formup._providers.aws.values import Query

_LIVING = ("pending", "running", "stopping", "stopped")


class Findings(Struct, frozen=True):
    """What exists of a stack, as the compiler needs it."""

    account_id: str = ""
    generations: dict[str, list[Generation]] = {}  # by the resource's name, the oldest first
    images: dict[tuple[str, str], str] = {}  # ids, by the resource's name and the recipe
    builders: dict[tuple[str, str], Instance] = {}  # likewise
    occupied_subnets: frozenset[str] = frozenset()  # those of the generations that serve
    existing_subnets: frozenset[str] = frozenset()  # among those that the query doubts
    unfit_certificates: frozenset[str] = frozenset()  # those of the query that no listener takes


class Fleet:
    """A stack's node groups, instances and images, as AWS describes them just now."""

    def __init__(self, cloud: Cloud, query: Query) -> None:
        own = {tags.STACK: query.stack}
        self.groups: list[ScalingGroup] = []
        self.machines: dict[str, Answer] = {}
        self.images: list[Answer] = []
        # Nobody has to allow, or to have a route to, a service that the stack does not use.
        with contextlib.suppress(*[FormupError] if "groups" in query.unused else []):
            self.groups = scaling_groups(cloud, own)
        with contextlib.suppress(*[FormupError] if {"groups", "images"} <= {*query.unused} else []):
            self.machines = instances(cloud, own)
            self.images = images(cloud, own)


def refuse_another_account(cloud: Cloud, query: Query) -> None:
    """Raise InputError if the credentials are not those of the account that the stack is in."""
    account = cloud.caller["Account"]
    if query.account_id not in ("", account):
        # In another account, every node would seem to be gone.
        message = f"the stack is in AWS account {query.account_id}, and you are in {account}"
        raise InputError(message, "use that account's credentials")


def discover(cloud: Cloud, query: Query, fleet: Fleet) -> Discovery:
    """Return what the fleet means for a plan, with an image for each lookup."""
    machines = fleet.machines
    found: dict[str, list[Generation]] = {}
    is_balanced = any(group.target_groups for group in fleet.groups)
    owners = target_groups.balancers(cloud, query.stack) if is_balanced else {}
    for group in fleet.groups:
        balancers = frozenset(owners[arn] for arn in group.target_groups & owners.keys())
        read = replace(generation(group, machines), balancers=balancers)
        found.setdefault(group.tags[tags.RESOURCE], []).append(read)
    images = (each for each in fleet.images if each["State"] == "available")
    running = (each for each in machines.values() if each["State"]["Name"] == "running")
    baked = {recipe: each["ImageId"] for each in images if (recipe := _recipe(each))}
    baking = {recipe: instance(each) for each in running if (recipe := _recipe(each))}
    occupied = frozenset(s for each in map(serving, found.values()) if each for s in each.subnets)
    existing = _existing_subnets(cloud, query.doubted_subnets)
    unfit = certificate.unfit_for_listeners(cloud, query.certificates)
    findings = Findings(cloud.caller["Account"], found, baked, baking, occupied, existing, unfit)
    chosen, newest = lookups.choose(cloud, query, fleet.groups, fleet.images)
    # Either listing may lag behind the other.
    listed = (name for group in fleet.groups for name in group.members)
    builders = tuple(each.id for each in baking.values())
    spent = {each.id for key, each in baking.items() if key in baked}
    return Discovery(
        frozenset({*machines, *listed} - spent), findings, chosen, builders, newest=newest
    )


def instances(cloud: Cloud, having: Mapping[str, str], *also: str) -> dict[str, Answer]:
    """List by id the instances that have these tags.

    Those on their way out are left out, unless they are in one of the states `also`.
    """
    wanted = tags.filters(having, instance_state_name=(*_LIVING, *also))
    reservations = cloud.every("ec2.describe_instances", Filters=wanted)
    return {each["InstanceId"]: each for found in reservations for each in found["Instances"]}


def images(cloud: Cloud, having: Mapping[str, str], **more: str) -> list[Answer]:
    """List the account's own images that have these tags, and pass `more` filters."""
    wanted = tags.filters(having, **more)
    found = cloud.every("ec2.describe_images", Owners=["self"], Filters=wanted)
    return [image for image in found if image["State"] != "deregistered"]


def snapshots(image: Answer) -> list[str]:
    """Return the ids of the snapshots that an image is made of."""
    disks = (each.get("Ebs", {}) for each in image.get("BlockDeviceMappings", ()))
    return [disk["SnapshotId"] for disk in disks if disk.get("SnapshotId")]


def generation(group: ScalingGroup, machines: Mapping[str, Answer]) -> Generation:
    """Read a group. `machines` are EC2's descriptions of instances, which have the addresses."""

    def number(key: str) -> int | None:
        return int(group.tags[key]) if group.tags.get(key, "").isdecimal() else None

    def member(listed: Answer) -> Instance:
        if not (machine := machines.get(listed["InstanceId"])):
            return Instance(listed["InstanceId"])
        found = instance(machine)
        is_well = (listed["LifecycleState"], listed["HealthStatus"]) == ("InService", "Healthy")
        return replace(found, serving=found.serving and is_well)

    count, desired = number(tags.COUNT), group.described["DesiredCapacity"]
    return Generation(
        name=group.name,
        serial=group.serial,
        digest=group.tags.get(tags.LAUNCH, ""),
        count=desired if count is None else count,
        desired=desired,
        instances=tuple(member(group.instances[name]) for name in group.members),
        size=number(tags.SIZE),
        is_ready=tags.READY in group.tags,
        is_deleting=group.is_deleting,
        image=group.tags.get("ami", ""),
        subnets=tuple(group.described.get("VPCZoneIdentifier", "").split(",")),
    )


def instance(machine: Answer) -> Instance:
    """Read EC2's description of an instance."""
    address = machine.get("PrivateIpAddress", "")
    return Instance(
        machine["InstanceId"],
        machine["State"]["Name"] == "running" and bool(address),
        address,
        machine.get("PublicIpAddress", ""),
        machine.get("PrivateDnsName", ""),
        machine["Placement"]["AvailabilityZone"],
        machine["LaunchTime"].timestamp(),
        tags.WITHDRAWN in tags.of(machine),
    )


def _existing_subnets(cloud: Cloud, ids: tuple[str, ...]) -> frozenset[str]:
    wanted = tags.filters({}, subnet_id=ids)
    found = cloud.every("ec2.describe_subnets", Filters=wanted) if ids else ()
    return frozenset(subnet["SubnetId"] for subnet in found)


def _recipe(described: Answer) -> tuple[str, str] | None:
    """Return the resource and the recipe that a baked image or a builder is tagged with."""
    tagged = tags.of(described)
    return (tagged[tags.RESOURCE], tagged[tags.RECIPE]) if tags.RECIPE in tagged else None
