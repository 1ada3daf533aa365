"""Docker or Podman, through the commands that both have."""

import json
import posixpath
import time

from formup._runner.context import Context, Failure
from formup._runner.hooks import tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterable, List, Optional, Set, Tuple

    Map = Dict[str, Any]

_HEALTH_PATIENCE = 300
_ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386"}


class ContainerEngine:
    """The node's Docker or Podman."""

    def __init__(self, context: Context, remembered: "Optional[str]") -> None:
        """Choose the engine.

        The `remembered` one is kept even if its daemon is down, or the other would start everything
        a second time.
        """
        self._context = context
        named = context.variable("CONTAINER_ENGINE") or remembered
        names = [named] if named else ["docker", "podman"]
        found = [(name, tool.locate(context, name)) for name in names]
        installed = [(name, path) for name, path in found if path]
        if not installed:
            raise tool.missing(context, " or ".join(names), named or "docker or podman")
        for name, program in installed:
            self.name, self._program = name, program
            if len(installed) == 1 or not self.try_command("ps")[0]:
                break
        self._is_podman = True if self.name == "podman" else None

    @property
    def is_podman(self) -> bool:
        """Whether it is Podman, which may also be installed under the name `docker`."""
        if self._is_podman is None:
            self._is_podman = "podman" in self.try_command("--version")[1].lower()
        return self._is_podman

    def try_command(self, *words: str, env: "Optional[Dict[str, str]]" = None) -> "Tuple[int, str]":
        """Run a command. Return its exit code, with its output or, if it fails, its errors."""
        streams = {False: bytearray(), True: bytearray()}
        code = self.run(words, env, lambda data, is_error: streams[is_error].extend(data))
        return code, streams[bool(code)].decode("utf-8", "replace")

    def run(self, words: "Iterable[str]", env: "Optional[Dict[str, str]]", sink: "Any") -> int:
        """Run a command with its output going to `sink`, and return its exit code."""
        argv = [self._program] + [word.encode() for word in words]
        more = {name.encode(): value.encode() for name, value in (env or {}).items()}
        return self._context.execute(argv, more, sink, apart=True)

    def command(self, purpose: str, *words: str, env: "Optional[Dict[str, str]]" = None) -> str:
        """Run a command and return its output. Raises Failure, which names the `purpose`."""
        code, text = self.try_command(*words, env=env)
        if code:
            self._context.show(text.encode(), True)
            last = [line for line in text.strip().splitlines() if "--help'" not in line][-1:]
            why = tool.one_line("".join(last))
            raise Failure("%s cannot %s: %s" % (self.name, purpose, why), code)
        return text

    def containers(self, labels: "Map", names: "List[str]") -> "Dict[str, Map]":
        """Return, by name, the containers that have all these labels or one of these names."""
        listing = ("ps", "--all", "--no-trunc", "--format", "{{.ID}} {{.Names}}")
        ids = set(self.command("list containers", *listing, *filters(labels)).split()[::2])
        for line in self.command("list containers", *listing).splitlines():
            identity, _, aliases = line.partition(" ")
            if set(aliases.split(",")) & set(names):
                ids.add(identity)
        return {found["Name"].lstrip("/"): found for found in self.inspect(*sorted(ids))}

    def inspect(self, *containers: str) -> "List[Map]":
        """Return the engine's description of each container."""
        if not containers:
            return []
        return list(json.loads(self.command("inspect", "container", "inspect", *containers)))

    def image(self, name: str, platform: str = "") -> str:
        """Return an image's id, or "" if the node lacks it or has it for another `platform`."""
        template = "{{.Id}} {{.Os}} {{.Architecture}}"
        code, text = self.try_command("image", "inspect", "--format", template, name)
        identity, *found = text.split() or [""]
        wanted = [_ARCHITECTURES.get(part, part) for part in platform.split("/")[:2] if part]
        return "" if code or not set(wanted) <= set(found) else identity.rpartition(":")[2]

    def pull(self, name: str, platform: str) -> str:
        """Pull an image, and return its id. Raises Failure."""
        self.command(
            "pull " + name, "pull", *(["--platform=" + platform] if platform else []), name
        )
        identity = self.image(name, platform)
        if not identity:
            raise Failure("%s has pulled %s, but not for %s" % (self.name, name, platform or "use"))
        return identity

    def volumes(self) -> "List[str]":
        """Return the names of the node's volumes."""
        return self.command("list volumes", "volume", "ls", "--quiet").split()

    def volumes_of_image(self, name: str) -> "Set[str]":
        """Return the paths at which an image asks for volumes."""
        (found,) = json.loads(self.command("inspect " + name, "image", "inspect", name))
        return set(map(posixpath.normpath, (found.get("Config") or {}).get("Volumes") or ()))

    def remove(self, container: "Map") -> None:
        """Stop a container and remove it."""
        purpose = "remove " + container["Name"].lstrip("/")
        self.try_command("stop", container["Id"])
        self.command(purpose, "rm", "--force", container["Id"])

    def await_health(self, name: str) -> None:
        """Wait until a container is healthy. Raises Failure if it cannot be, or is not in time."""
        deadline = time.monotonic() + _HEALTH_PATIENCE
        while True:
            if self.is_podman:  # Without systemd, nothing else runs the check.
                self.try_command("healthcheck", "run", name)
            (found,) = self.inspect(name)
            state, health = found["State"], health_of(found)
            if health == "healthy":
                return
            if not health or not state["Running"] or time.monotonic() > deadline:
                raise Failure("container '%s' is %s" % (name, health or "without a health check"))
            time.sleep(0.5)


def filters(labels: "Map") -> "List[str]":
    """Return the options that select whatever has all these labels."""
    return ["--filter=label=%s=%s" % pair for pair in sorted(labels.items())]


def label_of(container: "Map", name: str) -> str:
    """Return a label in the engine's description of a container, or ""."""
    return str((container["Config"].get("Labels") or {}).get(name, ""))


def health_of(container: "Map") -> str:
    """Return a word such as `healthy`, or "" for a container that has no health check."""
    state = container["State"]
    return str((state.get("Health") or state.get("Healthcheck") or {}).get("Status") or "")


def repository(image: str) -> str:
    """Return the last part of an image's name, without its tag or digest."""
    return image.partition("@")[0].rpartition("/")[2].partition(":")[0]
