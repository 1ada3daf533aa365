"""Runs a script."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

    from formup._runner.context import Context


def run(context: "Context", args: "Dict[str, Any]") -> None:
    """Run the script. It always counts as a change."""
    context.changed = True
    context.script(args["script"])
