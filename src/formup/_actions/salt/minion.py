"""What the controller knows of a minion, and whether a target of a top file matches it."""

import fnmatch
import functools
import ipaddress
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from msgspec import Struct

from formup._inventory.targets.lookup import DataLookup
from formup._model.diagnostics import Place
from formup._model.errors import InputError

_OPERATORS = ("and", "or", "not", "(", ")")
_NAME = re.compile(r"[\w.-]+")
_PREFIXED = re.compile(r"(?:([LESNRTM])|([GPIJ])(.)?)@(.+)")
_MATCHERS = {
    "G": "grain",
    "P": "grain_pcre",
    "I": "pillar",
    "J": "pillar_pcre",
    "L": "list",
    "E": "pcre",
    "S": "ipcidr",
    "N": "nodegroup",
}


class Undecided(Exception):
    """Something depends on what only the node knows, or on what only Salt itself can work out."""

    def __init__(self, cause: str, grain: str = "", place: Place | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.grain = grain  # that would settle it
        self.place = place

    @classmethod
    def by_grain(cls, name: str) -> "Undecided":
        """Return the one for a grain that is not known."""
        return cls(f"the grain '{name}'", name)


Answer: TypeAlias = bool | Undecided


class Minion(Struct, frozen=True):
    """A node as Salt sees it, as far as that is known. Any other grain may or may not be there."""

    id: str
    grains: dict[str, Any]
    config: Mapping[str, Any] = {}
    addresses: dict[str, list[str]] = {}  # the grains `ipv4` and `ipv6`, good only for matching
    has_pillar: bool = False  # While the pillar itself is made, there is none to match.

    def matches(self, target: str, matcher: str = "compound", delimiter: str = ":") -> Answer:
        """Return whether a target matches, by the rules of Salt's matcher of that name."""
        try:
            return self._matches(target, matcher, delimiter, ())
        except (re.error, InputError, RecursionError):
            return Undecided("a target that formup cannot read")

    def _matches(
        self, target: str, matcher: str, delimiter: str, within: tuple[str, ...]
    ) -> Answer:
        match matcher:
            case "compound":
                return self._compound(target.split(), within)
            case "glob":
                return fnmatch.fnmatchcase(self.id, target)
            case "pcre":
                return re.match(target, self.id) is not None
            case "list":
                return self.id in target.split(",")
            case "grain" | "grain_pcre":
                return self._has_grain(target, delimiter, regex=matcher == "grain_pcre")
            case "ipcidr":
                return self._is_in(target)
            case "nodegroup":
                words = self._group(target, within)
                return self._compound(words, (*within, target))
            case "pillar" | "pillar_pcre" | "pillar_exact":
                has_any = self.has_pillar or self.config.get("ext_pillar_first")
                return Undecided("the pillar") if has_any else False
        return Undecided(f"the matcher '{matcher}'")

    def _has_grain(self, target: str, delimiter: str, *, regex: bool) -> Answer:
        name, grains = target.partition(delimiter)[0], self.addresses | self.grains
        if delimiter not in target:
            return False
        if name not in grains:
            return Undecided.by_grain(name)
        return _lookup(target, delimiter, regex).matches(grains)

    def _is_in(self, target: str) -> Answer:
        try:
            network = ipaddress.ip_network(target)
        except ValueError:
            return False
        name, grains = f"ipv{network.version}", self.addresses | self.grains
        if name not in grains:
            return Undecided.by_grain(name)
        return any(ipaddress.ip_address(address) in network for address in grains[name])

    def _group(self, name: str, within: tuple[str, ...]) -> list[str]:
        """Return the words of a node group. One of plain words is a list, or else a regex."""
        given = (self.config.get("nodegroups") or {}).get(name) if name not in within else None
        words = given.split() if isinstance(given, str) else list(map(str, given or ()))
        if not words or any(w in _OPERATORS or "*" in w or _PREFIXED.match(w) for w in words):
            return words
        is_regex = any(re.search(r"[][(){}\\?]", word) for word in words)
        return [("E@" if is_regex else "L@") + ",".join(words)]

    def _compound(self, words: list[str], within: tuple[str, ...]) -> Answer:
        """Evaluate a compound target. One that is malformed matches nothing, as in Salt."""
        items: list[str | Answer] = []
        for word in reversed(words):
            prefixed = _PREFIXED.fullmatch(word)
            if word in _OPERATORS:
                items.append(word)
            elif prefixed:
                letter = prefixed[1] or prefixed[2]
                matcher = _MATCHERS.get(letter, f"{letter}@")
                items.append(self._matches(prefixed[4], matcher, prefixed[3] or ":", within))
            else:
                items.append(fnmatch.fnmatchcase(self.id, word))
        try:
            answer = _any_of(items)
        except ValueError:
            return False
        return False if items else answer


def is_name(target: str) -> bool:
    """Return whether a target is a plain name, which only the minion of that name can match."""
    return bool(_NAME.fullmatch(target))


@functools.lru_cache(maxsize=1024)
def _lookup(target: str, delimiter: str, regex: bool) -> DataLookup:
    return DataLookup(target, delimiter, regex=regex)


# These three take a compound target's items from the end of a list, and raise ValueError if it is
# malformed. A term that is undecided counts only if the others leave the answer open.


def _any_of(items: list[str | Answer]) -> Answer:
    answers = [_all_of(items)]
    while items[-1:] == ["or"]:
        items.pop()
        answers.append(_all_of(items))
    return True in answers or next((each for each in answers if each is not False), False)


def _all_of(items: list[str | Answer]) -> Answer:
    answers = [_term(items)]
    while items[-1:] in (["and"], ["not"]):
        if items[-1] == "and":
            items.pop()
        answers.append(_term(items))
    return False not in answers and next((each for each in answers if each is not True), True)


def _term(items: list[str | Answer]) -> Answer:
    item = items.pop() if items else ""
    if item == "not" and items[-1:] != ["not"]:
        answer = _term(items)
        return answer if isinstance(answer, Undecided) else not answer
    if item == "(":
        answer = _any_of(items)
        if items and items.pop() == ")":
            return answer
    if isinstance(item, str):
        raise ValueError(item)
    return item
