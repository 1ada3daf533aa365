"""The keys of a service or a network that are plain options of a container engine."""

import shlex
from collections.abc import Iterator
from typing import Any

from formup._actions.containers.compose.model import is_on
from formup._actions.containers.descriptions import flags_for, items
from formup._model.values import as_text

# Fingerprints have the options in this order, so new ones go at the end.
_SPELT_ALIKE = (
    *("cap_add", "cap_drop", "cpus", "dns", "dns_search", "expose", "group_add", "ipc"),
    *("pids_limit", "platform", "security_opt", "shm_size", "stop_signal", "tmpfs"),
)
FLAGS = {"init": "--init", "read_only": "--read-only", "tty": "--tty", "stdin_open": "-i"}
OPTIONS = {
    **{key: f"--{key.replace('_', '-')}" for key in _SPELT_ALIKE},
    "devices": "--device",
    "mem_limit": "--memory",
    "sysctls": "--sysctl",
    "userns_mode": "--userns",
    "cgroup": "--cgroupns",
    "cpu_shares": "--cpu-shares",
    "cpuset": "--cpuset-cpus",
    "dns_opt": "--dns-option",
    "mac_address": "--mac-address",
    "mem_reservation": "--memory-reservation",
    "memswap_limit": "--memory-swap",
    "oom_score_adj": "--oom-score-adj",
    "runtime": "--runtime",
    "uts": "--uts",
}


def of_service(service: dict[str, Any]) -> Iterator[str]:
    """Yield the options that Docker and Podman share."""
    yield from (flag for key, flag in FLAGS.items() if is_on(service.get(key)))
    yield from flags_for(service, OPTIONS)
    for host in items(service.get("extra_hosts")):
        yield f"--add-host={host.replace('=', ':')}"
    for name, limit in (service.get("ulimits") or {}).items():
        both = f"{limit['soft']}:{limit['hard']}" if isinstance(limit, dict) else limit
        yield f"--ulimit={name}={both}"
    logging = service.get("logging") or {}
    yield from flags_for(logging, {"driver": "--log-driver", "options": "--log-opt"})
    yield from flags_for(service, {"stop_grace_period": "--stop-timeout"})
    yield from _health(service.get("healthcheck") or {})


def by_engine(service: dict[str, Any]) -> dict[str, list[str]]:
    """Return the options that only Docker or only Podman gets, if there are any."""
    # Podman has no such interval, and checks at the usual one from the start.
    check = service.get("healthcheck") or {}
    docker = (
        [] if _is_off(check) else flags_for(check, {"start_interval": "--health-start-interval"})
    )
    podman = []
    for request in service.get("gpus") or ():
        ids, count = items(request.get("device_ids")), as_text(request.get("count", "all"))
        if request.get("driver") == "cdi":
            docker += [f"--device={name}" for name in ids]
            podman += [f"--device={name}" for name in ids]
            continue
        if request.get("driver", "nvidia") != "nvidia":
            raise ValueError(request["driver"])
        count = "all" if count == "-1" else count
        fields = [f"device={','.join(ids)}" if ids else f"count={count}"]
        # Docker adds `gpu` itself.
        if more := [each for each in items(request["capabilities"]) if each != "gpu"]:
            fields.append(f"capabilities={','.join(more)}")
        fields += ["driver=nvidia"] if "driver" in request else []
        docker.append("--gpus=" + ",".join(f'"{field}"' for field in fields))
        names = ids or (["all"] if count == "all" else range(min(int(count), 64)))
        podman += [f"--device=nvidia.com/gpu={name}" for name in names]
    return {"docker": docker, "podman": podman} if docker else {}


def health_words(service: dict[str, Any]) -> list[str]:
    """Return the words of a health check that is to run without a shell, if it has such a one."""
    check = service.get("healthcheck") or {}
    return [] if _is_off(check) else check.get("words", [])


def of_network(settings: dict[str, Any]) -> list[str]:
    """Return the options that create a network."""
    words = flags_for(settings, {"driver": "--driver", "driver_opts": "--opt"})
    ipam = settings.get("ipam") or {}
    if ipam.get("driver") != "default":  # Podman has another name for its default.
        words += flags_for(ipam, {"driver": "--ipam-driver"})
    for pool in ipam.get("config") or ():
        settings_of_pool = (pair for pair in pool.items() if not pair[0].startswith("x-"))
        words += [f"--{key.replace('_', '-')}={value}" for key, value in settings_of_pool]
    flags = {"enable_ipv6": "--ipv6", "internal": "--internal"}
    return words + [flag for key, flag in flags.items() if is_on(settings.get(key))]


def port(given: Any) -> str:
    """Return a port in the short form."""
    if not isinstance(given, dict):
        return as_text(given)
    parts = items([given.get("host_ip"), given.get("published", ""), given["target"]])
    return f"{':'.join(parts).removeprefix(':')}/{given.get('protocol', 'tcp')}"


def _is_off(check: dict[str, Any]) -> bool:
    return is_on(check.get("disable")) or check.get("test") == ["NONE"]


def _health(check: dict[str, Any]) -> Iterator[str]:
    if _is_off(check):
        yield "--no-healthcheck"
        return
    if isinstance(test := check.get("test"), list):
        test = shlex.join(items(test[1:])) if test[0] == "CMD" else " ".join(items(test[1:]))
    yield from (f"--health-cmd={command}" for command in items(test))
    for key in sorted(check.keys() & {"interval", "timeout", "retries", "start_period"}):
        yield f"--health-{key.replace('_', '-')}={check[key]}"
