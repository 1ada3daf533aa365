"""The network: a VPC, with a gateway and a subnet in each zone."""

import functools
import ipaddress
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from formup._model.errors import FormupError
from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud, first
from formup._providers.aws.resources.base import Declared, Resource, ec2_holdings
from formup._providers.aws.section import HEX_ID, Section
from formup._providers.aws.values import Network, Query, resource_name
from formup._providers.base import stored
from formup._source.shapes import Either, Key, ListOf, Parsed, Record, Text, whole

_ANYWHERE = "0.0.0.0/0"
_SUBNET_BITS = 4
_ON = {"Value": True}


def _block(text: str) -> str | None:
    try:
        return text if 16 <= ipaddress.IPv4Network(text).prefixlen <= 24 else None
    except ValueError:
        return None


VPC = Record(
    {
        "cidr": Key(
            Parsed("a block from /16 to /24, such as 10.0.0.0/16", r"[0-9./]+", _block, None),
            "Make a VPC with this block and a gateway. Each zone's subnet takes a sixteenth.",
        ),
        "zones": Key(
            Either(whole(1, 16), ListOf(Text("a zone, such as us-east-1a", r"[a-z0-9-]+"))),
            "How many (3 by default), or a list of their names. Zones can only be added.",
        ),
        "id": Key(Text("a VPC's id", f"vpc-{HEX_ID}"), "Use this VPC, and leave it as it is"),
        "subnets": Key(
            ListOf(Text("a subnet's id", f"subnet-{HEX_ID}")),
            "Which of its subnets to use, one in each zone. By default all. None can be dropped.",
        ),
    }
)


