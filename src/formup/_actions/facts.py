"""Reads a node's facts for an action that decides by them what the node gets."""

from typing import Any

from formup._actions.base import ActionContext, WorkBuilder
from formup._expressions.expression import Expression
from formup._source.tree import Scalar


class FactReader:
    """Asks for a fact only once it is needed, since the node has to be contacted for it."""

    def __init__(self, context: ActionContext) -> None:
        self._context = context
        self._expressions: dict[str, Expression] = {}

    def read(self, name: str, builder: WorkBuilder, wanted_for: str) -> Any:
        """Return a fact, or None if it has yet to be gathered. The work is then never run."""
        if name not in self._expressions:
            text = Scalar(f"{{{{ node.facts.{name} }}}}", self._context.place)
            self._expressions[name] = self._context.expressions.value(text)
        value = builder.value(self._expressions[name], wanted_for)
        return value.data if value else None
