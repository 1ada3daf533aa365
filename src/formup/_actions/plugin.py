"""The actions that other packages add."""

import ast
from importlib.util import find_spec
from typing import Any

from formup._actions.base import ActionContext, WorkBuilder
from formup._actions.tool import ToolAction, plain_inputs
from formup._model.errors import InputError
from formup._source.plugins import HOOKS, installed
from formup._source.tree import Tree


class PluginAction(ToolAction):
    """Sends a plug-in's module to the node, where the `plugin` hook calls its functions."""

    hook = "plugin"
    works_elsewhere = True

    def __init__(self, given: Tree, context: ActionContext) -> None:
        self._name = name = context.name
        self._source = _hook_source(name)
        self.expressions = [context.expressions.value(given)]
        try:
            body = ast.parse(self._source).body
        except SyntaxError as error:
            raise InputError(f"the hook '{name}' is not Python: {error}", "mend it") from None
        functions = {node.name for node in body if isinstance(node, ast.FunctionDef)}
        if "apply" not in functions:
            raise InputError(f"the hook '{name}' has no function 'apply'", "define it")
        self.has_dry_run = "drift" in functions

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Return the plug-in's source, with the evaluated value of its key and the inputs."""
        value = builder.tracked_value(self.expressions[0], self._name)
        return {
            "name": self._name,
            "source": self._source,
            "value": value and value.data,
            "inputs": plain_inputs(builder),
        }


def _hook_source(name: str) -> str:
    """Return the text of a plug-in's module. It is only read here, and runs on nodes."""
    module = installed(HOOKS)[name]
    try:
        spec = find_spec(module)
        source: str | None = spec.loader.get_source(module)  # type: ignore[union-attr]
    except (ImportError, AttributeError, ValueError):
        source = None
    if source is None:
        message = f"the hook '{name}' is installed, but the text of its module {module} is not"
        raise InputError(message, "install its package again")
    return source
