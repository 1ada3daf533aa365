"""Tells which of a playbook's files are one node's own, since the others' may hold secrets."""

import re
from collections.abc import Mapping
from pathlib import Path

from formup._inventory.nodes import Member
from formup._model.work import FileBundle, FileEntry
from formup._source.bundles import bundle_of

OWN_VARS = re.compile(r"/(group|host)_vars/([^/]+?)(?:\.ya?ml|\.json)?(?:/|$)")
_LARGEST_SEARCHED = 1 << 20


def without_others(
    bundle: FileBundle, member: Member, holders: Mapping[str, frozenset[str]]
) -> FileBundle:
    """Return a bundle without other nodes' and groups' variables, and the files that those name.

    `holders` has such files, each with the nodes whose variables name it.
    """
    node = member.node.name
    own = {"host": (node, "localhost"), "group": ("all", *(member.roles or ["ungrouped"]))}
    theirs = tuple(f"/{name}/" for name, hosts in holders.items() if node not in hosts)

    def is_own(entry: FileEntry) -> bool:
        match = OWN_VARS.search(entry.relative)
        is_theirs = f"{entry.relative}/".startswith(theirs)
        return not is_theirs and (not match or match[2] in own[match[1]])

    return bundle_of(filter(is_own, bundle.entries))


def searchable(entry: FileEntry) -> bytes:
    """Return a shipped file's content to search in, or nothing for a very large one."""
    if entry.data is not None or entry.kind != "file" or entry.size > _LARGEST_SEARCHED:
        return entry.data or b""
    return Path(entry.path).read_bytes()
