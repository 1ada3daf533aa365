"""Reads a Compose file as descriptions of containers, so that a node needs no Compose."""

import contextlib
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from formup._actions.containers.compose_variables import interpolate
from formup._actions.containers.descriptions import NAME, ContainerSpec, flags_for, items
from formup._model.diagnostics import Diagnostic, Place, suggest
from formup._model.errors import InputError
from formup._model.values import as_boolean, as_text
from formup._source.cycles import Edge, dependency_order
from formup._source.tree import Items, Pairs, Scalar, Tree, plain

_SAME = (
    *("image", "command", "entrypoint", "user", "working_dir", "hostname", "pid", "labels"),
    *("restart", "privileged"),
)
_SPELT_ALIKE = (
    *("cap_add", "cap_drop", "cpus", "dns", "dns_search", "expose", "group_add", "ipc"),
    *("pids_limit", "platform", "security_opt", "shm_size", "stop_signal", "tmpfs"),
)
_FLAGS = {"init": "--init", "read_only": "--read-only", "tty": "--tty", "stdin_open": "-i"}
_OPTIONS = {
    **{key: f"--{key.replace('_', '-')}" for key in _SPELT_ALIKE},
    "devices": "--device",
    "mem_limit": "--memory",
    "sysctls": "--sysctl",
    "userns_mode": "--userns",
}
_LEAF: "Keys" = {}
_ANY = "*"
_SECONDS = {"s": 1, "m": 60, "h": 3600}


def _keys(names: str, **nested: "Keys") -> "Keys":
    return dict.fromkeys(names.split(), _LEAF) | nested


# What is understood. A list's items have its keys, and under a leaf there may be any.
Keys: TypeAlias = "dict[str, Keys]"
_MOUNTED = _keys("source target")
_SERVICE = _keys(
    " ".join((*_SAME, *_FLAGS, *_OPTIONS))
    + " build container_name environment extra_hosts network_mode profiles stop_grace_period"
    + " volumes_from",
    configs=_MOUNTED,
    depends_on={_ANY: _keys("condition")},
    env_file=_keys("path required"),
    healthcheck=_keys("test interval timeout retries start_period disable"),
    logging=_keys("driver options"),
    networks={_ANY: _keys("aliases ipv4_address")},
    ports=_keys("target published protocol host_ip mode name"),
    secrets=_MOUNTED,
    ulimits={_ANY: _keys("soft hard")},
    volumes=_keys("type source target read_only", bind=_keys("create_host_path")),
)
_POOL = _keys("subnet gateway ip_range")
_NETWORK = _keys("name external driver driver_opts internal enable_ipv6", ipam={"config": _POOL})
_FILE = _keys(
    "version name",
    services={_ANY: _SERVICE},
    networks={_ANY: _NETWORK},
    volumes={_ANY: _keys("name external driver")},
    configs={_ANY: _keys("file")},
    secrets={_ANY: _keys("file")},
)

EnvFile = Callable[[str, Place | None], dict[str, str]]


class Compose:
    """A Compose file whose keys have been checked, and whose variables are yet to be filled in."""

    def __init__(self, tree: Tree, project: str, env_file: EnvFile) -> None:
        """Raise InputError for a key that would have to be ignored."""
        services = tree.get("services") if isinstance(tree, Pairs) else None
        if not (isinstance(tree, Pairs) and isinstance(services, Pairs)):
            raise InputError("this is not a Compose file", "give it 'services'", tree.place)
        if refusals := list(_unknown_keys(tree, _FILE)):
            raise InputError.of(refusals)
        self.tree, self.services, self.project, self.env_file = tree, services, project, env_file

    def translate(
        self, variables: Mapping[str, str], *, strict: bool = True
    ) -> tuple[list[ContainerSpec], dict[str, list[str]]]:
        """Return the containers, and the options of each network that has to exist.

        Unless it is `strict`, a variable that is not set stays as it is.
        """

        project = _Project(self, variables, strict=strict)
        return project.containers(), project.networks


def _unknown_keys(tree: Tree, known: Keys) -> Iterator[Diagnostic]:
    for item in tree.items if isinstance(tree, Items) and _ANY not in known else ():
        yield from _unknown_keys(item, known)
    for name, (key, value) in tree.pairs.items() if isinstance(tree, Pairs) and known else ():
        if name in known or _ANY in known:
            yield from _unknown_keys(value, known.get(name) or known.get(_ANY, _LEAF))
        elif not name.startswith("x-"):
            remedy = suggest(name, known, "remove it, or run Compose itself from a 'run' task")
            yield Diagnostic(f"Compose's '{name}' is not supported", key.place, remedy)


def _as_map(given: Any) -> dict[str, dict[str, Any]]:
    """Return settings by name. Compose takes a list of names wherever it takes such a map."""
    pairs = given.items() if isinstance(given, dict) else ((name, None) for name in given or ())
    return {name: settings or {} for name, settings in pairs}


def _is_on(given: Any) -> bool:
    return bool(as_boolean(as_text(given)))


