"""Values as users write them, as scripts receive them, and before they are known."""

import json
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

SECONDS = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h)?", re.ASCII)
_UNITS = {"ms": 0.001, "s": 1, None: 1, "m": 60, "h": 3600}
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TRUTHS = BOOLEANS | {"1": True, "0": False}
# Linux gives a new process a quarter of the stack's limit, 2 MiB by default, for its arguments and
# its environment together. The rest is left for the script, the login's variables and arguments.
MAX_ENVIRONMENT_BYTES = (2048 - 128) * 1024
_BYTES_AROUND_A_VARIABLE = 10  # its `=`, its NUL and a pointer to it


class Value(Struct, frozen=True):
    """Plain data, and the secrets that went into it.

    `shown` is what may be displayed and stored in the clear: `data` itself if no secret did.
    """

    data: Any
    shown: Any
    secrets: frozenset[str] = frozenset()

    @classmethod
    def public(cls, data: Any) -> "Value":
        """Return a value that holds no secret."""
        return cls(data, data)


class NotYetKnown(Exception):
    """A value depends on a unit that has yet to run, or on facts that nobody has gathered."""

    def __init__(self, reason: str, facts_of: frozenset[str] = frozenset()) -> None:
        super().__init__(reason)
        self.reason = reason
        self.facts_of = facts_of

    def along_with(self, other: "NotYetKnown | None") -> "NotYetKnown":
        """Return this one, wanting the facts that the other wants too.

        A set that contains the other is reused, so that one of all nodes is not copied for each of
        them.
        """
        if other is None or other.facts_of <= self.facts_of:
            return self
        is_within = self.facts_of <= other.facts_of
        facts_of = other.facts_of if is_within else other.facts_of | self.facts_of
        return NotYetKnown(self.reason, facts_of)

    @classmethod
    def mistake(cls) -> "NotYetKnown":
        """Return one for a value whose fault has been reported, so that it raises no echo."""
        return cls("a mistake in the file")

    @classmethod
    def unasked(cls) -> "NotYetKnown":
        """Return one for a parameter whose value this command does without, as `check` does."""
        return cls("a parameter that gets its value only for a run")

    @classmethod
    def facts(cls, *nodes: str) -> "NotYetKnown":
        """Return one for a value that needs the facts of these nodes."""
        return cls("facts that are not gathered yet", frozenset(nodes))


def as_text(data: Any) -> str:
    """Return a value as text, in the one way that variables and templates share."""
    if isinstance(data, str):
        return data
    return "" if data is None else json.dumps(data, ensure_ascii=False)


def is_unicode(text: str) -> bool:
    """Return False for an argument or a variable whose bytes were not UTF-8."""
    return not any("\ud800" <= character <= "\udfff" for character in text)


def as_boolean(text: str) -> bool | None:
    """Return the boolean that a word such as `yes` or `off` stands for, or None."""
    return BOOLEANS.get(text.lower())


def spelled_truth(text: str) -> bool | None:
    """Return the boolean that text stands for in a condition, where 1 and 0 count too."""
    return _TRUTHS.get(text.strip().lower())


def fits_a_process(variables: Mapping[str, str]) -> bool:
    """Return whether a process can be given all of these environment variables at once."""
    size = 0
    for name, text in variables.items():
        length = len(text) if text.isascii() else len(text.encode(errors="replace"))
        size += len(name) + length + _BYTES_AROUND_A_VARIABLE
    return size <= MAX_ENVIRONMENT_BYTES


def as_seconds(text: str) -> float | None:
    """Return a duration such as `90`, `2m` or `500ms` in seconds, or None if it is none."""
    match = SECONDS.fullmatch(text)
    return float(match[1]) * _UNITS[match[2]] if match else None


def merged(base: Any, over: Any) -> Any:
    """Lay one value over another. Maps merge key by key; anything else is replaced."""
    if isinstance(base, dict) and isinstance(over, dict):
        if not base or not over:
            return base or over
        return base | {key: merged(base.get(key), value) for key, value in over.items()}
    return over


def with_replaced(data: Any, old: str, new: str) -> Any:
    """Return the data with `old` replaced in every text, but not in its keys."""
    if isinstance(data, dict):
        return {key: with_replaced(item, old, new) for key, item in data.items()}
    if isinstance(data, list):
        return [with_replaced(item, old, new) for item in data]
    return data.replace(old, new) if isinstance(data, str) else data
