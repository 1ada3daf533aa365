"""What a task does: the actions that are scripts, and what all actions have in common."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

from formup._clusterfile.expressions import Expression
from formup._model.diagnostics import Diagnostics, Place
from formup._model.values import Value
from formup._model.work import Part, Payload

_LOOKS_TEMPLATED = re.compile(r"\{\{-?\s*(\w+)")
_VARIABLES = ("params", "node", "nodes", "roles", "services", "primary", "inputs", "tasks")
REBOOT_TIMEOUT = 600.0


class Builder(Protocol):
    """Collects the work of one unit."""

    def value(self, expression: Expression, part: str) -> Value | None:
        """None if the value is faulty or not yet known, which is then noted under `part`."""

    def add_part(self, name: str, value: Value) -> None: ...
    def add_parts(self, parts: dict[str, Part]) -> None: ...
    def add_secrets(self, secrets: Collection[str]) -> None: ...
    def add_payloads(self, payloads: Sequence[Payload]) -> None: ...
    def refuse(self, message: str, place: Place, remedy: str) -> None: ...


class TaskAction(Protocol):
    @property
    def hook(self) -> str: ...
    @property
    def expressions(self) -> Sequence[Expression]: ...

    def arguments(self, builder: Builder) -> dict[str, Any]:
        """What the hook gets."""


class ScriptAction:
    expressions = ()

    def __init__(self, hook: str, text: str) -> None:
        self.hook = hook
        self._script = Value.public(text)

    def arguments(self, builder: Builder) -> dict[str, Any]:
        builder.add_part(self.hook, self._script)
        return {"script": self._script.data}


class _Idle:
    hook = "idle"
    expressions = ()

    def arguments(self, builder: Builder) -> dict[str, Any]:
        return {}


IDLE = _Idle()
REBOOT = ScriptAction("reboot", 'PATH="$PATH:/sbin:/usr/sbin"; exec reboot')


def warn_if_templated(
    text: str, locate: Callable[[int], Place], inputs: Collection[str], diagnostics: Diagnostics
) -> None:
    matches = _LOOKS_TEMPLATED.finditer(text)
    if match := next((m for m in matches if m[1] in _VARIABLES or m[1] in inputs), None):
        expression = text[match.start() :].partition("}}")[0].partition("\n")[0] + "}}"
        diagnostics.warn(
            f"a script is not templated, so {expression} stays as it is",
            locate(text.count("\n", 0, match.start()) + 1),
            f'pass it as \'inputs: {{x: "{expression}"}}\' and write "$x" in the script',
        )
