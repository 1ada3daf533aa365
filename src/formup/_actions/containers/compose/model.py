"""A Compose project as plain data, once its files are joined and its variables filled in."""

import contextlib
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from formup._actions.containers.compose.merge import Path
from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._model.values import as_boolean, as_text


class Model(Struct):
    """The project's data, and where each key was given last."""

    places: dict[Path, Place]  # the empty path has the first file's place
    name: str = ""
    is_named: bool = False  # its files or its variables give it that name
    sections: dict[str, Any] = {}  # the keys at the top. `services` has only those that are active.

    def place(self, *path: str) -> Place:
        """Return the place of a key, or else of the nearest one above it."""
        return self.places.get(path) or self.place(*path[:-1])

    def refusal(self, path: Path, problem: str, remedy: str) -> InputError:
        """Return the error for a key, which it names by its whole path."""
        return InputError(f"Compose's '{'.'.join(path)}' {problem}", remedy, self.place(*path))

    @contextlib.contextmanager
    def reading(self, *path: str) -> Iterator[None]:
        """Blame a key for the errors that a value of the wrong form causes in the block."""
        try:
            yield
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            problem, remedy = (
                "lacks a part, or has the wrong form",
                "'docker compose config' tells how",
            )
            if path:
                raise self.refusal(path, problem, remedy) from None
            raise InputError(f"a key of this project {problem}", remedy, self.place()) from None


def is_on(given: Any) -> bool:
    """Return whether a value is true, also where a variable has made it text."""
    return bool(as_boolean(as_text(given)))


def as_map(given: Any) -> dict[str, dict[str, Any]]:
    """Return settings by name. Compose takes a list of names wherever it takes such a map."""
    pairs = given.items() if isinstance(given, dict) else ((name, None) for name in given or ())
    return {name: settings or {} for name, settings in pairs}
