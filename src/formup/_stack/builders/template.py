"""Builds a Heat template from instances and their configs, under the names that Murano gives."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from formup._heat.language import versions
from formup._heat.resources.configs import UNGROUPED
from formup._model.diagnostics import Place, suggest
from formup._stack.builders.cluster import Cluster
from formup._stack.builders.documents import BuiltDocument, TracedMap, caller, mistake, plain

_STREAMS = {"stdout": "deploy_stdout", "stderr": "deploy_stderr", "status": "deploy_status_code"}


class Reference:
    """A value that is known only when the stack runs. It may stand anywhere in inputs or a map."""

    def __init__(self, call: dict[str, Any], config: "Config | None" = None) -> None:
        self._call = call
        self._config = config

    def __str__(self) -> str:
        remedy = "give it as an input, and read that in the text"
        raise mistake("a reference has no text until the stack runs", remedy, caller())


class Config:
    """A config on an instance. Another that reads one of its references runs after it."""

    def __init__(self, resource: str, needs: set["Config"]) -> None:
        self._resource = resource
        self._deployment = f"{resource}-deployment"
        self._needs = needs
        self.stdout, self.stderr, self.status = (
            Reference({"get_attr": [self._deployment, name]}, self) for name in _STREAMS.values()
        )


class Template(BuiltDocument):
    """A Heat template that is built in code. `folder` holds the state, by default the caller's."""

    def __init__(self, name: str, *, folder: str | os.PathLike[str] | None = None) -> None:
        super().__init__(name, folder)
        place = caller()
        self._map.put("heat_template_version", versions.NEWTON, place)
        self._parameters, self._resources, self._outputs = (
            self._map.section(key, place) for key in ("parameters", "resources", "outputs")
        )
        self._instances: list[Instance] = []
        self._configs: list[Config] = []

    def param(self, name: str, /, **keys: Any) -> Reference:
        """Declare a parameter, with Heat's keys such as `hidden`. It is a string by default."""
        self._parameters.put(name, {"type": "string"} | keys, caller())
        return Reference({"get_param": name})

    def instance(self, name: str, /, **properties: Any) -> "Instance":
        """Add a server. With properties such as `image` and `flavor`, it is one that Heat boots."""
        place = caller()
        server = {"name": name} | _as_data(properties, set(), place)
        kind = "OS::Nova::Server" if properties else "OS::Heat::DeployedServer"
        if properties:
            server.setdefault("user_data_format", "SOFTWARE_CONFIG")
        self._resources.put(name, {"type": kind, "properties": server}, place)
        self._instances.append(Instance(self, name, place))
        return self._instances[-1]

    def _default_nodes(self) -> Cluster:
        """Return nodes by which each instance is the host that ssh knows under its name."""
        nodes = Cluster(folder=self._path.parent)
        for instance in self._instances:
            listed = nodes._map.section("nodes", instance._place)
            listed.put(instance.name, TracedMap(instance._place), instance._place)
        return nodes


class Instance:
    """A server of a Template, to which configs are added."""

    def __init__(self, template: Template, name: str, place: Place) -> None:
        self.name = name
        self._template = template
        self._place = place
        self._configs: dict[str, Config] = {}

    def add_software_config(
        self,
        name: str,
        config: str | Mapping[str, Any],
        inputs: Mapping[str, Any] | None = None,
        group: str = UNGROUPED,
        signal_transport: str | None = None,
        *,
        after: Config | Iterable[Config] = (),
    ) -> Config:
        """Add a config, structured if it is a map. Configs run in no order but that of `after`."""
        place, template = caller(), self._template
        earlier = list(after) if isinstance(after, Iterable) else [after]
        added = Config(f"{self.name}-{name}", set(earlier))
        kind = "OS::Heat::Structured" if isinstance(config, Mapping) else "OS::Heat::Software"
        content = {"group": group, "config": _as_data(config, added._needs, place)}
        given = {
            "config": {"get_resource": added._resource},
            "server": {"get_resource": self.name},
            "input_values": _as_data(inputs or {}, added._needs, place),
            **({"signal_transport": signal_transport} if signal_transport else {}),
        }
        if not added._needs <= set(template._configs):
            message = f"'{name}' comes after something that is not a config of this template"
            raise mistake(message, "give what adding one has returned", place)
        order = {"depends_on": [other._deployment for other in earlier]} if earlier else {}
        resources = {
            added._resource: {"type": f"{kind}Config", "properties": content},
            added._deployment: {"type": f"{kind}Deployment", **order, "properties": given},
        }
        # All or nothing, for a caller that goes on after the error.
        resources = plain(resources, place)
        for key in resources:
            template._resources.refuse_if_taken(key, place)
        for key, resource in resources.items():
            template._resources.put(key, resource, place)
        for stream in _STREAMS:
            value = getattr(added, stream)._call
            template._outputs.put(f"{added._deployment}-{stream}", {"value": value}, place)
        template._configs.append(added)
        self._configs[name] = added
        return added

    def add_structured_config(
        self,
        name: str,
        config: Mapping[str, Any],
        inputs: Mapping[str, Any] | None = None,
        signal_transport: str | None = None,
        *,
        after: Config | Iterable[Config] = (),
    ) -> Config:
        """Add to the node's metadata, with `completion-signal` beside the config's own keys."""
        if not isinstance(config, Mapping):
            raise mistake(f"the config '{name}' is not a map", "give a dict", caller())
        whole = {**config, "completion-signal": {"get_input": "deploy_signal_id"}}
        return self.add_software_config(
            name, whole, inputs, UNGROUPED, signal_transport, after=after
        )

    def remove_config(self, name: str) -> None:
        """Take a config out of the template, and at the next apply out of the stack."""
        template, config = self._template, self._configs.get(name)
        if config is None:
            message = f"{self.name} has no config '{name}'"
            raise mistake(message, suggest(name, self._configs), caller())
        for other in template._configs:
            if config in other._needs:
                message = f"{other._resource} comes after {config._resource}"
                raise mistake(message, "remove that one first", caller())
        del self._configs[name]
        template._configs.remove(config)
        template._removed.append(config._deployment)
        for key in (config._resource, config._deployment):
            del template._resources.entries[key]
        for stream in _STREAMS:
            del template._outputs.entries[f"{config._deployment}-{stream}"]


def _as_data(data: Any, needs: set[Config], place: Place) -> Any:
    """Return a value for the template. Only a Reference becomes a call, never a map like one."""
    if isinstance(data, Reference):
        needs.update(filter(None, [data._config]))
        return data._call
    if isinstance(data, list | tuple):
        return [_as_data(item, needs, place) for item in data]
    if not isinstance(data, Mapping):
        return plain(data, place)
    values = {key: _as_data(item, needs, place) for key, item in data.items()}
    if len(values) == 1 and values.keys() & {*versions.SINCE, *versions.REMOVED}:
        ((key, value),) = values.items()
        return {"map_replace": [{"key": value}, {"keys": {"key": key}}]}
    return values
