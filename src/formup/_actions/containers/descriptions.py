"""Turns the description of a container into what the hook gets."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._model.values import as_boolean, as_text

NAME = r"[A-Za-z0-9][\w.-]{0,199}"

_OPTIONS = {
    "user": "--user",
    "working_dir": "--workdir",
    "network": "--network",
    "ports": "--publish",
    "restart": "--restart",
    "hostname": "--hostname",
    "pid": "--pid",
    "volumes_from": "--volumes-from",
    "labels": "--label",
}
_RESTART_POLICY = r"|no|false|always|unless-stopped|on-failure(:\d+)?"
_OF_EXEC = ("exec", "command", "environment", "user", "working_dir", "privileged", "options")
_OF_ALL = ("start_order", "exit_codes")


class ContainerSpec(Struct, frozen=True):
    """One container as a task, a Compose file or a Heat template describes it."""

    name: str
    spec: Mapping[str, Any]  # plain data, under the keys that the cluster file gives a container
    place: Callable[[str], Place | None]  # of a key
    extras: Mapping[str, Any] = {}  # for the hook, as they are

    def refusal(self, key: str, problem: str, remedy: str) -> InputError:
        """Return the error for a problem with one of its keys."""
        return InputError(f"container '{self.name}': {problem}", remedy, self.place(key))


def for_hook(described: ContainerSpec) -> dict[str, Any]:
    """Return a container in the form that the hook takes, or raise InputError for a bad value."""
    spec = {key: value for key, value in described.spec.items() if value is not None}
    kind = "exec" if "exec" in spec else "once" if _flag(described, "one_shot") else "service"
    if "\0" in as_text(spec).replace("\\\\", "").replace("\\u0000", "\0"):
        raise described.refusal("", "a value holds a NUL", "remove it")
    for key in spec.keys() - {*_OF_EXEC, *_OF_ALL} if kind == "exec" else ():
        raise described.refusal(key, f"'{key}' does not go with 'exec'", "remove one of them")
    subject = "exec" if kind == "exec" else "image"
    if not re.fullmatch(r"\w[\w.:/@-]*", as_text(spec.get(subject)), re.ASCII):
        raise described.refusal(subject, f"'{subject}' is missing or not a name", "give one")
    if not re.fullmatch(_RESTART_POLICY, as_text(spec.get("restart"))):
        remedy = "write no, always, unless-stopped or on-failure"
        raise described.refusal("restart", "there is no such policy for 'restart'", remedy)
    spec["restart"] = "no" if spec.get("restart") is False else spec.get("restart")
    entrypoint, command = _words(described, "entrypoint"), _words(described, "command")
    if kind == "exec" and not command:
        raise described.refusal("exec", "there is nothing to run", "give it a 'command'")
    options = flags_for(spec, _OPTIONS)
    if _flag(described, "privileged"):
        options.append("--privileged")
    if "entrypoint" in spec:
        options.append(f"--entrypoint={entrypoint[0] if entrypoint else ''}")
    volumes = (volume.partition(":") for volume in items(spec.get("volumes")))
    return {
        "name": described.name,
        "kind": kind,
        "target" if kind == "exec" else "image": as_text(spec[subject]),
        "command": entrypoint[1:] + command,
        "options": options + _words(described, "options"),
        "environment": _environment(described),
        "volumes": [{"source": source, "rest": rest} for source, _, rest in volumes],
        "exit_codes": _numbers(described, "exit_codes"),
        "start_order": _numbers(described, "start_order")[0],
        **described.extras,
    }


def refuse_secret_arguments(described: ContainerSpec, public: ContainerSpec) -> None:
    """Raise InputError if it differs from `public`, which is the same with its secrets masked."""
    masked = {**public.spec, **public.extras}
    for key, value in {**described.spec, **described.extras}.items():
        if key not in ("environment", "files") and masked.get(key) != value:
            raise described.refusal(
                key,
                f"a secret in '{key}' would show on a command line",
                "put it in 'environment', or in a file that is mounted; if it is no secret,"
                " say so by 'secret: false' or under 'secret_data'",
            )


def in_order(specs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Sort containers by `start_order`, and drop that, so that a new number replaces none."""
    ordered = sorted(specs, key=lambda spec: spec["start_order"])
    return [{k: v for k, v in spec.items() if k != "start_order"} for spec in ordered]


def items(given: Any) -> list[str]:
    """Return as texts the items of a list, the `KEY=VALUE` pairs of a map, or a lone value."""
    if isinstance(given, dict):
        return [f"{key}={as_text(value)}" for key, value in given.items()]
    listed = given if isinstance(given, list) else [given]
    return [as_text(item) for item in listed if item is not None]


def flags_for(settings: Mapping[str, Any], flags: Mapping[str, str]) -> list[str]:
    """Return `--flag=item` for each item of each setting that has one of the `flags`."""
    return [f"{flag}={item}" for key, flag in flags.items() for item in items(settings.get(key))]


def read_only(rest: str) -> str:
    """Return the `TARGET[:OPTIONS]` of a volume with `ro` among its options."""
    target, _, options = rest.partition(":")
    if "ro" in options.split(","):
        return rest
    others = [option for option in options.split(",") if option not in ("", "rw")]
    return f"{target}:{','.join([*others, 'ro'])}"


def _flag(described: ContainerSpec, key: str) -> bool:
    flag = as_boolean(as_text(described.spec.get(key)) or "false")
    if flag is None:
        raise described.refusal(key, f"'{key}' is not a boolean", "write true or false")
    return flag


def _numbers(described: ContainerSpec, key: str) -> list[int]:
    words = items(described.spec.get(key)) or ["0"]
    if not all(re.fullmatch(r"-?[0-9]{1,9}", word) for word in words):
        raise described.refusal(key, f"'{key}' is not a whole number", "write one")
    return list(map(int, words))


def _words(described: ContainerSpec, key: str) -> list[str]:
    given = described.spec.get(key)
    if isinstance(given, list):
        return items(given)
    try:
        return shlex.split(as_text(given))
    except ValueError:
        problem = f"a quote in '{key}' is not closed"
        raise described.refusal(key, problem, "close it, or write a list of words") from None


def _environment(described: ContainerSpec) -> dict[str, str]:
    pairs = [item.partition("=") for item in items(described.spec.get("environment"))]
    if not all(equals and re.fullmatch(r"[^\s#]\S*", name) for name, equals, _ in pairs):
        raise described.refusal("environment", "a variable has no name", "write 'NAME: VALUE'")
    return {name: value for name, _, value in pairs}