class Vpc(Resource[Network]):
    """The stack's network. With a `cidr` it is made, and otherwise it is only looked up."""

    kind, Spec, layer = "vpc", Network, 0
    attributes = ("id", "cidr", "subnets", "zones")
    fixed, fixed_remedy = ("cidr", "id"), "put that back, or destroy the stack first"
    spans_subnets = True

    @classmethod
    def keys(cls) -> dict[str, Key]:
        """Return the key `vpc`, which holds the one network and no map of them."""
        meaning = "The [network](aws.md#the-network). By default the region's default VPC."
        return {cls.kind: Key(VPC, meaning)}

    @classmethod
    def declare(cls, section: Section) -> Iterator[Declared]:
        """Read `vpc` into the section's account, since every job has to find the network."""
        if cls.kind in section.fields:
            section.account = replace(section.account, network=_read(section))
        if section.has_network or cls.kind in section.fields:
            network, place = section.account.network, section.fields.place("vpc")
            yield Declared(cls, "", network, place, is_made=bool(network.cidr))

    @classmethod
    def forbidden_changes(cls, old: Answer, new: Answer) -> dict[str, Any]:
        """Forbid the loss of a zone or a subnet too."""
        changes = super().forbidden_changes(old, new)
        before, after = msgspec.convert((old, new), tuple[Network, Network])
        if _loses_zones(before.zones, after.zones):
            changes["zones"] = stored(before.zones)
        # AWS would end the instances in a subnet that their group loses. No list stands for all.
        if after.subnets and not (before.subnets and set(before.subnets) <= set(after.subnets)):
            changes["subnets"] = old.get("subnets", "not given")
        return changes

    @classmethod
    def holdings(cls, cloud: Cloud, query: Query) -> Iterator[tags.TagSet]:
        """Find the stack's VPC, subnets and gateway by their tag."""
        yield from ec2_holdings(cloud, query, "ec2.describe_vpcs", "VpcId")
        yield from ec2_holdings(cloud, query, "ec2.describe_subnets", "SubnetId")
        yield from ec2_holdings(cloud, query, "ec2.describe_internet_gateways", "InternetGatewayId")

    def ensure(self) -> dict[str, Any]:
        """Make the VPC, its gateway, its route and its subnets, or only look them up."""
        if self.spec.cidr:
            vpc = self._vpc()
            self._route(vpc, self._gateway(vpc))
            self._subnets(vpc)
        found, subnets = vpc_of(self), subnets_of(self)
        return {
            "id": found["VpcId"],
            "cidr": found["CidrBlock"],
            "subnets": [subnet["SubnetId"] for subnet in subnets],
            "zones": [subnet["AvailabilityZone"] for subnet in subnets],
        }

    def delete(self) -> None:
        """Delete the gateway, the subnets and then the VPC."""
        write = self.cloud.write
        for gateway in _own(self, "internet_gateways"):
            named = {"InternetGatewayId": gateway["InternetGatewayId"]}
            for attachment in gateway["Attachments"]:
                write("ec2.detach_internet_gateway", VpcId=attachment["VpcId"], **named)
            write("ec2.delete_internet_gateway", **named)
        for subnet in _own(self, "subnets"):
            write("ec2.delete_subnet", SubnetId=subnet["SubnetId"])
        for vpc in _own(self, "vpcs"):
            write("ec2.delete_vpc", VpcId=vpc["VpcId"])

    def _vpc(self) -> str:
        cloud, wanted = self.cloud, self.tagged(self.account.stack)
        make = functools.partial(self.create, "ec2.create_vpc", wanted, CidrBlock=self.spec.cidr)
        vpc = self.find_or_make("the VPC", lambda: first(_own(self, "vpcs")), make)
        identifier: str = vpc["VpcId"]
        self.require_own(f"the VPC {identifier}", tags.of(vpc))
        if vpc["CidrBlock"] != self.spec.cidr:
            message = f"the stack's VPC {identifier} has the block {vpc['CidrBlock']}"
            raise FormupError(message, "a VPC cannot change it: write that one")
        self.retag(tags.in_ec2(cloud, vpc, "VpcId"), wanted)
        named: Answer = {"VpcId": identifier}
        names = cloud.read("ec2.describe_vpc_attribute", **named, Attribute="enableDnsHostnames")
        if not names["EnableDnsHostnames"]["Value"]:
            cloud.write("ec2.modify_vpc_attribute", **named, EnableDnsHostnames=_ON)
        return identifier

    def _gateway(self, vpc: str) -> str:
        wanted = self.tagged(self.account.stack)
        gateway = self.find_or_make(
            "the gateway",
            lambda: first(_own(self, "internet_gateways")),
            lambda: self.create("ec2.create_internet_gateway", wanted),
        )
        identifier: str = gateway["InternetGatewayId"]
        self.retag(tags.in_ec2(self.cloud, gateway, "InternetGatewayId"), wanted)
        if not gateway["Attachments"]:
            both: Answer = {"InternetGatewayId": identifier, "VpcId": vpc}
            self.cloud.write("ec2.attach_internet_gateway", ["Resource.AlreadyAssociated"], **both)
        return identifier

    def _route(self, vpc: str, gateway: str) -> None:
        """Route to the gateway in the main table, which comes and goes with the VPC."""
        wanted = tags.filters({}, vpc_id=vpc, **{"association.main": "true"})
        find = functools.partial(self.cloud.one, "ec2.describe_route_tables", Filters=wanted)
        table = self.cloud.until(find, "the route table to show")
        route = {"RouteTableId": table["RouteTableId"], "DestinationCidrBlock": _ANYWHERE}
        found = first([r for r in table["Routes"] if r.get("DestinationCidrBlock") == _ANYWHERE])
        if not found:
            self.cloud.write("ec2.create_route", ["RouteAlreadyExists"], **route, GatewayId=gateway)
        elif found.get("GatewayId") != gateway:
            self.cloud.write("ec2.replace_route", **route, GatewayId=gateway)

    def _subnets(self, vpc: str) -> None:
        for zone in self._zones():
            wanted = self.tagged(f"{self.account.stack}-{zone}")
            subnet = self.find_or_make(
                f"the subnet in {zone}",
                functools.partial(self._subnet_in, zone),
                functools.partial(self._make_subnet, vpc, zone, wanted),
            )
            self.retag(tags.in_ec2(self.cloud, subnet, "SubnetId"), wanted)
            if not subnet["MapPublicIpOnLaunch"]:
                named: Answer = {"SubnetId": subnet["SubnetId"]}
                self.cloud.write("ec2.modify_subnet_attribute", **named, MapPublicIpOnLaunch=_ON)

    def _subnet_in(self, zone: str) -> Answer | None:
        return first([s for s in _own(self, "subnets") if s["AvailabilityZone"] == zone])

    def _make_subnet(self, vpc: str, zone: str, wanted: dict[str, str]) -> None:
        there = self.cloud.every("ec2.describe_subnets", Filters=tags.filters({}, vpc_id=vpc))
        taken = [ipaddress.IPv4Network(subnet["CidrBlock"]) for subnet in there]
        for block in ipaddress.IPv4Network(self.spec.cidr).subnets(_SUBNET_BITS):
            if not any(map(block.overlaps, taken)):
                where = {"VpcId": vpc, "AvailabilityZone": zone, "CidrBlock": str(block)}
                self.create("ec2.create_subnet", wanted, **where)
                return
        raise FormupError(f"{vpc} has no room for a subnet in {zone}", "leave that zone out")

    def _zones(self) -> list[str]:
        """Return the zones to have a subnet in. Those with one keep it, whatever AWS opens."""
        if not isinstance(self.spec.zones, int):
            return list(self.spec.zones)
        offered = self.cloud.read("ec2.describe_availability_zones")["AvailabilityZones"]
        usable = sorted(
            zone["ZoneName"]
            for zone in offered
            if zone["State"] == "available" and zone["ZoneType"] == "availability-zone"
        )
        used = sorted(subnet["AvailabilityZone"] for subnet in _own(self, "subnets"))
        zones = list(dict.fromkeys([*used, *usable]))
        if len(zones) < self.spec.zones:
            message = f"{self.account.region} has only {len(zones)} zones"
            raise FormupError(message, "ask for fewer under 'vpc: {zones: N}'")
        return zones[: self.spec.zones]


