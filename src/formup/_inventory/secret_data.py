"""Reads `secret_data`, which declares of single data whether they are secret."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from formup._model.diagnostics import Diagnostics
from formup._source.shapes import Fields


def declared_secrecy(
    fields: Fields, data: Iterable[Mapping[str, Any]], diagnostics: Diagnostics
) -> dict[str, bool]:
    """Return the declarations by path, and refuse one that seems to be misspelt.

    A path that no node has is no mistake in itself: another inventory or a `.env` may have it.
    """
    entries = [(key, flag) for key, flag in fields.get("secret_data", ()) if flag is not None]
    declared = {key.text: flag for key, flag in entries}
    paths = {path for each in data for path in _paths(each, "")} if declared else set()
    for key, _ in entries:
        if key.text not in paths and (meant := _meant(key.text, paths - declared.keys())):
            remedy = f"did you mean '{meant}'? If not, list that too"
            diagnostics.error(f"no node has the datum '{key.text}'", key.place, remedy)
    return declared


def _paths(data: Any, prefix: str) -> Iterator[str]:
    if isinstance(data, dict):
        for key, item in data.items():
            yield prefix + key
            yield from _paths(item, f"{prefix}{key}.")
    elif isinstance(data, list):
        for item in data:
            yield from _paths(item, prefix)


def _meant(word: str, paths: set[str]) -> str | None:
    import difflib

    deeper = sorted(path for path in paths if path.endswith(f".{word}"))
    return next(iter(deeper or difflib.get_close_matches(word, paths, 1, 0.85)), None)
