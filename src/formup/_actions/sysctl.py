"""The `sysctl` action."""

from collections.abc import Iterator
from typing import Any

from formup._actions.base import Holding
from formup._actions.declared import DeclaredAction, Settings
from formup._model.diagnostics import Diagnostics
from formup._source.shapes import Key, ListOf, MapOf, Templated, Text
from formup._source.tree import Scalar

_NAME = Text("a name such as net.core.somaxconn", r"(?=.{1,200}$)\w[\w-]*(?:[./]\w[\w@:-]*)+")
_VALUE = Text("a value on one line", r"[^\n\r]*")
_SWAPPED = str.maketrans("./", "/.")
_BOOLEANS = {"true": "1", "false": "0"}


class SysctlAction(DeclaredAction):
    """Sets the kernel's parameters, now and after every boot."""

    shape = MapOf("kernel parameter", _NAME, ListOf(_VALUE))
    key = Key(Templated(shape), "[Kernel parameters](actions.md#sysctl-and-modules) to set")
    hook = "sysctl"

    def settings(self, given: Any, diagnostics: Diagnostics) -> Settings:
        """Return pairs of a name and a value, in their order: one may reset another."""
        for name, words in given:
            if words == []:
                diagnostics.error(f"{name.text} has no value", name.place, "give it one")
        return {"values": [[_dotted(name), _text(words)] for name, words in given if words]}

    def describe(self, settings: Settings) -> Iterator[str]:
        """Yield the lines as sysctl.conf has them."""
        yield from (f"{name} = {value}" for name, value in settings["values"])

    def holds(self, given: Any) -> Iterator[Holding]:
        """Yield each parameter, which another task may only set to the same value."""
        for name, words in given:
            yield Holding(f"sets {_dotted(name)}", name.place, value=_text(words or []))


def _dotted(name: Scalar) -> str:
    """Return a name with dots. By sysctl.d(5), a slash in it then stands for a dot in the path."""
    has_slashes = "/" in name.text.partition(".")[0]
    return name.text.translate(_SWAPPED) if has_slashes else name.text


def _text(words: list[Scalar]) -> str:
    text = " ".join(word.text.strip() for word in words)
    return _BOOLEANS.get(text.lower(), text)
