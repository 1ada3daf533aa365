"""Hides secrets by their value, in whole texts and in streams."""

import base64
import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from formup._model.values import Value, as_text

MASK = "***"
_PEM_KEY = b"PRIVATE KEY-----"
# Below this, a line or an encoding of a secret says little of it and matches much else.
_SHORTEST_FRAGMENT = 6
_LONGEST_WRAPPED = 1024
_SENSITIVE = re.compile(
    r"(?i)(pass(word|wd|phrase)?|_pw|secret|token|(api|access|private|secret)_?key)s?$"
)


def secret(data: Any) -> Value:
    return Value(data, MASK, frozenset(filter(None, _texts(data))))


def with_likely_secrets(data: Any, known: Iterable[str] = ()) -> Value:
    """For data from another tool's files, where only its name can tell that a value is secret."""
    secrets = frozenset([*known, *_likely_secrets(data, "")])
    masker = Masker()
    masker.add(secrets)
    return Value(data, masker.value(data) if secrets else data, secrets)


def _likely_secrets(data: Any, name: str) -> Iterator[str]:
    if isinstance(data, dict):
        for key, item in data.items():
            yield from _likely_secrets(item, name if key.startswith("__") else key)
    elif isinstance(data, list):
        for item in data:
            yield from _likely_secrets(item, name)
    elif isinstance(data, str) and len(data) > 3 and _SENSITIVE.search(name):
        yield data


def holds_private_key(content: bytes | None) -> bool:
    """Such a file counts as secret, declared or not."""
    return _PEM_KEY in (content or b"")


def _texts(data: Any) -> Iterator[str]:
    yield as_text(data)
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            if isinstance(item, str | dict | list):
                yield from _texts(item)


def _in_base64(raw: bytes) -> Iterator[str]:
    for whole in (raw, raw + b"\n"):
        encoded = base64.b64encode(whole).decode().rstrip("=")
        yield encoded
        for width in (64, 76) if len(raw) < _LONGEST_WRAPPED else ():
            yield from (encoded[at : at + width] for at in range(0, len(encoded), width))
    # Inside a longer text, as in "user:password", it starts at any of three bit offsets.
    for before in range(3):
        encoded = base64.b64encode(bytes(before) + raw).decode()
        yield encoded[(8 * before + 5) // 6 : 8 * (before + len(raw)) // 6]


def _spellings(text: str) -> set[bytes]:
    raw = text.encode(errors="replace")
    others = {
        *(line.strip() for line in text.splitlines()),
        *_in_base64(raw),
        quote_plus(raw),
        quote(raw),
        quote(raw, safe=""),
        *([shlex.quote(text), text.replace("'", "'\\''")] if "'" in text else []),
    }
    escaped = (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text))
    whole = {text, *(quoted[1:-1] for quoted in escaped)}
    long = {each for each in others if len(each) >= _SHORTEST_FRAGMENT}
    return {each.encode(errors="replace") for each in whole | long}


class Masker:
    """Knows a growing set of secrets, and their common encodings."""

    def __init__(self) -> None:
        self._secrets: dict[str, set[bytes]] = {}  # with their spellings
        self._spellings: Counter[bytes] = Counter()

    def add(self, secrets: Iterable[str]) -> None:
        for text in secrets:
            if text and text not in self._secrets:
                self._secrets[text] = _spellings(text)
                self._spellings.update(self._secrets[text])

    def drop(self, text: str) -> None:
        """For a secret that has lost its worth. Every one that is known slows all masking."""
        for spelling in self._secrets.pop(text, ()):
            self._spellings[spelling] -= 1
            if not self._spellings[spelling]:
                del self._spellings[spelling]

    @property
    def knows_any(self) -> bool:
        return bool(self._secrets)

    def text(self, text: str) -> str:
        if not self._spellings:
            return text
        return self.binary(text.encode(errors="replace")).decode(errors="replace")

    def value(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {self.text(key): self.value(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self.value(item) for item in data]
        return self.text(data) if isinstance(data, str) else data

    def found_in(self, text: str) -> frozenset[str]:
        """The secrets that it holds, in any spelling."""
        data = text.encode(errors="replace")
        return frozenset(
            known for known, its in self._secrets.items() if any(each in data for each in its)
        )

    def unfinished(self, data: bytes) -> int:
        """The length of the end of `data` that must wait, since a secret may continue from it."""
        cut = len(data)
        for spelling in self._spellings:
            start = data.find(spelling[:1], max(0, len(data) - len(spelling) + 1), cut)
            while start >= 0 and not spelling.startswith(data[start:]):
                start = data.find(spelling[:1], start + 1, cut)
            cut = cut if start < 0 else start
        if cut < len(data):
            cut = next((start for start, end in self._spans(data) if start < cut < end), cut)
        return len(data) - cut

    def without_remnant(self, data: bytes) -> bytes:
        """Mask the start of `data`, which follows a gap, if it may be the end of a secret."""
        longest = 0
        for spelling in self._spellings:
            for size in range(min(len(spelling) - 1, len(data)), longest, -1):
                if spelling.endswith(data[:size]):
                    longest = size
                    break
        return MASK.encode() + data[longest:] if longest else data

    def _spans(self, data: bytes) -> list[tuple[int, int]]:
        """Where secrets stand. Those that overlap are joined, so that neither shows in part."""
        found = sorted(
            match.span()
            for spelling in self._spellings
            if spelling in data
            for match in re.finditer(re.escape(spelling), data)
        )
        spans: list[tuple[int, int]] = []
        for start, end in found:
            if spans and start < spans[-1][1]:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
            else:
                spans.append((start, end))
        return spans

    def binary(self, data: bytes) -> bytes:
        pieces, position = [], 0
        for start, end in self._spans(data):
            pieces.append(data[position:start])
            position = end
        return MASK.encode().join([*pieces, data[position:]])
