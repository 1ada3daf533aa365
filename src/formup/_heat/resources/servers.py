"""The resources that stand for a node."""

from typing import Any

from formup._heat.evaluation import Evaluation
from formup._heat.language.properties import Property
from formup._heat.language.unknown import known
from formup._heat.mistakes import placed
from formup._heat.resources.base import HeatResource
from formup._model.errors import InputError

_TRANSPORTS = ("POLL_SERVER_CFN", "POLL_SERVER_HEAT", "POLL_TEMP_URL", "ZAQAR_MESSAGE")
_OF_NOVA = (
    *("admin_pass", "admin_user", "availability_zone", "block_device_mapping", "config_drive"),
    *("block_device_mapping_v2", "diskConfig", "flavor", "flavor_update_policy", "image"),
    *("image_update_policy", "key_name", "personality", "reservation_id", "scheduler_hints"),
    *("security_groups", "tags", "user_data", "user_data_format", "user_data_update_policy"),
)


class DeployedServer(HeatResource):
    """`OS::Heat::DeployedServer`: a machine that exists already, and is bound to a node."""

    PROPERTIES = {
        "name": Property("string"),
        "metadata": Property("map"),
        "software_config_transport": Property("string", _TRANSPORTS[0], choices=_TRANSPORTS),
        "deployment_swift_data": Property("map"),
    }
    ATTRIBUTES = (
        *("name", "os_collect_config", "first_address", "networks", "addresses", "accessIPv4"),
        *("accessIPv6", "instance_name", "console_urls", "tags"),
    )
    _node: str | None = None

    def validate(self, evaluation: Evaluation) -> None:
        """Bind the server to a node, and check its properties."""
        node = self.reference(evaluation)
        if other := self.context.bindings.sharer(node):
            problem = f"{node} is also a server of stack {other}, so a DELETE there needs consent"
            self.warn(problem, "move one of the two to another node")
        super().validate(evaluation)

    def reference(self, evaluation: Evaluation) -> str:
        """Return its node's name. If its own is not known beforehand, it gets a free node."""
        if self._node is None:
            given = self.section(evaluation, "properties")
            name = given.get("name") if isinstance(given, dict) else None
            name = name if isinstance(name, str) else ""
            try:
                wanted = name or self.definition.name
                self._node = self.context.bindings.bind(self.path, wanted, is_named=bool(name))
            except InputError as error:
                raise placed(error, self.definition.place("")) from None
        return self._node

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        """Return a name or an address, from its node. What only a cloud would know is empty."""
        node = self.context.bindings.hosts[self.reference(evaluation)].node
        address, version = node.address, 6 if ":" in node.address else 4
        if name == "name":
            return self.properties(evaluation)["name"] or node.name
        if name in ("networks", "addresses"):
            entry = address if name == "networks" else {"addr": address, "version": version}
            return {network: [entry] for network in self._networks(evaluation)}
        return {
            "first_address": address,
            "accessIPv4": address if version == 4 else "",
            "accessIPv6": address if version == 6 else "",
            "instance_name": node.name,
            "tags": self.properties(evaluation).get("tags") or [],
        }.get(name, {})

    def _networks(self, evaluation: Evaluation) -> list[str]:
        """Return the names of its networks. The node's one address is on all of them."""
        listed = known(self.properties(evaluation).get("networks")) or ()
        names = [entry.get("network") or entry.get("uuid") for entry in listed]
        return [name for name in names if isinstance(name, str) and name] or ["private"]


class NovaServer(DeployedServer):
    """`OS::Nova::Server`: a deployed server that accepts Nova's properties. It boots nothing."""

    PROPERTIES = {
        **DeployedServer.PROPERTIES,
        **dict.fromkeys(_OF_NOVA, Property("any")),
        "networks": Property("list", item=Property("map")),
    }

    def validate(self, evaluation: Evaluation) -> None:
        """Check it as a deployed server, and warn of user data, which is not run."""
        super().validate(evaluation)
        if self.properties(evaluation)["user_data"]:
            message = "'user_data' is not run, since the node is up already"
            self.warn(message, "put what it needs in a SoftwareDeployment", "user_data")
