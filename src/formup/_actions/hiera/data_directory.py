"""A directory of Hiera data, of which each node gets some files."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from formup._model.work import FileEntry
from formup._source.bundles import content_of
from formup._source.settings import ShippedSecrets


class DataDirectory:
    """The scanned entries of a directory that nodes keep under `name`."""

    def __init__(self, name: str, entries: Iterable[FileEntry]) -> None:
        self._frame = []  # its directories and links, which every node gets
        self._files: dict[str, tuple[FileEntry, ShippedSecrets]] = {}
        for entry in entries:
            if entry.kind == "file":
                secrets = ShippedSecrets([replace(entry, data=content_of(entry))])
                self._files[name + entry.relative] = entry, secrets
            else:
                self._frame.append(entry)
        self.has_secrets = any(secrets.are_likely for _, secrets in self._files.values())

    def part(self, paths: Iterable[str], declared: Mapping[str, bool]) -> list[FileEntry]:
        """Return the entries for those of the paths that it has, each with its passwords."""
        files = [
            replace(entry, passwords=tuple(secrets.under(declared).union(entry.passwords)))
            for entry, secrets in (self._files[path] for path in paths if path in self._files)
        ]
        return sorted(self._frame + files, key=lambda entry: entry.relative.split("/"))
