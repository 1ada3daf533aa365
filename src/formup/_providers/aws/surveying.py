"""Finds a stack's node groups, instances and images. It changes nothing."""

import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from formup._model.errors import InputError
from formup._model.providing import Discovery
from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.values import (
    Findings,
    Generation,
    Instance,
    Lookup,
    Question,
    resource_name,
)

_LIVING = ("pending", "running", "stopping", "stopped")
_PRECIOUS = frozenset({"groups", "buckets", "images"})


class Fleet(Struct, frozen=True):
    """A stack's node groups, instances and images, as AWS describes them."""

    groups: list[Answer]
    machines: dict[str, Answer]
    images: list[Answer]


def fleet(cloud: Cloud, stack: str) -> Fleet:
    own = {tags.STACK: stack}
    return Fleet(scaling_groups(cloud, own), instances(cloud, own), images(cloud, own))


def refuse_another_account(cloud: Cloud, question: Question) -> None:
    account = cloud.caller["Account"]
    if question.account_id not in ("", account):
        # In another account, every node would seem to be gone.
        message = f"the stack is in AWS account {question.account_id}, and you are in {account}"
        raise InputError(message, "use that account's credentials")


def survey(cloud: Cloud, question: Question, existing: Fleet) -> Discovery:
    groups, machines = existing.groups, existing.machines
    found: dict[str, list[Generation]] = {}
    for group in groups:
        found.setdefault(tags.of(group)[tags.RESOURCE], []).append(generation(group, machines))
    findings = Findings(
        cloud.caller["Account"],
        found,
        {
            _recipe(image): image["ImageId"]
            for image in existing.images
            if image["State"] == "available" and tags.RECIPE in tags.of(image)
        },
        {
            _recipe(machine): instance(machine)
            for machine in machines.values()
            if machine["State"]["Name"] == "running" and tags.RECIPE in tags.of(machine)
        },
    )
    chosen = {key: its for key, each in question.lookups.items() if (its := _newest(cloud, each))}
    # Either listing may lag behind the other.
    listed = (each.id for group in groups for each in generation(group, {}).instances)
    builders = tuple(each.id for each in findings.builders.values())
    spent = {each.id for key, each in findings.builders.items() if key in findings.images}
    return Discovery(frozenset({*machines, *listed} - spent), findings, chosen, builders, _PRECIOUS)


def scaling_groups(cloud: Cloud, having: Mapping[str, str]) -> list[Answer]:
    """The oldest generation first."""
    found = cloud.every(
        "autoscaling.describe_auto_scaling_groups",
        "AutoScalingGroups",
        Filters=tags.filters(having),
    )
    return sorted(filter(_is_generation, found), key=serial)


def _is_generation(group: Answer) -> bool:
    """Somebody's copy of one has its tags too."""
    its = tags.of(group)
    role = its.get(tags.RESOURCE, "").removeprefix(resource_name("groups") + ".")
    prefix, _, number = group["AutoScalingGroupName"].rpartition("-")
    return prefix == f"{its[tags.STACK]}-{role}" and re.fullmatch("[1-9][0-9]*", number) is not None


def serial(group: Answer) -> int:
    """From the name, which nobody can edit."""
    return int(group["AutoScalingGroupName"].rpartition("-")[2])


def instances(cloud: Cloud, having: Mapping[str, str], *also: str) -> dict[str, Answer]:
    """Those that are not on their way out, unless they are in one of the states `also`."""
    wanted = tags.filters(having, instance_state_name=(*_LIVING, *also))
    reservations = cloud.every("ec2.describe_instances", "Reservations", Filters=wanted)
    return {each["InstanceId"]: each for found in reservations for each in found["Instances"]}


def images(cloud: Cloud, having: Mapping[str, str], **more: str) -> list[Answer]:
    wanted = tags.filters(having, **more)
    found = cloud.every("ec2.describe_images", "Images", Owners=["self"], Filters=wanted)
    return [image for image in found if image["State"] != "deregistered"]


def snapshots(image: Answer) -> list[str]:
    disks = (each.get("Ebs", {}) for each in image.get("BlockDeviceMappings", ()))
    return [disk["SnapshotId"] for disk in disks if disk.get("SnapshotId")]


def generation(group: Answer, machines: Mapping[str, Answer]) -> Generation:
    its = tags.of(group)

    def number(key: str) -> int | None:
        return int(its[key]) if its.get(key, "").isdecimal() else None

    def member(listed: Answer) -> Instance:
        if not (machine := machines.get(listed["InstanceId"])):
            return Instance(listed["InstanceId"])
        found = instance(machine)
        is_well = (listed["LifecycleState"], listed["HealthStatus"]) == ("InService", "Healthy")
        return replace(found, serving=found.serving and is_well)

    count = number(tags.COUNT)
    return Generation(
        group["AutoScalingGroupName"],
        serial(group),
        its.get(tags.LAUNCH, ""),
        group["DesiredCapacity"] if count is None else count,
        group["DesiredCapacity"],
        tuple(
            member(listed)
            for listed in group["Instances"]
            if not listed["LifecycleState"].startswith(("Terminat", "Detach"))
        ),
        number(tags.SIZE),
        tags.READY in its,
        bool(group.get("Status")),
        its.get("ami", ""),
    )


def instance(machine: Answer) -> Instance:
    address = machine.get("PrivateIpAddress", "")
    return Instance(
        machine["InstanceId"],
        machine["State"]["Name"] == "running" and bool(address),
        address,
        machine.get("PublicIpAddress", ""),
        machine.get("PrivateDnsName", ""),
        machine["Placement"]["AvailabilityZone"],
        machine["LaunchTime"].timestamp(),
    )


def _recipe(described: Answer) -> tuple[str, str]:
    its = tags.of(described)
    return its[tags.RESOURCE], its[tags.RECIPE]


def _newest(cloud: Cloud, lookup: Lookup) -> str | None:
    wanted = tags.filters(lookup.tags, name=lookup.name, state="available")
    found = cloud.every("ec2.describe_images", "Images", Owners=[lookup.owner], Filters=wanted)
    ranked = [(image["CreationDate"], image["Name"], image["ImageId"]) for image in found]
    return max(ranked)[2] if ranked else None
