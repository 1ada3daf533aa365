"""Parses YAML or JSON into a tree, within limits that keep a hostile file cheap to refuse."""

import re
from collections.abc import Collection
from typing import Any

import yaml
from msgspec.structs import replace

from formup._model.diagnostics import Diagnostics, Place, Source
from formup._model.errors import InputError
from formup._source.text import place_at
from formup._source.tree import Items, Pairs, Scalar, Tree, is_null

MAX_DEPTH = 64
MAX_VALUES = 500_000
MAX_CHARACTERS = 32 << 20

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
CORE_TAG = "tag:yaml.org,2002:"
_TAGS = {CORE_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq")}
# JSON writes an emoji as two escapes, which YAML refuses. Any other escape is passed over.
_ESCAPE = re.compile(r"\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})|\\.", re.IGNORECASE)
_JSON_START = re.compile(r'\s*\{\s*"')
_DUPLICATE = "remove or rename one of the two"
_UNQUOTED_EXPRESSION = 'put quotes around a value that starts with {{, as in "{{ params.x }}"'


def parse(source: Source, diagnostics: Diagnostics, foreign: Collection[str] | None = None) -> Tree:
    """Return the tree of a YAML or JSON text.

    A mistake is reported if the rest of the file can still be understood, and else raised as
    InputError. A file that was written for another tool may have these `foreign` tags, and
    duplicate keys.
    """
    text = source.text
    if _JSON_START.match(text):
        text = _ESCAPE.sub(_join_surrogates, text)
    try:
        return _Builder(source, diagnostics, _LOADER(text), foreign).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error) from None
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        raise InputError(
            f"the control character {character!a} is not allowed here",
            "delete it, or write it as an escape inside double quotes",
            place_at(source, max(0, source.text.find(character))),
        ) from None


def _join_surrogates(match: re.Match[str]) -> str:
    return bytes.fromhex(match[1] + match[2]).decode("utf-16-be") if match[1] else match[0]


def _too_deep(place: Place) -> InputError:
    message = f"this is nested deeper than the limit of {MAX_DEPTH} levels"
    return InputError(message, "flatten it", place)


def _syntax_error(source: Source, error: yaml.MarkedYAMLError) -> InputError:
    """Return PyYAML's complaint with a remedy, guessed from the line and from its words.

    PyYAML has one type for all of them. A wrong guess costs only a less helpful remedy.
    """
    mark, context = error.problem_mark, error.context_mark
    lines = source.text.rstrip("\n").split("\n")
    number = min(mark.line if mark else 0, len(lines) - 1)
    line = lines[number]
    place = source.place(number + 1, mark.column + 1 if mark and mark.line == number else 0)
    if re.match(r" *\t", line):
        return InputError(
            "this line is indented with a tab", "YAML allows only spaces there: replace it", place
        )
    problem = error.problem or "invalid syntax"
    if "depth" in problem or "nest" in problem:
        return _too_deep(place)
    if re.search(r"[:-] +\{\{", line):
        remedy = _UNQUOTED_EXPRESSION
    elif re.search(r"\w\[\w+:\w+\]|: \[ ", line):
        remedy = 'put quotes around text that holds brackets, as in ["db[1:3]"]'
    elif line.startswith("```"):
        remedy = "remove this Markdown fence"
    elif "mapping values" in problem:
        remedy = "check the indentation, and put quotes around text that holds ': '"
    elif "escape" in problem:
        remedy = "use single quotes, or double the backslash"
    elif "alias" in (error.context or "") or "cannot start any token" in problem:
        remedy = "put quotes around a value that starts with *, &, @, % or `"
    elif context and context.line != number:
        remedy = f"check the indentation, quotes and brackets from line {context.line + 1} on"
    else:
        remedy = "check the indentation, quotes and brackets"
    return InputError(f"not valid YAML: {problem}", remedy, place)


