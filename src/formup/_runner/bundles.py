"""File bundles: the trees of files that tools work from, kept by the digest of their content.

    DIGEST/           the files
    DIGEST.list       what they should be: [path, kind, SHA-256 or link target, size, executable]
    OWNER.claim       the digests that a task needs. Whatever nobody claims is removed.

Nothing is synced or renamed into place. A bundle is compared with its list before each use, which
also undoes what a crash or a tool has done to it.
"""

import hashlib
import marshal
import os

from formup._runner import disk, wire
from formup._runner.uploads import holds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Iterable, List

    Entry = List[Any]


def claim_name(owner: str) -> str:
    """Return the name of the file that lists a task's bundles."""
    return hashlib.sha256(owner.encode()).hexdigest()[:24] + ".claim"


class BundleStore:
    """The bundles of one spool. `progress` is called during long work, to keep the link alive."""

    def __init__(self, root: bytes, progress: "Callable[[], None]" = lambda: None) -> None:
        self._root = root
        self._progress = progress
        os.makedirs(root, 0o700, exist_ok=True)

    def path(self, digest: str, relative: str = "") -> bytes:
        """Return the path of a bundle, or of a file in it."""
        return os.path.normpath(b"/".join([self._root, digest.encode(), relative.encode()]))

    def is_complete(self, digest: str) -> bool:
        """Return whether the node has the bundle, exactly as its list says."""
        entries = self._entries(digest)
        return bool(entries) and all(self._is_right(digest, entry) for entry in entries)

    def prepare(self, digest: str, entries: "List[Entry]") -> "List[int]":
        """Store a bundle's list, and make all of it that can be had from other bundles.

        Return the positions in the list of the files that the controller still has to send.
        """
        donors = {
            entry[2]: self.path(other, entry[0])
            for other in self._named(".list")
            for entry in self._entries(other)
        }
        with open(self.path(digest + ".list"), "wb") as file:
            marshal.dump(entries, file, 2)
        lacking = []
        for position, entry in enumerate(entries):
            if not self._is_right(digest, entry) and not self._make(digest, entry, donors):
                lacking.append(position)
        return lacking

    def fill(self, digest: str, pieces: "Iterable[List[Any]]") -> None:
        """Write pieces of a prepared bundle's files, each a path, an offset and data."""
        for relative, offset, data in pieces:
            with open(self.path(digest, relative), "r+b") as file:
                file.seek(offset)
                file.write(data)

    def claim(self, owner: str, digests: "List[str]", drop_earlier: bool) -> None:
        """Record that a task needs these bundles.

        With `drop_earlier`, it needs no others, and all unclaimed bundles are removed. That waits
        for the task's success, since until then a container may be using an earlier one.
        """
        path = self.path(claim_name(owner))
        descriptor = disk.create(path, os.O_TRUNC if drop_earlier else os.O_APPEND)
        with os.fdopen(descriptor, "wb") as file:
            file.write("".join(digest + "\n" for digest in digests).encode())
        disk.sync_path(path)
        if drop_earlier:
            self.drop([])

    def drop(self, names: "List[str]") -> None:
        """Remove these claims, the bundles with these digests, and all that nobody claims then."""
        claimed = set()
        for claim in (name + ".claim" for name in self._named(".claim")):
            if claim in names:
                os.unlink(self.path(claim))
            else:
                claimed.update(disk.read(self.path(claim)).split())
        for digest in set(self._named(".list")) - claimed.difference(names):
            if os.path.lexists(self.path(digest)):
                disk.remove(self.path(digest))
            os.unlink(self.path(digest + ".list"))

    def _named(self, suffix: str) -> "List[str]":
        names = map(os.fsdecode, os.listdir(self._root))
        return [name[: -len(suffix)] for name in names if name.endswith(suffix)]

    def _entries(self, digest: str) -> "List[Entry]":
        try:
            with open(self.path(digest + ".list"), "rb") as file:
                return list(marshal.loads(file.read()))
        except (OSError, EOFError, ValueError, TypeError):
            return []

    def _is_right(self, digest: str, entry: "Entry") -> bool:
        relative, kind, content, size, _ = entry
        path = self.path(digest, relative)
        if os.path.islink(path):
            return bool(kind == "link" and os.readlink(path) == content.encode())
        if kind == "file":
            return holds(path, size, content, self._progress)
        return bool(kind == "directory" and os.path.isdir(path))

    def _make(self, digest: str, entry: "Entry", donors: "Dict[str, bytes]") -> bool:
        """Make one entry, copying a file from another bundle if possible. Return if it is whole."""
        relative, kind, content, size, executable = entry
        path = self.path(digest, relative)
        if os.path.lexists(path):
            disk.remove(path)
        if kind == "link":
            os.symlink(content.encode(), path)
            return True
        if kind == "directory":
            os.mkdir(path)
            os.chmod(path, 0o755)
            return True
        donor = donors.get(content, b"")
        found = holds(donor, size, content, self._progress)
        fd = disk.create(path)
        try:
            os.fchmod(fd, 0o755 if executable else 0o644)
            if found:
                with open(donor, "rb") as source:
                    for block in iter(lambda: source.read(1 << 20), b""):
                        wire.write_all(fd, block)
                        self._progress()
        finally:
            os.close(fd)
        return found or not size
