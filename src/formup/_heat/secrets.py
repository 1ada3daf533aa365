"""Knows the secrets of a stack by their text, and finds them in whatever is made from them."""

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
        self.learn(secret(data).secrets)

    def learn(self, texts: frozenset[str]) -> None:
        self.texts |= texts
        self._masker.add(texts)

    def value(self, data: Any) -> Value:
        found = self._masker.found_in(_text(data)) if self.texts else frozenset()
        if not found:
            return Value.public(data)
        masker = Masker()
        masker.add(found)
        return Value(data, _masked(data, masker), found)

    def follow(self, function: Callable[[Any], Any], arguments: Any, result: Any) -> None:
        """A text that comes out otherwise without the secrets is one too, in whatever disguise."""
        given = self.value(arguments)
        if not given.secrets:
            return
        new = _strings(result) - _strings(arguments)
        new = {text for text in new if not self._masker.found_in(text)}
        try:
            harmless = _strings(function(given.shown)) if new else new
        except InputError:
            harmless = set()
        self.learn(frozenset(filter(None, new - harmless)))


def _strings(data: Any) -> set[str]:
    return {leaf for leaf in leaves(data) if isinstance(leaf, str)}


def _text(data: Any) -> str:
    return "\0".join({str(leaf) for leaf in leaves(data) if isinstance(leaf, str | int | float)})


def _masked(data: Any, masker: Masker) -> Any:
    if isinstance(data, dict):
        return {masker.text(key): _masked(item, masker) for key, item in data.items()}
    if isinstance(data, list):
        return [_masked(item, masker) for item in data]
    shown = masker.text(str(data))
    return data if shown == str(data) else shown