class _Project:
    """Translates a Compose file's services, for one set of values of its variables."""

    def __init__(self, compose: Compose, variables: Mapping[str, str], *, strict: bool) -> None:
        def filled_in(scalar: Scalar) -> Any:
            if "$" not in scalar.text:
                return scalar.value
            return interpolate(scalar.text, variables, scalar.place if strict else None)

        pairs = compose.tree.pairs
        self._compose = compose
        self._sections = sections = {n: plain(pairs[n][1], filled_in) for n in pairs.keys() & _FILE}
        self._variables = variables
        name = variables.get("COMPOSE_PROJECT_NAME") or sections.get("name") or compose.project
        self._name = re.sub(r"[^a-z0-9_-]", "", as_text(name).lower()).lstrip("_-") or "default"
        profiles = set(variables.get("COMPOSE_PROFILES", "").split(","))
        self._services = {
            name: service
            for name, service in sections["services"].items()
            if not isinstance(service, dict)
            or not service.get("profiles")
            or profiles.intersection(items(service["profiles"]))
        }
        self.networks: dict[str, list[str]] = {}

    def containers(self) -> list[ContainerSpec]:
        """Return the services' containers, each after those that it depends on."""
        edges: dict[str, dict[str, Edge]] = {}
        conditions: set[tuple[str, str | None]] = set()
        for name in self._services:
            with self._reading(name):
                needs = self._needs(name)
                conditions.update((other, how.get("condition")) for other, how in needs.items())
            edges[name] = dict.fromkeys(needs, Edge("depends on", self._place(name, "depends_on")))
        found = []
        for name in dependency_order(edges, "services depend on each other", "break the loop"):
            with self._reading(name):
                found.append(self._container(name, conditions))
        return found

    def _needs(self, name: str) -> dict[str, dict[str, Any]]:
        """Return the services that one has to start after, each with its `depends_on` settings."""
        service = self._services[name]
        needs = _as_map(service.get("depends_on"))
        if (mode := as_text(service.get("network_mode"))).startswith("service:"):
            needs.setdefault(mode.removeprefix("service:"), {})
        for other in items(service.get("volumes_from")):
            if not other.startswith("container:"):
                needs.setdefault(other.partition(":")[0], {})
        for other in needs:
            if other not in self._services:
                message, place = f"there is no service '{other}'", self._place(name, "depends_on")
                raise InputError(message, suggest(other, self._services), place)
        return needs

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        """Blame a service for the errors that a value of the wrong form causes in the block."""
        try:
            yield
        except (AttributeError, KeyError, TypeError):
            message = f"a key of service '{name}' lacks a part, or has the wrong form"
            remedy = "'docker compose config' tells which"
            raise InputError(message, remedy, self._place(name)) from None

    def _place(self, name: str, key: str = "") -> Place:
        head, service = self._compose.services.pairs[name]
        pair = service.pairs.get(key) if isinstance(service, Pairs) else None
        return (pair[0] if pair else head).place

    def _container_name(self, name: str) -> str:
        text = as_text(self._services[name].get("container_name")) or f"{self._name}-{name}-1"
        if not re.fullmatch(NAME, text, re.ASCII):
            message = f"'{text}' cannot be a container's name"
            raise InputError(message, "use letters, digits, '_', '.' and '-'", self._place(name))
        return text

    def _container(self, name: str, conditions: set[tuple[str, str | None]]) -> ContainerSpec:
        service = self._services[name]
        if "build" in service and "image" not in service:
            remedy = "build and push it beforehand, and name it under 'image'"
            raise InputError("formup builds no image", remedy, self._place(name, "build"))
        spec = {key: service[key] for key in _SAME if key in service}
        network, joins = self._networks(name, service)
        spec.update(
            environment=self._environment(name, service),
            ports=list(map(_port, service.get("ports") or ())),
            volumes=[*map(self._volume, service.get("volumes") or ()), *self._files(service)],
            volumes_from=list(map(self._source_of_volumes, items(service.get("volumes_from")))),
            options=[*network, *_options(service)],
            one_shot=(name, "service_completed_successfully") in conditions,
        )
        extras = {"await_health": (name, "service_healthy") in conditions, "networks": joins}
        return ContainerSpec(
            self._container_name(name), spec, lambda k: self._place(name, k), extras
        )

    def _environment(self, name: str, service: dict[str, Any]) -> dict[str, str]:
        env: dict[str, str] = {}
        files = service.get("env_file") or []
        for file in files if isinstance(files, list) else [files]:
            path = file["path"] if isinstance(file, dict) else file
            try:
                env |= self._compose.env_file(path, self._place(name, "env_file"))
            except InputError:
                if not (isinstance(file, dict) and file.get("required") is False):
                    raise
        given = service.get("environment") or {}
        if isinstance(given, list):
            pairs = (item.partition("=") for item in given)
            given = {key: value if equals else None for key, equals, value in pairs}
        for key, value in given.items():
            if value is not None or key in self._variables:
                env[key] = self._variables[key] if value is None else as_text(value)
        return env

    def _engine_name(self, section: str, name: str) -> tuple[str, dict[str, Any]]:
        """Return the container engine's name for a network or a volume, and its settings."""
        declared = _as_map(self._sections.get(section))
        if name not in declared and (section, name) != ("networks", "default"):
            remedy = suggest(name, declared, f"list it under '{section}' at the top")
            raise InputError(
                f"'{name}' is not among the {section}", remedy, self._compose.tree.place
            )
        settings = declared.get(name, {})
        external = settings.get("external")
        given = settings.get("name") or (isinstance(external, dict) and external.get("name"))
        return given or (name if external else f"{self._name}_{name}"), settings

    def _networks(self, name: str, service: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
        """Return the options for the first network, and the arguments that join each other one."""
        if mode := service.get("network_mode"):
            kind, _, other = mode.partition(":")
            mode = f"container:{self._container_name(other)}" if kind == "service" else mode
            return [f"--network={mode}"], []
        joins = []
        for short, own in (_as_map(service.get("networks")) or {"default": {}}).items():
            full, settings = self._engine_name("networks", short)
            if not settings.get("external"):
                self.networks[full] = _network_options(settings)
            words = [f"--alias={alias}" for alias in (name, *own.get("aliases", ()))]
            joins.append([*words, *(f"--ip={ip}" for ip in items(own.get("ipv4_address"))), full])
        *words, first = joins[0]
        words = [word.replace("--alias=", "--network-alias=") for word in words]
        return [f"--network={first}", *words], joins[1:]

    def _volume(self, given: Any) -> str:
        if isinstance(given, dict):
            if given.get("type") not in ("bind", "volume", None):
                raise TypeError
            options = "ro" if _is_on(given.get("read_only")) else ""
            given = ":".join(filter(None, [given.get("source"), given["target"], options]))
        source, colon, rest = given.partition(":")
        is_named = colon and not source.startswith(("/", ".", "~"))
        if is_named and self._engine_name("volumes", source)[1].get("driver", "local") != "local":
            remedy = "create it beforehand, and mark it 'external'"
            place = self._compose.tree.pairs["volumes"][0].place
            raise InputError(f"volume '{source}' has a driver", remedy, place)
        return f"{self._engine_name('volumes', source)[0] if is_named else source}{colon}{rest}"

    def _source_of_volumes(self, given: str) -> str:
        name, colon, rest = given.partition(":")
        return rest if name == "container" else f"{self._container_name(name)}{colon}{rest}"

    def _files(self, service: dict[str, Any]) -> Iterator[str]:
        for section, directory in (("secrets", "/run/secrets/"), ("configs", "/")):
            for given in service.get(section) or ():
                name = given["source"] if isinstance(given, dict) else given
                target = as_text(given.get("target", name) if isinstance(given, dict) else name)
                source = self._sections[section][name]["file"]
                source = source if source.startswith(("/", ".", "~")) else f"./{source}"
                yield f"{source}:{'' if target.startswith('/') else directory}{target}:ro"


def _network_options(settings: dict[str, Any]) -> list[str]:
    words = flags_for(settings, {"driver": "--driver", "driver_opts": "--opt"})
    for pool in (settings.get("ipam") or {}).get("config") or ():
        words += [f"--{key.replace('_', '-')}={value}" for key, value in pool.items()]
    flags = {"enable_ipv6": "--ipv6", "internal": "--internal"}
    return words + [flag for key, flag in flags.items() if _is_on(settings.get(key))]


def _port(given: Any) -> str:
    if not isinstance(given, dict):
        return as_text(given)
    parts = items([given.get("host_ip"), given.get("published", ""), given["target"]])
    return f"{':'.join(parts).removeprefix(':')}/{given.get('protocol', 'tcp')}"


def _options(service: dict[str, Any]) -> Iterator[str]:
    yield from (flag for key, flag in _FLAGS.items() if _is_on(service.get(key)))
    yield from flags_for(service, _OPTIONS)
    for host in items(service.get("extra_hosts")):
        yield f"--add-host={host.replace('=', ':')}"
    for name, limit in (service.get("ulimits") or {}).items():
        both = f"{limit['soft']}:{limit['hard']}" if isinstance(limit, dict) else limit
        yield f"--ulimit={name}={both}"
    logging = service.get("logging") or {}
    yield from flags_for(logging, {"driver": "--log-driver", "options": "--log-opt"})
    if spans := re.findall(r"(\d+)([hms])(?!s)", as_text(service.get("stop_grace_period"))):
        yield f"--stop-timeout={sum(int(count) * _SECONDS[unit] for count, unit in spans)}"
    yield from _health(service.get("healthcheck") or {})


def _health(check: dict[str, Any]) -> Iterator[str]:
    test = check.get("test")
    if _is_on(check.get("disable")) or test == ["NONE"]:
        yield "--no-healthcheck"
        return
    if isinstance(test, list):
        test = shlex.join(items(test[1:])) if test[0] == "CMD" else " ".join(items(test[1:]))
    yield from (f"--health-cmd={command}" for command in items(test))
    for key in sorted(check.keys() & {"interval", "timeout", "retries", "start_period"}):
        yield f"--health-{key.replace('_', '-')}={check[key]}"
