"""Trees of files that tools work from, kept by the digest of their content.

    DIGEST/           the files
    DIGEST.list       what they should be: [path, kind, SHA-256 or link target, size, executable]
    OWNER.claim       the digests that a task needs. Whatever nobody claims is removed.

Nothing is synced or renamed into place. A parcel is compared with its list before each use, which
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


class BundleStore:
    def __init__(self, root: bytes, progress: "Callable[[], None]" = lambda: None) -> None:
        self._root = root
        self._progress = progress
        os.makedirs(root, 0o700, exist_ok=True)

    def path(self, digest: str, relative: str = "") -> bytes:
        return os.path.normpath(b"/".join([self._root, digest.encode(), relative.encode()]))

    def is_whole(self, digest: str) -> bool:
        entries = self._entries(digest)
        return bool(entries) and all(self._is_right(digest, entry) for entry in entries)

    def lay(self, digest: str, entries: "List[Entry]") -> "List[int]":
        """Make all that can be had on this node. Return the positions of the files that cannot."""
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
        for relative, offset, data in pieces:
            with open(self.path(digest, relative), "r+b") as file:
                file.seek(offset)
                file.write(data)

    def claim(self, owner: str, digests: "List[str]", alone: bool) -> None:
        """With `alone`, the owner's earlier parcels go. Until then a container may be using one."""
        path = self.path(hashlib.sha256(owner.encode()).hexdigest()[:24] + ".claim")
        with os.fdopen(disk.create(path, os.O_TRUNC if alone else os.O_APPEND), "wb") as file:
            file.write("".join(digest + "\n" for digest in digests).encode())
        disk.sync_path(path)
        if alone:
            claims = [disk.read(self.path(name + ".claim")) for name in self._named(".claim")]
            for digest in set(self._named(".list")) - set(" ".join(claims).split()):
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
