"""Turns the services of a Compose project into descriptions of containers."""

import re
from collections.abc import Iterator
from typing import Any

from formup._actions.containers.compose import options
from formup._actions.containers.compose.keys import SAME
from formup._actions.containers.compose.model import Model, as_map, is_on
from formup._actions.containers.descriptions import NAME, ContainerSpec, flags_for, items
from formup._model.diagnostics import suggest
from formup._model.values import as_text
from formup._source.cycles import Edge, dependency_order

_SHARED = ("network_mode", "pid", "ipc")  # may be `service:NAME`
_CONDITIONS = (None, "service_started", "service_healthy", "service_completed_successfully")
_MAX_REPLICAS = 1000


class Services:
    """The containers and networks of a model, whose `services` are given in their normal forms."""

    def __init__(self, model: Model, services: dict[str, dict[str, Any]]) -> None:
        self._model, self._services = model, services
        self.networks: dict[str, list[str]] = {}  # the options of each that has to exist
        self._needs: dict[str, dict[str, dict[str, Any]]] = {}
        self._aliases: dict[tuple[str, str], str] = {}  # the linked service, by network and alias
        edges = {}
        for name in services:
            with model.reading("services", name):
                self._needs[name] = self._needs_of(name)
                self._add_links(name)
            edge = Edge("depends on", model.place("services", name, "depends_on"))
            edges[name] = dict.fromkeys(self._needs[name], edge)
        self.containers: list[ContainerSpec] = []  # each after those that it depends on
        for name in dependency_order(edges, "services depend on each other", "break the loop"):
            with model.reading("services", name):
                self.containers += self._containers(name)

    def _needs_of(self, name: str) -> dict[str, dict[str, Any]]:
        """Return the services that one has to start after, each with its `depends_on` settings."""
        service = self._services[name]
        uses = [("depends_on", *pair) for pair in as_map(service.get("depends_on")).items()]
        for key in _SHARED:
            if (mode := as_text(service.get(key))).startswith("service:"):
                uses.append((key, mode.removeprefix("service:"), {}))
        for other in items(service.get("volumes_from")):
            if not other.startswith("container:"):
                uses.append(("volumes_from", other.partition(":")[0], {}))
        for link in items(service.get("links")):
            uses.append(("links", link.partition(":")[0], {"restart": True}))
        needs: dict[str, dict[str, Any]] = {}
        for key, other, how in uses:
            if how.get("condition") not in _CONDITIONS:
                remedy = suggest(as_text(how["condition"]), list(filter(None, _CONDITIONS)))
                path = ("services", name, key, other, "condition")
                raise self._model.refusal(path, "is not known", remedy)
            if other in self._services:
                needs.setdefault(other, how)
            elif is_on(how.get("required", True)):
                problem = f"names '{other}', which is no active service"
                remedy = suggest(other, self._services)
                raise self._model.refusal(("services", name, key), problem, remedy)
        return needs

    def _add_links(self, name: str) -> None:
        """Make each link's name an alias of its service, since Podman has no links."""
        for link in items(self._services[name].get("links")):
            other, _, alias = link.partition(":")
            if alias in ("", other):
                continue
            for network in self._joined(name).keys() & self._joined(other).keys():
                holders = {self._aliases.setdefault((network, alias), other)}
                for each in self._services:
                    own = self._joined(each).get(network)
                    holders |= (
                        {each}
                        if own is not None and alias in (each, *own.get("aliases", ()))
                        else set()
                    )
                if holders != {other}:
                    problem = f"gives '{other}' the name '{alias}', which another service has"
                    remedy = "choose another name: here all services on a network share their names"
                    raise self._model.refusal(("services", name, "links"), problem, remedy)

    def _joined(self, name: str) -> dict[str, dict[str, Any]]:
        """Return the project's networks that a service is on, with its settings for each."""
        service = self._services[name]
        if service.get("network_mode"):
            return {}
        return as_map(service.get("networks")) or {"default": {}}

    def _names(self, name: str) -> list[str]:
        """Return the name of each of a service's containers."""
        service, path = self._services[name], ("services", name)
        count = as_text(service.get("scale", 1))
        if not (count.isdecimal() and int(count) <= _MAX_REPLICAS):
            problem = f"has no number of replicas from 0 to {_MAX_REPLICAS:,}"
            raise self._model.refusal(path, problem, "give 'deploy.replicas' or 'scale' one")
        own = as_text(service.get("container_name"))
        if own and int(count) > 1:
            problem, remedy = "cannot name several replicas", "remove it"
            raise self._model.refusal((*path, "container_name"), problem, remedy)
        names = [own or f"{self._model.name}-{name}-{n + 1}" for n in range(int(count))]
        if names and not re.fullmatch(NAME, names[-1], re.ASCII):
            problem = "gives a name that no container can have"
            key = (*path, "container_name") if own else path
            raise self._model.refusal(key, problem, "use letters, digits, '_', '.' and '-'")
        return names

    def _first(self, name: str) -> str:
        """Return the container with which others share a service's network or volumes."""
        if names := self._names(name):
            return names[0]
        problem = "has no replica, though another service shares with it"
        raise self._model.refusal(("services", name), problem, "give it one")

    def _is_awaited(self, name: str, condition: str) -> bool:
        return any(n.get(name, {}).get("condition") == condition for n in self._needs.values())

    def _containers(self, name: str) -> list[ContainerSpec]:
        service, model = dict(self._services[name]), self._model
        if "build" in service and "image" not in service:
            remedy = "build and push it beforehand, and name it under 'image'"
            raise model.refusal(
                ("services", name, "build"), "needs an image, which formup does not build", remedy
            )
        for key in _SHARED:
            if (mode := as_text(service.get(key))).startswith("service:"):
                service[key] = f"container:{self._first(mode.removeprefix('service:'))}"
        network, joins = self._networks(name, service)
        mounted, files = self._files(name)
        spec = {key: service[key] for key in SAME if key in service}
        spec.update(
            environment=service["environment"],
            ports=list(map(options.port, service.get("ports") or ())),
            volumes=[
                *(self._volume(name, each) for each in service.get("volumes") or ()),
                *mounted,
            ],
            volumes_from=list(map(self._source_of_volumes, items(service.get("volumes_from")))),
            options=[*network, *options.of_service(service)],
            one_shot=self._is_awaited(name, "service_completed_successfully"),
        )
        with model.reading("services", name, "deploy", "resources", "reservations", "devices"):
            own_options = options.by_engine(service)
        restarting = (n for n, how in self._needs[name].items() if is_on(how.get("restart")))
        optional = {
            "files": files,
            "required": list(self._required(name)),
            "health_words": options.health_words(service),
            "engine_options": own_options,
            "restart_with": [each for other in restarting for each in self._names(other)],
        }
        extras = {"await_health": self._is_awaited(name, "service_healthy"), "networks": joins}
        extras |= {key: value for key, value in optional.items() if value}
        if service.get("pull_policy") is not None:
            extras["pull_after"] = service["pull_policy"]
        return [
            ContainerSpec(
                each,
                spec,
                lambda key: model.place("services", name, key),
                extras | {"service": f"{model.name} {name} {number}"},
            )
            for number, each in enumerate(self._names(name), 1)
        ]

    def _engine_name(self, user: str, section: str, name: str) -> tuple[str, dict[str, Any]]:
        """Return the container engine's name for a network or a volume, and its settings."""
        declared = as_map(self._model.sections.get(section))
        if name not in declared and (section, name) != ("networks", "default"):
            remedy = suggest(name, declared, f"list it under '{section}' at the top")
            problem = f"names '{name}', which is not among the {section}"
            raise self._model.refusal(("services", user, section), problem, remedy)
        settings = declared.get(name, {})
        external = settings.get("external")
        given = settings.get("name") or (isinstance(external, dict) and external.get("name"))
        return given or (name if _is_external(settings) else f"{self._model.name}_{name}"), settings

    def _networks(self, name: str, service: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
        """Return the options for the first network, and the arguments that join each other one."""
        if mode := service.get("network_mode"):
            # On Docker's own bridge, names come only from links.
            links = (link.partition(":") for link in items(service.get("links")))
            words = [f"--link={self._first(other)}:{alias or other}" for other, _, alias in links]
            return [f"--network={mode}", *(words if mode == "bridge" else ())], []
        joins = []
        for short, own in self._joined(name).items():
            full, settings = self._engine_name(name, "networks", short)
            if not _is_external(settings):
                self.networks[full] = options.of_network(settings)
            linked = (
                a for (net, a), other in self._aliases.items() if (net, other) == (short, name)
            )
            words = [f"--alias={alias}" for alias in (name, *own.get("aliases", ()), *linked)]
            joins.append(
                [*words, *flags_for(own, {"ipv4_address": "--ip", "ipv6_address": "--ip6"}), full]
            )
        *words, first = joins[0]
        words = [word.replace("--alias=", "--network-alias=") for word in words]
        return [f"--network={first}", *words], joins[1:]

    def _volume(self, user: str, given: Any) -> str:
        if isinstance(given, dict):
            if given.get("type") not in ("bind", "volume", None):
                path, remedy = ("services", user, "volumes", "type"), "write bind, volume or tmpfs"
                raise self._model.refusal(path, "is not supported", remedy)
            if not given.get("source") and is_on(given.get("read_only")):
                path = ("services", user, "volumes", "read_only")
                raise self._model.refusal(path, "needs a 'source'", "give one, or remove the key")
            if not given.get("source"):
                return as_text(given["target"])
            bind = given.get("bind") or {}
            flags = ["ro"] if is_on(given.get("read_only")) else []
            flags += items([bind.get("propagation"), bind.get("selinux")])
            flags += ["nocopy"] if is_on((given.get("volume") or {}).get("nocopy")) else []
            given = ":".join(filter(None, [given["source"], given["target"], ",".join(flags)]))
        source, colon, rest = given.partition(":")
        if not colon or source.startswith(("/", ".", "~")):
            return as_text(given)
        full, settings = self._engine_name(user, "volumes", source)
        if settings.get("driver", "local") != "local" or settings.get("driver_opts"):
            key = "driver_opts" if settings.get("driver_opts") else "driver"
            remedy = "create the volume beforehand, and mark it 'external' in place of this key"
            raise self._model.refusal(("volumes", source, key), "is not supported", remedy)
        return f"{full}:{rest}"

    def _required(self, user: str) -> Iterator[str]:
        """Yield the sources of a service's volumes that have to exist, and must not be made."""
        declared = as_map(self._model.sections.get("volumes"))
        for given in self._services[user].get("volumes") or ():
            mount = given if isinstance(given, dict) else {"source": given.partition(":")[0]}
            if _is_external(declared.get(mount.get("source", ""), {})):
                yield self._engine_name(user, "volumes", mount["source"])[0]
            elif not is_on((mount.get("bind") or {}).get("create_host_path", True)):
                yield mount["source"]

    def _source_of_volumes(self, given: str) -> str:
        name, colon, rest = given.partition(":")
        return rest if name == "container" else f"{self._first(name)}{colon}{rest}"

    def _files(self, user: str) -> tuple[list[str], dict[str, str]]:
        """Return a service's secrets and configs: files as volumes, and texts by their paths."""
        mounted, written = [], {}
        for section, name, target, given in self._uses_of_files(user):
            file = self._engine_name(user, section, name)[1]
            if "file" in file:
                # As in Compose, a mounted file keeps its own owner and mode.
                source = file["file"]
                mounted.append(
                    f"{'' if source.startswith(('/', '.', '~')) else './'}{source}:{target}:ro"
                )
                continue
            for key in sorted(given.keys() & {"uid", "gid", "mode"}):
                remedy = "remove it: every user in the container can read the file"
                raise self._model.refusal(
                    ("services", user, section, key), "is not supported", remedy
                )
            if "content" not in file:
                remedy = "give it a 'file', or give its variable in the task's 'inputs'"
                raise self._model.refusal((section, name), "has no content", remedy)
            written[target] = as_text(file["content"])
        return mounted, written

    def _uses_of_files(self, user: str) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
        for section, directory in (("secrets", "/run/secrets/"), ("configs", "/")):
            for given in self._services[user].get(section) or ():
                given = given if isinstance(given, dict) else {"source": given}
                target = as_text(given.get("target", given["source"]))
                target = target if target.startswith("/") else directory + target
                yield section, given["source"], target, given


def _is_external(settings: dict[str, Any]) -> bool:
    return isinstance(settings.get("external"), dict) or is_on(settings.get("external"))
