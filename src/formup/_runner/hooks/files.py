"""Makes files what they should be. What is equal is left untouched.

A run looks for obstacles, then removes what has left the task's source directories, and then puts
the entries in place, in their order.
"""

import contextlib
import errno
import os
import stat

from formup._runner import disk
from formup._runner.context import Context, Failure
from formup._runner.hooks import file_drift, file_entries, file_writer
from formup._runner.hooks.file_entries import is_within, locate, parents, shown, status_of
from formup._runner.hooks.file_manifest import Manifest
from formup._runner.hooks.file_obstacles import Obstacle, ObstacleFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

    from formup._runner.hooks.file_entries import Entry

    Located = List[Tuple[bytes, Entry]]

# Why a directory that has left its source may stay: others have files in it, or a mount on it.
_IN_USE = (errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY)


def run(context: Context, args: "Dict[str, Any]") -> None:
    """Put the task's files in place or, in a dry run, compare them."""
    entries, manifest = _located(args["files"]), Manifest(context, args)
    if context.dry:
        file_drift.compare(context, entries, manifest)
        return
    # The state is about to forget the former entries, even if this attempt goes no further.
    manifest.save()
    orphans = manifest.orphans()
    _remove_drafts(context, manifest.unconfirmed() + orphans)
    intact = set(filter(manifest.is_intact, orphans))
    obstacles = ObstacleFinder(
        context, manifest, set(filter(_is_no_directory, intact)), bool(args.get("is_lenient"))
    )
    _refuse_obstacles(context, entries, obstacles)
    _set_contents_aside(context, entries, obstacles.gone)
    for path, entry in entries:
        if entry["kind"] != "absent":
            manifest.expect(path, entry)
    manifest.save()
    try:
        _remove_orphans(context, manifest, orphans, intact)
        _Placer(context, manifest, obstacles.to_clear).place(entries)
        manifest.forget_missing()
    finally:
        manifest.save()


def _located(entries: "List[Entry]") -> "Located":
    """Pair each entry with its path.

    Of two entries for one path the later counts, so that a task can override one file of a tree.
    """
    for entry in entries:
        # A teardown is stored as JSON, which cannot hold bytes.
        if "text" in entry:
            entry["data"] = entry.pop("text").encode()
    located = [(locate(entry["path"]), entry) for entry in entries]
    last = dict(located)
    return [(p, e) for p, e in located if last[p] is e or e["kind"] in ("absent", "directory")]


def _is_no_directory(path: bytes) -> bool:
    return not stat.S_ISDIR(os.lstat(path).st_mode)


@contextlib.contextmanager
def _changing(context: Context, name: str) -> "Iterator[None]":
    """Word any error by the path that the user knows, and not by that of a draft."""
    context.check_deadline()
    try:
        yield
    except OSError as error:
        error.filename = error.filename2 = None
        raise Failure("cannot change %s: %s" % (name, disk.describe(error))) from None


def _tell(context: Context, verb: str, name: str) -> None:
    context.changed = True
    context.log(("%s %s\n" % (verb, name)).encode())


def _remove_drafts(context: Context, paths: "List[bytes]") -> None:
    for path in paths:
        targets = [path, os.path.realpath(path)] if os.path.islink(path) else [path]
        for written in targets:
            with contextlib.suppress(OSError):
                file_writer.clear_draft(context, written)


def _refuse_obstacles(context: Context, entries: "Located", obstacles: ObstacleFinder) -> None:
    problems: "List[str]" = []
    refused: "Set[bytes]" = set()
    for path, entry in entries:
        with _changing(context, entry["path"]):
            try:
                if not is_within(path, refused):
                    obstacles.judge(path, entry)
            except Obstacle as obstacle:
                refused.add(path)
                problems.append("cannot change %s: %s" % (entry["path"], obstacle))
    file_entries.fail_with(context, problems)


def _set_contents_aside(context: Context, entries: "Located", gone: "Set[bytes]") -> None:
    """Copy large files that are about to be removed, and whose content is still needed.

    The controller has not sent them, because their paths led to the right content.
    """
    for path, entry in entries:
        upload = context.file(entry["sha256"]) if "sha256" in entry else None
        if upload and is_within(path, gone) and not os.path.exists(upload):
            with _changing(context, entry["path"]):
                old = status_of(path)
                if old and file_entries.has_content(context, path, old, entry):
                    with os.fdopen(disk.create(upload + b".part"), "wb") as copy:
                        file_writer.copy(context, path, copy.fileno())
                    os.rename(upload + b".part", upload)


