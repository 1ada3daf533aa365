"""Reads what Heat's clients send to create, update or validate a stack."""

import json
import re
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from formup._model.diagnostics import Diagnostics, Source
from formup._server.http import HttpError
from formup._server.unsupported import unsupported
from formup._source import yaml11
from formup._source.document import parse
from formup._state.submissions import StackRequest


class StackBody(Struct, frozen=True, forbid_unknown_fields=True):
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
    timeout_mins: int | str | None = None
    timeout: Any = None  # The client sends it with `adopt_stack_data`.
    disable_rollback: bool | str | None = None
    converge: bool | str | None = None


def request_of(
    sent: StackBody, earlier: StackRequest | None = None, declared: Container[str] | None = None
) -> StackRequest:
    """Return the whole request that a body stands for. Raises HttpError.

    What is not sent is taken from the `earlier` one, but for parameters that are not `declared`.
    """
    _refuse_unsupported(sent)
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


def with_policies(
    request: StackRequest, sent: StackBody, earlier: StackRequest | None
) -> StackRequest:
    """Return a request with its timeout and rollback, which an update keeps by default."""
    earlier = earlier or request
    if not re.fullmatch(r"[0-9]{1,9}", minutes := str(sent.timeout_mins or 0)):
        raise HttpError(400, "'timeout_mins' is not a whole number of minutes")
    is_disabled = _boolean("disable_rollback", sent.disable_rollback)
    rolls_back = earlier.rolls_back if is_disabled is None else not is_disabled
    timeout = int(minutes) or earlier.timeout_mins
    return replace(request, timeout_mins=timeout, rolls_back=rolls_back)


def _refuse_unsupported(sent: StackBody) -> None:
    """Raise HttpError if the body asks for something that formup does not do."""
    environment = sent.environment if isinstance(sent.environment, dict) else {}
    asked = {
        "adopt_stack_data": sent.adopt_stack_data,
        "files_container": sent.files_container,
        "template_url": sent.template_url and not sent.template,
        "timeout": sent.timeout,
        "converge": _boolean("converge", sent.converge),
        "event_sinks": environment.get("event_sinks"),
        # `--pre-create` is only here, and this environment is not read if the client names files.
        "hooks": _has_hooks(environment.get("resource_registry")),
    }
    for name in filter(asked.get, asked):
        raise unsupported(name, 400)


def _has_hooks(registry: Any) -> bool:
    return isinstance(registry, dict) and any(
        name == "hooks" or _has_hooks(entry) for name, entry in registry.items()
    )


def _boolean(name: str, given: bool | str | None) -> bool | None:
    if str(given).lower() not in ("true", "false") and given is not None:
        raise HttpError(400, f"'{name}' is neither true nor false")
    return None if given is None else str(given).lower() == "true"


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
