"""Security groups, and apart from them their rules, since groups may name each other."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer
from formup._providers.aws.network import vpc_of
from formup._providers.aws.resource import Resource, first
from formup._providers.aws.values import Ingress, Rule, SecurityGroup, resource_name

# For the list that holds each kind of source in a permission, the key that it has there.
_SOURCES = {
    "IpRanges": "CidrIp",
    "Ipv6Ranges": "CidrIpv6",
    "UserIdGroupPairs": "GroupId",
    "PrefixListIds": "PrefixListId",
}


def group_ids(user: Resource[Any], groups: Iterable[str]) -> list[str]:
    """Each is an id already, or the key of one of the stack's."""
    return [each if each.startswith("sg-") else _awaited(user, each)["GroupId"] for each in groups]


def _awaited(user: Resource[Any], key: str) -> Answer:
    identity = user.identity(resource_name("security_groups", key))
    return user.cloud.until(lambda: first(_having(user, identity)), f"security group '{key}'")


def _having(user: Resource[Any], wanted: dict[str, str]) -> list[Answer]:
    return user.cloud.every(
        "ec2.describe_security_groups", "SecurityGroups", Filters=tags.filters(wanted)
    )


def _rules(group: Answer) -> Iterator[Rule]:
    for permission in group["IpPermissions"]:
        protocol = permission["IpProtocol"]
        ports = [-1 if protocol == "-1" else permission.get(k, -1) for k in ("FromPort", "ToPort")]
        for kind, key in _SOURCES.items():
            for source in permission.get(kind, ()):
                yield Rule(protocol, ports[0], ports[1], source[key])


def _permissions(rules: Iterable[Rule]) -> list[Answer]:
    def kind(source: str) -> str:
        named = {"sg-": "UserIdGroupPairs", "pl-": "PrefixListIds"}
        return named.get(source[:3], "Ipv6Ranges" if ":" in source else "IpRanges")

    return [
        {
            "IpProtocol": rule.protocol,
            **({} if rule.protocol == "-1" else {"FromPort": rule.low, "ToPort": rule.high}),
            kind(rule.source): [{_SOURCES[kind(rule.source)]: rule.source}],
        }
        for rule in sorted(rules)
    ]


def _revoke(user: Resource[Any], group: Answer, rules: Iterable[Rule]) -> None:
    if permissions := _permissions(rules):
        user.cloud.write(
            "ec2.revoke_security_group_ingress", GroupId=group["GroupId"], IpPermissions=permissions
        )


class Firewall(Resource[SecurityGroup]):
    Spec = SecurityGroup

    def ensure(self) -> dict[str, Any]:
        wanted = self.tagged(self.spec.name)
        group = self.have(
            "the security group",
            lambda: first(_having(self, self.identity())),
            lambda: self.cloud.write(
                "ec2.create_security_group",
                GroupName=self.spec.name,
                Description="Made by formup",
                VpcId=vpc_of(self)["VpcId"],
                TagSpecifications=tags.at_creation(wanted, "security-group"),
            ),
        )
        self.require_own(f"the security group {self.spec.name}", tags.of(group))
        self.retag_ec2(group["GroupId"], group, wanted)
        return {"id": group["GroupId"], "name": group["GroupName"]}

    def delete(self) -> None:
        for group in _having(self, self.identity()):
            for other in _having(self, {tags.STACK: self.account.stack}):
                _revoke(self, other, (r for r in _rules(other) if r.source == group["GroupId"]))
            self.cloud.write("ec2.delete_security_group", GroupId=group["GroupId"])


class Rules(Resource[Ingress]):
    Spec = Ingress

    def ensure(self) -> dict[str, Any]:
        source = functools.cache(self._source)
        for key, rules in self.spec.rules.items():
            group = _awaited(self, key)
            wanted = {replace(rule, source=source(rule.source)) for rule in rules}
            found = set(_rules(group))
            # What is to pass before and after must pass in between too.
            if permissions := _permissions(wanted - found):
                self.cloud.write(
                    "ec2.authorize_security_group_ingress",
                    GroupId=group["GroupId"],
                    IpPermissions=permissions,
                )
            _revoke(self, group, found - wanted)
        return {}

    def _source(self, source: str) -> str:
        if source == "vpc":
            return str(vpc_of(self)["CidrBlock"])
        return source if "/" in source or source[:3] == "pl-" else group_ids(self, [source])[0]
