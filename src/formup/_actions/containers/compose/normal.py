"""Settles the values that Compose reads otherwise than a container engine's command line does.

A value that both read alike stays as it is written, because fingerprints are made of it.
"""

import contextlib
import re
import shlex
from fractions import Fraction
from typing import Any

from formup._actions.containers.compose.merge import as_list
from formup._actions.containers.compose.model import Model, is_on
from formup._model.values import as_text

_SPAN = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)(ns|[uµμ]s|ms|[smhdw])")
_SECONDS: dict[str, Fraction | int] = {
    "ns": Fraction(1, 10**9),
    "ms": Fraction(1, 1000),
    **dict.fromkeys(("us", "µs", "μs"), Fraction(1, 10**6)),
    "s": 1,
    "m": 60,
    "h": 3600,
    "d": 86400,
    "w": 604800,
}
_PIECE = re.compile(
    r"""(?sx) (?P<blank>[ \t\r\n]+) | '(?P<single>[^']*)' | "(?P<double>(?:[^"\\]|\\.)*+)"
    | (?P<escape>\\.) | (?P<end>[;&|<>]) | (?P<plain>`[^`]*` | \$\([^()]*\) | [^'"`()\\])"""
)
_LIMITS = {
    ("limits", "memory"): "mem_limit",
    ("limits", "cpus"): "cpus",
    ("limits", "pids"): "pids_limit",
    ("reservations", "memory"): "mem_reservation",
}
_CONDITIONS = {"none": "no", "any": "always", "": "no"}
_PULLS = {"always": 0, "daily": 86400, "weekly": 604800, "never": -1}


def normalised(model: Model, name: str) -> dict[str, Any]:
    """Return a service in the forms that `services` and `options` take."""
    service = dict(model.sections["services"][name])
    for key, settle in _SETTLERS.items():
        if service.get(key) is not None:
            with model.reading("services", name, key):
                settle(service, key)
    if service.get("pull_policy") == "build":
        remedy = "build and push the image beforehand, and remove this key"
        raise model.refusal(("services", name, "pull_policy"), "asks for a build", remedy)
    return service


def _seconds(duration: Any) -> Fraction:
    """Return the length of a duration such as `1m30s` or `1.5m`, or raise ValueError."""
    text = as_text(duration)
    if text != "0" and (not text or _SPAN.sub("", text)):
        raise ValueError(text)
    return sum(
        (Fraction(count) * _SECONDS[unit] for count, unit in _SPAN.findall(text)), Fraction()
    )


def _grace(service: dict[str, Any], key: str) -> None:
    service[key] = int(_seconds(service[key]))


def _health(service: dict[str, Any], key: str) -> None:
    service[key] = check = dict(service[key])
    for part in check.keys() & {"interval", "timeout", "start_period", "start_interval"}:
        seconds = _seconds(check[part])
        if re.search("[dw]", as_text(check[part])):  # The engines know no days.
            check[part] = f"{int(seconds)}s"
    if isinstance(test := check.get("test"), list) and test and test[0] == "CMD":
        check["words"] = [as_text(word) for word in test[1:]]
    elif isinstance(test, list) and test and test[0] not in ("CMD-SHELL", "NONE"):
        raise ValueError(test[0])


def _command(service: dict[str, Any], key: str) -> None:
    if isinstance(text := service[key], str):
        words = split(text)
        with contextlib.suppress(ValueError):
            if shlex.split(text) == words:
                return
        service[key] = words


def split(text: str) -> list[str]:
    """Return a command's words as Compose finds them, or raise ValueError.

    Unlike a shell's, they end at an operator such as `&&`, and `\\n` and `\\t` are escapes.
    """
    words: list[str] = []
    word, position = None, 0
    while position < len(text):
        if not (piece := _PIECE.match(text, position)):
            raise ValueError(text)
        position, kind = piece.end(), piece.lastgroup or ""
        if kind == "end":
            # The number of a redirected file goes with its operator.
            word = None if piece[0] == ">" and word and word.isdecimal() else word
            break
        if kind == "blank":
            words, word = words if word is None else [*words, word], None
        elif kind in ("double", "escape"):
            word = (word or "") + re.sub(r"(?s)\\(.)", _unescaped, piece[kind])
        else:
            word = (word or "") + piece[kind]
    return words if word is None else [*words, word]


