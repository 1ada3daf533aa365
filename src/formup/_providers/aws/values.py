"""What every job and every query tells AWS's provider, whatever the kind of resource.

These are stored, as each resource's spec is: add fields with defaults, and rename none.
"""

import re
from typing import Any, Literal

from msgspec import Struct

PROVIDER = "aws"
CLUSTER_GROUP = "cluster"  # the security group that all nodes and balancers have


def resource_name(kind: str, key: str = "") -> str:
    """Return the name of a resource's task, which is also the value of the tag that finds it."""
    return f"aws.{kind}.{key}" if key else f"aws.{kind}"


def hyphened(name: str) -> str:
    """Return a name as a bucket or a balancer can have it."""
    return re.sub("[_.]", "-", name)


class Network(Struct, frozen=True, omit_defaults=True):
    """The VPC that a stack lives in. With neither `cidr` nor `id`, it is the region's default."""

    cidr: str = ""
    zones: int | tuple[str, ...] = 3
    id: str = ""
    subnets: tuple[str, ...] = ()
    nat: str = ""  # `per-zone` or `shared`, if it has private subnets


class Account(Struct, frozen=True, omit_defaults=True):
    """The settings that all resources of a stack share."""

    region: str
    stack: str
    cluster_id: str
    tags: dict[str, str] = {}
    network: Network = Network()


class Request(Struct, frozen=True, omit_defaults=True):
    """The arguments of a resource's job."""

    account: Account
    resource: str
    spec: dict[str, Any]
    mode: Literal["ensure", "compare", "delete"] = "ensure"
    tags: dict[str, str] = {}  # beside the account's
    dropped_tags: tuple[str, ...] = ()  # formup has set them, and the file has them no more
    resumed: bool = False  # an earlier try may have made something that does not show yet


class Lookup(Struct, frozen=True):
    """A search for the newest image of an owner that has a name and tags."""

    owner: str
    name: str
    tags: dict[str, str]
    users: tuple[str, ...] = ()  # the groups and baked images that are made from what it finds


class Pin(Struct, frozen=True):
    """The image that a stack has chosen. It holds for as long as the search is the same."""

    lookup: Lookup
    image: str


class Query(Struct, frozen=True, omit_defaults=True):
    """What a discovery is to look for."""

    region: str
    stack: str
    account_id: str = ""  # any other is refused
    lookups: dict[str, Lookup] = {}
    # What the stack is to have, by kind and key, with the name in AWS of whatever has one.
    resources: dict[str, dict[str, str]] = {}
    doubted_subnets: tuple[str, ...] = ()  # to see whether they still exist
    # Of `groups` and `images`, those that neither the file nor the state has.
    unused: tuple[str, ...] = ()
    pins: dict[str, Pin] = {}  # by the keys of `lookups`
    certificates: tuple[str, ...] = ()  # the ARNs in ACM that listeners are given

    def declared(self, kind: str) -> dict[str, str]:
        """Return the names in AWS of the stack's resources of one kind, by key."""
        return self.resources.get(kind, {})