def _remove_orphans(
    context: Context, manifest: Manifest, orphans: "List[bytes]", intact: "Set[bytes]"
) -> None:
    kept = []
    for path in orphans:
        with _changing(context, shown(path)):
            if path in intact:
                try:
                    _remove_one(context, manifest, path)
                except OSError as error:
                    if error.errno not in _IN_USE or _is_no_directory(path):
                        raise
            elif manifest.is_changed_by_hand(path):
                kept.append(file_drift.KEPT % shown(path))
                context.log((kept[-1] + "\n").encode())
            else:
                manifest.forget(path)
    if kept:
        context.remark = kept[0] + (" (and %d more)" % (len(kept) - 1) if kept[1:] else "")


def _remove_one(context: Context, manifest: Manifest, path: bytes) -> None:
    """A directory goes only if it is empty, so nothing that has just been put there is lost."""
    if os.path.lexists(path):
        remove = os.unlink if _is_no_directory(path) else os.rmdir
        remove(path)
        _tell(context, "removed", shown(path))
    manifest.forget(path)


class _Placer:
    """Puts entries in place. Each kind's method returns what it has done, if anything."""

    def __init__(
        self, context: Context, manifest: Manifest, to_clear: "Dict[bytes, List[bytes]]"
    ) -> None:
        self._context = context
        self._manifest = manifest
        self._to_clear = to_clear

    def place(self, entries: "Located") -> None:
        """Put each entry in place or remove it, note that in the manifest, and log each change."""
        kinds = {"directory": self._directory, "link": self._link, "file": self._file}
        for path, entry in entries:
            with _changing(self._context, entry["path"]):
                if entry["kind"] == "absent":
                    verb = self._absent(path)
                else:
                    self._make_way(path, entry)
                    verb = kinds[entry["kind"]](path, entry)
                    self._manifest.expect(path, entry)
                    self._manifest.confirm(path, entry)
            if verb:
                _tell(self._context, verb, entry["path"])

    def _make_way(self, path: bytes, entry: "Entry") -> None:
        above = parents(path)
        for step in (*above, path):
            for each in self._to_clear.pop(step, ()):
                _remove_one(self._context, self._manifest, each)
        if above and not os.path.isdir(above[-1]):
            for parent in above:
                if not os.path.isdir(parent):
                    mode = entry.get("parent_mode", 0o777) if parent == above[-1] else 0o777
                    file_writer.make_directory(parent, mode, entry)
                    self._manifest.confirm(parent, {"kind": "directory"})

    def _absent(self, path: bytes) -> "Optional[str]":
        if not os.path.lexists(path):
            return None
        self._context.changed = True
        disk.remove(path)
        self._manifest.forget(path)
        return "removed"

    def _directory(self, path: bytes, entry: "Entry") -> "Optional[str]":
        is_new = not os.path.isdir(path)
        if is_new:
            file_writer.make_directory(path, entry.get("mode", 0o777), entry)
        adjusted = self._adjust(path, os.stat(path), entry)
        return "created" if is_new else adjusted

    def _link(self, path: bytes, entry: "Entry") -> "Optional[str]":
        target = entry["target"].encode()
        if os.path.islink(path) and os.readlink(path) == target:
            return None
        file_writer.make_link(self._context, path, entry)
        return "linked"

    def _file(self, path: bytes, entry: "Entry") -> "Optional[str]":
        entry["was_executable"] = self._manifest.was_executable(path)
        if self._manifest.is_shipped_link(path):
            file_writer.write_file(self._context, path, None, entry)
            return "replaced the link"
        # Writing through anybody else's link keeps it a link, as with /etc/resolv.conf.
        if os.path.islink(path):
            path = os.path.realpath(path)
            self._make_way(path, entry)
        old = status_of(path)
        if old and file_entries.has_content(self._context, path, old, entry):
            return self._adjust(path, old, entry)
        file_writer.write_file(self._context, path, old, entry)
        return "updated" if old else "created"

    def _adjust(self, path: bytes, old: os.stat_result, entry: "Entry") -> "Optional[str]":
        is_adjusted = file_writer.adjust(self._context, path, old, entry)
        return "set the owner or mode of" if is_adjusted else None
