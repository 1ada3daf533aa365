"""Turns a config of each group into calls of the hooks that the cluster file's actions use too."""

import ast
import json
import posixpath
from collections.abc import Callable
from typing import Any

import yaml
from msgspec import Struct
from msgspec.structs import asdict

from formup._actions.containers import descriptions
from formup._actions.containers.compose.given_files import GivenFiles
from formup._actions.containers.compose.reading import Project
from formup._actions.containers.descriptions import ContainerSpec
from formup._heat.resources.configs import UNGROUPED
from formup._model.diagnostics import Diagnostics, Place, Source
from formup._model.errors import InputError
from formup._model.values import MAX_ENVIRONMENT_BYTES, as_text, fits_a_process
from formup._model.work import MAX_VARIABLE_BYTES
from formup._source.document import parse
from formup._source.tree import Pairs, map_of, tree_of

_HIERA = "/etc/puppet/hiera.yaml"
_HIERA_DATA = "/etc/puppet/hieradata"
_METADATA = ("os-apply-config", "apply-config", UNGROUPED)
_CONTAINERS = ("docker-cmd", "docker-compose")
_RUN_KEYS = ("image", "pid", "privileged", "restart", "user", "volumes", "volumes_from")

HookCall = dict[str, Any]  # `hook` and its `args`, with an `env` if need be
_ContainersAndNetworks = tuple[list[ContainerSpec], dict[str, list[str]]]


class AgentDocument(Struct, frozen=True):
    """What Heat would serve to its agent: a config, with the values of its inputs."""

    id: str
    name: str
    group: str
    config: Any
    options: dict[str, Any]
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]

    @property
    def values(self) -> dict[str, Any]:
        """The inputs by name. As in Heat's agent, one of the type String goes through str()."""
        return {
            i["name"]: str(i["value"]) if i["type"] == "String" else i["value"] for i in self.inputs
        }

    def mapping(self) -> dict[str, Any]:
        """Return the config of a group that takes a map. Raises InputError if it is text."""
        if self.config and not isinstance(self.config, dict):
            message = f"the config of the group {self.group} is text, and not a map"
            raise InputError(message, "make it an OS::Heat::StructuredConfig")
        return self.config or {}


def calls(document: AgentDocument, owner: str, place: Place) -> list[HookCall]:
    """Return the calls of hooks that carry out a document on a node.

    `owner` marks what they leave there as one deployment's. Raises InputError.
    """
    if document.group in _METADATA:
        args = {"owner": owner, "name": document.name, "config": document.config}
        return [{"hook": "metadata", "args": args | {"applies": document.group == "apply-config"}}]
    if document.group in _CONTAINERS:
        listed = _commands if document.group == "docker-cmd" else _composed
        described, networks = listed(document, place)
        specs = descriptions.in_order([descriptions.for_hook(each) for each in described])
        args = {"owner": owner, "containers": specs, "networks": networks, "as_heat": True}
        return [{"hook": "containers", "args": args}]
    return _GROUPS.get(document.group, _foreign)(document)


def leftovers(group: str, owner: str) -> list[HookCall]:
    """Return the calls that clear away what Heat's agent would, once a deployment is gone."""
    if group in _CONTAINERS:
        return [{"hook": "containers", "args": {"owner": owner, "containers": []}}]
    return [{"hook": "metadata", "args": {"owner": owner}}] if group in _METADATA else []


def _variable(value: Any) -> str:
    """Return an input's value as Heat's agent puts it in a script's environment."""
    if isinstance(value, dict | list):
        return json.dumps(value)
    return "" if value is None else str(value)


def _script(document: AgentDocument) -> list[HookCall]:
    env = {name: _variable(value) for name, value in document.values.items()}
    for name, text in env.items():
        variable = f"{name}={text}".encode(errors="replace")
        if "=" in name or not name or b"\0" in variable or len(variable) > MAX_VARIABLE_BYTES:
            message = f"the input '{name}' has a bad name, a NUL or more than 128 KiB"
            raise InputError(message, "write it to the node with the group json-file")
    if not fits_a_process(env):
        limit = f"{MAX_ENVIRONMENT_BYTES >> 10:,} KiB"
        message = f"the inputs pass {limit}, which is all that a script can be given"
        raise InputError(message, "write the largest to the node with the group json-file")
    script = as_text(document.config).removeprefix("\N{BYTE ORDER MARK}")
    if script.partition("\n")[0].endswith("\r"):
        script = script.replace("\r\n", "\n")
    return [{"hook": "script", "args": {"script": script}, "env": env}]


def _files(contents: dict[str, str], mode: int) -> HookCall:
    common = {"kind": "file", "new_mode": mode, "parent_mode": 0o700}
    files = [common | {"path": path, "text": text} for path, text in contents.items()]
    return {"hook": "files", "args": {"files": files}}


def _json(data: Any) -> str:
    return json.dumps(data, indent=4, sort_keys=True)


def _json_files(document: AgentDocument) -> list[HookCall]:
    return [_files({path: _json(data) for path, data in document.mapping().items()}, 0o644)]


