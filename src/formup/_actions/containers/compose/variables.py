"""Compose's `${NAME:-default}`.

A variable that is not set is a mistake only if its value reaches a container. So it leaves a gap
in the text, which goes wherever that text goes, and is reported once the result is known.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from formup._model.diagnostics import Diagnostic, Place
from formup._model.errors import InputError

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_USE = re.compile(rf"\$(?:(\$)|({_NAME})|\{{(?:({_NAME})(?:(:?)([-+?])(.*))?\}})?)")
# In looking for the closing brace, Compose passes over the character after an opening one.
_BRACE = re.compile(r"\{.?|\}")
_GAP = re.compile("\0gap ([0-9]+)\0")
_GIVE_IT = "give it in the task's 'inputs', or write $$ for a dollar"
_MAX_DEPTH = 32
_MAX_CHARACTERS = 1 << 20

Blame = Callable[[str, bool], str]  # names a variable for a message, given whether it has braces


class GapError(InputError):
    """A value is needed, and a variable in it is not set or is written wrongly."""


def _by_name(name: str, _is_braced: bool) -> str:
    return f"the variable {name}"


class Interpolator:
    """Fills variables into texts, and knows the reason for each gap that it has left."""

    def __init__(self) -> None:
        self._reasons: list[Diagnostic] = []

    def gap(self, message: str, remedy: str, place: Place | None) -> str:
        """Return the text that stands for a value which cannot be had."""
        self._reasons.append(Diagnostic(message, place, remedy))
        return f"\0gap {len(self._reasons) - 1}\0"

    def fill(
        self, text: str, variables: Mapping[str, str], place: Place, blame: Blame = _by_name
    ) -> str:
        """Return a text with its variables filled in, as Compose does it."""

        def filled(text: str, depth: int) -> str:
            pieces, position, size = [], 0, 0
            while found := _USE.search(text, position):
                use = _USE.match(text, found.start(), _end_of(found)) or found
                pieces += [text[position : use.start()], value_of(use, depth)]
                position, size = use.end(), size + len(pieces[-1])
                if depth > _MAX_DEPTH or size > _MAX_CHARACTERS:
                    message = "the variables here are nested too deeply, or make too long a text"
                    raise InputError(message, "simplify them", place)
            return "".join([*pieces, text[position:]])

        def value_of(use: re.Match[str], depth: int) -> str:
            dollar, bare, braced, colon, operator, word = use.groups()
            if dollar or depth > _MAX_DEPTH:
                return "$"
            if not (name := bare or braced):
                remedy = "write ${NAME} or ${NAME:-default}, or $$ for a dollar"
                return self.gap("this '${' does not begin a variable", remedy, place)
            value = variables.get(name, "")
            is_set = name in variables and bool(value or not colon)
            if colon and _GAP.search(value):
                return value  # Nobody can tell whether it is empty.
            if (operator == "+" and is_set) or (operator == "-" and not is_set):
                return filled(word, depth + 1)
            if is_set or operator == "+":
                return value
            message = f"{blame(name, bool(braced))} is not set{f': {word}' if word else ''}"
            return self.gap(message, _GIVE_IT, place)

        return filled(text, 0)

    def refuse_gaps(self, data: Any) -> None:
        """Raise GapError with the reason for each gap in plain data, if it has any."""
        numbers = sorted({int(n) for text in _texts(data) for n in _GAP.findall(text)})
        if reasons := [self._reasons[n] for n in numbers if n < len(self._reasons)]:
            raise GapError.of(list(dict.fromkeys(reasons)))


def has_gap(text: str) -> bool:
    """Return whether a variable in a text could not be filled in."""
    return bool(_GAP.search(text))


def _end_of(use: re.Match[str]) -> int:
    """Return where a use ends. Its match has run on to the last closing brace of the line."""
    depth = 0
    for brace in _BRACE.finditer(use.string, *use.span()):
        depth += -1 if brace[0] == "}" else 1
        if not depth:
            return brace.end()
    return use.end()


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in (*data, *data.values()) if isinstance(data, dict) else data:
            yield from _texts(item)
