"""The `containers` action."""

import contextlib
import functools
import glob
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from formup._actions.base import ActionContext, ToolAction, WorkBuilder
from formup._actions.containers import descriptions
from formup._actions.containers.compose import Compose
from formup._actions.containers.compose_variables import read_env
from formup._actions.containers.descriptions import ContainerSpec
from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._model.secrecy import judged_map
from formup._model.values import Value, as_text
from formup._model.work import FileBundle
from formup._source.bundles import pack_path
from formup._source.document import parse
from formup._source.shapes import Fields
from formup._source.tree import Items, Scalar

_PLACEHOLDER = re.compile(r"\.(git)?(keep|ignore)|\.placeholder|\.DS_Store")


def read(given: Scalar | list[tuple[Scalar, Fields | None]], reading: ActionContext) -> ToolAction:
    return _Composed(given, reading) if isinstance(given, Scalar) else _Listed(given, reading)


class ContainersAction(ToolAction):
    hook = "containers"

    def __init__(self, reading: ActionContext, bases: tuple[Path, ...]) -> None:
        self._reading = reading
        self._bases = bases
        self._shipped = functools.cache(self._ship)

    def removal(self) -> dict[str, Any]:
        return {"owner": self._reading.label, "containers": []}

    def _arguments(
        self,
        builder: WorkBuilder,
        real: list[ContainerSpec],
        shown: list[ContainerSpec],
        secrets: set[str],
    ) -> dict[str, Any]:
        """`shown` is `real` as it would be without the secrets."""
        specs = []
        for described, public in zip(real, shown, strict=True):
            name = f"container {described.name}"
            guarded = _judged(public.spec, builder.member.secrecy)
            found = guarded.secrets | secrets
            builder.add_part(name, Value(_text(described.spec), _text(guarded.shown), found))
            try:
                # What runs already shows no more for being left, and a rollback cannot be edited.
                is_mirrored = self._reading.expressions.folder.is_mirrored
                if not (is_mirrored or builder.is_as_applied(name)):
                    descriptions.refuse_secret_arguments(described, public)
                spec = descriptions.for_hook(described)
            except InputError as error:
                for each in error.diagnostics:
                    builder.refuse(each.message, each.place, each.remedy)
                continue
            for volume in spec["volumes"]:
                if shipped := self._shipped(volume["source"]):
                    builder.add_parcel(f"files in {volume['source']}", shipped[0])
                    if descriptions.read_only(volume["rest"]) != volume["rest"]:
                        volume["instead_of"] = volume["source"]
                    volume.update(parcel=shipped[0].digest, source=shipped[1])
                    volume["rest"] = descriptions.read_only(volume["rest"])
            specs.append(spec)
        return {"owner": self._reading.label, "containers": descriptions.in_order(specs)}

    def _ship(self, source: str) -> tuple[FileBundle, str] | None:
        """A relative path that holds something here is the project's. Any other is the node's."""
        folder = self._reading.expressions.folder
        path = folder.locate(source, *self._bases)
        if not source.startswith(".") or not path.exists():
            return None
        holds = (
            any(not _PLACEHOLDER.fullmatch(p.name) for p in path.iterdir())
            if path.is_dir()
            else path.stat().st_size
        )
        return pack_path(path, self._reading.place, folder) if holds else None

    def _note(self, volume: str, place: Place | None) -> None:
        """Files are taken stock of as the task is read, so that a saved plan covers them."""
        source, _, rest = volume.partition(":")
        if self._shipped(source) and descriptions.read_only(rest) != rest:
            self._reading.diagnostics.warn(
                f"{source} comes from the project, so it is mounted read-only",
                place,
                "add ':ro'; for data that the container writes, give a volume or an absolute path",
            )


