"""The VPC, with a gateway and a subnet in each zone."""

import functools
import ipaddress
from typing import Any

from formup._model.errors import FormupError
from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer
from formup._providers.aws.resource import Resource, first
from formup._providers.aws.values import Network, resource_name

_ANYWHERE = "0.0.0.0/0"
_SUBNET_BITS = 4


def vpc_of(user: Resource[Any]) -> Answer:
    """The one that the stack lives in, whoever has made it."""
    network, cloud = user.account.network, user.cloud
    if network.cidr:
        return cloud.until(lambda: first(_own(user, "vpcs", "Vpcs")), "the stack's VPC")
    wanted = tags.filters({}, vpc_id=network.id) if network.id else []
    vpcs = cloud.every("ec2.describe_vpcs", "Vpcs", Filters=wanted)
    if found := first([vpc for vpc in vpcs if network.id or vpc["IsDefault"]]):
        return dict(found)
    message = f"{user.account.region} has no {f'VPC {network.id}' if network.id else 'default VPC'}"
    raise FormupError(message, "name another, or have one made with 'vpc: {cidr: 10.0.0.0/16}'")


def subnets_of(user: Resource[Any]) -> list[Answer]:
    """One in each zone, in the zones' order."""
    network, vpc = user.account.network, vpc_of(user)["VpcId"]
    found = user.cloud.every(
        "ec2.describe_subnets", "Subnets", Filters=tags.filters({}, vpc_id=vpc)
    )
    if network.cidr:
        identity = user.identity(resource_name("vpc")).items()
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


def _own(user: Resource[Any], kind: str, key: str) -> list[Answer]:
    wanted = tags.filters(user.identity(resource_name("vpc")))
    return user.cloud.every(f"ec2.describe_{kind}", key, Filters=wanted)


