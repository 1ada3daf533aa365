"""What a task does: the actions that are scripts, and what all actions have in common."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from formup._clusterfile.expressions import Expression
from formup._model.diagnostics import Diagnostics, Place
from formup._model.values import Value
from formup._model.work import Part, Payload

_LOOKS_TEMPLATED = re.compile(r"\{\{-?\s*(params|node|nodes|roles|services|primary|inputs|tasks)\b")
REBOOT_TIMEOUT = 600.0


class Builder(Protocol):
    """Collects the work of one unit."""

    def value(self, expression: Expression, part: str) -> Value | None:
        """None if the value is faulty or not yet known, which is then noted under `part`."""

    def add_part(self, name: str, value: Value) -> None: ...
    def add_parts(self, parts: dict[str, Part]) -> None: ...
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


REBOOT = ScriptAction("reboot", 'PATH="$PATH:/sbin:/usr/sbin"; exec reboot')


def warn_if_templated(text: str, locate: Callable[[int], Place], diagnostics: Diagnostics) -> None:
    if match := _LOOKS_TEMPLATED.search(text):
        expression = text[match.start() :].partition("}}")[0].partition("\n")[0] + "}}"
        diagnostics.warn(
            f"a script is not templated, so {expression} stays as it is",
            locate(text.count("\n", 0, match.start()) + 1),
            f'pass it as \'inputs: {{x: "{expression}"}}\' and write "$x" in the script',
        )
