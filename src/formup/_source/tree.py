"""A document as a tree whose every element knows its place."""

import re
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, TypeAlias

from msgspec import Struct

from formup._model.diagnostics import Place
from formup._model.values import as_text

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")


class Scalar(Struct, frozen=True):
    """A single value as it is written. It stays text until a reader asks for its `value`."""

    text: str
    place: Place
    plain: bool = True  # not quoted, so it may stand for a number, a boolean or null
    block: bool = False  # the text starts on the line below `place`
    tag: str = ""

    @property
    def value(self) -> Any:
        """The text, or the number, boolean or null that it stands for if it is not quoted."""
        return typed(self.text) if self.plain else self.text

    def line(self, number: int) -> Place:
        """Return the place of a line of the text, counting from 1."""
        return Place(self.place.source, self.place.line + number) if self.block else self.place


class Items(Struct, frozen=True):
    """A list in a document."""

    items: list["Tree"]
    place: Place
    tag: str = ""


class Pairs(Struct, frozen=True):
    """A map in a document. `pairs` has each key's scalar and value, by the key's text."""

    pairs: dict[str, tuple[Scalar, "Tree"]]
    place: Place
    overridden: dict[str, Place] = {}  # of a duplicate key, where it stood before
    tag: str = ""

    def get(self, key: str) -> "Tree | None":
        """Return the value under a key, or None if there is no such key."""
        pair = self.pairs.get(key)
        return pair[1] if pair else None


Tree: TypeAlias = Scalar | Items | Pairs


def typed(text: str) -> Any:
    """Give unquoted text a type. A number is one only if it would be written back the same."""
    if text in _WORDS:
        return _WORDS[text]
    if match := _NUMBER.fullmatch(text):
        number = float(text) if match[1] else int(text)
        if repr(number) == text:
            return number
    return text


def texts(scalars: Iterable[Scalar]) -> list[str]:
    """Return the text of each scalar."""
    return [scalar.text for scalar in scalars]


def is_null(tree: Tree) -> bool:
    """Return whether an element is left empty, or is written as `null` or `~`."""
    return isinstance(tree, Scalar) and tree.value is None


def listed(tree: Tree | None) -> list[Tree]:
    """Return the items of a list. A lone value counts as a list of one, and null as none."""
    if isinstance(tree, Items):
        return tree.items
    return [] if tree is None or is_null(tree) else [tree]


def children(tree: Items | Pairs) -> list[Tree]:
    """Return a list's items, or a map's values."""
    return tree.items if isinstance(tree, Items) else [value for _, value in tree.pairs.values()]


def plain(tree: Tree, convert: Callable[[Scalar], Any] = attrgetter("value")) -> Any:
    """Return a tree as lists, dicts and what `convert` makes of each scalar, without places."""
    if isinstance(tree, Scalar):
        return convert(tree)
    if isinstance(tree, Items):
        return [plain(item, convert) for item in tree.items]
    return {name: plain(value, convert) for name, (_, value) in tree.pairs.items()}


def tree_of(data: Any, place: Place) -> Tree:
    """Return plain data as a tree, all of which stands at one place."""
    if isinstance(data, dict):
        return Pairs({k: (Scalar(k, place), tree_of(v, place)) for k, v in data.items()}, place)
    if isinstance(data, list):
        return Items([tree_of(item, place) for item in data], place)
    return Scalar(as_text(data), place, not isinstance(data, str))


def map_of(place: Place, **values: Tree) -> Pairs:
    """Return a map of these trees, whose keys stand at one place."""
    return Pairs({name: (Scalar(name, place), value) for name, value in values.items()}, place)


def overlaid(base: Tree | None, over: Tree) -> Tree:
    """Lay one tree over another. Maps merge key by key; anything else is replaced."""
    if not (isinstance(base, Pairs) and isinstance(over, Pairs)):
        return over
    pairs = {
        name: (key, overlaid(base.get(name), value)) for name, (key, value) in over.pairs.items()
    }
    return Pairs(base.pairs | pairs, base.place)
