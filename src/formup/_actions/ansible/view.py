"""Tells whether a playbook reads other hosts. If not, a new node is no change for it."""

import re
from collections.abc import Iterable

from msgspec import Struct

from formup._actions.ansible.files import PlaybookFiles
from formup._actions.ansible.own_files import searchable
from formup._inventory.ansible.patterns import has_subscript
from formup._inventory.nodes import Member
from formup._model.values import as_text

# They are searched for in whole files, since a plug-in's code may read these too. An attribute,
# as in `item.groups`, and a key, as in the module `user`, are something else.
_HOSTVARS = re.compile(rb"\bhostvars\b")
_GROUPS = re.compile(
    rb"""(?<![.\w])(vars\.)?groups *[\[.|})]|\bin groups\b|[\[(]['"]groups['"]"""
    rb"|inventory_hostnames"
)
_BARE_GROUPS = re.compile(rb"""(?<![.\w])groups\b(?!['"]?:|=[^=])""")


class View(Struct, frozen=True):
    """How much of the other hosts can make a difference to a playbook."""

    has_hosts: bool  # their names and groups
    has_data: bool

    @classmethod
    def of(cls, files: PlaybookFiles) -> "View":
        """Return the view that a playbook's files need."""
        outline = files.outline
        contents = [searchable(entry) for entry in files.bundle.entries]
        terms = (term for play in outline.plays for term in play.terms or ())
        has_data = any(map(_HOSTVARS.search, contents))
        has_hosts = (
            any(map(_GROUPS.search, contents))
            or ("groups" in outline.names and any(map(_BARE_GROUPS.search, contents)))
            or any(map(has_subscript, terms))
        )
        return cls(has_data or has_hosts, has_data)

    def widened_for(self, members: Iterable[Member]) -> "View":
        """Return the view that these nodes need, whose own data may read other hosts too."""
        data = as_text([member.data for member in members]).encode()
        has_data = self.has_data or bool(_HOSTVARS.search(data))
        return View(has_data or self.has_hosts or bool(_GROUPS.search(data)), has_data)
