"""The base class of actions that declare a part of the operating system, such as its packages."""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from msgspec.structs import replace

from formup._actions.base import ActionContext, Holding, TaskAction, WorkBuilder
from formup._expressions.expression import Expression, is_jinja
from formup._model.diagnostics import Diagnostic, Diagnostics
from formup._model.errors import InputError
from formup._model.values import Value
from formup._source.shapes import Fields, Shape
from formup._source.tree import Items, Pairs, Scalar, Tree, listed, tree_of

Settings = dict[str, Any]

_JINJA = re.compile(r"\{[{%].*[}%]\}", re.DOTALL)
_HAS_SECRET = "(some of this is secret)\n"


class DeclaredAction(TaskAction):
    """Reads a value in which every name and every setting may be an expression.

    The value is checked against `shape` twice: at once, without what its expressions will give,
    and for each unit with that. So a computed name is held to the same rules as a written one.
    """

    shape: ClassVar[Shape]
    has_dry_run = True

    def __init__(self, given: Tree, context: ActionContext) -> None:
        self._tree, self._context = given, context
        self._compiled: dict[int, Expression] = {}  # by the `id` of each scalar
        for scalar, is_key in _scalars(given):
            read = context.expressions.text if is_key else context.expressions.value
            self._compiled[id(scalar)] = read(scalar)
        self.expressions = list(self._compiled.values())
        mistakes = Diagnostics()
        self._read(_rebuilt(given, _without_expressions, mistakes), mistakes)
        if mistakes.errors:
            raise InputError.of(mistakes.sorted())
        # Where an expression passes for a value, tasks are compared by its text.
        self.holdings = list(self.holds(self._read(given, Diagnostics()) or []))

    def settings(self, given: Any, diagnostics: Diagnostics) -> Settings:
        """Return the hook's arguments for what `shape` has read, and report what makes no sense."""
        raise NotImplementedError

    def describe(self, settings: Settings) -> Iterator[str]:
        """Yield the lines that a plan shows. Their text is the fingerprint, and must not change."""
        raise NotImplementedError

    def holds(self, given: Any) -> Iterator[Holding]:
        """Yield what no other task may set otherwise, from the entries as they are written."""
        yield from ()

    def arguments(self, builder: WorkBuilder) -> Settings:
        """Evaluate the expressions, check the result, and add it as the one fingerprint."""
        found = {key: builder.value(each, self.hook) for key, each in self._compiled.items()}
        values = {key: value for key, value in found.items() if value}
        if len(values) < len(found):
            return {}
        mistakes = Diagnostics()
        settings = self._settings(values, "data", mistakes)
        secrets = frozenset().union(*(value.secrets for value in values.values()))
        if mistakes.errors:
            builder.refuse(*(_unquoted(d) if secrets else d for d in mistakes.sorted()))
            return {}
        text = shown = self._text(settings)
        if secrets:
            shown = self._text(self._settings(values, "shown", Diagnostics())) + _HAS_SECRET
        builder.add_fingerprint(self.hook, Value(text, shown, secrets))
        return settings | {"owner": self._context.label, "is_secret": bool(secrets)}

    def _settings(self, values: Mapping[int, Value], side: str, mistakes: Diagnostics) -> Settings:
        """Return the settings with the `data` of each value, or with what is `shown` of it."""

        def evaluated(scalar: Scalar, is_key: bool) -> Tree | None:
            value = values[id(scalar)]
            if not (is_jinja(scalar.text) or value.secrets):
                return scalar
            data = getattr(value, side)
            return None if data is None else tree_of(data, scalar.place)

        given = self._read(_rebuilt(self._tree, evaluated, mistakes), mistakes)
        return self.settings(given or [], mistakes)

    def _read(self, tree: Tree | None, mistakes: Diagnostics) -> Any:
        return tree and self.shape.read(tree, f"'{self._context.name}'", mistakes)

    def _text(self, settings: Settings) -> str:
        return "".join(f"{line}\n" for line in self.describe(settings))


def entries(given: list[Any]) -> Iterator[tuple[Scalar, Fields]]:
    """Yield each name and its keys, from a map of records or from a list of bare names."""
    for entry in given:
        name, fields = (entry, Fields.of(entry.place)) if isinstance(entry, Scalar) else entry
        if fields is not None:
            yield name, fields


def _unquoted(mistake: Diagnostic) -> Diagnostic:
    """Return a diagnostic without the text that it quotes, which may be a secret."""
    return replace(mistake, message=re.sub(r"(?s)(?<= be )'.*", "that", mistake.message))


def _scalars(tree: Tree) -> Iterator[tuple[Scalar, bool]]:
    """Yield each scalar of a tree, with whether it is a key."""
    if isinstance(tree, Scalar):
        yield tree, False
    elif isinstance(tree, Items):
        for item in tree.items:
            yield from _scalars(item)
    else:
        for key, value in tree.pairs.values():
            yield key, True
            yield from _scalars(value)


def _without_expressions(scalar: Scalar, is_key: bool) -> Tree | None:
    """Leave out a value with an expression. A key gets a stand-in that suits any kind of name."""
    if not is_jinja(scalar.text):
        return scalar
    stand_in = f"x.x{zlib.crc32(scalar.text.encode()):x}"
    return replace(scalar, text=_JINJA.sub(stand_in, scalar.text)) if is_key else None


def _rebuilt(
    tree: Tree, convert: Callable[[Scalar, bool], Tree | None], mistakes: Diagnostics
) -> Tree | None:
    """Return a tree with each scalar converted. None is left out, and a list joins its list."""
    if isinstance(tree, Scalar):
        return convert(tree, False)
    if isinstance(tree, Items):
        items = (_rebuilt(item, convert, mistakes) for item in tree.items)
        return Items([each for item in items for each in listed(item)], tree.place)
    pairs: dict[str, tuple[Scalar, Tree]] = {}
    for written, given in tree.pairs.values():
        key, value = convert(written, True), _rebuilt(given, convert, mistakes)
        if isinstance(key, Scalar) and value:
            if key.text in pairs:
                message = f"this name is the same as that in line {pairs[key.text][0].place.line}"
                mistakes.error(message, key.place, "keep one of the two")
            pairs[key.text] = (key, value)
    return Pairs(pairs, tree.place)
