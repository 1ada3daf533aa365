"""Describes a stack in the words of Heat's API."""

from typing import Any

from msgspec.structs import replace

from formup._heat.description import Outline
from formup._heat.language.template import ParsedTemplate
from formup._heat.stack import HeatStack
from formup._model.values import as_text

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


def outline(stack: HeatStack, tasks: tuple[str, ...]) -> Outline:
    """Return a compiled stack's outline, with its resources and its parameters' masked values."""
    context, values = stack.context, {}
    for name, parameter in stack.template.parameters.items():
        shown = context.secrets.value(stack.parameter(context.offline, name)).shown
        values[name] = {"Value": _HIDDEN if parameter.hidden else shown}
    return replace(_outline(stack.template, values), resources=context.listed, tasks=tasks)


def _outline(template: ParsedTemplate, parameters: dict[str, dict[str, Any]]) -> Outline:
    outputs = {name: template.description("outputs", name) for name in template.outputs}
    return Outline(template.description(), parameters, outputs)
