"""The keys of a Compose file that formup gives their meaning. Any other is refused."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from formup._actions.containers.compose.merge import Path
from formup._actions.containers.compose.options import FLAGS, OPTIONS

# A list's items have its keys, and under a leaf there may be any.
Keys: TypeAlias = "dict[str, Keys]"
_LEAF: Keys = {}
_ANY = "*"

# The cluster file gives a container these under the same names.
SAME = (
    *("image", "command", "entrypoint", "user", "working_dir", "hostname", "pid", "labels"),
    *("restart", "privileged"),
)


def _keys(names: str, **nested: Keys) -> Keys:
    return dict.fromkeys(names.split(), _LEAF) | nested


# Outside a swarm, `docker compose up` passes over all but the replicas, the resources, and the
# policy's condition and attempts.
_DEPLOY = _keys(
    "replicas mode labels placement update_config rollback_config endpoint_mode",
    resources={
        "limits": _keys("cpus memory pids"),
        "reservations": _keys("cpus memory", devices=_keys("driver count device_ids capabilities")),
    },
    restart_policy=_keys("condition max_attempts delay window"),
)
_MOUNTED = _keys("source target uid gid mode")
_SERVICE = _keys(
    " ".join((*SAME, *FLAGS, *OPTIONS))
    + " attach build container_name develop environment extra_hosts links network_mode profiles"
    + " pull_policy scale stop_grace_period volumes_from",
    configs=_MOUNTED,
    depends_on={_ANY: _keys("condition restart required")},
    deploy=_DEPLOY,
    devices=_keys("source target permissions"),
    env_file=_keys("path required format"),
    healthcheck=_keys("test interval timeout retries start_period start_interval disable"),
    logging=_keys("driver options"),
    networks={_ANY: _keys("aliases ipv4_address ipv6_address")},
    ports=_keys("target published protocol host_ip mode name app_protocol"),
    secrets=_MOUNTED,
    ulimits={_ANY: _keys("soft hard")},
    volumes=_keys(
        "type source target read_only consistency",
        bind=_keys("create_host_path propagation selinux"),
        tmpfs=_keys("size"),
        volume=_keys("nocopy"),
    ),
)
_NETWORK = _keys(
    "name external driver driver_opts internal enable_ipv6",
    ipam=_keys("driver", config=_keys("subnet gateway ip_range")),
)
FILE = _keys(
    "version name include",
    services={_ANY: _SERVICE},
    networks={_ANY: _NETWORK},
    volumes={_ANY: _keys("name external driver driver_opts")},
    configs={_ANY: _keys("name file content environment")},
    secrets={_ANY: _keys("name file content environment")},
)
INCLUDE = _keys("path project_directory env_file")
EXTENDS = _keys("service file")


def unknown_keys(data: Any, known: Keys, path: Path = ()) -> Iterator[tuple[Path, Keys]]:
    """Yield the path of each key that is not `known`, and the keys that could stand there."""
    for item in data if isinstance(data, list) and _ANY not in known else ():
        yield from unknown_keys(item, known, path)
    for name, value in data.items() if isinstance(data, dict) and known else ():
        if name in known or _ANY in known:
            yield from unknown_keys(value, known.get(name) or known.get(_ANY, _LEAF), (*path, name))
        elif not name.startswith("x-"):
            yield (*path, name), known
