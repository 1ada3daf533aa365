"""Lays one Compose file or service over another, by Compose's rules."""

import posixpath
from collections.abc import Callable
from typing import Any

from formup._model.values import as_text

Path = tuple[str, ...]  # the keys that lead to a value, without positions in lists

_REPLACED = {("command",), ("entrypoint",), ("healthcheck", "test")}
_LISTS = {
    *("dns", "dns_opt", "dns_search", "env_file", "environment", "extra_hosts", "labels"),
    *("sysctls", "tmpfs"),
}
# These may be given as lists of names, each of which then has this value.
_MAPS: dict[Path, Any] = {
    ("depends_on",): {"condition": "service_started", "required": True},
    ("networks",): None,
}


class Replacement:
    """Stands for a value with the tag `!override`, or without a value for one with `!reset`."""

    def __init__(self, *value: Any) -> None:
        self.value = value


def merged(base: Any, over: Any, path: Path = ()) -> Any:
    """Return `over` laid on `base`, both of which stand at `path` in their files.

    Raise TypeError where the two have forms that do not go together.
    """
    within = path[2:] if path[:1] == ("services",) else ()
    if isinstance(over, Replacement):
        return over
    if within in _REPLACED or within[:-1] == ("ulimits",) or within == ("build",):
        return over
    if len(within) == 1 and within[0] in _LISTS:
        resets = over.items() if isinstance(over, dict) else ()
        gone = {name for name, value in resets if isinstance(value, Replacement)}
        kept = [item for item in as_list(base) if not gone or _name(item) not in gone]
        return kept + [
            item for item in as_list(over) if item not in kept or within[0] != "extra_hosts"
        ]
    if within in _MAPS:
        base, over = (_as_map(each, _MAPS[within]) for each in (base, over))
    if (
        within == ("logging",)
        and len({each["driver"] for each in (base, over) if "driver" in each}) > 1
    ):
        return over
    if path[:1] + path[2:] == ("networks", "ipam", "config"):
        pools = {pool.get("subnet"): pool for pool in base}
        return [pools.get(pool.get("subnet"), {}) | pool for pool in over]
    if over is None or not isinstance(base, dict | list):
        return base if over is None else over
    if isinstance(base, list):
        return base + over
    return base | {
        key: merged(base[key], value, (*path, key)) if key in base else value
        for key, value in over.items()
    }


def settled(data: Any) -> Any:
    """Return data without its replacements, once there is nothing more beneath it."""
    if isinstance(data, Replacement):
        return settled(data.value[0]) if data.value else None
    if isinstance(data, dict):
        return {key: settled(value) for key, value in data.items() if not _is_reset(value)}
    if isinstance(data, list):
        return [settled(item) for item in data if not _is_reset(item)]
    return data


def as_list(given: Any) -> list[Any]:
    """Return a list as it is, a lone value as a list of one, and a map as `NAME=VALUE` items."""
    given = settled(given)
    if not isinstance(given, dict):
        return given if isinstance(given, list) else [] if given is None else [given]
    return [
        name if value is None else f"{name}={as_text(value)}"
        for name, values in given.items()
        for value in (values if isinstance(values, list) else [values])
    ]


def without_repeats(service: dict[str, Any]) -> dict[str, Any]:
    """Return a service in whose lists a later item has replaced one for the same thing."""
    return service | {
        key: list({identity(item): item for item in service[key]}.values())
        for key, identity in _IDENTITIES.items()
        if isinstance(service.get(key), list)
    }


def _is_reset(value: Any) -> bool:
    return isinstance(value, Replacement) and not value.value


def _as_map(given: Any, default: Any) -> Any:
    return dict.fromkeys(given, default) if isinstance(given, list) else given


def _name(item: Any) -> str:
    return as_text(item).partition("=")[0]


def _target(mount: Any) -> str:
    """Return where a volume or a device is in the container."""
    path: str = mount["target"] if isinstance(mount, dict) else mount.split(":")[:2][-1]
    return posixpath.normpath(path)


def _file_in(directory: str) -> Callable[[Any], str]:
    def target(file: Any) -> str:
        name = file.get("target", file["source"]) if isinstance(file, dict) else file
        return posixpath.join(directory, as_text(name))

    return target


def _binding(port: Any) -> tuple[str, ...]:
    """Return a port's address, its numbers outside and inside, and its protocol."""
    if isinstance(port, dict):
        keys = ("host_ip", "published", "target", "protocol")
        address, outer, inner, protocol = (as_text(port.get(key)) for key in keys)
    else:
        numbers, _, protocol = as_text(port).partition("/")
        address, outer, inner = ["", "", *numbers.rsplit(":", 2)][-3:]
    return address.strip("[]") or "0.0.0.0", outer, inner, protocol or "tcp"


_IDENTITIES: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("cap_add", "cap_drop", "dns", "dns_opt", "dns_search", "expose"), _name),
    **dict.fromkeys(("environment", "labels", "links", "sysctls", "tmpfs"), _name),
    **dict.fromkeys(("devices", "volumes"), _target),
    "configs": _file_in("/"),
    "secrets": _file_in("/run/secrets"),
    "env_file": lambda file: file["path"] if isinstance(file, dict) else file,
    "ports": _binding,
}
