"""The entries of a role's `services`."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from msgspec import Struct

from formup._source.shapes import Fields
from formup._source.tree import Scalar, Tree


class ServiceUse(Struct, frozen=True):
    """One mention of a service in a role: which file it is, and what it is called there."""

    file: Scalar  # a name under `services/`, or a path
    alias: Scalar | None = None
    was: Sequence[Scalar] = ()
    params: Sequence[tuple[Scalar, Tree]] = ()

    @property
    def is_path(self) -> bool:
        """Whether the file is given by its path."""
        return "/" in self.file.text

    @property
    def name(self) -> Scalar:
        """The name of the service: that of `as`, or else its file's."""
        stem = PurePath(self.file.text).stem if self.is_path else self.file.text
        return self.alias or Scalar(stem, self.file.place)


def listed_services(role: Fields | None) -> Iterator[ServiceUse]:
    """Yield the services that a role lists."""
    for entry in role.get("services", ()) if role else ():
        if isinstance(entry, Scalar):
            yield ServiceUse(entry)
        elif "use" in entry:
            yield ServiceUse(
                entry["use"], entry.get("as"), entry.get("was", ()), entry.get("params", ())
            )
