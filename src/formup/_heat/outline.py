"""Describes a stack in the words of Heat's API."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from formup._heat.description import ListedConfig, ListedResource, Outline, ResourceDetails
from formup._heat.environment import Environment, Setting, merged
from formup._heat.evaluation import Evaluation, ResolvedConfig
from formup._heat.language.parameters import Parameter
from formup._heat.language.template import ParsedTemplate
from formup._heat.language.unknown import known, shallow_known
from formup._heat.randoms import SEED
from formup._heat.recursion import deep_recursion
from formup._heat.resources.base import HeatResource
from formup._heat.resources.configs import SoftwareConfig
from formup._heat.resources.deployments import SoftwareDeployment
from formup._heat.resources.parent import ParentResource
from formup._heat.resources.servers import DeployedServer
from formup._heat.resources.simple import NoneResource, RandomString
from formup._heat.stack import HeatStack
from formup._model.errors import InputError
from formup._model.graph import Results
from formup._model.values import NotYetKnown, as_text

_HIDDEN = "******"


def declared(template: ParsedTemplate) -> Outline:
    """Return a template's outline for `validate`, with the declaration of each parameter."""
    parameters: dict[str, dict[str, Any]] = {}
    for name, parameter in template.parameters.items():
        parameters[name] = {
            "Type": parameter.type.title().replace("_", ""),
            "Description": template.description("parameters", name),
            "NoEcho": as_text(parameter.hidden),
        }
        if parameter.default is not None:
            parameters[name]["Default"] = _HIDDEN if parameter.hidden else parameter.default
    return _outline(template, parameters)


def given_values(environment: Environment, templates: list[ParsedTemplate]) -> dict[str, Any]:
    """Return an environment's `parameters` and `parameter_defaults`, merged.

    A value is hidden if any of the templates hides a parameter of its name.
    """
    parameters: dict[str, Parameter] = {}
    for template in reversed(templates):
        parameters |= template.parameters
    hidden = {name for t in templates for name, each in t.parameters.items() if each.hidden}

    def value(name: str, settings: list[Setting]) -> Any:
        setting = merged(parameters[name], settings) if name in parameters else None
        return _HIDDEN if name in hidden else (setting or settings[-1]).value

    sections = {"parameters": environment.parameters, "parameter_defaults": environment.defaults}
    return {
        section: {name: value(name, settings) for name, settings in given.items() if settings}
        for section, given in sections.items()
    }


class CompiledStack:
    """A stack that has been compiled and planned, as Heat's API asks about it."""

    def __init__(self, stack: HeatStack) -> None:
        self._stack = stack
        self._context = context = stack.context
        self._members: dict[tuple[Evaluation, str], Mapping[str, HeatResource]] = {}
        # Until a run has stored the seed, each compilation makes up other random values.
        self._is_provisional = SEED in context.randoms.generated.keys() - context.snapshot.generated

    @deep_recursion()
    def outline(self, results: Results, tasks: Iterable[str]) -> Outline:
        """Return the stack's outline, with its resources and its parameters' masked values."""
        stack, context, values = self._stack, self._context, {}
        for name, parameter in stack.template.parameters.items():
            shown = context.secrets.value(stack.parameter(context.offline, name)).shown
            values[name] = {"Value": _HIDDEN if parameter.hidden else shown}
        evaluation, resources, inputs = Evaluation(context, results), dict(context.listed), {}
        for path, listed in resources.items():
            with contextlib.suppress(NotYetKnown, InputError):
                resource = self._resource(evaluation, path)
                if isinstance(resource, SoftwareDeployment):
                    given = None if self._is_provisional else _input_values(resource, evaluation)
                    inputs[key := _digest(given)] = given
                    listed = replace(listed, inputs=key)
                resources[path] = _described(listed, resource, evaluation)
        plain = _outline(stack.template, values)
        return replace(plain, resources=resources, tasks=tuple(tasks), inputs=inputs)

    @deep_recursion()
    def details(
        self, results: Results, path: str, attributes: Iterable[str], action: str
    ) -> ResourceDetails:
        """Return a resource's values, with these `attributes` beside its usual ones.

        A deployment's config is derived for the `action`. Raises InputError.
        """
        if path not in self._context.listed:  # It has left, or its expansion has to wait.
            return ResourceDetails()
        evaluation = Evaluation(self._context, results)
        try:
            resource = self._resource(evaluation, path)
        except NotYetKnown:
            return ResourceDetails()

        def read(compute: Callable[..., Any], *arguments: Any) -> Any:
            return None if self._is_provisional else _plain(_if_known(compute, *arguments))

        names = (*resource.attribute_names(evaluation), *attributes)
        return ResourceDetails(
            {name: read(resource.attribute, evaluation, name, []) for name in names},
            read(resource.section, evaluation, "metadata"),
            read(_config_document, resource, evaluation, action),
        )

    def _resource(self, evaluation: Evaluation, path: str) -> HeatResource:
        """Return the resource at a path. Raises InputError or NotYetKnown."""
        parent, _, name = path.rpartition("/")
        if not parent:
            return self._stack.resource(evaluation, name)
        if (evaluation, parent) not in self._members:
            children = self._resource(evaluation, parent).children(evaluation)
            self._members[evaluation, parent] = children.members if children else {}
        if name not in self._members[evaluation, parent]:
            raise InputError(f"{parent} has no resource '{name}'")
        return self._members[evaluation, parent][name]


