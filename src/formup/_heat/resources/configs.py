"""The resources that hold what a deployment runs."""

import os
from collections.abc import Collection
from typing import Any, ClassVar, cast

import yaml

from formup._heat.evaluation import Evaluation, ResolvedConfig
from formup._heat.language.properties import Kind, Property
from formup._heat.language.unknown import known
from formup._heat.resources.base import HeatResource, follow_path

UNGROUPED = "Heat::Ungrouped"
ACTIONS = Property(
    "list",
    ["CREATE", "UPDATE"],
    item=Property("string", choices=("CREATE", "UPDATE", "DELETE", "SUSPEND", "RESUME")),
)
_KINDS: dict[str, Kind] = {
    "String": "string",
    "Number": "number",
    "CommaDelimitedList": "list",
    "Json": "map",
    "Boolean": "boolean",
}
_TYPE = Property("string", "String", choices=tuple(_KINDS))
_NAMED = {"name": Property("string", required=True), "description": Property("string")}
_INPUT = {
    "type": _TYPE,
    "default": Property("any"),
    "replace_on_change": Property("boolean", False),
}
_OUTPUT = {"type": _TYPE, "error_output": Property("boolean", False)}
_COMMON = {
    "options": Property("map"),
    "inputs": Property("list", item=Property("map", fields=_NAMED | _INPUT)),
    "outputs": Property("list", item=Property("map", fields=_NAMED | _OUTPUT)),
}
_GROUP = {"group": Property("string", UNGROUPED)}
_ENTRY = {
    "tool": Property("string", required=True),
    "config": Property("string"),
    "actions": Property("list", ACTIONS.default, item=Property("string"), least=1),
}
_PART = {
    "config": Property("string", required=True),
    "filename": Property("string"),
    "type": Property("string", "text", choices=("text", "multipart")),
    "subtype": Property("string"),
}


class SoftwareConfig(HeatResource):
    """`OS::Heat::SoftwareConfig`: a script or other text, with its group, inputs and outputs."""

    PROPERTIES = {**_GROUP, "config": Property("string"), **_COMMON}
    ATTRIBUTES: ClassVar[tuple[str, ...]] = ("config",)

    def validate(self, evaluation: Evaluation) -> None:
        """Check the config by resolving it."""
        self.reference(evaluation)

    def reference(self, evaluation: Evaluation) -> Any:
        """Return the config's id, under which deployments find it in the context."""
        return evaluation.memoized((self, "id"), lambda: self._register(evaluation))

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        """Return the config's content, which is its only attribute."""
        return self._content(self.properties(evaluation))[1]

    def _register(self, evaluation: Evaluation) -> str:
        """Resolve the config, and return its id. Any edit gives a new one, as in Heat."""
        context, given = self.context, known(self.properties(evaluation))
        is_keyed = context.secrets.is_declared(context.secrets.value(given))
        origin = " ".join([self.path, *context.generations.of(self.path)])
        identity = context.identifier(origin, context.digest(given, keyed=is_keyed))
        context.configs[identity] = ResolvedConfig(
            origin,
            f"{self.definition.owner.name}-{self.definition.name}-{self.id[:8]}",
            *self._content(given),
            given.get("options") or {},
            [self._with_typed_default(each) for each in given.get("inputs") or ()],
            given.get("outputs") or [],
        )
        return identity

    def _content(self, given: dict[str, Any]) -> tuple[str, Any]:
        """Return the config's group and its content, from its properties."""
        return given["group"], given["config"]

    def _with_typed_default(self, given: dict[str, Any]) -> dict[str, Any]:
        kind, default = _KINDS[given["type"]], given["default"]
        if default in (None, "") or (kind == "map" and isinstance(default, str | list)):
            return given
        if kind == "list" and isinstance(default, str):
            default = default.split(",")
        key = f"inputs.{given['name']}.default"
        return given | {"default": self.checked({key: Property(kind)}, {key: default})[key]}


class StructuredConfig(SoftwareConfig):
    """`OS::Heat::StructuredConfig`: a config whose content is a map."""

    PROPERTIES = {**SoftwareConfig.PROPERTIES, "config": Property("map")}


class SoftwareComponent(SoftwareConfig):
    """`OS::Heat::SoftwareComponent`: a config and a tool for each action of a deployment."""

    PROPERTIES = {
        "configs": Property("list", required=True, least=1, item=Property("map", fields=_ENTRY)),
        **_COMMON,
    }
    ATTRIBUTES = ("config", "configs")

    def attribute_names(self, evaluation: Evaluation) -> Collection[str]:
        """Return only `config`, as Heat does, although that is null."""
        return ("config",)

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        """Return the property of this name: the list `configs`, or else null."""
        self.require(name, (*self.ATTRIBUTES, "show"))
        return follow_path(self.properties(evaluation), [name, *path])

    def _content(self, given: dict[str, Any]) -> tuple[str, Any]:
        actions = [action for entry in given["configs"] for action in entry["actions"]]
        for action in actions:
            if actions.count(action) > 1:
                raise self.error(f"two configs are for {action}", "keep one", "configs")
        return "component", {"configs": given["configs"]}


class CloudConfig(SoftwareConfig):
    """`OS::Heat::CloudConfig`: a map, written out as cloud-init's YAML."""

    PROPERTIES = {"cloud_config": Property("map")}

    def _content(self, given: dict[str, Any]) -> tuple[str, Any]:
        dumper: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)

        class Plain(dumper):  # type: ignore[misc]
            def ignore_aliases(self, data: object) -> bool:
                return True

        return UNGROUPED, f"#cloud-config\n{yaml.dump(known(given['cloud_config']), Dumper=Plain)}"


class MultipartMime(SoftwareConfig):
    """`OS::Heat::MultipartMime`: texts and other configs, joined into one MIME message."""

    PROPERTIES = {**_GROUP, "parts": Property("list", [], item=Property("map", fields=_PART))}

    def _content(self, given: dict[str, Any]) -> tuple[str, Any]:
        from email import message_from_string
        from email.message import Message
        from email.mime.multipart import MIMEMultipart
        from email.mime.text import MIMEText

        pieces: list[tuple[Any, Any, Any]] = []
        for part in known(given["parts"]):
            config = self.context.configs.get(part["config"])
            text = str(config.config or "") if config else part["config"]
            if part["type"] == "text":
                pieces.append((text, part["subtype"], part["filename"]))
            elif (inner := message_from_string(text)).is_multipart():
                for sub in cast(list[Message], inner.get_payload()):
                    pieces.append(
                        (sub.get_payload(), sub.get_content_subtype(), sub.get_filename())
                    )
        # A random boundary would make it differ at every run.
        number = int(self.id.replace("-", ""), 16) % 10**19
        message = MIMEMultipart(boundary=f"{'=' * 15}{number:019}==")
        for text, subtype, filename in pieces:
            kind = subtype or (filename and os.path.splitext(filename)[0]) or "plain"
            piece = MIMEText(text, kind, "us-ascii" if text.isascii() else "utf-8")
            if filename:
                piece.add_header("Content-Disposition", "attachment", filename=filename)
            message.attach(piece)
        return given["group"], message.as_string()
