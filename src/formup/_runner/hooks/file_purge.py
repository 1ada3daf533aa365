"""Finds what a directory with `purge` has that no task of the stack manages."""

import os

from formup._runner.context import Context, Failure
from formup._runner.hooks.file_entries import locate, mount_points, parents
from formup._runner.hooks.file_extraction import listing_of
from formup._runner.hooks.marks import mark_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterable, Iterator, List, Set, Tuple

    from formup._runner.hooks.file_entries import Entry


def strays(
    context: Context, entries: "List[Tuple[bytes, Entry]]", args: "Dict[str, Any]"
) -> "List[bytes]":
    """Return what is to go from the directories with `purge`. A tree that goes whole is one path.

    Paths are compared by where they lead, since tasks may spell one path in several ways.
    """
    purged = [path for path, entry in entries if entry.get("purge") and os.path.isdir(path)]
    if not purged:
        return []
    others = [locate(path) for path in args.get("spared", ())]
    for folder in (locate(path) for path, _ in args.get("archives", ())):
        others += [folder + b"/" + name for name in listing_of(context, folder)["members"]]
    others += _marked(context, purged, args.get("owners", ()))
    own = [path for path, entry in entries if entry["kind"] != "absent"]
    mounts = mount_points()
    managed = _resolved([*own, *others, context.spool.home, context.spool.work]) | mounts
    above = {parent for path in managed for parent in parents(path)}
    found: "List[bytes]" = []
    for folder in purged:
        # What has an entry of its own keeps its contents, unless that has `purge` too.
        tree = [
            p
            for p, e in entries
            if e["kind"] == "directory" and locate(e.get("root", ".")) == folder
        ]
        entered = ({_real(path) for path in tree} | (above - managed)) - mounts
        found += _walk(folder, os.path.realpath(folder), managed, entered)
    return found


def refuse_unknown_archives(entries: "List[Tuple[bytes, Entry]]", args: "Dict[str, Any]") -> None:
    """Raise Failure for a purge among the files of an archive that another user has listed."""
    purged = [os.path.realpath(path) + b"/" for path, entry in entries if entry.get("purge")]
    for path, is_same_user in args.get("archives", ()):
        start = os.path.realpath(locate(path)).rstrip(b"/") + b"/"
        if not is_same_user and any(each.startswith(start) for each in purged):
            raise Failure(
                "cannot tell what to purge in %s, where a task unpacks an archive as another user;"
                " give both tasks the same 'sudo'" % path
            )


def _marked(context: Context, purged: "List[bytes]", owners: "List[str]") -> "Iterator[bytes]":
    """Yield the files that these tasks' other actions have written, which are all in /etc."""
    if not owners:
        return
    for folder in purged:
        if not os.path.realpath(folder).startswith(os.path.realpath(b"/etc") + b"/"):
            continue
        marks = [mark_of(context.spool.stack, owner) for owner in owners]
        for directory, _, names in os.walk(folder):
            for path in filter(os.path.isfile, (directory + b"/" + name for name in names)):
                with open(path, "rb") as file:
                    top = file.read(1 << 16)
                if any(mark in top for mark in marks):
                    yield path


def _real(path: bytes) -> bytes:
    """Return where a path itself is. Only the links before its last name are followed."""
    directory, name = os.path.split(path)
    return os.path.normpath(os.path.join(os.path.realpath(directory), name))


def _resolved(paths: "Iterable[bytes]") -> "Set[bytes]":
    """Return where these paths are, with the links on their ways and what those lead to."""
    found: "Set[bytes]" = set()
    steps: "Set[bytes]" = set()
    for path in paths:
        found.add(_real(path))
        steps.update([path, *parents(path)])
    for link in filter(os.path.islink, steps):
        found.update([_real(link), os.path.realpath(link)])
    return found


def _walk(
    path: bytes, real: bytes, managed: "Set[bytes]", entered: "Set[bytes]"
) -> "Iterator[bytes]":
    for name in sorted(os.listdir(path)):
        child, real_child = path + b"/" + name, os.path.join(real, name)
        if real_child in entered and os.path.isdir(child) and not os.path.islink(child):
            yield from _walk(child, real_child, managed, entered)
        elif real_child not in managed:
            yield child
