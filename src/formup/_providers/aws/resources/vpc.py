"""The network: a VPC and its gateway, with a public and perhaps a private subnet in each zone."""

import functools
import ipaddress
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from formup._model.diagnostics import suggest
from formup._model.errors import FormupError
from formup._model.values import as_text
from formup._providers.aws import discovery, tags
from formup._providers.aws.cloud import Answer, Cloud, first
from formup._providers.aws.discovery import Findings
from formup._providers.aws.network import (
    VPC_TASK,
    InUse,
    in_use,
    is_private,
    own,
    subnets_of,
    vpc_of,
)
from formup._providers.aws.resources import nat
from formup._providers.aws.resources.base import Declared, Resource, ec2_holdings
from formup._providers.aws.section import HEX_ID, Section
from formup._providers.aws.values import Network, Query, resource_name
from formup._providers.base import stored
from formup._source.common_shapes import NAME
from formup._source.shapes import FLAG, Choice, Either, Key, ListOf, Parsed, Record, Text, whole

_SUBNET_BITS = 4
_MOST_PRIVATE_ZONES = 8  # each takes two sixteenths
_RESERVED = re.compile(r"(0|127|169\.254|22[4-9]|23[0-9])\.")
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
            "Make a VPC with this block and a gateway. Each subnet takes a sixteenth.",
        ),
        "zones": Key(
            Either(whole(1, 16), ListOf(Text("a zone, such as us-east-1a", r"[a-z0-9-]+"))),
            "How many (3 by default), or a list of their names. Zones can only be added.",
        ),
        "private": Key(
            FLAG, "Put the nodes in [private subnets](aws.md#private-subnets), behind NAT"
        ),
        "nat": Key(
            Choice("per-zone", "shared"),
            "A NAT gateway `per-zone` (default), or one that is `shared`",
        ),
        "jump": Key(NAME, "The role through which SSH reaches the private nodes"),
        "id": Key(Text("a VPC's id", f"vpc-{HEX_ID}"), "Use this VPC, and leave it as it is"),
        "subnets": Key(
            ListOf(Text("a subnet's id", f"subnet-{HEX_ID}")),
            "Which of its subnets to use, one in each zone. By default all that it has at first.",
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
    def attributes_of(cls, spec: Network) -> tuple[str, ...]:
        """Add those that only a VPC with private subnets has."""
        return (*cls.attributes, *(("private_subnets", "nat_addresses") if spec.nat else ()))

    @classmethod
    def forbidden_changes(cls, old: Answer, new: Answer) -> dict[str, Any]:
        """Let the default VPC be named. `refuse_losses` sees that it is the same one."""
        changes = super().forbidden_changes(old, new)
        return changes if old.get("id") else {k: v for k, v in changes.items() if k != "id"}

    @classmethod
    def holdings(cls, cloud: Cloud, query: Query) -> Iterator[tags.TagSet]:
        """Find the stack's VPC, subnets and gateway by their tag."""
        yield from ec2_holdings(cloud, query, "ec2.describe_vpcs", "VpcId")
        yield from ec2_holdings(cloud, query, "ec2.describe_subnets", "SubnetId")
        yield from ec2_holdings(cloud, query, "ec2.describe_internet_gateways", "InternetGatewayId")
        yield from nat.holdings(cloud, query.stack)

    def ensure(self) -> dict[str, Any]:
        """Make the VPC, its gateway, its route and its subnets, or only look them up."""
        private = self._make_network() if self.spec.cidr else {}
        found, subnets = vpc_of(self), subnets_of(self)
        return {
            "id": found["VpcId"],
            "cidr": found["CidrBlock"],
            "subnets": [subnet["SubnetId"] for subnet in subnets],
            "zones": [subnet["AvailabilityZone"] for subnet in subnets],
            **private,
        }

    def delete(self) -> None:
        """Delete it all. NAT goes first, since its addresses keep the gateway attached."""
        write = self.cloud.write
        nat.Nat(self).release()
        nat.Nat(self).delete_tables()
        for gateway in own(self, "internet_gateways"):
            named = {"InternetGatewayId": gateway["InternetGatewayId"]}
            for attachment in gateway["Attachments"]:
                write("ec2.detach_internet_gateway", VpcId=attachment["VpcId"], **named)
            write("ec2.delete_internet_gateway", **named)
        for subnet in own(self, "subnets"):
            write("ec2.delete_subnet", SubnetId=subnet["SubnetId"])
        for vpc in own(self, "vpcs"):
            write("ec2.delete_vpc", VpcId=vpc["VpcId"])

    def _vpc(self) -> str:
        cloud, wanted = self.cloud, self.tagged(self.account.stack)
        make = functools.partial(self.create, "ec2.create_vpc", wanted, CidrBlock=self.spec.cidr)
        vpc = self.find_or_make("the VPC", lambda: first(own(self, "vpcs")), make)
        identifier: str = vpc["VpcId"]
        self.require_own(f"the VPC {identifier}", tags.of(vpc))
        if vpc["CidrBlock"] != self.spec.cidr:
            message = f"the stack's VPC {identifier} has the block {vpc['CidrBlock']}"
            raise FormupError(message, "a VPC cannot change it: write that one")
        cloud.until(lambda: all(v["State"] != "pending" for v in own(self, "vpcs")), "a usable VPC")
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
            lambda: first(own(self, "internet_gateways")),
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
        nat.route_out(self.cloud, table, GatewayId=gateway)

    def _subnet(self, vpc: str, zone: str, *, private: bool) -> Answer:
        def find() -> Answer | None:
            there = (s for s in own(self, "subnets") if s["AvailabilityZone"] == zone)
            return first(subnet for subnet in there if is_private(subnet) == private)

        name = f"{self.account.stack}-private" if private else self.account.stack
        wanted = self.tagged(f"{name}-{zone}") | ({tags.PRIVATE: "true"} if private else {})
        make = functools.partial(self._make_subnet, vpc, zone, wanted)
        subnet = self.find_or_make(f"the subnet in {zone}", find, make)
        self.cloud.until(lambda: (find() or subnet)["State"] != "pending", "a usable subnet")
        self.retag(tags.in_ec2(self.cloud, subnet, "SubnetId"), wanted)
        if subnet["MapPublicIpOnLaunch"] == private:
            setting: Answer = {"MapPublicIpOnLaunch": {"Value": not private}}
            self.cloud.write("ec2.modify_subnet_attribute", SubnetId=subnet["SubnetId"], **setting)
        return subnet

    def _make_network(self) -> dict[str, Any]:
        """Make all that has a `cidr`, and return the attributes of its private part, if any."""
        vpc, zones = self._vpc(), sorted(self._zones())
        self._route(vpc, self._gateway(vpc))
        public = {zone: self._subnet(vpc, zone, private=False) for zone in zones}
        if not self.spec.nat:
            release_unused_nat(self)  # Private subnets cost nothing, and may still hold a balancer.
            return {}
        private = {zone: self._subnet(vpc, zone, private=True) for zone in zones}
        addresses = nat.Nat(self).ensure(public, private, is_shared=self.spec.nat == "shared")
        ids = [subnet["SubnetId"] for subnet in private.values()]
        return {"private_subnets": ids, "nat_addresses": addresses}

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
        used = sorted(subnet["AvailabilityZone"] for subnet in own(self, "subnets"))
        zones = list(dict.fromkeys([*in_use(self).zones, *used, *usable]))
        if len(zones) < self.spec.zones:
            message = f"{self.account.region} has only {len(zones)} zones"
            raise FormupError(message, "ask for fewer under 'vpc: {zones: N}'")
        return zones[: self.spec.zones]


def release_unused_nat(resource: Resource[Any]) -> None:
    """Delete the NAT of a network that is no longer `private`, once no node is behind it.

    A generation that never took over may be, and needs its way out until it has been torn down.
    """
    cloud, network = resource.cloud, resource.account.network
    if network.nat or not network.cidr:
        return
    private = {subnet["SubnetId"] for subnet in own(resource, "subnets") if is_private(subnet)}
    found = discovery.instances(cloud, {tags.STACK: resource.account.stack}) if private else {}
    behind = (tags.of(each) for each in found.values() if each.get("SubnetId") in private)
    if not any(each.get(tags.RESOURCE, "").startswith(resource_name("groups")) for each in behind):
        request = replace(resource.request, resource=VPC_TASK, spec=stored(network))
        nat.Nat(Vpc(cloud, request)).release()


def doubted_subnets(network: Network, used: InUse) -> tuple[str, ...]:
    """Return the subnets in use that the file would drop. It may, if they are gone."""
    if network.id not in ("", used.id):
        return used.subnets
    return tuple(sorted(set(used.subnets) - set(network.subnets))) if network.subnets else ()


def refuse_losses(section: Section, used: InUse, findings: Findings) -> None:
    """Report a network that lacks part of the one in use: AWS would end the instances there."""
    network = section.account.network

    def refuse(key: str, then: object, remedy: str) -> None:
        message = f"the '{key}' of {VPC_TASK} was {as_text(then)}, and cannot change like this"
        section.error(message, section.fields.place("vpc"), remedy)

    if network.cidr:
        zones = network.zones
        if zones < len(used.zones) if isinstance(zones, int) else set(used.zones) - set(zones):
            refuse("zones", list(used.zones), "keep those, and add to them")
        if not network.nat and findings.occupied_subnets.intersection(used.private_subnets):
            remedy = (
                "keep 'private' for one apply with 'public_ip: true' on each role, then remove it"
            )
            refuse("private", True, remedy)
    elif lost := findings.existing_subnets.intersection(doubted_subnets(network, used)):
        if network.id not in ("", used.id):
            refuse("id", used.id, Vpc.fixed_remedy)
        else:
            refuse("subnets", list(used.subnets), f"list {' and '.join(sorted(lost))} too")


def _read(section: Section) -> Network:
    vpc = section.fields["vpc"]
    section.exclude(vpc, "cidr", "id", "subnets")
    if _RESERVED.match(vpc.get("cidr", "")):
        section.error("AWS makes no VPC in this range", vpc.place("cidr"), "take 10.0.0.0/16")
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
    way_out = _read_private(section, zones if isinstance(zones, int) else len(zones))
    return Network(vpc.get("cidr", ""), zones, vpc.text("id") or "", subnets, way_out)


def _read_private(section: Section, zones: int) -> str:
    """Check the keys of private subnets, and return `Network.nat`."""
    vpc = section.fields["vpc"]
    if not vpc.get("private"):
        for key in (key for key in ("nat", "jump") if key in vpc):
            remedy = "remove it, or add 'private: true'"
            section.error(f"'{key}' is for private subnets", vpc.place(key), remedy)
        return ""
    if not section.require(vpc, "a 'vpc' with 'private'", "cidr"):
        return ""
    if zones > _MOST_PRIVATE_ZONES:
        message = f"there is no room for private subnets in {zones} zones"
        section.error(message, vpc.place("zones"), f"ask for at most {_MOST_PRIVATE_ZONES}")
    roles = [key.text for key, _ in section.inputs.roles]
    if (jump := vpc.text("jump")) and jump not in roles:
        remedy = suggest(jump, roles, "name a role whose nodes come from 'aws'")
        section.error(f"there is no node group '{jump}'", vpc.place("jump"), remedy)
    return str(vpc.get("nat", "per-zone"))
