"""Describes what a document may hold, and reads it by that description.

Reading never stops at a mistake: the element is reported and left out, and the rest is read.
Patterns go into the JSON Schema as they are, so each must mean the same to JavaScript.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from msgspec import Struct

from formup._model.diagnostics import Diagnostics, Place, suggest
from formup._model.values import BOOLEANS, SECONDS, as_boolean, as_seconds
from formup._source.tree import Items, Pairs, Scalar, Tree, is_null, listed

_KINDS = {Items: "a list", Pairs: "a map"}


class Shape:
    """What one element of a document may be: the base class of all shapes.

    `kinds` are the kinds of tree that it takes, and `expected` describes it in a remedy.
    """

    kinds: ClassVar[tuple[type, ...]] = (Scalar, Items, Pairs)
    expected = "a value"

    def read(self, tree: Tree, label: str, diagnostics: Diagnostics) -> Any:
        """Return the value, or None after reporting why there is none, under the name `label`."""
        if isinstance(tree, self.kinds):
            return self.convert(tree, label, diagnostics)
        self.refuse(tree, label, diagnostics)
        return None

    def convert(self, tree: Any, label: str, diagnostics: Diagnostics) -> Any:
        """Do the work of `read`, for a tree that is known to be of one of the `kinds`."""
        return tree

    def refuse(self, tree: Tree, label: str, diagnostics: Diagnostics, remedy: str = "") -> None:
        """Report that an element does not have this shape."""
        if not isinstance(tree, Scalar):
            found = _KINDS[type(tree)]
        else:
            found = f"'{tree.text[:60]}'" if tree.text else "empty"
        diagnostics.error(
            f"{label} cannot be {found}", tree.place, remedy or f"write {self.expected}"
        )


class Anything(Shape):
    """Takes any element, and reads as the tree itself."""


class Map(Shape):
    """Takes a map of anything, and reads as the tree itself."""

    kinds = (Pairs,)
    expected = "a map of names to values"


class List(Shape):
    """Takes a list of anything, and reads as the tree itself."""

    kinds = (Items,)
    expected = "a list"


class Text(Shape):
    """Takes text that fits a pattern, and reads as the Scalar, which later errors point at."""

    kinds = (Scalar,)

    def __init__(self, expected: str = "text", pattern: str = "", *, empty: bool = False) -> None:
        self.expected = expected
        self.pattern = pattern
        self.empty = empty

    def convert(self, tree: Scalar, label: str, diagnostics: Diagnostics) -> Scalar | None:
        """Return the scalar if it fits, has no NUL, and is not blank unless it may be `empty`."""
        fits = not self.pattern or re.fullmatch(self.pattern, tree.text, re.ASCII)
        if fits and (self.empty or tree.text.strip()) and "\0" not in tree.text:
            return tree
        self.refuse(tree, label, diagnostics)
        return None


class Numbers(Struct, frozen=True):
    """The numbers that a YAML 1.1 or 1.2 parser can make of a shape's valid texts.

    Only the JSON Schema needs them, since formup itself reads the text.
    """

    least: int | None = None
    most: int | None = None
    above: int | None = None
    whole: bool = False


class Parsed(Shape):
    """Takes text that fits a pattern, and reads as whatever `parse` makes of it."""

    kinds = (Scalar,)

    def __init__(
        self, expected: str, pattern: str, parse: Callable[[str], Any], numbers: Numbers | None
    ) -> None:
        self.expected = expected
        self.pattern = pattern
        self.numbers = numbers
        self._parse = parse

    def convert(self, tree: Scalar, label: str, diagnostics: Diagnostics) -> Any:
        """Return the parsed value. Text for which `parse` gives None is refused too."""
        value = self._parse(tree.text) if re.fullmatch(self.pattern, tree.text, re.ASCII) else None
        if value is None:
            self.refuse(tree, label, diagnostics)
        return value


class Choice(Shape):
    """Takes one of some words, and reads as that word."""

    kinds = (Scalar,)

    def __init__(self, *words: str) -> None:
        self.expected = "one of: " + ", ".join(words)
        self.words = words

    def convert(self, tree: Scalar, label: str, diagnostics: Diagnostics) -> str | None:
        """Return the word, or suggest the one that may have been meant."""
        if tree.text in self.words:
            return tree.text
        self.refuse(tree, label, diagnostics, suggest(tree.text, self.words))
        return None


def whole(least: int, most: int) -> Parsed:
    """Return the shape of a whole number in a range, both ends included."""

    def parse(text: str) -> int | None:
        return int(text) if least <= int(text) <= most else None

    expected = f"a whole number from {least:,} to {most:,}"
    return Parsed(expected, r"-?[0-9]{1,18}", parse, Numbers(least, most, whole=True))


# A pattern in a JSON Schema has no flag that would ignore case.
_ANY_CASE = "|".join("".join(f"[{c.upper()}{c}]" for c in word) for word in BOOLEANS)
FLAG = Parsed("true or false", _ANY_CASE, as_boolean, None)
PAUSE = Parsed("a duration, such as 30, 90s or 5m", SECONDS.pattern, as_seconds, Numbers(least=0))
DURATION = Parsed(
    "a duration above 0, such as 30, 90s or 5m",
    f"(?=.*[1-9]){SECONDS.pattern}",
    lambda text: as_seconds(text) or None,
    Numbers(above=0),
)


class ListOf(Shape):
    """Takes a list whose items have one shape. A lone item needs no brackets."""

    kinds = (Scalar, Items)

    def __init__(self, item: Shape) -> None:
        self.expected = f"a list, each item {item.expected}"
        self.item = item

    def convert(self, tree: Scalar | Items, label: str, diagnostics: Diagnostics) -> list[Any]:
        """Return the values of the good items."""
        values = (self.item.read(each, f"an item of {label}", diagnostics) for each in listed(tree))
        return [value for value in values if value is not None]


class _MapShape(Shape):
    """The base of the shapes of maps."""

    kinds = (Pairs,)

    def read(self, tree: Tree, label: str, diagnostics: Diagnostics) -> Any:
        """Read a map. A key with nothing under it counts as an empty one."""
        return super().read(Pairs({}, tree.place) if is_null(tree) else tree, label, diagnostics)


class MapOf(_MapShape):
    """Takes a map whose keys the user chooses, and reads as a list of (key, value)."""

    def __init__(self, noun: str, key: Text, value: Shape) -> None:
        self.expected = f"a map with an entry for each {noun}, as in 'NAME: ...'"
        self._noun = noun
        self.key = key
        self.value = value

    def convert(self, tree: Pairs, label: str, diagnostics: Diagnostics) -> list[Any]:
        """Return the entries whose keys are good.

        A bad value is None there, so that a reference to its key is no second mistake.
        """
        entries = []
        for name, (key, value) in tree.pairs.items():
            if self.key.read(key, f"the name of this {self._noun}", diagnostics):
                entries.append((key, self.value.read(value, f"{self._noun} '{name}'", diagnostics)))
        return entries


class Fields(dict[str, Any]):
    """What a Record reads as: its good values by key. `flawed` tells that one was left out."""

    def __init__(self, tree: Pairs) -> None:
        super().__init__()
        self.tree = tree
        self.flawed = False

    @classmethod
    def of(cls, place: Place, **values: Any) -> "Fields":
        """Return fields that are not written as a map, such as those of a short form."""
        fields = cls(Pairs({}, place))
        fields.update(values)
        return fields

    def only(self, *keys: str) -> "Fields":
        """Return a copy that has none but these keys."""
        fields = Fields(self.tree)
        fields.update((key, self[key]) for key in keys if key in self)
        fields.flawed = self.flawed
        return fields

    def place(self, key: str) -> Place:
        """Return where a key is written, or where the map is if it lacks the key."""
        pair = self.tree.pairs.get(key)
        return pair[0].place if pair else self.tree.place

    def text(self, key: str) -> str | None:
        """Return the text under a key whose shape is a Text, or None if it is not given."""
        scalar: Scalar | None = self.get(key)
        return scalar.text if scalar else None


class Key(Struct, frozen=True):
    """One key of a Record: the shape of its value, and what it means.

    `meaning` is one line of Markdown, for a table in docs/ and for an editor's hover. An editor
    shows it alone, and of a link only the text.
    """

    shape: Shape
    meaning: str


class Record(_MapShape):
    """Takes a map with known keys, and reads as Fields.

    `hints` holds remedies for keys that people bring from other tools. `more` may give the shape of
    a key that is not listed. The keys that are `required` must be there.
    """

    def __init__(
        self,
        keys: Mapping[str, Key],
        hints: Mapping[str, str] | None = None,
        more: Callable[[str], Shape | None] = lambda _: None,
        *,
        required: tuple[str, ...] = (),
    ) -> None:
        self.required = required
        self.define(keys, hints, more)

    def define(
        self,
        keys: Mapping[str, Key],
        hints: Mapping[str, str] | None,
        more: Callable[[str], Shape | None],
    ) -> None:
        """Give its keys to a record that had to be declared before they were known."""
        self._more = more
        self.keys = keys
        self._hints = hints or {}
        self.expected = f"a map with keys such as {', '.join(list(keys)[:3])}"

    def convert(self, tree: Pairs, label: str, diagnostics: Diagnostics) -> Fields:
        """Read each value by its key's shape, and report the keys that are unknown."""
        fields = Fields(tree)
        errors = diagnostics.errors
        for name, (key, value) in tree.pairs.items():
            if shape := self.keys[name].shape if name in self.keys else self._more(name):
                if (result := shape.read(value, f"'{name}'", diagnostics)) is not None:
                    fields[name] = result
            else:
                remedy = self._hints.get(name) or (
                    "" if diagnostics.full else suggest(name, self.keys)
                )
                diagnostics.error(f"unknown key '{name}' in {label}", key.place, remedy)
        # A key that is misspelt has been reported, and is not missing as well.
        for name in self.required if diagnostics.errors == errors else ():
            if name not in fields:
                diagnostics.error(f"{label} has no '{name}'", tree.place, "add it")
        fields.flawed = diagnostics.errors > errors
        return fields


class Either(Shape):
    """Takes what any of some shapes takes. They must differ in their kinds of tree."""

    def __init__(self, *shapes: Shape) -> None:
        self.expected = ", or ".join(shape.expected for shape in shapes)
        self.shapes = shapes

    def convert(self, tree: Tree, label: str, diagnostics: Diagnostics) -> Any:
        """Read a tree by the first shape that takes its kind."""
        for shape in self.shapes:
            if isinstance(tree, shape.kinds):
                return shape.read(tree, label, diagnostics)
        self.refuse(tree, label, diagnostics)
        return None


class Templated(Shape):
    """Stands for a shape in which any value may be an expression, and reads as the tree itself.

    Whoever has evaluated those reads the result by `shape`.
    """

    def __init__(self, shape: Shape) -> None:
        self.expected = shape.expected
        self.shape = shape
