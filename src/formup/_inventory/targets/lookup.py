"""The search through nested data behind I@, G@, J@ and P@."""

import fnmatch
import re
from collections.abc import Mapping
from typing import Any

from formup._model.errors import InputError

_MAX_SEGMENTS = 32
_MISSING = object()


def compile_regex(text: str, flags: int = 0) -> re.Pattern[str]:
    """Compile a user's regex, or raise InputError."""
    try:
        return re.compile(text, flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"'{text}' is not a valid regex: {error}", "escape special characters with a backslash"
        ) from None


class DataLookup:
    """A path into nested data and a pattern for its value, such as `galera:role:master`.

    Where the path ends is open, since a value may hold the delimiter.
    """

    def __init__(self, text: str, delimiter: str, *, regex: bool) -> None:
        self.segments = tuple(text.split(delimiter))
        self._delimiter = delimiter
        self._regex = regex
        if len(self.segments) < 2:
            raise InputError(
                f"'{text}' has no '{delimiter}' between a key and a pattern",
                f"write '{text}{delimiter}*' to select the nodes that have this key",
            )
        if len(self.segments) > _MAX_SEGMENTS:
            raise InputError(
                f"'{text}' has more parts than the limit of {_MAX_SEGMENTS}", "shorten the path"
            )
        cuts = [delimiter.join(self.segments[cut:]) for cut in range(1, len(self.segments))]
        if regex and not any(cut == "*" or _is_regex(cut) for cut in cuts):
            compile_regex(cuts[0])

    def matches(self, data: Mapping[str, Any]) -> bool:
        """Return whether the data match, however the text is cut into a path and a pattern."""
        return self._any_cut(data, self.segments)

    def _any_cut(self, data: Mapping[str, Any], segments: tuple[str, ...]) -> bool:
        if len(segments) > 1 and segments[0] == "*" and data and self._mapping(data, segments):
            return True
        value: Any = data
        for cut, segment in enumerate(segments[:-1], 1):
            value = _child(value, segment)
            if value is _MISSING:
                return False
            if self._value(value, segments[cut:]):
                return True
        return False

    def _value(self, value: Any, pattern: tuple[str, ...]) -> bool:
        if isinstance(value, Mapping):
            return bool(value) and self._mapping(value, pattern)
        if isinstance(value, list):
            return any(
                (isinstance(member, Mapping) and self._mapping(member, pattern))
                or self._scalar(member, pattern)
                for member in value
            )
        return self._scalar(value, pattern)

    def _mapping(self, mapping: Mapping[str, Any], pattern: tuple[str, ...]) -> bool:
        any_child = len(pattern) > 1 and pattern[0] == "*"
        if any_child:
            pattern = pattern[1:]
        if self._names_key(mapping, pattern) or self._any_cut(mapping, pattern):
            return True
        return any_child and any(self._child_matches(child, pattern) for child in mapping.values())

    def _child_matches(self, child: Any, pattern: tuple[str, ...]) -> bool:
        if isinstance(child, Mapping):
            return self._mapping(child, pattern)
        members = child if isinstance(child, list) else [child]
        return any(self._scalar(member, pattern) for member in members)

    def _names_key(self, mapping: Mapping[str, Any], pattern: tuple[str, ...]) -> bool:
        text = self._delimiter.join(pattern)
        if text == "*" or text in mapping:
            return True
        # Only the last part may be a pattern for a key: `a|b` under the delimiter | is a path.
        if len(pattern) > 1:
            return False
        if self._regex:
            return _is_regex(text) and any(re.fullmatch(text, key) for key in mapping)
        return any(fnmatch.fnmatchcase(key, text) for key in mapping)

    def _scalar(self, value: Any, pattern: tuple[str, ...]) -> bool:
        text = self._delimiter.join(pattern)
        if self._regex:
            return compile_regex(text, re.IGNORECASE).match(str(value)) is not None
        return fnmatch.fnmatchcase(str(value).lower(), text.lower())


def _is_regex(text: str) -> bool:
    try:
        compile_regex(text)
    except InputError:
        return False
    return True


def _child(value: Any, segment: str) -> Any:
    if isinstance(value, Mapping):
        return value.get(segment, _MISSING)
    if not isinstance(value, list):
        return _MISSING
    if re.fullmatch(r"[-+]?[0-9]{1,18}", segment):
        index = int(segment)
        return value[index] if -len(value) <= index < len(value) else _MISSING
    holders = (member for member in value if isinstance(member, Mapping) and segment in member)
    return next((holder[segment] for holder in holders), _MISSING)
