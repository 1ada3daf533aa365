"""The `containers` action."""

import contextlib
import functools
import glob
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from formup._actions.base import ActionContext, Holding, TaskAction, WorkBuilder
from formup._actions.containers import descriptions
from formup._actions.containers.compose import Compose
from formup._actions.containers.compose_variables import read_env
from formup._actions.containers.descriptions import ContainerSpec
from formup._actions.tool import ToolAction
from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._model.secrecy import judged_map
from formup._model.values import Value, as_text
from formup._model.work import FileBundle
from formup._source.bundles import pack_path
from formup._source.common_shapes import PATH
from formup._source.document import parse
from formup._source.shapes import Anything, Either, Fields, Key, MapOf, Record, Text
from formup._source.tree import Scalar, listed

_WithPublic = tuple[ContainerSpec, ContainerSpec]  # a container, and the same without secrets

_PLACEHOLDER = re.compile(r"\.(git)?(keep|ignore)|\.placeholder|\.DS_Store")


# Any of these values may be an expression, so `descriptions.for_hook` checks them once evaluated.
_WORDS = Key(Anything(), "A list of words, or text that is split as a shell would")
CONTAINER = Record(
    {
        "exec": Key(Anything(), "The name of a running container, in which `command` is run"),
        "command": _WORDS,
        "environment": Key(
            Anything(),
            "A map, or a list of `NAME=VALUE`. Only this key may hold a secret: the others go on a"
            " command line.",
        ),
        "image": Key(Anything(), "Pulled if the node lacks it, before anything is taken down"),
        "entrypoint": _WORDS,
        "volumes": Key(
            Anything(), "[Volumes](containers.md#volumes), each as `SOURCE:TARGET[:OPTIONS]`"
        ),
        **dict.fromkeys(
            (
                *("ports", "network", "user", "restart", "working_dir", "hostname", "pid"),
                *("privileged", "labels", "volumes_from"),
            ),
            Key(Anything(), "As for `docker run`"),
        ),
        "options": Key(Anything(), "More arguments for `docker run`, such as `--memory=1g`"),
        "start_order": Key(
            Anything(), "Lower numbers go first, and equal ones as written. 0 by default."
        ),
        "one_shot": Key(Anything(), "Run it to its end, and remove it"),
        "exit_codes": Key(
            Anything(), "Those that count as success for `one_shot` and `exec`. `[0]` by default."
        ),
    },
    {
        "env": "write 'environment'",
        **dict.fromkeys(("net", "network_mode"), "write 'network'"),
        "depends_on": "write 'start_order'",
        "detach": "write 'one_shot: true'",
    },
)


class ContainersAction(ToolAction):
    """Keeps containers running with Podman or Docker, and removes them when the task leaves."""

    key = Key(
        Either(PATH, MapOf("container", Text("a name", descriptions.NAME), CONTAINER)),
        "[Containers](containers.md), listed or from a Compose file",
    )
    hook = "containers"
    leftovers = "containers"

    @classmethod
    def read(cls, given: Any, context: ActionContext) -> TaskAction:
        """Choose the subclass: a path names a Compose file, and a map lists the containers."""
        return _Composed(given, context) if isinstance(given, Scalar) else _Listed(given, context)

    def __init__(self, context: ActionContext, bases: tuple[Path, ...]) -> None:
        self._context = context
        self._bases = bases
        self._shipped = functools.cache(self._ship)

    def removal(self) -> dict[str, Any]:
        """Return an empty list of containers, so that the hook removes all that the task has."""
        return {"owner": self._context.label, "containers": []}

    def _arguments(
        self, builder: WorkBuilder, containers: Iterable[_WithPublic], secrets: set[str]
    ) -> dict[str, Any]:
        """Return the hook's arguments for the containers, and add a fingerprint for each."""
        specs = []
        for described, public in containers:
            name = f"container {described.name}"
            guarded = _judged(public.spec, builder.member.secrecy)
            found = guarded.secrets | secrets
            builder.add_fingerprint(name, Value(_text(described.spec), _text(guarded.shown), found))
            try:
                # What runs already shows no more for being left, and a rollback cannot be edited.
                is_mirrored = self._context.expressions.folder.is_mirrored
                if not (is_mirrored or builder.is_as_applied(name)):
                    descriptions.refuse_secret_arguments(described, public)
                spec = descriptions.for_hook(described)
            except InputError as error:
                builder.refuse(*error.diagnostics)
                continue
            for volume in spec["volumes"]:
                if shipped := self._shipped(volume["source"]):
                    builder.add_bundle(f"files in {volume['source']}", shipped[0])
                    if descriptions.read_only(volume["rest"]) != volume["rest"]:
                        volume["instead_of"] = volume["source"]
                    volume.update(parcel=shipped[0].digest, source=shipped[1])
                    volume["rest"] = descriptions.read_only(volume["rest"])
            specs.append(spec)
        return {"owner": self._context.label, "containers": descriptions.in_order(specs)}

    def _ship(self, source: str) -> tuple[FileBundle, str] | None:
        """Return the bundle for a volume's source and the path in it, if it is to be shipped.

        A relative path that holds something here is the project's. Any other is the node's.
        """
        folder = self._context.expressions.folder
        path = folder.locate(source, *self._bases)
        if not source.startswith(".") or not path.exists():
            return None
        if path.is_dir():
            is_empty = all(_PLACEHOLDER.fullmatch(child.name) for child in path.iterdir())
        else:
            is_empty = path.stat().st_size == 0
        return None if is_empty else pack_path(path, self._context.place, folder)

    def _scan_volume(self, volume: str, place: Place | None) -> None:
        """Scan a volume's files as the task is read, so that a saved plan covers them."""
        source, _, rest = volume.partition(":")
        if self._shipped(source) and descriptions.read_only(rest) != rest:
            self._context.diagnostics.warn(
                f"{source} comes from the project, so it is mounted read-only",
                place,
                "add ':ro'; for data that the container writes, give a volume or an absolute path",
            )


