"""Finds the mistakes of `for_each` that show only once the tasks are placed."""

from msgspec.structs import replace

from formup._clusterfile.context import CompileContext
from formup._clusterfile.tasks import TaskSpec
from formup._model.diagnostics import Diagnostic
from formup._model.names import fold


def check_loops(context: CompileContext) -> None:
    """Report the nodes that have a task, and for which its `for_each` has failed."""
    for head in context.cluster.all_tasks():
        if head.loop and head.loop.failures:
            _report_failures(head, context)


def _report_failures(head: TaskSpec, context: CompileContext) -> None:
    assert head.loop
    placement, nodes = context.placements[head.name], dict[Diagnostic, list[str]]()
    for node, error in head.loop.failures.items():
        if node in placement.undecided:
            context.placer.primaries.facts_wanted.add(node)
        elif node in placement.members:
            for mistake in error.diagnostics:
                nodes.setdefault(mistake, []).append(node)
    for mistake, where in nodes.items():
        context.diagnostics.add(replace(mistake, notes=(*mistake.notes, f"on {fold(where)}")))
