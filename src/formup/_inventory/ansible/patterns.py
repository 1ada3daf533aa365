"""Tells which hosts one of Ansible's patterns selects, such as `web:&live:!db[0]`."""

import fnmatch
import re
from collections.abc import Iterable

from formup._inventory.layout import Layout

LOCALHOST = ("localhost", "127.0.0.1", "::1")  # Ansible makes such a host up where it is missing
_SUBSCRIPT = re.compile(r"([^~].*)\[(?:(-?[0-9]+)|([0-9]+)[:-]([0-9]*))\]")
_TERM = re.compile(r"(?:[^\s:\[\]]|\[[^\]]*\])+")
_IPV6 = re.compile(r"[0-9a-fA-F:]*::[0-9a-fA-F:]*|(?:[0-9a-fA-F]{1,4}:){7}[0-9a-fA-F]{1,4}")


def split_pattern(texts: Iterable[str]) -> list[str]:
    """Return the terms of a play's `hosts`. Colons part them only where no comma does."""
    terms: list[str] = []
    for text in texts:
        terms += text.split(",") if "," in text or _IPV6.fullmatch(text) else _TERM.findall(text)
    return [term.strip() for term in terms if term.strip()]


def has_subscript(term: str) -> bool:
    """Return whether a term picks hosts by their position, as `db[0]` does."""
    return bool(_SUBSCRIPT.fullmatch(term.lstrip("&!")))


def select(terms: list[str], layout: Layout) -> set[str]:
    """Return the hosts of these terms: the plain ones together, narrowed by `&` and `!`."""
    plain = [term for term in terms if term[0] not in "&!"] or ["all"]
    hosts = {
        host for term in plain for host in ([term] if term in layout.hosts else _of(term, layout))
    }
    for term in terms:
        if term[0] == "&":
            hosts.intersection_update(_of(term[1:], layout))
        elif term[0] == "!":
            hosts.difference_update(_of(term[1:], layout))
    return hosts


def _of(term: str, layout: Layout) -> list[str]:
    """Return the hosts of one term, in order."""
    if not (match := _SUBSCRIPT.fullmatch(term)):
        return _matches(term, layout)
    hosts, start = _matches(match[1], layout), int(match[2] or match[3])
    if match[2] or match[4] == "0":
        return hosts[start:][:1]
    return hosts[start : int(match[4]) + 1 if match[4] else None]


def _matches(term: str, layout: Layout) -> list[str]:
    try:
        matches = re.compile(term[1:] if term[:1] == "~" else fnmatch.translate(term)).match
    except re.error:
        return []  # Ansible will tell.
    groups = list(filter(matches, layout.groups))
    hosts = [host for group in groups for host in layout.members(group)]
    if not groups or re.search(r"^~|[.?*\[]", term):
        hosts += filter(matches, layout.hosts)
    if hosts or term not in LOCALHOST:
        return hosts
    return [next((host for host in layout.hosts if host in LOCALHOST), term)]