def _described(
    listed: ListedResource, resource: HeatResource, evaluation: Evaluation
) -> ListedResource:
    """Return a resource's entry with its node, its config and the digest of its properties."""
    if config := _if_known(_config, resource, evaluation):
        is_own = isinstance(resource, SoftwareConfig)
        reference = resource.reference(evaluation) if is_own else ""
        listed = replace(listed, config=ListedConfig(config.name, config.group, reference))
    if isinstance(resource, SoftwareDeployment):
        listed = replace(listed, node=_plain(resource.properties(evaluation)["server"]) or "")
    elif isinstance(resource, DeployedServer):
        listed = replace(listed, node=resource.reference(evaluation))
    # Whether these change shows in the plan, or in their members.
    if isinstance(resource, SoftwareDeployment | ParentResource | NoneResource):
        return replace(listed, digest="-")
    sections = [_if_known(resource.section, evaluation, "metadata")]
    digest = _if_known(lambda: _digest(known([resource.properties(evaluation), *sections])))
    is_immutable = isinstance(resource, SoftwareConfig | RandomString)
    return replace(listed, digest=digest or "", is_immutable=is_immutable)


def _config(resource: HeatResource, evaluation: Evaluation) -> ResolvedConfig | None:
    """Return the config that a resource is, or that it deploys. Most have none."""
    if isinstance(resource, SoftwareConfig):
        return resource.context.configs[known(resource.reference(evaluation))]
    if not isinstance(resource, SoftwareDeployment):
        return None
    config = resource.config(evaluation)
    return replace(config, name=known(resource.properties(evaluation)["name"]) or config.name)


def _config_document(resource: HeatResource, evaluation: Evaluation, action: str) -> Any:
    """Return a resource's config in full. A deployment's has the values of its inputs."""
    if not (config := _config(resource, evaluation)):
        return None
    if isinstance(resource, SoftwareDeployment):
        declared_inputs = {each["name"]: each for each in config.inputs}
        values = {name: each["default"] for name, each in declared_inputs.items()}
        values |= shallow_known(resource.properties(evaluation)["input_values"]) or {}
        values |= resource.own_inputs(evaluation, action)
        values.pop("deploy_signal_id", None)  # Each attempt has its own.
        inputs = [
            declared_inputs.get(name, {"name": name, "type": "String"}) | {"value": value}
            for name, value in values.items()
        ]
        content = resource.filled(evaluation, config.config, values)
        config = replace(config, config=content, inputs=inputs)
    return {name: getattr(config, name) for name in ("config", "inputs", "outputs", "options")}


def _input_values(deployment: SoftwareDeployment, evaluation: Evaluation) -> Any:
    return _plain(deployment.properties(evaluation)["input_values"] or {})


def _if_known(compute: Callable[..., Any], *arguments: Any) -> Any:
    """Return what a function gives, or None if that cannot be had."""
    try:
        return compute(*arguments)
    except (NotYetKnown, InputError):
        return None


def _json(data: Any) -> bytes:
    """Return the data as JSON, with null for each part that is not known yet."""
    return json.dumps(data, ensure_ascii=False, default=lambda _: None).encode(errors="replace")


def _plain(data: Any) -> Any:
    return json.loads(_json(data))


def _digest(data: Any) -> str:
    text = json.dumps(_plain(data), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _outline(template: ParsedTemplate, parameters: dict[str, dict[str, Any]]) -> Outline:
    outputs = {name: template.description("outputs", name) for name in template.outputs}
    return Outline(template.description(), parameters, outputs)
