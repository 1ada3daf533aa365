"""Compose's variables: `${NAME:-default}` in a file, and the files that set them."""

import re
from collections.abc import Mapping

from formup._model.diagnostics import Place
from formup._model.errors import InputError

_VARIABLE = re.compile(
    r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?:(:?)([-+?])((?:[^{}]|\{[^{}]*\})*))?\})"
)
_SETTING = re.compile(
    r"""^[ \t]*(?:export )?([\w.-]+)[ \t]*=[ \t]*(?:'([^']*)'|"((?:[^"\\]|\\.)*)"|(.*))""", re.M
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def interpolate(text: str, variables: Mapping[str, str], place: Place | None) -> str:
    """Fill variables into a text as Compose does.

    One that is not set raises InputError at `place`. Without a place, it stays as it is.
    """

    def substitute(match: re.Match[str]) -> str:
        dollar, bare, braced, colon, operator, word = match.groups()
        name = bare or braced
        is_set = name in variables and bool(variables[name] or not colon)
        if dollar:
            return dollar
        if operator == "+" or (operator == "-" and not is_set):
            return interpolate(word, variables, place) if is_set == (operator == "+") else ""
        if is_set or place is None:
            return variables[name] if is_set else match[0]
        message = f"the variable {name} is not set{f': {word}' if word else ''}"
        raise InputError(message, "give it in the task's 'inputs', or write $$ for a dollar", place)

    return _VARIABLE.sub(substitute, text)


def read_env(text: str) -> dict[str, str]:
    """Return the variables of a `.env` file, in Compose's dialect."""
    found: dict[str, str] = {}
    for name, single, double, bare in (match.groups() for match in _SETTING.finditer(text)):
        if double is not None:
            bare = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), double)
        elif bare is not None:
            bare = re.split(r"\s#", bare)[0].strip()
        found[name] = single if single is not None else interpolate(bare or "", found, None)
    return found
