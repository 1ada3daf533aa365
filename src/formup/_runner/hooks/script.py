"""Runs a script."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

    from formup._runner.context import Context


def run(context: "Context", args: "Dict[str, Any]") -> None:
    context.changed = True
    context.script(args["script"])
