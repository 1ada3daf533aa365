"""Tells the calls in a template's values from their data."""

import json
from collections.abc import Iterable
from typing import Any, TypeAlias

from msgspec import Struct

from formup._heat.language import versions
from formup._heat.mistakes import placed
from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._source import yaml11
from formup._source.tree import Items, Scalar, Tree


class Constant(Struct, frozen=True):
    """Data without a call. It is shared, so no function may change its arguments."""

    data: Any


class ListExpression(Struct, frozen=True):
    """A list whose items have to be evaluated."""

    items: list["Expression"]


class MapExpression(Struct, frozen=True):
    """A map whose values have to be evaluated."""

    pairs: dict[str, "Expression"]


class FunctionCall(Struct, frozen=True):
    """A call of one of HOT's functions, written as a map with one key."""

    name: str
    arguments: "Expression"
    place: Place
    in_condition: bool
    subject: str  # the resource, output or condition that it is in

    def placed(self, error: InputError) -> InputError:
        """Return an error as this call's, unless it has a place already."""
        if error.diagnostics[0].place:
            return error
        return placed(error, self.place, f"{self.subject}: {self.name}: ")


Expression: TypeAlias = Constant | ListExpression | MapExpression | FunctionCall


class ExpressionReader:
    """Reads the values of one resource, output or condition, by a version's functions."""

    def __init__(self, version: str, subject: str) -> None:
        self._version = version
        self._subject = subject

    def read(self, tree: Tree, *, in_condition: bool = False) -> Expression:
        """Return the expression that a tree stands for.

        A map with one key is a call if the version knows that name, even if only to refuse it.
        """
        if isinstance(tree, Scalar):
            return Constant(yaml11.scalar_value(tree))
        if isinstance(tree, Items):
            return _listed([self.read(item, in_condition=in_condition) for item in tree.items])
        if len(tree.pairs) == 1:
            ((name, (key, value)),) = tree.pairs.items()
            since = versions.SINCE.get(name) or (in_condition and versions.IN_CONDITIONS.get(name))
            if name in versions.REMOVED or (since and since <= self._version):
                arguments = self._arguments(name, value, in_condition)
                return FunctionCall(name, arguments, key.place, in_condition, self._subject)
        entries = yaml11.entries(tree).items()
        pairs = {name: self.read(value, in_condition=in_condition) for name, value in entries}
        constants = {name: node.data for name, node in pairs.items() if isinstance(node, Constant)}
        return Constant(constants) if len(constants) == len(pairs) else MapExpression(pairs)

    def _arguments(self, name: str, tree: Tree, in_condition: bool) -> Expression:
        if name == "if" and isinstance(tree, Items):
            items = [self.read(item, in_condition=n == 0) for n, item in enumerate(tree.items)]
            return ListExpression(items)
        return self.read(tree, in_condition=in_condition)


def _listed(items: list[Expression]) -> Expression:
    constants = [item.data for item in items if isinstance(item, Constant)]
    return Constant(constants) if len(constants) == len(items) else ListExpression(items)


def items_of(node: Expression) -> list[Expression] | None:
    """Return an expression's items, or None unless it is written as a list."""
    if isinstance(node, Constant) and isinstance(node.data, list):
        return [Constant(item) for item in node.data]
    return node.items if isinstance(node, ListExpression) else None


def pairs_of(node: Expression) -> dict[str, Expression] | None:
    """Return an expression's values by key, or None unless it is written as a map."""
    if isinstance(node, Constant) and isinstance(node.data, dict):
        return {name: Constant(item) for name, item in node.data.items()}
    return node.pairs if isinstance(node, MapExpression) else None


def subexpressions(node: Constant | ListExpression | MapExpression) -> Iterable[Expression]:
    """Return the parts of a list or a map in which there may be calls."""
    if isinstance(node, Constant):
        return ()
    return node.items if isinstance(node, ListExpression) else node.pairs.values()


def brief(data: Any) -> str:
    """Return a few words for a value in a message.

    A long text is left out whole, since half a secret would escape the mask.
    """
    if isinstance(data, dict | list):
        return "a map" if isinstance(data, dict) else "a list"
    text = f"'{data}'" if isinstance(data, str) else json.dumps(data, default=str)
    return text if len(text) <= 80 and "\n" not in text else "this text"
