"""Tells which of a task's expressions are the same on all of its nodes."""

from collections.abc import Callable, Mapping

from formup._expressions.expression import Expression
from formup._expressions.references import VariableUse, split_task


class PerNodeAnalysis:
    """When in doubt, an expression differs."""

    def __init__(
        self, inputs: Mapping[str, Expression], find_task: Callable[[str], str | None]
    ) -> None:
        self._inputs = inputs
        self._find_task = find_task
        self._differs: dict[Expression, bool] = {}

    def differs(self, expression: Expression) -> bool:
        if expression.per_node:
            return True
        if expression not in self._differs:
            self._differs[expression] = True  # as an input that reads itself does
            self._differs[expression] = any(map(self._reads_its_own, expression.references))
        return self._differs[expression]

    def _reads_its_own(self, reference: VariableUse) -> bool:
        if reference.root == "tasks":
            task, rest = split_task(reference.path, self._find_task)
            return not (task and rest and rest[0] in ("primary", "nodes"))
        if reference.root == "inputs":
            name = reference.path[0] if reference.path else None
            given = self._inputs.get(name) if isinstance(name, str) else None
            return given is None or self.differs(given)
        return reference.root == "node"
