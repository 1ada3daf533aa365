"""Lists the kinds of resource."""

import pkgutil
from typing import Any

from formup._providers.aws.resources.base import Resource

# They are declared in this order, so each comes after the kinds that it refers to.
_CLASSES = (
    "vpc:Vpc",
    "key_pair:KeyPair",
    "bucket:Bucket",
    "certificate:Certificate",
    "iam_role:IamRole",
    "security_group:SecurityGroup",
    "load_balancer:LoadBalancer",
    "security_group:Ingress",
    "image:Builder",
    "image:Image",
    "node_group:NodeGroup",
    "switch:Switch",
    "retirement:Cutover",
    "retirement:Retire",
)
KINDS: dict[str, type[Resource[Any]]] = {
    each.kind: each for each in (pkgutil.resolve_name(f"{__package__}.{name}") for name in _CLASSES)
}
