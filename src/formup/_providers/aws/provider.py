"""Hands each job to its kind of resource."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from formup._model.providing import Discovery, ProviderContext
from formup._model.work import Job, Node
from formup._providers.aws import images, surveying, tags
from formup._providers.aws.balancers import LoadBalancer
from formup._providers.aws.buckets import Store
from formup._providers.aws.claims import Holdings
from formup._providers.aws.cloud import Clients, Cloud, Uncertain
from formup._providers.aws.credentials import Imported, Key
from formup._providers.aws.firewall import Firewall, Rules
from formup._providers.aws.groups import NodeGroup
from formup._providers.aws.iam import Role
from formup._providers.aws.network import Vpc
from formup._providers.aws.resource import Resource
from formup._providers.aws.retiring import Cutover, Retire
from formup._providers.aws.values import Question, Request

_T = TypeVar("_T")
# By the name of the hook, which is stored with teardowns.
_KINDS: dict[str, type[Resource[Any]]] = {
    "vpc": Vpc,
    "security_groups": Firewall,
    "ingress": Rules,
    "key_pairs": Key,
    "iam_roles": Role,
    "buckets": Store,
    "certificates": Imported,
    "load_balancers": LoadBalancer,
    "builders": images.Builder,
    "images": images.Image,
    "groups": NodeGroup,
    "cutover": Cutover,
    "retire": Retire,
}
_MOST_LOST_ANSWERS = 5


class Aws:
    def __init__(self) -> None:
        self._clients = Clients()

    def survey(self, question: Any, errand: ProviderContext) -> Discovery:
        asked = msgspec.convert(question, Question)
        cloud = Cloud(self._clients, asked.region, errand)
        surveying.refuse_another_account(cloud, asked)
        fleet = surveying.fleet(cloud, asked.stack)
        claims = Holdings(cloud, asked, fleet).claims()
        return replace(surveying.survey(cloud, asked, fleet), claims=claims)

    def act(self, job: Job, errand: ProviderContext) -> tuple[bool, Any]:
        request = msgspec.convert(job.args, Request)
        cloud = Cloud(self._clients, request.account.region, errand, dry=request.mode == "compare")

        def attempt(is_repeat: bool) -> dict[str, Any]:
            resumed = request.resumed or is_repeat
            resource = _KINDS[job.hook](cloud, replace(request, resumed=resumed))
            if request.mode != "delete":
                return resource.ensure()
            resource.delete()
            return {}

        attributes = _until_answered(attempt, errand)
        return cloud.has_written, attributes

    def claim(self, question: Any, errand: ProviderContext) -> None:
        asked = msgspec.convert(question, Question)
        cloud = Cloud(self._clients, asked.region, errand)

        def attempt(is_repeat: bool) -> None:
            Holdings(cloud, asked, surveying.fleet(cloud, asked.stack)).claim(errand.state)

        _until_answered(attempt, errand)

    def tidy(self, question: Any, errand: ProviderContext) -> None:
        asked = msgspec.convert(question, Question)
        cloud = Cloud(self._clients, asked.region, errand)
        for name in images.builders(cloud, {tags.STACK: asked.stack}):
            images.terminate(cloud, [name])
            errand.tell(f"the builder {name} is removed")

    def console(self, node: Node, errand: ProviderContext) -> str:
        assert node.origin
        cloud = Cloud(self._clients, node.origin.region, errand)
        # Only Nitro instances tell the latest. The rest post what they print now and then.
        answer = cloud.read(
            "ec2.get_console_output", ["UnsupportedOperation"], InstanceId=node.name, Latest=True
        ) or cloud.read("ec2.get_console_output", InstanceId=node.name)
        return str(answer.get("Output", ""))


def _until_answered(attempt: Callable[[bool], _T], errand: ProviderContext) -> _T:
    """Repeat an attempt whose change may or may not have been made, telling it that it repeats."""
    lost = 0
    while True:
        try:
            return attempt(lost > 0)
        except Uncertain as error:
            if (lost := lost + 1) > _MOST_LOST_ANSWERS:
                raise
            errand.log(f"{error}; looking at what there is")
            errand.pause(lost)
