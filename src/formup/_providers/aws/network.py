"""Finds the VPC and the subnets that a stack lives in.

What the file leaves open is discovered once. From then on it is what the task `aws.vpc` has found,
whatever others add to the account.
"""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct

from formup._model.errors import FormupError
from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, first
from formup._providers.aws.resources.base import Resource
from formup._providers.aws.values import resource_name

VPC_TASK = resource_name("vpc")


class InUse(Struct, frozen=True):
    """The network as the last good run of its task has left it. It is empty until there is one."""

    id: str = ""
    subnets: tuple[str, ...] = ()
    zones: tuple[str, ...] = ()
    private_subnets: tuple[str, ...] = ()


def in_use(resource: Resource[Any]) -> InUse:
    """Return what the state remembers of the network of a resource's stack."""
    return msgspec.convert(resource.cloud.context.attributes.get(VPC_TASK, {}), InUse)


def vpc_of(resource: Resource[Any]) -> Answer:
    """Return the VPC that a resource's stack lives in, whoever has made it."""
    network, cloud = resource.account.network, resource.cloud
    if network.cidr:
        return cloud.until(lambda: first(own(resource, "vpcs")), "the stack's VPC")
    known = network.id or in_use(resource).id
    if known and (found := cloud.one("ec2.describe_vpcs", Filters=tags.filters({}, vpc_id=known))):
        return found
    # A default VPC that is gone has taken all that the stack had there with it.
    vpcs = () if network.id else cloud.every("ec2.describe_vpcs")
    if found := first([vpc for vpc in vpcs if vpc["IsDefault"]]):
        return dict(found)
    what = f"VPC {network.id}" if network.id else "default VPC"
    message = f"{resource.account.region} has no {what}"
    raise FormupError(message, "name another, or have one made with 'vpc: {cidr: 10.0.0.0/16}'")


def subnets_of(
    resource: Resource[Any], *, private: bool = False, having: Collection[str] = ()
) -> list[Answer]:
    """Return the subnets for a resource: one in each zone, in the zones' order.

    `private` asks for the private ones, in the zones that have one. `having` are those that the
    resource is in already. It keeps them wherever the file leaves a choice.
    """
    network, vpc = resource.account.network, vpc_of(resource)["VpcId"]
    found = resource.cloud.every("ec2.describe_subnets", Filters=tags.filters({}, vpc_id=vpc))
    if network.cidr:
        identity = resource.identity(VPC_TASK).items()
        made = (subnet for subnet in found if identity <= tags.of(subnet).items())
        found = _best_of_each_zone(
            sorted(made, key=lambda s: (s["SubnetId"] not in having, is_private(s) != private))
        )
    elif network.subnets:
        if lacking := set(network.subnets) - {subnet["SubnetId"] for subnet in found}:
            raise FormupError(f"{vpc} has no subnet {min(lacking)}", "correct 'subnets'")
        found = [subnet for subnet in found if subnet["SubnetId"] in network.subnets]
    elif kept := [s for s in found if s["SubnetId"] in (*in_use(resource).subnets, *having)]:
        remembered = in_use(resource).subnets
        found = _best_of_each_zone(sorted(kept, key=lambda s: s["SubnetId"] not in remembered))
    elif not network.id:
        found = [subnet for subnet in found if subnet["DefaultForAz"]]
    zones = {subnet["AvailabilityZone"] for subnet in found}
    if not found or len(zones) < len(found):
        message = f"{vpc} gives {len(found)} subnets in {len(zones)} zones"
        raise FormupError(message, "list one for each zone under 'vpc: {subnets: [...]}'")
    return sorted(found, key=lambda subnet: subnet["AvailabilityZone"])


def is_private(subnet: Answer) -> bool:
    """Return whether a subnet is one of the private ones that formup has made."""
    return tags.PRIVATE in tags.of(subnet)


def own(resource: Resource[Any], kind: str) -> list[Answer]:
    """List the things of one kind that are tagged as part of the stack's network."""
    wanted = tags.filters(resource.identity(VPC_TASK))
    return resource.cloud.every(f"ec2.describe_{kind}", Filters=wanted)


def _best_of_each_zone(ranked: list[Answer]) -> list[Answer]:
    return list({subnet["AvailabilityZone"]: subnet for subnet in reversed(ranked)}.values())
