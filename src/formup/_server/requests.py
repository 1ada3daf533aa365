"""Reads what Heat's clients send to create, update or validate a stack."""

import json
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

from msgspec import Struct

from formup._model.diagnostics import Diagnostics, Source
from formup._server.http import HttpError
from formup._source import yaml11
from formup._source.document import parse
from formup._state.submissions import StackRequest


class StackBody(Struct, frozen=True):
    """The body of a request to create, update or validate a stack, under Heat's names."""

    stack_name: str = ""
    template: dict[str, Any] | str | None = None
    template_url: str | None = None
    environment: dict[str, Any] | str | None = None
    environment_files: list[str] | None = None
    files: dict[str, Any] | None = None
    files_container: str | None = None
    adopt_stack_data: Any = None
    parameters: dict[str, Any] | None = None
    clear_parameters: list[str] | None = None
    tags: list[str] | str | None = None


def request_of(
    sent: StackBody, earlier: StackRequest | None = None, declared: Container[str] | None = None
) -> StackRequest:
    """Return the whole request that a body stands for. Raises HttpError.

    What is not sent is taken from the `earlier` one, but for parameters that are not `declared`.
    """
    for name in ("files_container", "adopt_stack_data", "template_url"):
        if getattr(sent, name) and not (name == "template_url" and sent.template):
            raise HttpError(400, f"'{name}' is not supported: send the template and its files")
    earlier = earlier or StackRequest("", [], {}, {}, None)
    if not (template := _text(sent.template) if sent.template else earlier.template):
        raise HttpError(400, "no template was sent")
    files = earlier.files | {key: _text(data) for key, data in (sent.files or {}).items()}
    for key in set(sent.environment_files or ()) - files.keys():
        raise HttpError(400, f"the environment '{key}' is not among the files")
    # A client that names its files sends the same again, merged without regard to strategies.
    added = [(key, files[key]) for key in sent.environment_files or ()]
    if not added and sent.environment:
        added = [("environment", _text(sent.environment))]
    renewed = {key for key, _ in added} - {"environment"}

    def stays(name: str) -> bool:
        return name not in (sent.clear_parameters or ()) and (declared is None or name in declared)

    outranked = _set_by(added)
    kept = {n: value for n, value in earlier.parameters.items() if stays(n) and n not in outranked}
    tags = sent.tags.split(",") if isinstance(sent.tags, str) else sent.tags
    tags = earlier.tags if tags is None else list(filter(None, tags))
    given = {name: value for name, value in (sent.parameters or {}).items() if value is not None}
    old = [(n, _with_only(text, stays)) for n, text in earlier.environments if n not in renewed]
    return StackRequest(template, old + added, files, kept | given, tags)


def _with_only(environment: str, stays: Callable[[str], bool]) -> str:
    """Return an environment, which has passed a check, with only the parameters that stay."""
    data = yaml11.value(parse(Source("environment", environment), Diagnostics(), ())) or {}
    given = data.get("parameters") or {}
    kept = {name: value for name, value in given.items() if stays(name)}
    return environment if kept == given else _text(data | {"parameters": kept})


def _set_by(environments: list[tuple[str, str]]) -> list[str]:
    """Return the parameters for which a new environment outranks what was given outright."""
    names: list[str] = []
    for _, text in environments:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            names += json.loads(text)["parameters"].keys()
    return names


def _text(data: Any) -> str:
    return data if isinstance(data, str) else json.dumps(data, indent=1)
