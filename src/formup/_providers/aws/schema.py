"""The keys under `aws`, at the top of a cluster file and in a role's `nodes`.

botocore checks almost no limit before it sends, so the patterns and ranges here are AWS's own.
"""

import ipaddress

from formup._source.common_shapes import NAME, NAME_PATTERN, TASKS
from formup._source.shapes import (
    DURATION,
    FLAG,
    PAUSE,
    Choice,
    Either,
    Key,
    ListOf,
    Map,
    MapOf,
    Numbers,
    Parsed,
    Record,
    Text,
    whole,
)

_HEX = "[0-9a-f]{8,17}"
_PORT = whole(1, 65535)


def _block(text: str) -> str | None:
    try:
        return text if 16 <= ipaddress.IPv4Network(text).prefixlen <= 24 else None
    except ValueError:
        return None


def _ports(text: str) -> tuple[int, int] | None:
    low, high = int(text.partition("-")[0]), int(text.rpartition("-")[2])
    return (low, high) if low <= high <= 65535 else None


def _tags(value: Text) -> MapOf:
    key = Text(
        "up to 127 letters, digits, spaces and _.:/=+-@, not starting with 'aws:' or 'formup:'",
        r"(?![Aa][Ww][Ss]:|formup:)[\w .:/=+@-]{1,127}",
    )
    return MapOf("tag", key, value)


_ANY_TAGS = _tags(Text("up to 256 characters", r".{0,256}", empty=True))
_SOURCES = ListOf(
    Text("a CIDR block, 'vpc', or a security group", rf"[0-9a-fA-F.:]+/\d{{1,3}}|{NAME_PATTERN}")
)
_GROUP_KEY = Text(
    "a name that is not 'vpc' and does not look like an id", rf"(?!sg-|pl-|vpc$){NAME_PATTERN}"
)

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
        "id": Key(Text("a VPC's id", f"vpc-{_HEX}"), "Use this VPC, and leave it as it is"),
        "subnets": Key(
            ListOf(Text("a subnet's id", f"subnet-{_HEX}")),
            "Which of its subnets to use, one in each zone. By default all. None can be dropped.",
        ),
    }
)

RULE = Record(
    {
        "from": Key(
            _SOURCES,
            "CIDR blocks, `vpc`, the stack's security groups, or ids of groups and prefix lists",
        ),
        "ports": Key(
            ListOf(
                Parsed(
                    "a port, or a range such as 30000-32767",
                    r"\d{1,5}(-\d{1,5})?",
                    _ports,
                    Numbers(0, 65535, whole=True),
                )
            ),
            "Ports, and ranges such as `30000-32767`",
        ),
        "protocol": Key(
            Choice("tcp", "udp", "icmp", "all"),
            "`tcp` (default) or `udp`, which need `ports`; `icmp` or `all`, which take none",
        ),
    },
    {"port": "write 'ports'", **dict.fromkeys(("cidr", "source"), "write 'from'")},
)

SECURITY_GROUP = Record(
    {
        "ingress": Key(ListOf(RULE), "What it lets in. Any other rule is removed."),
        "kubernetes": Key(FLAG, "Give it the cluster's tag, and leave its rules to Kubernetes"),
    },
    {"rules": "write 'ingress'"},
)

KEY_PAIR = Record(
    {"public_key": Key(Text("a public key"), "An RSA or Ed25519 key, as in `authorized_keys`")}
)

IAM_NAME = Text("up to 64 letters, digits and _+=,.@-", r"[\w+=,.@-]{1,64}")
IAM_ROLE = Record(
    {
        "name": Key(
            IAM_NAME,
            "Of the role and its instance profile. By default `STACK-KEY-REGION`.",
        ),
        "statements": Key(ListOf(Map()), "The statements of its policy, as IAM writes them"),
        "managed_policies": Key(
            ListOf(Text("a policy's ARN", r"arn:[\w-]+:iam::\w+:policy/\S+")), "ARNs to attach"
        ),
        "buckets": Key(ListOf(NAME), "The stack's buckets whose objects it may read and write"),
    },
    {"policy": "write the policy's 'Statement' under 'statements'"},
)

BUCKET_NAME = Text(
    "3 to 63 small letters, digits, and inner dots and hyphens",
    r"(?!xn--|sthree-|.*\.\.|\d+\.\d+\.\d+\.\d+$)[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]",
)
BUCKET = Record(
    {
        "name": Key(BUCKET_NAME, "By default `STACK-KEY-ACCOUNT-REGION`"),
        "versioning": Key(FLAG, "Keep every version of each object"),
    }
)

