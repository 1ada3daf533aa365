"""Passes on the mistakes in a template: gives them their place, and collects them."""

import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from formup._model.diagnostics import Diagnostics, Place
from formup._model.errors import InputError


def placed(error: InputError, place: Place | None, prefix: str = "") -> InputError:
    """Return the error at this place, with a prefix that says what it is about."""
    return InputError.of([replace(error.diagnostics[0], message=f"{prefix}{error}", place=place)])


@contextlib.contextmanager
def reporting(diagnostics: Diagnostics) -> Iterator[None]:
    """Add an InputError from the block to the diagnostics, and go on after the block."""
    try:
        yield
    except InputError as error:
        diagnostics.add(*error.diagnostics)
