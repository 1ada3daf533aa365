"""Documents that are built in code, with every entry traced to the call that made it."""

import datetime
import functools
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import yaml

from formup._model.diagnostics import Place, Source
from formup._model.errors import InputError
from formup._source.text import shown_path
from formup._source.yaml11 import key_of


def caller() -> Place:
    """Return the nearest line of the program, outside formup."""
    frame = _calling_frame()
    return Place(_program(frame.f_code.co_filename), frame.f_lineno)


def _calling_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("formup._"):
        frame = frame.f_back
    return frame


@functools.cache
def _program(name: str) -> Source:
    # Its lines are not quoted: one may hold a secret that formup does not know for one.
    return Source(shown_path(Path(name)) if os.path.exists(name) else name, "", quotable=False)


def mistake(message: str, remedy: str, place: Place | None) -> InputError:
    """Return an error whose text has its place, since a builder raises outside any Stack."""
    error = InputError(message, remedy, place)
    error.args = (str(error.diagnostics[0]),)
    return error


def plain(data: Any, place: Place | None) -> Any:
    """Return a copy of a program's value, as JSON would hold it. Raises InputError."""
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


class TracedMap:
    """A map whose entries each know the line that has added them. Values are data or such maps."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.entries: dict[str, tuple[Place, Any]] = {}

    def put(self, key: str, value: Any, place: Place) -> None:
        """Add an entry. Raises InputError if the key is taken."""
        self.refuse_if_taken(key, place)
        self.entries[_key(key, place)] = (
            place,
            value if isinstance(value, TracedMap) else plain(value, place),
        )

    def refuse_if_taken(self, key: str, place: Place) -> None:
        """Raise InputError, with both places, if the map has this key."""
        if earlier := self.entries.get(_key(key, place)):
            message = f"'{key}' has been given before, at {earlier[0]}"
            raise mistake(message, "remove or rename one of the two", place)

    def section(self, key: str, place: Place) -> "TracedMap":
        """Return the map under a key, which is added if it is not there."""
        if not isinstance(self.entries.get(key, (None, None))[1], TracedMap):
            self.put(key, TracedMap(place), place)
        return self.entries[key][1]  # type: ignore[no-any-return]

    def source(self) -> Source:
        """Return the map as JSON with a line for each entry, which leads back to the program."""
        lines = [(self.place, "{"), *self._lines(), (self.place, "}")]
        return _TracedSource("\n".join(text for _, text in lines), [place for place, _ in lines])

    def _lines(self) -> Iterator[tuple[Place, str]]:
        for index, (key, (place, value)) in enumerate(self.entries.items()):
            head = f"{', ' if index else '  '}{json.dumps(key)}: "
            if isinstance(value, TracedMap):
                yield from [(place, f"{head}{{"), *value._lines(), (place, "  }")]
            else:
                yield place, head + json.dumps(value)


class _TracedSource(Source):
    """A text whose places are those of the calls that have made its lines."""

    def __init__(self, text: str, origins: list[Place]) -> None:
        super().__init__(origins[0].source.name, text, quotable=False)
        self._origins = origins

    def place(self, line: int, column: int = 0) -> Place:
        """Return the place of the call that has made this line."""
        return self._origins[min(line, len(self._origins)) - 1]


class BuiltDocument:
    """What a program builds and gives in place of a file: a Cluster or a Template."""

    def __init__(self, name: str | None, folder: str | os.PathLike[str] | None) -> None:
        self.name = name
        self._map = TracedMap(caller())
        self._removed: list[str] = []  # The program has named these tasks, so they may end.
        if folder is None:
            program = _calling_frame().f_code.co_filename
            folder = Path(program).parent if os.path.isfile(program) else Path()
        self._path = Path(os.path.abspath(folder), f"{type(self).__name__.lower()}.built")

    def export(self) -> str:
        """Return the document as YAML, for `formup -f`."""
        data = json.loads(self._map.source().text)
        return yaml.safe_dump(data, sort_keys=False, allow_unicode=True)

    def _default_nodes(self) -> "BuiltDocument | None":
        return None