def vpc_of(resource: Resource[Any]) -> Answer:
    """Return the VPC that a resource's stack lives in, whoever has made it."""
    network, cloud = resource.account.network, resource.cloud
    if network.cidr:
        return cloud.until(lambda: first(_own(resource, "vpcs")), "the stack's VPC")
    wanted = tags.filters({}, vpc_id=network.id) if network.id else []
    vpcs = cloud.every("ec2.describe_vpcs", Filters=wanted)
    if found := first([vpc for vpc in vpcs if network.id or vpc["IsDefault"]]):
        return dict(found)
    what = f"VPC {network.id}" if network.id else "default VPC"
    message = f"{resource.account.region} has no {what}"
    raise FormupError(message, "name another, or have one made with 'vpc: {cidr: 10.0.0.0/16}'")


def subnets_of(resource: Resource[Any]) -> list[Answer]:
    """Return the subnets of a resource's stack: one in each zone, in the zones' order."""
    network, vpc = resource.account.network, vpc_of(resource)["VpcId"]
    found = resource.cloud.every("ec2.describe_subnets", Filters=tags.filters({}, vpc_id=vpc))
    if network.cidr:
        identity = resource.identity(resource_name("vpc")).items()
        found = [subnet for subnet in found if identity <= tags.of(subnet).items()]
    elif network.subnets:
        if lacking := set(network.subnets) - {subnet["SubnetId"] for subnet in found}:
            raise FormupError(f"{vpc} has no subnet {min(lacking)}", "correct 'subnets'")
        found = [subnet for subnet in found if subnet["SubnetId"] in network.subnets]
    elif not network.id:
        found = [subnet for subnet in found if subnet["DefaultForAz"]]
    zones = {subnet["AvailabilityZone"] for subnet in found}
    if not found or len(zones) < len(found):
        message = f"{vpc} gives {len(found)} subnets in {len(zones)} zones"
        raise FormupError(message, "list one for each zone under 'vpc: {subnets: [...]}'")
    return sorted(found, key=lambda subnet: subnet["AvailabilityZone"])


def _own(resource: Resource[Any], kind: str) -> list[Answer]:
    """List the things of one kind that are tagged as part of the stack's network."""
    wanted = tags.filters(resource.identity(resource_name("vpc")))
    return resource.cloud.every(f"ec2.describe_{kind}", Filters=wanted)


def _read(section: Section) -> Network:
    vpc = section.fields["vpc"]
    section.exclude(vpc, "cidr", "id", "subnets")
    if "zones" in vpc:
        section.require(vpc, "a 'vpc' with 'zones'", "cidr")
    zones = vpc.get("zones", 3)
    if isinstance(zones, list):
        for zone in zones:
            if section.region and not re.fullmatch(f"{section.region}[a-z]", zone.text):
                message = f"'{zone.text}' is not a zone of {section.region}"
                section.error(message, zone.place, f"write it like {section.region}a")
        zones = tuple(sorted({zone.text for zone in zones})) or 3
    subnets = tuple(sorted({subnet.text for subnet in vpc.get("subnets", ())}))
    return Network(vpc.get("cidr", ""), zones, vpc.text("id") or "", subnets)


def _loses_zones(old: int | tuple[str, ...], new: int | tuple[str, ...]) -> bool:
    if isinstance(new, int):
        return new < (old if isinstance(old, int) else len(old))
    return len(new) < old if isinstance(old, int) else not set(old) <= set(new)
