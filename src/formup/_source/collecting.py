"""Turns an error that ends one part of a file into diagnostics, so that the rest is read too."""

import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from formup._model.diagnostics import Diagnostics, Place
from formup._model.errors import InputError


@contextlib.contextmanager
def collecting(
    diagnostics: Diagnostics, at: Place | None = None, prefix: str = ""
) -> Iterator[None]:
    """Report an InputError that the block raises, and go on after the block.

    A diagnostic without a place of its own is put `at` this one. `prefix` starts each message.
    """
    try:
        yield
    except InputError as error:
        for each in error.diagnostics:
            diagnostics.add(replace(each, message=prefix + each.message, place=each.place or at))