class _Builder:
    """Builds the tree from PyYAML's events, because PyYAML's own composer has no limits."""

    def __init__(
        self, source: Source, diagnostics: Diagnostics, parser: Any, foreign: Collection[str] | None
    ) -> None:
        self._foreign = foreign
        self._source = source
        self._diagnostics = diagnostics
        self._next = parser.get_event
        # An alias counts for all that it stands for: tree, values, characters and height.
        self._anchors: dict[str, tuple[Tree, int, int, int]] = {}
        self._values = self._characters = self._deepest = 0

    def document(self) -> Tree:
        """Return the file's one document. Empty ones beside it are passed over."""
        root: Tree = Scalar("", Place(self._source, 1))
        self._next()
        while isinstance(self._next(), yaml.DocumentStartEvent):
            tree = self._tree(self._next(), 1)
            self._next()
            if is_null(root):
                root = tree
            elif not is_null(tree):
                raise InputError(
                    "a second YAML document starts here", "remove the '---' above it", tree.place
                )
        return root

    def _tree(self, event: Any, depth: int) -> Tree:
        place = self._source.place(event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", place, depth)
        if event.tag and event.tag not in _TAGS and event.tag not in (self._foreign or ()):
            self._diagnostics.error(
                "this YAML tag is not supported",
                place,
                "remove it, or put quotes around text that starts with !",
            )
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        tree: Tree
        if isinstance(event, yaml.ScalarEvent):
            self._count(1, len(event.value), depth, place)
            bare = not event.style and event.tag != CORE_TAG + "str"
            is_block = event.style in ("|", ">")
            tree = Scalar(event.value, place, plain=bare, block=is_block, tag=event.tag or "")
        else:
            self._count(1, 0, depth, place)
            children = []
            while not isinstance(child := self._next(), yaml.CollectionEndEvent):
                children.append(self._tree(child, depth + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            tree = Items(children, place) if is_list else self._pairs(children, place)
            tree = replace(tree, tag=event.tag) if event.tag else tree
        if event.anchor:
            size = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (tree, *size)
        self._deepest = max(self._deepest, deepest)
        return tree

    def _alias(self, anchor: str, place: Place, depth: int) -> Tree:
        if anchor not in self._anchors:
            raise InputError(
                "this alias has no finished anchor above it",
                "define it with & first, or put quotes around text that starts with *",
                place,
            )
        tree, values, characters, height = self._anchors[anchor]
        self._count(values, characters, depth + height, place)
        return tree

    def _count(self, values: int, characters: int, depth: int, place: Place) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _too_deep(place)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise InputError(
                f"with its aliases expanded, the file exceeds the limit of {MAX_VALUES:,} values"
                f" or {MAX_CHARACTERS >> 20} MiB of text",
                "use fewer aliases of aliases, and ship bulk data with 'source'",
                place,
            )

    def _pairs(self, children: list[Tree], place: Place) -> Tree:
        pairs: dict[str, tuple[Scalar, Tree]] = {}
        inherited: dict[str, tuple[Scalar, Tree]] = {}
        overridden: dict[str, Place] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                self._diagnostics.error("a key must be text", place, _UNQUOTED_EXPRESSION)
                return Scalar("", place)
            if key.text == "<<" and key.plain:
                for base in value.items if isinstance(value, Items) else [value]:
                    if isinstance(base, Pairs):
                        inherited = base.pairs | inherited
                    else:
                        self._diagnostics.error(
                            "only maps can be merged with '<<'", key.place, "refer to a map"
                        )
            elif key.text not in pairs:
                pairs[key.text] = (key, value)
            elif self._foreign is None:
                message = f"duplicate key '{key.text}', first given at {pairs[key.text][0].place}"
                self._diagnostics.error(message, key.place, _DUPLICATE)
            else:
                overridden[key.text] = earlier = pairs[key.text][0].place
                message = f"duplicate key '{key.text}' overrides the one at {earlier}"
                self._diagnostics.warn(message, key.place, _DUPLICATE)
                pairs[key.text] = (key, value)
        return Pairs(inherited | pairs if inherited else pairs, place, overridden)
