"""The way out of private subnets: NAT gateways, their addresses, and each zone's route table."""

import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from formup._model.errors import FormupError
from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud, first
from formup._providers.aws.resources.base import Resource

_ANYWHERE = "0.0.0.0/0"
_WITHIN, _LAG = 900, 60
_LIVING = ("pending", "available")


class Nat:
    """What the private subnets of a stack's VPC need. Each piece is tagged with its zone."""

    def __init__(self, vpc: Resource[Any]) -> None:
        self._vpc = vpc
        self._cloud = vpc.cloud

    def ensure(
        self, public: Mapping[str, Answer], private: Mapping[str, Answer], *, is_shared: bool
    ) -> list[str]:
        """Put a gateway in each `public` subnet, or in one, and route the `private` ones to them.

        Both are by zone. Any other gateway is then deleted. Returns the gateways' addresses.
        """
        if is_shared:
            # It stays where it is when zones are added, and so keeps its address.
            has = {tags.of(a).get(tags.ZONE) for a in _addresses(self._cloud, self._vpc.identity())}
            chosen = min(public, key=lambda zone: (zone not in has, zone))
            public = {chosen: public[chosen]}
        addresses = {zone: self._address(zone) for zone in public}
        # Each takes minutes, so all are begun before any is awaited.
        gateways = {zone: self._gateway(zone, public[zone], addresses[zone]) for zone in public}
        for gateway in gateways.values():
            is_ready = functools.partial(self._is_available, gateway)
            self._cloud.until(is_ready, f"the NAT gateway {gateway}", _WITHIN)
        for zone, subnet in private.items():
            gateway = gateways.get(zone) or next(iter(gateways.values()))
            route_out(self._cloud, self._table(zone, subnet), NatGatewayId=gateway)
        self.release(but=[*gateways.values(), *(a["AllocationId"] for a in addresses.values())])
        return [address["PublicIp"] for address in addresses.values()]

    def release(self, but: Collection[str] = ()) -> None:
        """Delete the gateways and then release the addresses, `but` for those with these ids."""
        cloud, own = self._cloud, self._vpc.identity()

        def going() -> list[Answer]:
            return [each for each in _gateways(cloud, own) if each["NatGatewayId"] not in but]

        def spare() -> list[Answer]:
            return [each for each in _addresses(cloud, own) if each["AllocationId"] not in but]

        if found := going():
            for gateway in (each for each in found if each["State"] != "deleting"):
                cloud.write("ec2.delete_nat_gateway", NatGatewayId=gateway["NatGatewayId"])
            cloud.until(lambda: not going(), "the NAT gateways to go", _WITHIN)
            what = "their addresses to be free"
            cloud.within(_LAG, lambda: not any(a.get("AssociationId") for a in spare()), what)
        for address in spare():
            gone = ["InvalidAllocationID.NotFound"]
            cloud.write("ec2.release_address", gone, AllocationId=address["AllocationId"])

    def delete_tables(self) -> None:
        """Delete the route tables, each after its associations."""
        for table in _tables(self._cloud, self._vpc.identity()):
            for each in table["Associations"]:
                named: Answer = {"AssociationId": each["RouteTableAssociationId"]}
                gone = ["InvalidAssociationID.NotFound"]
                self._cloud.write("ec2.disassociate_route_table", gone, **named)
            self._cloud.write("ec2.delete_route_table", RouteTableId=table["RouteTableId"])

    def _in(self, zone: str) -> dict[str, str]:
        return self._vpc.identity() | {tags.ZONE: zone}

    def _tagged(self, zone: str) -> dict[str, str]:
        return self._vpc.tagged(f"{self._vpc.account.stack}-nat-{zone}") | {tags.ZONE: zone}

    def _address(self, zone: str) -> Answer:
        cloud, wanted = self._cloud, self._tagged(zone)

        def find() -> Answer | None:
            # A lost answer may have left two. The one that a gateway has is the one to keep.
            found = _addresses(cloud, self._in(zone))
            return first(sorted(found, key=lambda each: not each.get("AssociationId")))

        tagged = tags.at_creation(wanted, "elastic-ip")
        address = self._vpc.find_or_make(
            f"the NAT address in {zone}",
            find,
            lambda: cloud.write("ec2.allocate_address", Domain="vpc", TagSpecifications=tagged),
        )
        self._vpc.retag(tags.in_ec2(cloud, address, "AllocationId"), wanted)
        return address

    def _gateway(self, zone: str, subnet: Answer, address: Answer) -> str:
        """Ensure a zone's gateway, and return its id. It may still be pending."""
        cloud, wanted, made = self._cloud, self._tagged(zone), list[str]()

        def find() -> Answer | None:
            # One that has failed stays listed for an hour, and only counts if it is this try's.
            found = _gateways(cloud, self._in(zone), "failed")
            return first(g for g in found if g["State"] in _LIVING or g["NatGatewayId"] in made)

        def make() -> None:
            what = "an earlier gateway to give up the address"
            cloud.until(lambda: not _gateways(cloud, self._in(zone)), what, _WITHIN)
            answer = cloud.write(
                "ec2.create_nat_gateway",
                SubnetId=subnet["SubnetId"],
                AllocationId=address["AllocationId"],
                TagSpecifications=tags.at_creation(wanted, "natgateway"),
            )
            made.append(answer["NatGateway"]["NatGatewayId"])

        gateway = self._vpc.find_or_make(f"the NAT gateway in {zone}", find, make)
        self._vpc.retag(tags.in_ec2(cloud, gateway, "NatGatewayId"), wanted)
        return str(gateway["NatGatewayId"])

    def _is_available(self, gateway: str) -> bool:
        found = self._cloud.one("ec2.describe_nat_gateways", NatGatewayIds=[gateway])
        if found and found["State"] not in _LIVING:
            reason = found.get("FailureMessage", "AWS gives no reason").rstrip(".")
            message = f"the NAT gateway {gateway} is {found['State']}: {reason}"
            raise FormupError(message, "mend that, and apply again")
        return bool(found and found["State"] == "available")

    def _table(self, zone: str, subnet: Answer) -> Answer:
        """Ensure a private subnet's route table, and return it."""
        cloud, wanted, name = self._cloud, self._tagged(zone), subnet["SubnetId"]
        table = self._vpc.find_or_make(
            f"the route table in {zone}",
            lambda: first(_tables(cloud, self._in(zone))),
            lambda: self._vpc.create("ec2.create_route_table", wanted, VpcId=subnet["VpcId"]),
        )
        self._vpc.retag(tags.in_ec2(cloud, table, "RouteTableId"), wanted)
        if name not in (each.get("SubnetId") for each in table["Associations"]):
            named: Answer = {"RouteTableId": table["RouteTableId"]}
            having = tags.filters({}, **{"association.subnet-id": name})
            tables = cloud.every("ec2.describe_route_tables", Filters=having)
            others = (a for t in tables for a in t["Associations"] if a.get("SubnetId") == name)
            if other := first(others):
                named["AssociationId"] = other["RouteTableAssociationId"]
                cloud.write("ec2.replace_route_table_association", **named)
            else:
                cloud.write("ec2.associate_route_table", SubnetId=name, **named)
        return table


