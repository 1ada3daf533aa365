"""Knows the secrets of a stack by their text, and finds them in whatever is made from them."""

import functools
from collections.abc import Callable
from typing import Any

from formup._heat.language.unknown import leaves
from formup._model.errors import InputError
from formup._model.masking import SHORTEST_MASKED, Masker
from formup._model.secrecy import secret
from formup._model.values import Value


class SecretTracker:
    """The secrets that a compilation has met.

    Heat's functions carry nothing along with a value, so even a short secret is traced by its text.
    """

    def __init__(self) -> None:
        self.texts: set[str] = set()
        self._undeclared: set[str] = set()  # those that Heat itself would show
        self._masker = Masker(masks_all=True)

    def add(self, data: Any) -> None:
        """Learn a value that the template declares to be secret."""
        numbers = (str(leaf) for leaf in leaves(data) if isinstance(leaf, int | float))
        # A shorter one, such as a port, would be masked wherever it happens to stand.
        texts = secret(data).secrets | {text for text in numbers if len(text) >= SHORTEST_MASKED}
        self._undeclared -= texts
        self.learn(texts)

    def add_undeclared(self, texts: frozenset[str]) -> None:
        """Learn what is secret by its name or its form."""
        self._undeclared |= texts - self.texts
        self.learn(texts)

    def learn(self, texts: frozenset[str]) -> None:
        """Learn texts that are known to be secret, such as those in a deployment's outputs."""
        self.texts |= texts
        self._masker.add(texts)

    def is_declared(self, value: Value) -> bool:
        """Return whether a value has a declared secret. Only those have a part in any id."""
        return not value.secrets <= self._undeclared

    def value(self, data: Any) -> Value:
        """Return the data as a value, with the secrets found in it and its masked form."""
        found = self._masker.found_in(_text(data)) if self.texts else frozenset()
        if not found:
            return Value.public(data)
        masker = Masker(found, masks_all=True)
        return Value(data, _masked(data, functools.cache(masker.text)), found)

    def follow(self, function: Callable[[Any], Any], arguments: Any, result: Any) -> None:
        """Learn the secrets that a function has made out of others, in whatever disguise.

        It calls the function again with masked arguments. A text that then is missing is secret.
        """
        new = _strings(result) - _strings(arguments) if self.texts else set()
        new = {text for text in new if not self._masker.found_in(text)}
        if not (new and (given := self.value(arguments)).secrets):
            return
        try:
            harmless = _strings(function(given.shown))
        except InputError:
            harmless = set()
        learn = self.learn if self.is_declared(given) else self.add_undeclared
        learn(frozenset(filter(None, new - harmless)))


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