def _unescaped(escape: re.Match[str]) -> str:
    return {"n": "\n", "t": "\t"}.get(escape[1], escape[1])


def _deploy(service: dict[str, Any], key: str) -> None:
    """Move what `deploy` says to the service's own keys, over which it wins."""
    deploy = service[key]
    resources = deploy.get("resources") or {}
    for (kind, resource), own in _LIMITS.items():
        if amount := (resources.get(kind) or {}).get(resource):
            service[own] = amount
    service["gpus"] = (resources.get("reservations") or {}).get("devices")
    if deploy.get("replicas") is not None:
        service["scale"] = deploy["replicas"]
    if policy := deploy.get("restart_policy"):
        condition = as_text(policy.get("condition"))
        attempts = int(policy.get("max_attempts") or 0) if condition == "on-failure" else 0
        service["restart"] = _CONDITIONS.get(condition, condition) + (
            f":{attempts}" if attempts else ""
        )


def _ports(service: dict[str, Any], key: str) -> None:
    """Put brackets around IPv6 addresses."""

    def bracketed(port: Any) -> Any:
        if isinstance(port, dict):
            address = as_text(port.get("host_ip")).strip("[]")
            return port | {"host_ip": f"[{address}]"} if ":" in address else port
        address, *numbers = as_text(port).rsplit(":", 2)
        return ":".join([f"[{address.strip('[]')}]", *numbers]) if ":" in address else port

    service[key] = list(map(bracketed, as_list(service[key])))


def _devices(service: dict[str, Any], key: str) -> None:
    """Give each device in the short form."""

    def short(device: Any) -> Any:
        if not isinstance(device, dict):
            return device
        return f"{device['source']}:{device['target']}:{device.get('permissions', 'rwm')}"

    service[key] = list(map(short, as_list(service[key])))


def _hosts(service: dict[str, Any], key: str) -> None:
    service[key] = [re.sub(r"\[(.*)\]$", r"\1", host) for host in as_list(service[key])]


def _pull_policy(service: dict[str, Any], key: str) -> None:
    """Give the policy as the seconds for which a pull holds: -1 never pulls, and None only once."""
    policy = service[key]
    if policy.startswith("every_"):
        service[key] = int(_seconds(policy.removeprefix("every_")))
    elif policy != "build":
        service[key] = (
            None if policy in ("missing", "if_not_present", "refresh") else _PULLS[policy]
        )


def _volumes(service: dict[str, Any], key: str) -> None:
    """Move the mounts of type `tmpfs` to that key, and mark the relative paths of binds as such."""
    volumes, service[key] = as_list(service[key]), []
    for volume in volumes:
        kind = volume.get("type") if isinstance(volume, dict) else None
        if kind == "bind" and not volume["source"].startswith(("/", ".", "~")):
            volume = volume | {"source": f"./{volume['source']}"}
        if kind != "tmpfs":
            service[key].append(volume)
            continue
        size = (volume.get("tmpfs") or {}).get("size")
        options = [f"size={size}".lower().removesuffix("b")] if size else []
        options += ["ro"] if is_on(volume.get("read_only")) else []
        mount = f"{volume['target']}:{','.join(options)}".removesuffix(":")
        service["tmpfs"] = [*as_list(service.get("tmpfs")), mount]


_SETTLERS = {
    "command": _command,
    "deploy": _deploy,
    "devices": _devices,
    "entrypoint": _command,
    "extra_hosts": _hosts,
    "healthcheck": _health,
    "ports": _ports,
    "pull_policy": _pull_policy,
    "stop_grace_period": _grace,
    "volumes": _volumes,
}
