"""What a cluster file asks of AWS, and what a survey finds there.

The former is stored with teardowns: add fields with defaults, and rename none. A `Launch` is also
digested into the tags of node groups, so changing a default there would replace users' machines.
"""

import re
from typing import Any, Literal

from msgspec import Struct

CLUSTER_GROUP = "cluster"  # the security group that all nodes and balancers have


def resource_name(kind: str, key: str = "") -> str:
    """The name of its task, and the value of the tag that finds it."""
    return f"aws.{kind}.{key}" if key else f"aws.{kind}"


def hyphened(name: str) -> str:
    """The name as a bucket or a balancer can have it."""
    return re.sub("[_.]", "-", name)


class Network(Struct, frozen=True, omit_defaults=True):
    """With neither `cidr` nor `id`, it is the region's default VPC."""

    cidr: str = ""
    zones: int | tuple[str, ...] = 3
    id: str = ""
    subnets: tuple[str, ...] = ()


class Account(Struct, frozen=True, omit_defaults=True):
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


class SecurityGroup(Struct, frozen=True, omit_defaults=True):
    name: str
    kubernetes: bool = False


class Rule(Struct, frozen=True, order=True):
    protocol: str
    low: int
    high: int
    source: str  # a CIDR block, `vpc`, a group's id, or the key of one of the stack's


class Ingress(Struct, frozen=True):
    rules: dict[str, tuple[Rule, ...]]  # by the security group's key


class KeyPair(Struct, frozen=True):
    name: str
    public_key: str


class IamRole(Struct, frozen=True, omit_defaults=True):
    name: str
    statements: tuple[dict[str, Any], ...] = ()
    managed_policies: tuple[str, ...] = ()
    buckets: tuple[str, ...] = ()  # as `Bucket.name`


class Bucket(Struct, frozen=True, omit_defaults=True):
    name: str  # `{account}` stands for the account's number
    versioning: bool = False


class Certificate(Struct, frozen=True, omit_defaults=True):
    certificate: str
    key: str
    chain: str = ""


class Listener(Struct, frozen=True, omit_defaults=True):
    port: int
    target_port: int
    certificate: str = ""  # an ARN, or the key of one of the stack's
    target_tls: bool = False
    proxy_protocol: bool = False


class HealthCheck(Struct, frozen=True, omit_defaults=True):
    port: int | None = None
    protocol: Literal["tcp", "http", "https"] = "tcp"
    path: str = "/"
    interval: int = 30
    timeout: int = 5
    healthy: int = 2
    unhealthy: int = 2


class Balancer(Struct, frozen=True, omit_defaults=True):
    name: str
    scheme: Literal["internal", "internet-facing"]
    listeners: tuple[Listener, ...]
    security_groups: tuple[str, ...]
    health_check: HealthCheck = HealthCheck()
    idle_timeout: int = 350
    cross_zone: bool = True


class Volume(Struct, frozen=True, omit_defaults=True):
    size: int
    type: str = "gp3"
    delete_on_termination: bool = True
    encrypted: bool = True
    iops: int | None = None


class Launch(Struct, frozen=True, omit_defaults=True):
    """All that an instance is born with."""

    image: str  # empty while it has yet to be baked
    instance_type: str
    key_name: str = ""
    public_key: str = ""  # of that key, if the stack has it
    instance_profile: str = ""
    security_groups: tuple[str, ...] = ()  # ids, or keys of the stack's
    root_volume: Volume | None = None
    volumes: dict[str, Volume] = {}
    public_ip: bool | None = None
    user_data: str = ""
    join: tuple[str, str] | None = None  # the URL and the CA of the server that it pulls from
    revision: str = ""


class Group(Struct, frozen=True, omit_defaults=True):
    """One generation of a role's nodes, as it is to be."""

    prefix: str  # of the names of all generations
    serial: int
    launch: Launch
    digest: str  # of `launch`
    count: int
    least: int
    most: int
    size: int | None = None  # how many are to stay. None leaves it to the autoscaler.
    leaving: tuple[str, ...] = ()
    load_balancers: tuple[str, ...] = ()
    termination_policy: tuple[str, ...] = ("Default",)
    timeout: float = 600.0


class Retirement(Struct, frozen=True, omit_defaults=True):
    """What goes once it is drained. Nothing else of the role's does."""

    group: str  # the resource's name
    keep: int  # a serial
    most: int | None = None
    serials: tuple[int, ...] = ()
    instances: tuple[str, ...] = ()
    timeout: float = 600.0


class Bake(Struct, frozen=True, omit_defaults=True):
    """For an image, and for its builder."""

    name: str
    image: str  # the resource's name, which both are tagged with
    recipe: str  # a digest of all that goes into it
    launch: Launch
    encrypt: bool = False
    kms_key: str = ""
    timeout: float = 3600.0


class Lookup(Struct, frozen=True):
    owner: str
    name: str
    tags: dict[str, str]


class Question(Struct, frozen=True, omit_defaults=True):
    region: str
    stack: str
    account_id: str = ""  # any other is refused
    lookups: dict[str, Lookup] = {}
    # What the stack is to have, by kind and key, with the name in AWS of whatever has one.
    resources: dict[str, dict[str, str]] = {}

    def declared(self, kind: str) -> dict[str, str]:
        return self.resources.get(kind, {})


class Instance(Struct, frozen=True):
    id: str
    serving: bool = False  # in service and healthy, with an address
    address: str = ""
    public_address: str = ""
    private_dns: str = ""
    zone: str = ""
    launched: float = 0.0


class Generation(Struct, frozen=True):
    name: str
    serial: int
    digest: str
    count: int  # what the file said when it was last applied
    desired: int
    instances: tuple[Instance, ...] = ()  # but for those that are terminating
    size: int | None = None  # how many are to stay, while some are leaving
    is_ready: bool = False  # it has taken over from another
    is_deleting: bool = False
    image: str = ""


class Findings(Struct, frozen=True):
    account_id: str = ""
    generations: dict[str, list[Generation]] = {}  # by the resource's name, the oldest first
    images: dict[tuple[str, str], str] = {}  # ids, by the resource's name and the recipe
    builders: dict[tuple[str, str], Instance] = {}  # likewise