CERTIFICATE = Record(
    {
        "certificate": Key(Text("a certificate in PEM"), "In PEM. Its chain may follow it."),
        "key": Key(Text("a private key in PEM"), "In PEM, from a secret parameter"),
    }
)

LISTENER = Record(
    {
        "port": Key(_PORT, "Where it listens, for TCP. A number alone stands for this."),
        "target_port": Key(_PORT, "The nodes' port. By default the same."),
        "certificate": Key(
            Text("a certificate's key or ARN", rf"arn:\S+|{NAME_PATTERN}"),
            "End TLS here, with one of the stack's certificates or an ARN",
        ),
        "target_tls": Key(FLAG, "With a certificate: speak TLS to the nodes too"),
        "proxy_protocol": Key(FLAG, "Send the nodes a PROXY header of version 2"),
    }
)

HEALTH_CHECK = Record(
    {
        "protocol": Key(Choice("tcp", "http", "https"), "`tcp` (default), `http` or `https`"),
        "port": Key(_PORT, "By default each listener's `target_port`"),
        "path": Key(
            Text("a path that starts with '/'", r"/\S{0,1023}"), "For HTTP. By default `/`."
        ),
        "interval": Key(DURATION, "From 5 to 300 s, by default 30"),
        "timeout": Key(DURATION, "From 2 to 120 s, by default 5"),
        "healthy": Key(whole(2, 10), "How many checks in a row change its mind. By default 2."),
        "unhealthy": Key(whole(2, 10), "How many checks in a row change its mind. By default 2."),
    }
)

BALANCER_NAME = Text(
    "up to 32 letters, digits and inner hyphens, not starting with 'internal-'",
    r"(?!internal-)[A-Za-z0-9]([A-Za-z0-9-]{0,30}[A-Za-z0-9])?",
)
BALANCER = Record(
    {
        "name": Key(BALANCER_NAME, "By default `STACK-KEY`"),
        "scheme": Key(
            Choice("internal", "internet-facing"), "`internal` (default) or `internet-facing`"
        ),
        "from": Key(
            _SOURCES,
            "Who may reach its listeners, as in a rule. An internal one has `vpc` by default.",
        ),
        "listeners": Key(ListOf(Either(_PORT, LISTENER)), "At least one"),
        "health_check": Key(HEALTH_CHECK, "How it tells which nodes to send to"),
        "idle_timeout": Key(
            DURATION, "Of listeners without TLS: from 60 to 6,000 s, by default 350"
        ),
        "cross_zone": Key(FLAG, "Send to nodes in every zone. By default true."),
    }
)

VOLUME = Record(
    {
        "size": Key(whole(1, 65536), "In GiB"),
        "type": Key(
            Choice("gp3", "gp2", "io1", "io2", "st1", "sc1", "standard"),
            "`gp3` (default), `gp2`, `io1`, `io2`, `st1`, `sc1` or `standard`",
        ),
        "iops": Key(whole(100, 256000), "For `gp3`, and needed for `io1` and `io2`"),
        "delete_on_termination": Key(FLAG, "By default true"),
        "encrypted": Key(FLAG, "By default true"),
    }
)

_IMAGE_NAME = Text("an image's id, or the key of one under 'aws.images'", NAME_PATTERN)
MACHINE = {
    "instance_type": Key(
        Text("an instance type, such as m5.large", r"[a-z][a-z0-9-]*\.[a-z0-9-]+"),
        "Such as `m5.large`",
    ),
    "key_pair": Key(NAME, "One of the stack's key pairs"),
    "key_name": Key(Text("a key pair's name", r".{1,255}"), "Or the name of one that exists"),
    "iam_role": Key(NAME, "One of the stack's IAM roles"),
    "instance_profile": Key(
        Text("an instance profile's name", r"[\w+=,.@-]{1,128}"),
        "Or the name of a profile that exists",
    ),
    "security_groups": Key(ListOf(NAME), "The stack's, or ids. All have `cluster` besides."),
    "root_volume": Key(VOLUME, "By default as the image has it"),
    "volumes": Key(
        MapOf("volume", Text("a device, such as /dev/sdb", r"/dev/(sd|xvd)[b-z][a-z]?"), VOLUME),
        "Further volumes, by device",
    ),
    "public_ip": Key(FLAG, "By default as the subnet says: true in a VPC that formup has made"),
    "user_data": Key(Text("text for cloud-init"), "At most 16 KB, and no secret"),
    "revision": Key(Text(), "Any text. Changing it makes everything anew."),
    "connect": Key(
        Choice("public", "private"),
        "Which address SSH dials. By default `public` if there is one and no jump host.",
    ),
    "boot_timeout": Key(
        PAUSE, "For how long after its launch an instance may refuse SSH. By default 5m."
    ),
    "tags": Key(_ANY_TAGS, "Tags, over those of `aws.tags`"),
}
_MACHINE_HINTS = {"ami": "write 'image'", "type": "write 'instance_type'"}

