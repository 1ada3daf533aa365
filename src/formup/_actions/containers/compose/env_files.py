"""The files that set variables: `.env`, and those that a service names under `env_file`."""

import functools
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import cast

from formup._actions.containers.compose.variables import Interpolator
from formup._model.diagnostics import Place, Source
from formup._model.errors import InputError
from formup._model.secrecy import names_a_secret

_BLANK = r"[\t\v\f\r \x85\xa0]"
_BETWEEN = re.compile(r"(?:\s+|#.*)*+")
_KEY = re.compile(rf"(?:export(?=\s){_BLANK}*)?((?:[\w.\[\]-]|{_BLANK})*+)([=:\n]|\Z){_BLANK}*")
_QUOTED = {q: re.compile(rf"{q}((?:[^{q}\\]|\\.)*+){q}", re.DOTALL) for q in "'\""}
_ESCAPE = re.compile(r'\\(?:([abfnrtv$"\\])|0([0-9]{0,3}))')
_ESCAPED = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}

Screen = Callable[[str, str], str]  # gets a variable's name and value, and may mask the value


class Dialect(Interpolator):
    """Compose's way to read variables. Each one that a file sets passes through `screen`."""

    def __init__(self, screen: Screen = lambda _, value: value) -> None:
        super().__init__()
        self._screen = screen

    def read(self, source: Source, outer: Mapping[str, str], found: dict[str, str]) -> None:
        """Add a file's variables to `found`. Its values see those of `outer` first."""
        known = ChainMap(cast("MutableMapping[str, str]", outer), found)
        for name, text, is_literal, place in _settings(source):
            if text is None:
                found.update({name: outer[name]} if name in outer else {})
                continue
            if not is_literal:
                text = self.fill(text, known, place, functools.partial(_blame, name))
            found[name] = self._screen(name, text)

    def read_raw(self, source: Source, outer: Mapping[str, str], found: dict[str, str]) -> None:
        """Add the variables of a file with `format: raw`, whose values are taken as they are."""
        for line in map(str.lstrip, source.text.split("\n")):
            name, equals, value = line.partition("=")
            if name and not name.startswith("#") and (equals or name in outer):
                found[name] = self._screen(name, value) if equals else outer[name]


def _blame(setting: str, variable: str, is_braced: bool) -> str:
    """Name a variable, unless it may well be the rest of a password that has a dollar in it."""
    if names_a_secret(setting) and not is_braced:
        return f"the variable after a $ in {setting}"
    return f"the variable {variable}"


def _settings(source: Source) -> Iterator[tuple[str, str | None, bool, Place]]:
    """Yield each name, its text if it has one, whether that is literal, and its place."""
    text, position, line = source.text, 0, 1
    unquotable = Source(source.name, text, quotable=False)
    start = 0
    while (position := _skipped(text, position)) < len(text):
        line, start = line + text.count("\n", start, position), position
        place = Place(unquotable, line)
        key = _KEY.match(text, position)
        if not key or " " in key[1].rstrip():
            remedy = "write NAME=VALUE, with quotes around a value of several lines"
            raise InputError("this line does not set a variable", remedy, place)
        name, position = key[1].rstrip(), key.end()
        if key[2] in ("\n", ""):
            value, is_literal = None, True
        elif (quote := text[position : position + 1]) in _QUOTED:
            if not (quoted := _QUOTED[quote].match(text, position)):
                raise InputError("the quote that opens here is not closed", "close it", place)
            value, is_literal, position = _unquoted(quoted[1], quote), quote == "'", quoted.end()
        else:
            end = text.find("\n", position)
            rest = text[position : len(text) if end < 0 else end]
            value, is_literal = rest.partition(" #")[0].rstrip(), False
            position += len(rest)
        if name:
            yield name, value, is_literal, place


def _skipped(text: str, position: int) -> int:
    """Return where the next setting starts, after any blanks and comments."""
    between = _BETWEEN.match(text, position)
    return between.end() if between else position


def _unquoted(text: str, quote: str) -> str:
    text = re.sub(r"(?s)\\(.)", lambda pair: quote if pair[1] == quote else pair[0], text)
    return text if quote == "'" else _ESCAPE.sub(_unescaped, text)


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1]:
        return _ESCAPED[escape[1]]
    # Compose drops the zero even where no valid octal number follows it.
    return chr(int(escape[2], 8)) if re.fullmatch("[0-3][0-7]{2}", escape[2]) else f"\\{escape[2]}"
