"""Reads the `at` of a task or of its teardown."""

from typing import Literal

from msgspec import Struct

from formup._model.diagnostics import Diagnostics, Place
from formup._source.shapes import Fields
from formup._source.tree import Scalar


class Location(Struct, frozen=True):
    """Where work runs, as `at` gives it."""

    kind: Literal["node", "localhost", "primary", "target"]
    text: str  # the target, or the role or service whose primary it is, if not the task's own
    place: Place

    @property
    def is_own_primary(self) -> bool:
        """Whether it is the primary of the task itself."""
        return self.kind == "primary" and not self.text


def read_location(given: Scalar | Fields | None, diagnostics: Diagnostics) -> Location | None:
    """Return what a value of `at` says, or None if there is none."""
    if isinstance(given, Fields):
        if "primary" in given:
            return Location("primary", given["primary"].text, given["primary"].place)
        if not given.flawed:
            diagnostics.error("'at' names no host", given.tree.place, "write {primary: ROLE}")
        return None
    match given and given.text.strip():
        case "node" | "localhost" | "primary" as kind if given:
            return Location(kind, "", given.place)
    return Location("target", given.text, given.place) if given else None
