"""Parses a compound target. Whatever Salt would take for a silent typo is refused here."""

import fnmatch
import ipaddress
import re
from typing import Literal, TypeAlias

from msgspec import Struct

from formup._inventory.targets.lookup import DataLookup, compile_regex
from formup._model import names
from formup._model.errors import InputError

MAX_NESTING = 32
_OPERATORS = ("and", "or", "not", "(", ")")
_PREFIXED = re.compile(r"(?:([LESNR])|([GPIJ])(.)?)@(.*)")
_PREFIXES = "use G@, P@, I@, J@, L@, E@, S@ or N@, in capitals"


class PatternTerm(Struct, frozen=True):
    """A glob, or a regex after `E@`, for the names of nodes."""

    word: str
    regex: re.Pattern[str]


class NamesTerm(Struct, frozen=True):
    """Nodes by their very names: a list after `L@`, a range, or the nodes of a role."""

    names: tuple[str, ...]
    written: tuple[str, ...] = ()  # the names and ranges that they come from; a role has none


class NetworkTerm(Struct, frozen=True):
    """The nodes that have an address in a network, after `S@`."""

    network: ipaddress.IPv4Network | ipaddress.IPv6Network


class GroupTerm(Struct, frozen=True):
    """The nodes of a group, a role or a service, after `N@`."""

    name: str


class PrimaryTerm(Struct, frozen=True):
    """The primary of a role or a service, as in `N@db:primary`."""

    name: str


class PropertyTerm(Struct, frozen=True):
    """The nodes whose data (`I@`, `J@`) or facts (`G@`, `P@`) match a pattern."""

    of: Literal["data", "facts"]
    lookup: DataLookup


class Not(Struct, frozen=True):
    """The nodes that a term does not select."""

    term: "Target"


class All(Struct, frozen=True):
    """Terms that are joined by `and`."""

    terms: tuple["Target", ...]


class AnyOf(Struct, frozen=True):
    """Terms that are joined by `or`."""

    terms: tuple["Target", ...]


Target: TypeAlias = (
    PatternTerm
    | NamesTerm
    | NetworkTerm
    | GroupTerm
    | PrimaryTerm
    | PropertyTerm
    | Not
    | All
    | AnyOf
)


def parse(text: str) -> Target:
    """Return the tree of a target, or raise InputError."""
    return _Parser(text.split()).target()


def parse_group(words: list[str]) -> Target:
    """Return the target of a group, or raise InputError.

    A group may also be plain names or a regex, without the prefix that a target would need.
    """
    if not words or any(word in _OPERATORS or "*" in word or "@" in word for word in words):
        return _Parser(words).target()
    terms: list[Target] = []
    for word in words:
        if names.has_range(word) or not re.search(r"[][(){}\\?]", word):
            terms.append(_term(f"L@{word}"))
        else:
            terms.append(_term(f"E@{word}"))
    return AnyOf(tuple(terms))


class _Parser:
    """Parses words by recursive descent. `not` binds tightest, then `and`, then `or`."""

    def __init__(self, words: list[str]) -> None:
        self._words = words[::-1]
        self._previous = ""

    def target(self) -> Target:
        """Return the target that all of the words form."""
        if not self._words:
            raise InputError("the target is empty", "write '*' for every node")
        target = self._any(0)
        if self._words:
            raise self._unexpected()
        return target

    def _take(self, word: str) -> bool:
        if self._words and self._words[-1] == word:
            self._previous = self._words.pop()
            return True
        return False

    def _any(self, depth: int) -> Target:
        terms = [self._all(depth)]
        while self._take("or"):
            terms.append(self._all(depth))
        return terms[0] if len(terms) == 1 else AnyOf(tuple(terms))

    def _all(self, depth: int) -> Target:
        terms = [self._negated(depth)]
        while self._take("and") or self._words[-1:] == ["not"]:
            terms.append(self._negated(depth))
        return terms[0] if len(terms) == 1 else All(tuple(terms))

    def _negated(self, depth: int) -> Target:
        return Not(self._operand(depth)) if self._take("not") else self._operand(depth)

    def _operand(self, depth: int) -> Target:
        if self._take("("):
            if depth >= MAX_NESTING:
                raise InputError(
                    f"brackets nest deeper than the limit of {MAX_NESTING}", "flatten the target"
                )
            target = self._any(depth + 1)
            if not self._take(")"):
                raise self._unexpected()
            return target
        if not self._words or self._words[-1] in _OPERATORS:
            where = f"after '{self._previous}'" if self._previous else f"before '{self._words[-1]}'"
            raise InputError(f"a term is missing {where}", "add one, or remove the operator")
        self._previous = self._words.pop()
        return _term(self._previous)

    def _unexpected(self) -> InputError:
        if not self._words:
            return InputError("a bracket is never closed", "add ' )', with a space before it")
        word = self._words[-1]
        if word == ")":
            return InputError("a bracket is closed but never opened", "remove it, or add '( '")
        if word != word.lower() and word.lower() in _OPERATORS:
            remedy = f"operators are in lower case: write '{word.lower()}'"
        else:
            remedy = "put 'and' or 'or' between them; for a space inside a value write '?'"
        return InputError(f"nothing joins '{self._previous}' and '{word}'", remedy)


def _term(word: str) -> Target:
    match = _PREFIXED.fullmatch(word)
    if not match:
        return _bare(word)
    engine, delimiter, text = match[1] or match[2], match[3] or ":", match[4]
    if engine == "R":
        raise InputError(f"'{word}' needs a range server, which formup does not use", _PREFIXES)
    if not text.strip(","):
        raise InputError(f"nothing follows '{word}'", "write the pattern right after the @")
    if engine == "L":
        items = tuple(filter(None, text.split(",")))
        return NamesTerm(tuple(name for item in items for name in names.expand(item)), items)
    if engine == "E":
        return PatternTerm(word, compile_regex(text))
    if engine == "N":
        name = text.removesuffix(":primary")
        return GroupTerm(name) if name == text else PrimaryTerm(name)
    if engine == "S":
        try:
            return NetworkTerm(ipaddress.ip_network(text))
        except ValueError as error:
            raise InputError(
                f"'{word}' is no address or network: {error}", "write it like S@192.0.2.0/24"
            ) from None
    lookup = DataLookup(text, delimiter, regex=engine in "JP")
    return PropertyTerm("data" if engine in "IJ" else "facts", lookup)


def _bare(word: str) -> Target:
    if "(" in word or ")" in word:
        raise InputError(
            f"a bracket is attached to '{word}'",
            "put spaces around brackets, as in '( a or b )'; for a regex write E@ before it",
        )
    if "@" in word:
        raise InputError(f"'{word}' has an unknown prefix", _PREFIXES)
    # As a glob, db[1:3] would pass over db2, which nobody means.
    globs = names.expand(word) if names.has_range(word) else [word]
    if len(globs) > 1 and all(map(names.is_host, globs)):
        return NamesTerm(tuple(globs), (word,))
    return PatternTerm(word, re.compile("|".join(map(fnmatch.translate, globs))))