def _hiera(document: AgentDocument) -> list[HookCall]:
    config = document.mapping()
    datafiles, levels = config.get("datafiles") or {}, config.get("hierarchy") or []
    if not (isinstance(datafiles, dict) and isinstance(levels, list)):
        remedy = "give a list 'hierarchy' and a map 'datafiles'"
        raise InputError("this is no config for hiera", remedy)
    contents = {f"{_HIERA_DATA}/{name}.json": _json(data) for name, data in datafiles.items()}
    if "hierarchy" in config:
        # Templates rely on the items being pasted as they are, and bring their own quotes.
        head = f"---\n:backends:\n  - json\n:json:\n  :datadir: {_HIERA_DATA}\n:hierarchy:\n"
        contents[_HIERA] = head + "".join(f"  - {level}\n" for level in levels)
    return [_files(contents, 0o600)]


def _flags(options: dict[str, Any], **flags: str) -> list[str]:
    """Return a tool's flags for a config's options. `flags` has the flag for each option."""
    given = {flag: descriptions.items(options.get(key) or None) for key, flag in flags.items()}
    return [f"{flag}={','.join(items)}" for flag, items in given.items() if items]


def _puppet(document: AgentDocument) -> list[HookCall]:
    options, values = document.options, document.values
    words = _flags(options, tags="--tags", modulepath="--modulepath")
    words += [f"--{word}" for word in ("debug", "verbose") if options.get(f"enable_{word}")]
    facts = {n: as_text(v) for n, v in values.items()} if options.get("enable_facter", True) else {}
    before = []
    if options.get("enable_hiera"):
        facts["deploy_config_name"] = document.name
        before = [_files({f"{_HIERA_DATA}/heat_config_{document.name}.json": _json(values)}, 0o600)]
    args = {"text": as_text(document.config), "facts": facts, "options": words}
    return [*before, {"hook": "puppet", "args": args}]


def _ansible(document: AgentDocument) -> list[HookCall]:
    options = document.options
    words = _flags(options, tags="--tags", skip_tags="--skip-tags", modulepath="--module-path")
    args = {
        "text": as_text(document.config),
        "variables": document.values | {"heat_config_id": document.id},
        "inventory": as_text(options.get("inventory")) or "localhost,",
        "options": words if options.get("inventory") else [*words, "--connection=local"],
    }
    plugins = as_text(options.get("callback_plugins"))
    return [{"hook": "ansible", "args": args, "env": {"ANSIBLE_CALLBACK_PLUGINS": plugins}}]


def _salt(document: AgentDocument) -> list[HookCall]:
    config, values = document.config, document.values
    text = config if isinstance(config, str) else yaml.safe_dump(config)
    args = {"text": text, "states": ["deployment"], "config": values, "pillar": values}
    return [{"hook": "salt", "args": args}]


def _foreign(document: AgentDocument) -> list[HookCall]:
    """Return the call for any other group, which goes to a hook of Heat's agent on the node."""
    values = document.values
    inputs = [given | {"value": values[given["name"]]} for given in document.inputs]
    return [{"hook": "agent", "args": {"document": asdict(document) | {"inputs": inputs}}}]


def _commands(document: AgentDocument, place: Place) -> _ContainersAndNetworks:
    """Return the containers of a docker-cmd config. It has no networks."""
    described = []
    for name, given in document.mapping().items():
        if not isinstance(given, dict):
            raise InputError(f"container '{name}' is not a map", "give it an 'image'")
        command = given.get("command") or []
        command = command.split() if isinstance(command, str) else descriptions.items(command)
        spec = {key: given.get(key) for key in ("start_order", "exit_codes")}
        if given.get("action") == "exec":
            spec.update(exec=next(iter(command), ""), command=command[1:], user=given.get("user"))
            spec.update(privileged=given.get("privileged"))
        else:
            spec.update({key: given.get(key) for key in _RUN_KEYS}, command=command)
            spec.update(network=given.get("net"), one_shot=not given.get("detach", True))
            env_files = descriptions.items(given.get("env_file"))
            spec["options"] = [f"--env-file={path}" for path in env_files]
            variables = descriptions.items(given.get("environment"))
            spec["environment"] = [item for item in variables if "=" in item]
        described.append(ContainerSpec(name, spec, lambda _: place))
    return described, {}


def _composed(document: AgentDocument, place: Place) -> _ContainersAndNetworks:
    """Return the containers and networks of a docker-compose config."""
    config = document.config or {}
    if isinstance(config, str):
        tree = parse(Source("the config", config), Diagnostics())
    else:
        tree = tree_of(config, place)
    if isinstance(tree, Pairs) and "services" not in tree.pairs:
        tree = map_of(place, services=tree)  # Compose's first format
    given = document.values.get("env_files") or []
    try:
        listed = ast.literal_eval(given) if isinstance(given, str) else given
        files = {posixpath.normpath(file["file_name"]): file["content"] for file in listed or ()}
    except (ValueError, SyntaxError, TypeError, KeyError):
        remedy = "give a list of maps with 'file_name' and 'content'"
        raise InputError("the input env_files has the wrong form", remedy) from None
    texts = {name: as_text(content) for name, content in files.items()}
    project = Project(GivenFiles(tree, texts), [GivenFiles.MAIN])
    try:
        found = project.read({}, document.name)
    except InputError as refusal:
        # Heat's agent has a Compose that takes an env_file's text as it is, and refuses none.
        try:
            found = project.read({}, document.name, as_at_first=True)
        except InputError:
            raise refusal from None
    return found.containers, found.networks


_GROUPS: dict[str, Callable[[AgentDocument], list[HookCall]]] = {
    "ansible": _ansible,
    "hiera": _hiera,
    "json-file": _json_files,
    "puppet": _puppet,
    "salt": _salt,
    "script": _script,
}
