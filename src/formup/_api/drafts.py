"""Documents that are built in code, with every entry traced to the call that made it."""

import datetime
import functools
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from formup._model.diagnostics import Place, Source
from formup._model.errors import InputError
from formup._source.text import shown_path
from formup._source.yaml11 import key_of


def caller() -> Place:
    """The nearest line of the program, outside formup."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("formup._"):
        frame = frame.f_back
    return Place(_program(frame.f_code.co_filename), frame.f_lineno)


@functools.cache
def _program(name: str) -> Source:
    # Its lines are not quoted: one may hold a secret that formup does not know for one.
    return Source(shown_path(Path(name)) if os.path.exists(name) else name, "", quotable=False)


def mistake(message: str, remedy: str, place: Place | None) -> InputError:
    error = InputError(message, remedy, place)
    error.args = (str(error.diagnostics[0]),)
    return error


def plain(data: Any, place: Place | None) -> Any:
    """A copy, as JSON would hold it."""
    if isinstance(data, Mapping):
        return {_key(key, place): plain(item, place) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [plain(item, place) for item in data]
    if isinstance(data, os.PathLike):
        return os.fspath(data)
    if isinstance(data, datetime.timedelta):
        return data.total_seconds()
    if isinstance(data, str | int | None) or (isinstance(data, float) and math.isfinite(data)):
        return data
    remedy = "give text, a finite number, a boolean, None, a path, or lists and dicts of these"
    raise mistake(f"formup cannot take this {type(data).__name__} as a value", remedy, place)


def _key(key: Any, place: Place | None) -> str:
    return key_of(plain(key, place))


class Draft:
    """A map. Its values are plain data or further drafts."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.entries: dict[str, tuple[Place, Any]] = {}

    def put(self, key: str, value: Any, place: Place) -> None:
        self.refuse_if_taken(key, place)
        self.entries[_key(key, place)] = (
            place,
            value if isinstance(value, Draft) else plain(value, place),
        )

    def refuse_if_taken(self, key: str, place: Place) -> None:
        if earlier := self.entries.get(_key(key, place)):
            message = f"'{key}' has been given before, at {earlier[0]}"
            raise mistake(message, "remove or rename one of the two", place)

    def section(self, key: str, place: Place) -> "Draft":
        if not isinstance(self.entries.get(key, (None, None))[1], Draft):
            self.put(key, Draft(place), place)
        return self.entries[key][1]  # type: ignore[no-any-return]

    def source(self) -> Source:
        """As JSON, with a line for each entry."""
        lines = [(self.place, "{"), *self._lines(), (self.place, "}")]
        return _Traced("\n".join(text for _, text in lines), [place for place, _ in lines])

    def _lines(self) -> Iterator[tuple[Place, str]]:
        for index, (key, (place, value)) in enumerate(self.entries.items()):
            head = f"{', ' if index else '  '}{json.dumps(key)}: "
            if isinstance(value, Draft):
                yield from [(place, f"{head}{{"), *value._lines(), (place, "  }")]
            else:
                yield place, head + json.dumps(value)


class _Traced(Source):
    def __init__(self, text: str, origins: list[Place]) -> None:
        super().__init__(origins[0].source.name, text, quotable=False)
        self._origins = origins

    def place(self, line: int, column: int = 0) -> Place:
        return self._origins[min(line, len(self._origins)) - 1]


class Built:
    """What a program gives in place of a file."""

    def __init__(self, name: str | None, folder: str | os.PathLike[str] | None) -> None:
        self.name = name
        self._draft = Draft(caller())
        self._removed: list[str] = []  # The program has named these tasks, so they may end.
        if folder is None:
            program = self._draft.place.source.name
            folder = Path(program).parent if os.path.isfile(program) else Path()
        self._path = Path(os.path.abspath(folder), f"{type(self).__name__.lower()}.built")

    def export(self) -> str:
        """As YAML, for `formup -f`."""
        data = json.loads(self._draft.source().text)
        return yaml.safe_dump(data, sort_keys=False, allow_unicode=True)

    def _default_nodes(self) -> "Built | None":
        return None
