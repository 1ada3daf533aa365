"""The top-level `aws`, and what its readers have in common."""

import ipaddress
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from formup._model.diagnostics import Diagnostics, Place, suggest
from formup._providers.aws.values import CLUSTER_GROUP, Account, Network, resource_name
from formup._source.shapes import Fields, Text
from formup._source.tree import Scalar

_NOUNS = {
    "security_groups": "security group",
    "key_pairs": "key pair",
    "iam_roles": "IAM role",
    "buckets": "bucket",
    "certificates": "certificate",
    "load_balancers": "load balancer",
    "images": "image",
}
# AWS takes 50, and formup has some of its own.
_MOST_TAGS = 38


class Declared(Struct, frozen=True):
    """A resource, as the file has it."""

    kind: str
    key: str
    spec: Any
    place: Place
    after: tuple[str, ...] = ()
    tags: dict[str, str] = {}
    secrets: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return resource_name(self.kind, self.key)


class Section:
    def __init__(self, fields: Fields, stack: str, diagnostics: Diagnostics) -> None:
        self.fields = fields
        self.stack = stack
        self.diagnostics = diagnostics
        self.keys = {kind: {key.text for key, _ in fields.get(kind, ())} for kind in _NOUNS}
        self.keys["security_groups"].add(CLUSTER_GROUP)
        self.require(fields, "'aws'", "region")
        self.region = fields.text("region") or ""
        self.account = Account(
            self.region,
            stack,
            fields.text("cluster_id") or stack,
            self.tags(fields),
            self._network(fields["vpc"]) if "vpc" in fields else Network(),
        )

    def entries(self, kind: str) -> Iterator[tuple[Scalar, Fields]]:
        """Those that could be read."""
        return ((key, its) for key, its in self.fields.get(kind, ()) if its is not None)

    def require(self, fields: Fields, what: str, *keys: str) -> bool:
        missing = [key for key in keys if key not in fields]
        for key in missing:
            if key not in fields.tree.pairs and not fields.flawed:
                self.diagnostics.error(f"{what} has no '{key}'", fields.tree.place, "add it")
        return not missing

    def exclude(self, fields: Fields, key: str, *others: str) -> None:
        for other in others if key in fields else ():
            if other in fields:
                message = f"'{other}' does not go with '{key}'"
                self.diagnostics.error(message, fields.place(other), "remove one of them")

    def refer(self, kind: str, given: Scalar, otherwise: str = "") -> str:
        """Check that a key is declared."""
        if given.text not in self.keys[kind] and kind not in self._unread:
            remedy = suggest(given.text, self.keys[kind], f"add it under 'aws.{kind}'{otherwise}")
            self.diagnostics.error(
                f"there is no {_NOUNS[kind]} '{given.text}'", given.place, remedy
            )
        return given.text

    def group(self, given: Scalar) -> str:
        is_id = re.fullmatch("sg-[0-9a-f]+", given.text)
        return given.text if is_id else self.refer("security_groups", given, ", or give its id")

    def source(self, given: Scalar) -> str:
        if "/" not in given.text:
            is_plain = given.text == "vpc" or re.fullmatch("pl-[0-9a-f]+", given.text)
            if re.fullmatch(r"[\d.]{7,}", given.text):
                remedy = f"write {given.text}/32"
                self.diagnostics.error("an address is not a CIDR block", given.place, remedy)
                return given.text
            return given.text if is_plain else self.group(given)
        try:
            return str(ipaddress.ip_network(given.text))
        except ValueError as error:
            self.diagnostics.error(str(error), given.place, "write a block such as 192.0.2.0/24")
            return given.text

    def derived(self, name: str, shape: Text, key: Scalar, remedy: str, sample: str = "") -> str:
        """Check a name that formup has put together. `sample` is what AWS would get for it."""
        if not re.fullmatch(shape.pattern, sample or name, re.ASCII):
            message = f"this would be named '{name}', and AWS takes {shape.expected}"
            self.diagnostics.error(message, key.place, remedy)
        return name

    def tags(self, fields: Fields) -> dict[str, str]:
        tags = {key.text: value.text for key, value in fields.get("tags", ()) if value}
        shared = {} if fields is self.fields else self.account.tags
        if tags and len(shared | tags) > _MOST_TAGS:
            message = f"there are more than {_MOST_TAGS} tags"
            self.diagnostics.error(message, fields.place("tags"), "leave some out")
        return tags

    @property
    def _unread(self) -> set[str]:
        return self.fields.tree.pairs.keys() - self.fields.keys()

    def _network(self, vpc: Fields) -> Network:
        self.exclude(vpc, "cidr", "id", "subnets")
        if "zones" in vpc:
            self.require(vpc, "a 'vpc' with 'zones'", "cidr")
        zones = vpc.get("zones", 3)
        if isinstance(zones, list):
            for zone in zones:
                if self.region and not re.fullmatch(f"{self.region}[a-z]", zone.text):
                    message = f"'{zone.text}' is not a zone of {self.region}"
                    self.diagnostics.error(message, zone.place, f"write it like {self.region}a")
            zones = tuple(sorted({zone.text for zone in zones})) or 3
        subnets = tuple(sorted({subnet.text for subnet in vpc.get("subnets", ())}))
        return Network(vpc.get("cidr", ""), zones, vpc.text("id") or "", subnets)
