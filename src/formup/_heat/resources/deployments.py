"""The resources that run a config on a server."""

import json
from collections.abc import Collection
from typing import Any

from formup._heat.bindings import LIST_NODES, Host
from formup._heat.evaluation import Evaluation, ResolvedConfig
from formup._heat.language.properties import Property
from formup._heat.language.unknown import known, shallow_known
from formup._heat.resources.base import HeatResource, follow_path
from formup._heat.resources.configs import ACTIONS, UNGROUPED
from formup._model.diagnostics import suggest

REPLY = "reply"  # the one output of a deployment's unit: what Heat's agent would have signalled
_STANDARD = ("deploy_stdout", "deploy_stderr", "deploy_status_code")
TRANSPORTS = ("CFN_SIGNAL", "TEMP_URL_SIGNAL", "HEAT_SIGNAL", "NO_SIGNAL", "ZAQAR_SIGNAL")


class SoftwareDeployment(HeatResource):
    """`OS::Heat::SoftwareDeployment`: a config with input values, to be run on one server."""

    PROPERTIES = {
        "config": Property("string"),
        "server": Property("string", required=True),
        "input_values": Property("map"),
        "actions": ACTIONS,
        "name": Property("string"),
        "signal_transport": Property("string", TRANSPORTS[0], choices=TRANSPORTS),
    }
    ATTRIBUTES = None

    def is_silent(self, evaluation: Evaluation) -> bool:
        """Return whether it sends no signal. Then it has no outputs, and no other node waits."""
        return bool(known(self.properties(evaluation)["signal_transport"]) == "NO_SIGNAL")

    def host(self, evaluation: Evaluation) -> Host | None:
        """Return the host to run it on, or None for a silent one whose server is not a node."""
        server, hosts = known(self.properties(evaluation)["server"]), self.context.bindings.hosts
        if self.is_silent(evaluation) or self.context.bindings.provide(server):
            if server not in hosts:
                message = f"the server '{server}' is not a node, so its config is held and not run"
                self.warn(message, "list it as one to have it run", "server", LIST_NODES)
            return hosts.get(server)
        remedy = suggest(server, hosts, "list it as one; formup dials no other")
        commands = () if hosts else (LIST_NODES,)
        raise self.error(f"the server '{server}' is not a node", remedy, "server", *commands)

    def config(self, evaluation: Evaluation) -> ResolvedConfig:
        """Return the config that it names, or an empty one if it names none."""
        identity = known(self.properties(evaluation)["config"])
        if not identity:
            return ResolvedConfig("", self.definition.name, UNGROUPED, "", {}, [], [])
        if identity not in self.context.configs:
            remedy = "give the get_resource of a config, or of a template whose OS::stack_id is one"
            raise self.error("'config' is not the id of a config", remedy, "config")
        return self.context.configs[identity]

    def own_inputs(self, evaluation: Evaluation, action: str) -> dict[str, Any]:
        """Return the `deploy_` inputs that Heat adds to those of every deployment."""
        given, owner = self.properties(evaluation), self.definition.owner
        signal = {"deploy_signal_id": self.signal_placeholder, "deploy_signal_verb": "POST"}
        return {
            "deploy_server_id": given["server"],
            "deploy_action": action,
            "deploy_stack_id": f"{owner.name}/{owner.id}",
            "deploy_resource_name": self.definition.name,
            "deploy_signal_transport": given["signal_transport"],
            **({} if self.is_silent(evaluation) else signal),
        }

    @property
    def signal_placeholder(self) -> str:
        """What stands for the signal's URL. Each attempt has its own, put in as it leaves."""
        return self.context.identifier(self.path, "signal")

    def filled(self, evaluation: Evaluation, content: Any, inputs: dict[str, Any]) -> Any:
        """Return a config's content as the node gets it. A plain deployment changes nothing."""
        return content

    def check_held(self, evaluation: Evaluation) -> None:
        """Find the mistakes that running it would, for a deployment that has no host."""
        config = self.config(evaluation)
        inputs = shallow_known(self.properties(evaluation)["input_values"]) or {}
        declared = dict.fromkeys(given["name"] for given in config.inputs)
        own = self.own_inputs(evaluation, "CREATE")
        self.filled(evaluation, config.config, declared | inputs | own)

    def attribute_names(self, evaluation: Evaluation) -> Collection[str]:
        """Return the attributes that every deployment has, without its config's outputs."""
        return _STANDARD

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        """Return a value from the reply of its unit: a standard one, or an output of its config."""
        if name not in (*_STANDARD, "show"):
            declared = [output["name"] for output in self.config(evaluation).outputs]
            self.require(name, [*_STANDARD, *declared])
        reply = evaluation.memoized((self, REPLY), lambda: self._reply(evaluation))
        return follow_path(reply, [name, *path])

    def _reply(self, evaluation: Evaluation) -> dict[str, Any]:
        host = None if self.is_silent(evaluation) else self.host(evaluation)
        reply = host and evaluation.output(self.path, host.node.name, REPLY)
        return dict(json.loads(reply or "{}"))


class StructuredDeployment(SoftwareDeployment):
    """`OS::Heat::StructuredDeployment`: a deployment that puts its inputs into its config."""

    PROPERTIES = {
        **SoftwareDeployment.PROPERTIES,
        "input_key": Property("string", "get_input"),
        "input_values_validate": Property("string", "LAX", choices=("LAX", "STRICT")),
    }

    def filled(self, evaluation: Evaluation, content: Any, inputs: dict[str, Any]) -> Any:
        """Return a config's content with each `{get_input: NAME}` replaced by that input."""
        if isinstance(content, list):
            return [self.filled(evaluation, item, inputs) for item in content]
        if not isinstance(content, dict):
            return content
        given = self.properties(evaluation)
        name = content.get(known(given["input_key"]))
        if len(content) != 1 or not isinstance(name, str):
            return {key: self.filled(evaluation, item, inputs) for key, item in content.items()}
        if name not in inputs and given["input_values_validate"] == "STRICT":
            problem = f"its config reads the input '{name}', which has no value"
            raise self.error(problem, "give it in 'input_values'", "input_values")
        return inputs.get(name)