class _Listed(ContainersAction):
    def __init__(self, entries: list[tuple[Scalar, Fields | None]], reading: ActionContext) -> None:
        super().__init__(reading, tuple(reading.expressions.bases))
        self._entries = [(key, f) for key, f in entries if f is not None and not f.flawed]
        self.expressions = [reading.expressions.value(f.tree) for _, f in self._entries]
        self.holdings = [
            (f"has the container {key.text}", Scalar("", key.place))
            for key, f in self._entries
            if "exec" not in f
        ]
        for _, fields in self._entries:
            volumes = fields.get("volumes")
            for volume in volumes.items if isinstance(volumes, Items) else [volumes]:
                if isinstance(volume, Scalar):
                    self._note(volume.text, volume.place)

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        real, shown, secrets = [], [], set[str]()
        for (key, fields), expression in zip(self._entries, self.expressions, strict=True):
            if value := builder.value(expression, f"container {key.text}"):
                # Where the secrets cannot be told from the rest, it all has to count as one.
                public = value.shown if isinstance(value.shown, dict) else {}
                real.append(ContainerSpec(key.text, value.data, fields.place))
                shown.append(ContainerSpec(key.text, public, fields.place))
                secrets |= value.secrets
        return self._arguments(builder, real, shown, secrets)


class _Composed(ContainersAction):
    def __init__(self, given: Scalar, reading: ActionContext) -> None:
        folder, path = reading.expressions.folder, reading.expressions.locate(given)
        super().__init__(reading, (path.parent,))

        def env_file(name: str, place: Place | None) -> dict[str, str]:
            folder.has_secrets = True
            return read_env(folder.read(folder.locate(name, path.parent), place).text)

        tree = parse(folder.read(path, given.place), reading.diagnostics)
        project = Path(folder.original(path)).parent.name
        self._compose = Compose(tree, project, functools.cache(env_file))
        self._defaults = env_file(".env", None) if (path.parent / ".env").is_file() else {}
        for override in path.parent.glob(f"{glob.escape(path.stem)}.override.y*ml"):
            message = f"{override.name} is not read"
            reading.diagnostics.warn(
                message, given.place, "merge the two with 'docker compose config'"
            )
        with contextlib.suppress(InputError):
            found = self._compose.translate(self._defaults, strict=False)[0]
            if "COMPOSE_PROJECT_NAME" not in reading.inputs:
                self.holdings = [
                    (f"has the container {each.name}", Scalar("", given.place)) for each in found
                ]
            for described in found:
                for volume in described.spec.get("volumes", ()):
                    self._note(volume, described.place("volumes"))

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        inputs = builder.inputs()
        if not builder.knows_all:
            return {}
        defaults = judged_map(self._defaults, builder.member.secrecy)
        try:
            real, networks = self._translate(defaults.data | {n: v.data for n, v in inputs.items()})
            shown, _ = self._translate(defaults.shown | {n: v.shown for n, v in inputs.items()})
        except InputError as error:
            for found in error.diagnostics:
                builder.refuse(found.message, found.place, found.remedy)
            return {}
        builder.add_part("networks", Value.public(networks))
        secrets = {text for value in inputs.values() for text in value.secrets}
        if [each.spec for each in real] != [each.spec for each in shown]:
            secrets |= defaults.secrets
        return self._arguments(builder, real, shown, secrets) | {"networks": networks}

    def _translate(
        self, inputs: Mapping[str, Any]
    ) -> tuple[list[ContainerSpec], dict[str, list[str]]]:
        variables = {name: as_text(data) for name, data in inputs.items() if data is not None}
        return self._compose.translate(self._defaults | variables)


def _judged(spec: Mapping[str, Any], declared: Mapping[str, bool]) -> Value:
    """The variables of a container go by their names, as those of a `.env` do."""
    given = spec.get("environment")
    pairs = (item.partition("=") for item in descriptions.items(given))
    variables = judged_map({name: text for name, _, text in pairs}, declared)
    if not variables.secrets:
        return Value.public(spec)
    shown = variables.shown if isinstance(given, dict) else descriptions.items(variables.shown)
    return Value(spec, {**spec, "environment": shown}, variables.secrets)


def _text(spec: Mapping[str, Any]) -> str:
    return "".join(f"{key}: {as_text(value)}\n" for key, value in spec.items())
