"""The provider for AWS, which hands each job to its kind of resource."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from formup._model.errors import FormupError
from formup._model.providing import Discovery, ProviderContext
from formup._model.work import Job, Node, Origin
from formup._providers.aws import claims, discovery, tags, traffic
from formup._providers.aws.cloud import Clients, Cloud, Uncertain
from formup._providers.aws.compiler import AWS, AwsCompiler
from formup._providers.aws.resources import image
from formup._providers.aws.resources.registry import KINDS
from formup._providers.aws.roles import GROUP
from formup._providers.aws.values import Query, Request
from formup._providers.base import Provider, ProviderInputs
from formup._source.shapes import Key, Templated

_T = TypeVar("_T")
_MOST_LOST_ANSWERS = 5
_BOOT = 300.0  # for how long a new jump host may refuse SSH


class AwsProvider(Provider):
    """Makes node groups in AWS, with their images and the resources around them."""

    section_key = Key(Templated(AWS), "The region, and what is to be made [in AWS](aws.md)")
    nodes_key = Key(Templated(GROUP), "The instances of a [node group](aws.md#node-groups)")

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._clients = Clients()

    def compiler(self, inputs: ProviderInputs) -> AwsCompiler:
        """Read the `aws` keys, at the top of the file and in its roles."""
        return AwsCompiler(inputs)

    def discover(self, query: Any, context: ProviderContext) -> Discovery:
        """Find the stack's groups, instances and images, and which state has claimed it."""
        cloud, asked = self._open(query, context)
        discovery.refuse_another_account(cloud, asked)
        fleet = discovery.Fleet(cloud, asked)
        states = claims.claimants(cloud, asked, fleet)
        precious = frozenset(name for name, kind in KINDS.items() if kind.is_precious)
        return replace(discovery.discover(cloud, asked, fleet), claims=states, precious=precious)

    def act(self, job: Job, context: ProviderContext) -> tuple[bool, Any]:
        """Ensure, compare or delete a resource. A comparison fails at the first write it needs."""
        request = msgspec.convert(job.args, Request)
        cloud = Cloud(self._clients, request.account.region, context, dry=request.mode == "compare")

        def attempt(is_repeat: bool) -> dict[str, Any]:
            resumed = request.resumed or is_repeat
            resource = KINDS[job.hook](cloud, replace(request, resumed=resumed))
            if request.mode != "delete":
                return resource.ensure()
            resource.delete()
            return {}

        attributes = _until_answered(attempt, context)
        return cloud.has_written, attributes

    def claim(self, query: Any, context: ProviderContext) -> None:
        """Tag all that the stack has with the id of this state."""
        cloud, asked = self._open(query, context)
        _until_answered(lambda _: claims.claim(cloud, asked, context.state), context)

    def tidy(self, query: Any, context: ProviderContext) -> None:
        """Terminate the stack's builders."""
        cloud, asked = self._open(query, context)
        for name in image.builders(cloud, {tags.STACK: asked.stack}):
            image.terminate(cloud, [name])
            context.tell(f"the builder {name} is removed")

    def withdraw(self, query: Any, node: Node, context: ProviderContext) -> None:
        """Take an instance out of its balancers, and wait until its connections have drained."""
        cloud, asked = self._open(query, context)
        _until_answered(lambda _: traffic.withdraw(cloud, asked.stack, node.name), context)

    def console(self, node: Node, context: ProviderContext) -> str:
        """Return the output of an instance's serial console."""
        assert node.origin
        cloud = Cloud(self._clients, node.origin.region, context)
        # Only Nitro instances tell the latest. The rest post what they print now and then.
        answer = cloud.read(
            "ec2.get_console_output", ["UnsupportedOperation"], InstanceId=node.name, Latest=True
        ) or cloud.read("ec2.get_console_output", InstanceId=node.name)
        return str(answer.get("Output", ""))

    def jump_hosts(self, node: Node, context: ProviderContext) -> list[Node]:
        """Return the running instances of the role that a private node is reached through.

        The newest generation comes first, as it is to stay. Within one, the oldest has booted.
        """
        assert node.origin
        jump, region = node.origin.jump, node.origin.region
        assert jump
        cloud = Cloud(self._clients, region, context)
        found = discovery.instances(cloud, {tags.STACK: jump.stack, tags.RESOURCE: jump.resource})
        serving = [each for each in map(discovery.instance, found.values()) if each.serving]
        if not serving:
            message = f"{jump.resource} has no running instance"
            raise FormupError(message, "see why in the group's activities, in the EC2 console")

        def generation(name: str) -> int:
            serial = tags.of(found[name]).get(tags.SERIAL, "")
            return int(serial) if serial.isdecimal() else 0

        hosts = []
        for host in sorted(serving, key=lambda h: (-generation(h.id), h.launched, h.id)):
            outer = host.public_address or host.address
            origin = Origin(self.name, region, outer, host.address, host.launched + _BOOT)
            hosts.append(Node(host.id, host.address, ssh=jump.ssh, origin=origin))
        return hosts

    def _open(self, query: Any, context: ProviderContext) -> tuple[Cloud, Query]:
        asked = msgspec.convert(query, Query)
        return Cloud(self._clients, asked.region, context), asked


def _until_answered(attempt: Callable[[bool], _T], context: ProviderContext) -> _T:
    """Repeat an attempt whose change may or may not have been made, telling it that it repeats."""
    for lost in range(_MOST_LOST_ANSWERS):
        try:
            return attempt(lost > 0)
        except Uncertain as error:
            context.log(f"{error}; looking at what there is")
            context.pause(lost + 1)
    return attempt(True)