def route_out(cloud: Cloud, table: Answer, **target: Any) -> None:
    """Have a route table send to a gateway all that is not for the VPC."""
    route = {"RouteTableId": table["RouteTableId"], "DestinationCidrBlock": _ANYWHERE, **target}
    found = first([r for r in table["Routes"] if r.get("DestinationCidrBlock") == _ANYWHERE])
    if not found:
        cloud.write("ec2.create_route", ["RouteAlreadyExists"], **route)
    elif not target.items() <= found.items():
        cloud.write("ec2.replace_route", **route)


def holdings(cloud: Cloud, stack: str) -> Iterator[tags.TagSet]:
    """Find the tags of a stack's NAT gateways, addresses and route tables."""
    own = {tags.STACK: stack}
    yield from (tags.in_ec2(cloud, each, "NatGatewayId") for each in _gateways(cloud, own))
    yield from (tags.in_ec2(cloud, each, "AllocationId") for each in _addresses(cloud, own))
    yield from (tags.in_ec2(cloud, each, "RouteTableId") for each in _tables(cloud, own))


def _gateways(cloud: Cloud, having: Mapping[str, str], *also: str) -> list[Answer]:
    """List the gateways with these tags that hold an address, or are in a state of `also`."""
    found = cloud.every("ec2.describe_nat_gateways", Filter=tags.filters(having))
    own = (each for each in found if having.items() <= tags.of(each).items())
    return [each for each in own if each["State"] in (*_LIVING, "deleting", *also)]


def _addresses(cloud: Cloud, having: Mapping[str, str]) -> list[Answer]:
    return list(cloud.read("ec2.describe_addresses", Filters=tags.filters(having))["Addresses"])


def _tables(cloud: Cloud, having: Mapping[str, str]) -> list[Answer]:
    return cloud.every("ec2.describe_route_tables", Filters=tags.filters(having))