class Vpc(Resource[Network]):
    Spec = Network

    def ensure(self) -> dict[str, Any]:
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
        write = self.cloud.write
        for gateway in _own(self, "internet_gateways", "InternetGateways"):
            named = {"InternetGatewayId": gateway["InternetGatewayId"]}
            for attachment in gateway["Attachments"]:
                write("ec2.detach_internet_gateway", VpcId=attachment["VpcId"], **named)
            write("ec2.delete_internet_gateway", **named)
        for subnet in _own(self, "subnets", "Subnets"):
            write("ec2.delete_subnet", SubnetId=subnet["SubnetId"])
        for vpc in _own(self, "vpcs", "Vpcs"):
            write("ec2.delete_vpc", VpcId=vpc["VpcId"])

    def _vpc(self) -> str:
        cloud, wanted = self.cloud, self.tagged(self.account.stack)
        vpc = self.have(
            "the VPC",
            lambda: first(_own(self, "vpcs", "Vpcs")),
            lambda: cloud.write(
                "ec2.create_vpc",
                CidrBlock=self.spec.cidr,
                TagSpecifications=tags.at_creation(wanted, "vpc"),
            ),
        )
        identifier: str = vpc["VpcId"]
        self.require_own(f"the VPC {identifier}", tags.of(vpc))
        if vpc["CidrBlock"] != self.spec.cidr:
            message = f"the stack's VPC {identifier} has the block {vpc['CidrBlock']}"
            raise FormupError(message, "a VPC cannot change it: write that one")
        self.retag_ec2(identifier, vpc, wanted)
        names = cloud.read(
            "ec2.describe_vpc_attribute", VpcId=identifier, Attribute="enableDnsHostnames"
        )
        if not names["EnableDnsHostnames"]["Value"]:
            on = {"Value": True}
            cloud.write("ec2.modify_vpc_attribute", VpcId=identifier, EnableDnsHostnames=on)
        return identifier

    def _gateway(self, vpc: str) -> str:
        wanted = self.tagged(self.account.stack)
        gateway = self.have(
            "the gateway",
            lambda: first(_own(self, "internet_gateways", "InternetGateways")),
            lambda: self.cloud.write(
                "ec2.create_internet_gateway",
                TagSpecifications=tags.at_creation(wanted, "internet-gateway"),
            ),
        )
        identifier: str = gateway["InternetGatewayId"]
        self.retag_ec2(identifier, gateway, wanted)
        if not gateway["Attachments"]:
            self.cloud.write(
                "ec2.attach_internet_gateway",
                ["Resource.AlreadyAssociated"],
                InternetGatewayId=identifier,
                VpcId=vpc,
            )
        return identifier

    def _route(self, vpc: str, gateway: str) -> None:
        """In the main table, which comes and goes with the VPC."""
        wanted = [*tags.filters({}, vpc_id=vpc), {"Name": "association.main", "Values": ["true"]}]
        table = self.cloud.until(
            lambda: first(
                self.cloud.every("ec2.describe_route_tables", "RouteTables", Filters=wanted)
            ),
            "the route table to show",
        )
        route = {
            "RouteTableId": table["RouteTableId"],
            "DestinationCidrBlock": _ANYWHERE,
            "GatewayId": gateway,
        }
        found = first([r for r in table["Routes"] if r.get("DestinationCidrBlock") == _ANYWHERE])
        if not found:
            self.cloud.write("ec2.create_route", ["RouteAlreadyExists"], **route)
        elif found.get("GatewayId") != gateway:
            self.cloud.write("ec2.replace_route", **route)

    def _subnets(self, vpc: str) -> None:
        for zone in self._zones():
            wanted = self.tagged(f"{self.account.stack}-{zone}")
            subnet = self.have(
                f"the subnet in {zone}",
                functools.partial(self._subnet_in, zone),
                functools.partial(self._make_subnet, vpc, zone, wanted),
            )
            self.retag_ec2(subnet["SubnetId"], subnet, wanted)
            if not subnet["MapPublicIpOnLaunch"]:
                self.cloud.write(
                    "ec2.modify_subnet_attribute",
                    SubnetId=subnet["SubnetId"],
                    MapPublicIpOnLaunch={"Value": True},
                )

    def _subnet_in(self, zone: str) -> Answer | None:
        return first([s for s in _own(self, "subnets", "Subnets") if s["AvailabilityZone"] == zone])

    def _make_subnet(self, vpc: str, zone: str, wanted: dict[str, str]) -> None:
        there = self.cloud.every(
            "ec2.describe_subnets", "Subnets", Filters=tags.filters({}, vpc_id=vpc)
        )
        taken = [ipaddress.IPv4Network(subnet["CidrBlock"]) for subnet in there]
        for block in ipaddress.IPv4Network(self.spec.cidr).subnets(_SUBNET_BITS):
            if not any(map(block.overlaps, taken)):
                self.cloud.write(
                    "ec2.create_subnet",
                    VpcId=vpc,
                    AvailabilityZone=zone,
                    CidrBlock=str(block),
                    TagSpecifications=tags.at_creation(wanted, "subnet"),
                )
                return
        raise FormupError(f"{vpc} has no room for a subnet in {zone}", "leave that zone out")

    def _zones(self) -> list[str]:
        """Those that have a subnet keep it, whichever zones AWS opens later."""
        if not isinstance(self.spec.zones, int):
            return list(self.spec.zones)
        offered = self.cloud.read("ec2.describe_availability_zones")["AvailabilityZones"]
        usable = sorted(
            zone["ZoneName"]
            for zone in offered
            if zone["State"] == "available" and zone["ZoneType"] == "availability-zone"
        )
        used = sorted(subnet["AvailabilityZone"] for subnet in _own(self, "subnets", "Subnets"))
        zones = list(dict.fromkeys([*used, *usable]))
        if len(zones) < self.spec.zones:
            message = f"{self.account.region} has only {len(zones)} zones"
            raise FormupError(message, "ask for fewer under 'vpc: {zones: N}'")
        return zones[: self.spec.zones]