GROUP = Record(
    {
        "count": Key(whole(0, 5000), "The desired capacity. It is set again only when it changes."),
        "min": Key(whole(0, 5000), "The autoscaler's limits. By default `count`."),
        "max": Key(whole(0, 5000), "The autoscaler's limits. By default `count`."),
        "image": Key(_IMAGE_NAME, "An id, or one of `aws.images`"),
        "load_balancers": Key(ListOf(NAME), "Those of the stack that send to these nodes"),
        "termination_policy": Key(
            ListOf(
                Choice(
                    *("Default", "AllocationStrategy", "ClosestToNextInstanceHour"),
                    *("NewestInstance", "OldestInstance", "OldestLaunchTemplate"),
                )
            ),
            "Whom the autoscaler ends first, in Auto Scaling's words. By default `Default`.",
        ),
        "replace": Key(
            ListOf(Text("an instance's id", f"i-{_HEX}")),
            "Instances to [replace](aws.md#replacing)",
        ),
        "timeout": Key(DURATION, "How long to wait for capacity. By default 10m."),
        **MACHINE,
    },
    {**_MACHINE_HINTS, "desired": "write 'count'", "region": "put it under the top-level 'aws'"},
)

IMAGE = Record(
    {
        "owner": Key(
            Text(
                "an account's 12 digits, 'self' or 'amazon'", r"\d{12}|self|amazon|aws-marketplace"
            ),
            "Choose the newest image of this account, `self` or `amazon`",
        ),
        "name": Key(Text("a name, with * and ?"), "Whose name matches this, with `*` and `?`"),
        "base": Key(_IMAGE_NAME, "Bake one from this id, or from an image that is chosen"),
        "tasks": Key(TASKS, "What runs on the builder"),
        "seal": Key(FLAG, "[Seal](aws.md#images) the builder after its tasks. By default true."),
        "encrypt": Key(FLAG, "Keep an encrypted copy in place of the image"),
        "kms_key": Key(Text("a KMS key's id, alias or ARN", r"\S+"), "The key for that copy"),
        "ssh_user": Key(
            Text("a user name", r"\w[\w.-]*"), "The builder's login user, in place of `ssh.user`"
        ),
        "timeout": Key(DURATION, "How long AWS may take over the image. By default 1h."),
        **MACHINE,
    },
    _MACHINE_HINTS,
)

AWS = Record(
    {
        "region": Key(
            Text("a region, such as us-east-1", r"[a-z]{2,4}(-[a-z]+)+-\d"), "Such as `us-east-1`"
        ),
        "account": Key(
            Text("an account's 12 digits", r"\d{12}"), "Refuse the credentials of any other account"
        ),
        "cluster_id": Key(NAME, "For the tags. By default the stack's name."),
        "tags": Key(
            _tags(
                Text(
                    "up to 256 letters, digits, spaces and _.:/=+-@",
                    r"[\w .:/=+@-]{0,256}",
                    empty=True,
                )
            ),
            "Tags for all that the stack makes",
        ),
        "vpc": Key(VPC, "The [network](aws.md#the-network). By default the region's default VPC."),
        "ssh_from": Key(_SOURCES, "Who may reach port 22 of the nodes, as in a rule"),
        "security_groups": Key(MapOf("security group", _GROUP_KEY, SECURITY_GROUP), "By key"),
        "key_pairs": Key(MapOf("key pair", NAME, KEY_PAIR), "By key"),
        "iam_roles": Key(MapOf("IAM role", NAME, IAM_ROLE), "By key"),
        "buckets": Key(MapOf("bucket", NAME, BUCKET), "By key"),
        "certificates": Key(MapOf("certificate", NAME, CERTIFICATE), "By key"),
        "load_balancers": Key(MapOf("load balancer", NAME, BALANCER), "By key"),
        "images": Key(MapOf("image", NAME, IMAGE), "By key"),
    },
    {
        "profile": "set AWS_PROFILE",
        **dict.fromkeys(("access_key", "secret_key"), "credentials come from where boto3 looks"),
    },
)
