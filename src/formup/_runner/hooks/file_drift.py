"""Compares a node with a task's files, and changes nothing."""

import os
import stat

from formup._runner.context import Context
from formup._runner.hooks import file_entries, file_writer, pem
from formup._runner.hooks.file_blocks import BlockFile
from formup._runner.hooks.file_entries import READ_BY_OTHERS, has_content, mode_of, owner_of, shown
from formup._runner.hooks.file_manifest import Manifest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import List, Optional, Tuple

    from formup._runner.hooks.file_entries import Entry

KEPT = "%s has left the source, but is kept since it was changed by hand; remove it on the node"


def compare(
    context: Context,
    entries: "List[Tuple[bytes, Entry]]",
    manifest: Manifest,
    strays: "List[bytes]",
) -> None:
    """Raise Failure if any of the task's files differs on the node, or there are `strays`."""
    problems = []
    for path, entry in entries:
        problem = not entry.get("is_overruled") and _difference(context, path, entry, manifest)
        if problem:
            problems.append("%s %s" % (entry["path"], problem))
    for path in reversed(manifest.orphans()):
        if manifest.is_changed_by_hand(path):
            problems.append(KEPT % shown(path))
        elif manifest.is_intact(path) and not stat.S_ISDIR(os.lstat(path).st_mode):
            problems.append("%s has left the source, and is still there" % shown(path))
    problems += ["%s is in a directory with 'purge', and no task has it" % shown(p) for p in strays]
    file_entries.fail_with(context, problems)


def _difference(
    context: Context, path: bytes, entry: "Entry", manifest: Manifest
) -> "Optional[str]":
    kind = entry["kind"]
    if kind == "absent":
        return "exists" if os.path.lexists(path) else None
    is_left_alone = file_entries.is_left_alone(path, entry)
    if kind == "link":
        return None if is_left_alone else _link_difference(path, entry)
    if manifest.is_replaced_link(path, entry) and not is_left_alone:
        return "is a link"
    if kind == "block":
        found = BlockFile(context, path, entry)
        if not found.is_as_wanted:
            return "has other lines in the task's block" if found.has_block else "lacks the block"
        if not os.path.exists(path):
            return None  # The block is empty.
    if not (os.path.isdir if kind == "directory" else os.path.isfile)(path):
        return "is missing"
    old = os.stat(path)
    if kind == "file" and not (is_left_alone or has_content(context, path, old, entry)):
        return "has other content"
    if owner_of(entry, old) != (old.st_uid, old.st_gid):
        return "has another owner or group"
    is_open = kind != "directory" and "mode" not in entry and old.st_mode & READ_BY_OTHERS
    if is_open and not is_left_alone and _holds_secret(path, old, entry):
        return "holds a secret, and others can read it; give it a 'mode'"
    return "has another mode" if mode_of(entry, old) != stat.S_IMODE(old.st_mode) else None


def _link_difference(path: bytes, entry: "Entry") -> "Optional[str]":
    if not (os.path.islink(path) and os.readlink(path) == file_entries.target_of(entry)):
        return "is not the link that was made"
    return None if file_writer.has_link_owner(path, entry) else "has another owner or group"


def _holds_secret(path: bytes, status: os.stat_result, entry: "Entry") -> bool:
    """Return whether a file holds a secret.

    An entry that an earlier formup has stored does not say, but its mode or content tells.
    """
    if "secret" in entry:
        return bool(entry["secret"])
    if not entry["new_mode"] & READ_BY_OTHERS:
        return True
    with open(path, "rb") as file:
        return status.st_size <= pem.LARGEST_KEY_FILE and bool(pem.private_keys(file.read()))
