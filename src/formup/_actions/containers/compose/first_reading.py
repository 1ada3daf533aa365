"""How formup's first release read Compose's variables and values, which was not always rightly.

States hold fingerprints of that reading, and definitions that only it accepts. So it tells whether
the files of such a unit are unedited, and lets a rollback go through. It must never change.
"""

import re
from collections.abc import Mapping
from typing import Any

from formup._actions.containers.compose.env_files import Dialect
from formup._actions.containers.compose.variables import Blame
from formup._model.diagnostics import Place, Source
from formup._model.errors import InputError
from formup._model.values import as_text

_VARIABLE = re.compile(
    r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?:(:?)([-+?])((?:[^{}]|\{[^{}]*\})*))?\})"
)
_SETTING = re.compile(
    r"""^[ \t]*(?:export )?([\w.-]+)[ \t]*=[ \t]*(?:'([^']*)'|"((?:[^"\\]|\\.)*)"|(.*))""", re.M
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_SECONDS = {"s": 1, "m": 60, "h": 3600}


class FirstDialect(Dialect):
    """Reads each file of variables by itself, and leaves a variable there that it does not know."""

    def fill(
        self,
        text: str,
        variables: Mapping[str, str],
        place: Place | None,
        blame: Blame | None = None,
    ) -> str:
        """Fill variables into a text. Without a `place`, one that is not set stays as it is."""

        def substitute(match: re.Match[str]) -> str:
            dollar, bare, braced, colon, operator, word = match.groups()
            name = bare or braced
            is_set = name in variables and bool(variables[name] or not colon)
            if dollar:
                return dollar
            if operator == "+" or (operator == "-" and not is_set):
                return self.fill(word, variables, place) if is_set == (operator == "+") else ""
            if is_set or place is None:
                return variables[name] if is_set else match[0]
            return self.gap(f"the variable {name} is not set", "give it a value", place)

        return _VARIABLE.sub(substitute, text)

    def read(self, source: Source, outer: Mapping[str, str], found: dict[str, str]) -> None:
        """Add a file's variables to `found`. Its values see only those above them."""
        own: dict[str, str] = {}
        for name, single, double, bare in (m.groups() for m in _SETTING.finditer(source.text)):
            if double is not None:
                bare = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), double)
            elif bare is not None:
                bare = re.split(r"\s#", bare)[0].strip()
            value = single if single is not None else self.fill(bare or "", own, None)
            own[name] = self._screen(name, value)
        found.update(own)


def normalised(service: dict[str, Any]) -> dict[str, Any]:
    """Return a service with its `stop_grace_period` in seconds, and all else as it is written."""
    for key in sorted(service.keys() & {"deploy", "pull_policy"}):
        raise InputError(f"the first release had no '{key}'")
    spans = re.findall(r"(\d+)([hms])(?!s)", as_text(service.get("stop_grace_period")))
    seconds = sum(int(count) * _SECONDS[unit] for count, unit in spans)
    return service | {"stop_grace_period": seconds if spans else None}
