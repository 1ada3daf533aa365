"""Knows the secrets of a stack by their text, and finds them in whatever is made from them."""

import functools
from collections.abc import Callable
from typing import Any

from formup._heat.language.unknown import leaves
from formup._model.errors import InputError
from formup._model.masking import Masker, secret
from formup._model.values import Value


class Secrets:
    def __init__(self) -> None:
        self.texts: set[str] = set()
        self._masker = Masker()

    def add(self, data: Any) -> None:
        numbers = (str(leaf) for leaf in leaves(data) if isinstance(leaf, int | float))
        # A shorter one, such as a port, would be masked wherever it happens to stand.
        self.learn(secret(data).secrets | {text for text in numbers if len(text) > 5})

    def learn(self, texts: frozenset[str]) -> None:
        self.texts |= texts
        self._masker.add(texts)

    def value(self, data: Any) -> Value:
        found = self._masker.found_in(_text(data)) if self.texts else frozenset()
        if not found:
            return Value.public(data)
        masker = Masker()
        masker.add(found)
        return Value(data, _masked(data, functools.cache(masker.text)), found)

    def follow(self, function: Callable[[Any], Any], arguments: Any, result: Any) -> None:
        """A text that comes out otherwise without the secrets is one too, in whatever disguise."""
        new = _strings(result) - _strings(arguments) if self.texts else set()
        new = {text for text in new if not self._masker.found_in(text)}
        if not (new and (given := self.value(arguments)).secrets):
            return
        try:
            harmless = _strings(function(given.shown))
        except InputError:
            harmless = set()
        self.learn(frozenset(filter(None, new - harmless)))


def _strings(data: Any) -> set[str]:
    return {leaf for leaf in leaves(data) if isinstance(leaf, str)}


def _text(data: Any) -> str:
    return "\0".join({str(leaf) for leaf in leaves(data) if isinstance(leaf, str | int | float)})


def _masked(data: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {mask(key): _masked(item, mask) for key, item in data.items()}
    if isinstance(data, list):
        return [_masked(item, mask) for item in data]
    shown = mask(str(data))
    return data if shown == str(data) else shown
