"""Finds what stands in the way of a task's files, before any of them is written."""

import os
import stat

from formup._runner.context import Context
from formup._runner.hooks import file_entries
from formup._runner.hooks.file_entries import fingerprint, is_within, parents, shown, status_of
from formup._runner.hooks.file_manifest import Manifest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, Iterable, List, Optional, Set, Tuple

    from formup._runner.hooks.file_entries import Entry


class Obstacle(Exception):
    """Why an entry cannot be written, and what to do about it."""


class ObstacleFinder:
    """Judges a task's entries in their order. Only what formup has made ever gives way."""

    def __init__(
        self, context: Context, manifest: Manifest, leaving: "Set[bytes]", is_lenient: bool
    ) -> None:
        """If `is_lenient`, an open file may go on holding the very secret that it has."""
        self._context = context
        self._manifest = manifest
        self._is_lenient = is_lenient
        self._directories: "Set[bytes]" = set()  # found to be no obstacle
        self._links: "Set[bytes]" = set()  # the links that earlier entries make
        self._inodes: "Dict[Tuple[int, int], Entry]" = {}
        self.gone = set(leaving)  # what is there now, but will be gone by an entry's turn
        # By the path that changes its type: all that has to go for that, each before its parent.
        self.to_clear: "Dict[bytes, List[bytes]]" = {}

    def judge(self, path: bytes, entry: "Entry") -> None:
        """Raise Obstacle if the entry cannot be written, given the entries before it."""
        kind = entry["kind"]
        _refuse_links(parent for parent in parents(path) if parent in self._links)
        if kind == "link":
            self._links.add(path)
        if kind == "absent":
            if os.path.lexists(path) and not is_within(path, self.gone):
                _refuse_links(filter(self._manifest.is_shipped_link, parents(path)))
            self.gone.add(path)
            return
        if entry["path"].startswith("~") and path.startswith(b"~"):
            raise Obstacle(
                "the node has no home directory for %s; create that user first,"
                " or write ./%s if the name is meant as it stands"
                % (entry["path"].partition("/")[0], entry["path"])
            )
        if entry.get("is_declared") or (kind == "directory" and "root" not in entry):
            file_entries.owner_of(entry, None)  # It raises for one that does not exist.
        for parent in parents(path):
            if parent not in self._directories and not is_within(parent, self.gone):
                _refuse_links(filter(self._manifest.is_shipped_link, [parent]))
                self._need_directory(parent)
                self._directories.add(parent)
        if not is_within(path, self.gone):
            self._judge_what_is_there(path, entry)

    def _judge_what_is_there(self, path: bytes, entry: "Entry") -> None:
        kind = entry["kind"]
        if kind == "directory":
            self._need_directory(path)
        elif file_entries.is_left_alone(path, entry):
            return
        elif kind == "block":
            _refuse_links(filter(self._manifest.is_shipped_link, [path]))
            self._judge_file(path, status_of(path), entry)
        elif self._manifest.is_replaced_link(path, entry):
            self.gone.add(path)  # The new file or link is renamed over it.
        elif os.path.isdir(path) and not os.path.islink(path):
            self._clear(path)
        elif kind == "file":
            self._judge_file(path, status_of(path), entry)

    def _need_directory(self, path: bytes) -> None:
        is_link = self._manifest.is_shipped_link(path)
        if is_link or (os.path.lexists(path) and not os.path.isdir(path)):
            self._clear(path)

    def _clear(self, path: bytes) -> None:
        self.to_clear[path] = self._contents(path)
        self.gone.add(path)

    def _contents(self, path: bytes) -> "List[bytes]":
        """Return all that is at a path, each before its parent, if it is all formup's to remove."""
        if path in self._manifest.spared:
            raise Obstacle(
                "%s is in the way, and another task writes it; let one task have it" % shown(path)
            )
        if not (self._manifest.is_shipped_link(path) or self._manifest.is_intact(path)):
            raise Obstacle(
                "%s is in the way, and is not as formup has left it; move it away on the node,"
                " or remove it with 'absent' in an earlier task" % shown(path)
            )
        names = sorted(os.listdir(path)) if stat.S_ISDIR(os.lstat(path).st_mode) else []
        return [each for name in names for each in self._contents(path + b"/" + name)] + [path]

    def _judge_file(self, path: bytes, old: "Optional[os.stat_result]", entry: "Entry") -> None:
        if old is None:
            return
        if not stat.S_ISREG(old.st_mode):
            raise Obstacle("something other than a file is there; move it away on the node")
        twin = self._inodes.setdefault((old.st_dev, old.st_ino), entry)
        if twin is not entry and fingerprint(twin) != fingerprint(entry):
            raise Obstacle(
                "it is linked to %s, which is to have other content;"
                " remove one of the two on the node" % twin["path"]
            )
        is_open = old.st_mode & file_entries.READ_BY_OTHERS and "mode" not in entry
        if not (is_open and entry.get("secret")):
            return
        if not (self._is_lenient and file_entries.has_content(self._context, path, old, entry)):
            # Closing it unasked might lock its service out.
            raise Obstacle(
                "it is to hold a secret, and others can read it; give it a 'mode':"
                ' "0600" to close it, with the \'owner\' who must read it, or "%04o" to leave'
                " it open" % stat.S_IMODE(old.st_mode)
            )


def _refuse_links(links: "Iterable[bytes]") -> None:
    for link in links:
        raise Obstacle(
            "%s is a link that formup ships; name the path that it leads to,"
            " or remove the link with 'absent'" % shown(link)
        )