class _Listed(ContainersAction):
    """Takes its containers from a map in the task, whose values may be expressions."""

    def __init__(self, entries: list[tuple[Scalar, Fields | None]], context: ActionContext) -> None:
        super().__init__(context, context.expressions.bases_at(context.place))
        self._entries = [(key, f) for key, f in entries if f is not None and not f.flawed]
        self.expressions = [context.expressions.value(f.tree) for _, f in self._entries]
        self.holdings = [
            Holding(f"has the container {key.text}", key.place)
            for key, f in self._entries
            if "exec" not in f
        ]
        for _, fields in self._entries:
            for volume in listed(fields.get("volumes")):
                if isinstance(volume, Scalar):
                    self._scan_volume(volume.text, volume.place)

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Evaluate each container's description for this node."""
        containers, secrets = [], set[str]()
        for (key, fields), expression in zip(self._entries, self.expressions, strict=True):
            if value := builder.value(expression, f"container {key.text}"):
                # Where the secrets cannot be told from the rest, it all has to count as one.
                public = value.shown if isinstance(value.shown, dict) else {}
                real = ContainerSpec(key.text, value.data, fields.place)
                containers.append((real, replace(real, spec=public)))
                secrets |= value.secrets
        return self._arguments(builder, containers, secrets)


class _Composed(ContainersAction):
    """Takes its containers from a Compose file, whose variables are the task's inputs."""

    def __init__(self, given: Scalar, context: ActionContext) -> None:
        folder, path = context.expressions.folder, context.expressions.locate(given)
        super().__init__(context, (path.parent,))

        def env_file(name: str, place: Place | None) -> dict[str, str]:
            folder.has_secrets = True
            return read_env(folder.read(folder.locate(name, path.parent), place).text)

        tree = parse(folder.read(path, given.place), context.diagnostics)
        project = Path(folder.original(path)).parent.name
        self._compose = Compose(tree, project, functools.cache(env_file))
        self._defaults = env_file(".env", None) if (path.parent / ".env").is_file() else {}
        for override in path.parent.glob(f"{glob.escape(path.stem)}.override.y*ml"):
            message = f"{override.name} is not read"
            context.diagnostics.warn(
                message, given.place, "merge the two with 'docker compose config'"
            )
        with contextlib.suppress(InputError):
            found = self._compose.translate(self._defaults, strict=False)[0]
            if "COMPOSE_PROJECT_NAME" not in context.inputs:
                self.holdings = [
                    Holding(f"has the container {each.name}", given.place) for each in found
                ]
            for described in found:
                for volume in described.spec.get("volumes", ()):
                    self._scan_volume(volume, described.place("volumes"))

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Translate the file with this node's inputs, which must all be known for that."""
        inputs = builder.inputs()
        if not builder.knows_all:
            return {}
        defaults = judged_map(self._defaults, builder.member.secrecy)
        try:
            real, networks = self._translate(defaults.data | {n: v.data for n, v in inputs.items()})
            shown, _ = self._translate(defaults.shown | {n: v.shown for n, v in inputs.items()})
        except InputError as error:
            builder.refuse(*error.diagnostics)
            return {}
        builder.add_fingerprint("networks", Value.public(networks))
        secrets = {text for value in inputs.values() for text in value.secrets}
        if [each.spec for each in real] != [each.spec for each in shown]:
            secrets |= defaults.secrets
        containers = zip(real, shown, strict=True)
        return self._arguments(builder, containers, secrets) | {"networks": networks}

    def _translate(
        self, inputs: Mapping[str, Any]
    ) -> tuple[list[ContainerSpec], dict[str, list[str]]]:
        variables = {name: as_text(data) for name, data in inputs.items() if data is not None}
        return self._compose.translate(self._defaults | variables)


def _judged(spec: Mapping[str, Any], declared: Mapping[str, bool]) -> Value:
    """Find the secrets in a container's variables by their names, as for those of a `.env`."""
    given = spec.get("environment")
    pairs = (item.partition("=") for item in descriptions.items(given))
    variables = judged_map({name: text for name, _, text in pairs}, declared)
    if not variables.secrets:
        return Value.public(spec)
    shown = variables.shown if isinstance(given, dict) else descriptions.items(variables.shown)
    return Value(spec, {**spec, "environment": shown}, variables.secrets)


def _text(spec: Mapping[str, Any]) -> str:
    return "".join(f"{key}: {as_text(value)}\n" for key, value in spec.items())
