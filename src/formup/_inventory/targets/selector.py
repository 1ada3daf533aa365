"""Selects nodes by a parsed target."""

import ipaddress
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from formup._inventory.nodes import Member
from formup._inventory.targets import syntax
from formup._inventory.targets.lookup import DataLookup
from formup._inventory.targets.syntax import Target
from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._model.facts import GATHERED, is_unasked
from formup._model.names import expand, is_host

_NO_MATCH = "check its spelling"


class Selection(Struct, frozen=True):
    """The nodes that a target selects.

    `possible` holds `certain`, and the nodes that cannot be told without gathering facts.
    """

    certain: frozenset[str]
    possible: frozenset[str]

    @classmethod
    def exactly(cls, nodes: frozenset[str]) -> "Selection":
        """Return a selection of these nodes that depends on no facts."""
        return cls(nodes, nodes)

    @property
    def undecided(self) -> frozenset[str]:
        """The nodes whose facts have to be gathered to tell whether they are selected."""
        return self.possible - self.certain

    def __and__(self, other: "Selection") -> "Selection":
        return Selection(self.certain & other.certain, self.possible & other.possible)


class Selector:
    """Evaluates targets over some nodes, their groups and the facts that are `gathered` so far."""

    def __init__(
        self,
        nodes: Mapping[str, Member],
        groups: Mapping[str, Target],
        gathered: Mapping[str, Mapping[str, Any]],
        *,
        checks_exclusions: bool = True,
        primary_of: Callable[[str], str | None] | None = None,
    ) -> None:
        """Take the nodes. With `checks_exclusions`, an unknown name under `not` is refused.

        Without `primary_of`, so is a term that names a primary.
        """
        self._primary_of = primary_of
        self._checks_exclusions = checks_exclusions and bool(nodes)
        self._checked_groups: set[str] = set()
        self._nodes = nodes
        self._everyone = frozenset(nodes)
        self._groups = groups
        self._gathered = gathered
        self._selected_groups: dict[str, Selection] = {}
        self._depth = 0  # of the group that is being selected

    def select(self, target: Target) -> Selection:
        """Return the nodes of a target, or raise InputError.

        Every term is evaluated, so that a faulty one is refused wherever it stands.
        """
        match target:
            case syntax.PatternTerm(_, regex):
                return Selection.exactly(frozenset(filter(regex.match, self._nodes)))
            case syntax.NamesTerm(names):
                return Selection.exactly(self._everyone.intersection(names))
            case syntax.GroupTerm(name):
                return self._group(name)
            case syntax.PrimaryTerm(name):
                return self._primary(name)
            case syntax.NetworkTerm():
                return self._each(lambda name: self._in_network(name, target))
            case syntax.PropertyTerm("data", lookup):
                return self._each(lambda name: lookup.matches(self._nodes[name].data))
            case syntax.PropertyTerm(_, lookup):
                return self._each(lambda name: self._has_fact(name, lookup))
            case syntax.Not(term):
                inner = self.select(term)
                if self._checks_exclusions:
                    self._check_excluded(term)
                return Selection(self._everyone - inner.possible, self._everyone - inner.certain)
            case syntax.All(terms) | syntax.AnyOf(terms):
                parts = [self.select(term) for term in terms]
                join = frozenset.intersection if isinstance(target, syntax.All) else frozenset.union
                return Selection(
                    join(*(part.certain for part in parts)),
                    join(*(part.possible for part in parts)),
                )

    def _check_excluded(self, target: Target, group: str = "") -> None:
        """Refuse a name under `not` that no node has: the node that was meant would be selected."""
        match target:
            case syntax.PatternTerm(word, _) if _is_plain(word) and word not in self._nodes:
                raise self._excludes_nothing(word, group)
            case syntax.NamesTerm(_, written):
                for word in written:
                    if self._everyone.isdisjoint(expand(word)):
                        raise self._excludes_nothing(word, group)
            case syntax.GroupTerm(name) if name not in self._checked_groups:
                self._check_excluded(self._groups[name], name)
                self._checked_groups.add(name)
            case syntax.All(terms) | syntax.AnyOf(terms):
                for term in terms:
                    self._check_excluded(term, group)

    def _excludes_nothing(self, word: str, group: str) -> InputError:
        remedy = self._remedy(word)
        if "," not in word and word not in self._groups:
            names = [re.escape(name) for name in expand(word)]
            shown = "|".join(names if len(names) <= 5 else [*names[:2], "..."])
            regex = f"E@{shown}$" if len(names) == 1 else f"E@({shown})$"
            remedy += " If" if remedy.endswith("?") else "; if"
            remedy += f" it may be absent, write the regex '{regex}'"
        subject = f"'{word}' in group '{group}'" if group else f"'{word}'"
        return InputError(f"{subject} matches no node, so 'not' does not leave it out", remedy)

    def likely_typos(self, target: Target, *, nested: bool = False) -> Iterator[tuple[str, str]]:
        """Yield a message and a remedy for each name or glob that looks like a typo."""
        match target:
            case syntax.NamesTerm(names):
                for name in [name for name in names if name not in self._nodes][:3]:
                    yield f"no node is named '{name}'", self._remedy(name)
            case syntax.PatternTerm(word, _) if word.startswith("E@") and word.endswith("$"):
                pass  # This is how a node that may be absent is written.
            case syntax.PatternTerm(word, _) if nested or is_host(word) or "," in word:
                if not self.select(target).certain:
                    yield f"'{word}' matches no node", self._remedy(word)
            case syntax.PropertyTerm(of, lookup) if nested and lookup.segments[0] != "*":
                known = {key for node in self._nodes.values() for key in getattr(node, of)}
                known |= GATHERED if of == "facts" else set()
                # An absent service is a usual thing to ask for, so only a near miss is doubted.
                key = lookup.segments[0]
                if key not in known and (remedy := suggest(key, known, _NO_MATCH)) != _NO_MATCH:
                    yield f"no node has '{key}' in its {of}", remedy
            case syntax.Not(term):
                yield from self.likely_typos(term, nested=True)
            case syntax.All(terms) | syntax.AnyOf(terms):
                for term in terms:
                    yield from self.likely_typos(term, nested=True)

    def _remedy(self, word: str) -> str:
        if word in self._groups:
            return f"a bare word matches node names: write 'N@{word}'"
        if "," in word:
            return f"write a list as 'L@{word}'"
        return suggest(word, self._nodes, _NO_MATCH)

    def _each(self, test: Callable[[str], bool | None]) -> Selection:
        answers = {name: test(name) for name in self._nodes}
        return Selection(
            frozenset(name for name, answer in answers.items() if answer),
            frozenset(name for name, answer in answers.items() if answer is not False),
        )

    def _primary(self, name: str) -> Selection:
        if self._primary_of is None:
            # A task would be torn down on a node for no more than an election.
            raise InputError(
                f"'N@{name}:primary' is for the command line, since the primary may change",
                f"write 'only: primary', 'at: {{primary: {name}}}' or roles.{name}.primary",
            )
        return Selection.exactly(self._everyone & {self._primary_of(name)})

    def _group(self, name: str) -> Selection:
        if name in self._selected_groups:
            return self._selected_groups[name]
        if name not in self._groups:
            raise InputError(f"there is no group or role '{name}'", suggest(name, self._groups))
        if self._depth >= syntax.MAX_NESTING:
            message = f"groups nest deeper than the limit of {syntax.MAX_NESTING}"
            raise InputError(message, "flatten them")
        self._depth += 1
        try:
            selection = self.select(self._groups[name])
        finally:
            self._depth -= 1
        if not selection.undecided:
            self._selected_groups[name] = selection
        return selection

    def _has_fact(self, name: str, lookup: DataLookup) -> bool | None:
        declared = self._nodes[name].facts
        key = lookup.segments[0]
        if not is_unasked(self._gathered.get(name), key):
            return lookup.matches({**self._gathered[name], **declared})
        if lookup.matches(declared):
            return True
        return None if key == "*" or (key in GATHERED and key not in declared) else False

    def _in_network(self, name: str, target: syntax.NetworkTerm) -> bool | None:
        node, key = self._nodes[name], f"ipv{target.network.version}"
        addresses = node.facts.get(key, [])
        # A node whose address is given is never asked, so gathering cannot change its answer.
        if _address(node.address) is None and key not in node.facts:
            if name not in self._gathered:
                return None
            addresses = self._gathered[name].get(key, [])
        listed = addresses if isinstance(addresses, list) else [addresses]
        parsed = (_address(str(text)) for text in (node.address, *listed))
        return any(address in target.network for address in parsed if address is not None)


def _is_plain(word: str) -> bool:
    """Return whether a word is neither a glob nor a regex."""
    return not any(sign in word for sign in "*?[@")


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
