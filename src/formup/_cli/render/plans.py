"""Shows a plan or an adoption, with equal lines folded over their nodes."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from formup import Command, PlannedUnit, PlanReport
from formup._cli.advice import is_rehearsal, offered
from formup._cli.terminal import Printer, Segment, Style, count, text_of
from formup._model.names import fold
from formup._model.procedures import procedure_of
from formup._model.text import harmless
from formup._reports.differences import differing_lines

if TYPE_CHECKING:
    from formup import Adoption

_MARKS: dict[str, tuple[str, Style]] = {
    "create": ("+", "green"),
    "update": ("~", "yellow"),
    "delete": ("-", "red"),
    "maybe": ("?", "cyan"),
    "move": (">", "cyan"),
}
_MOST_VARIANTS = 3  # of one change, where nodes differ
_MOST_LINES = 40
_LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters


def show_plan(plan: PlanReport, say: Printer, *, verbose: bool) -> None:
    """Print a plan's units, its kept options, what it would end, and a summary."""
    _show_body(plan, say, verbose=verbose)
    say((_summary(plan), "bold"))


def _show_body(plan: PlanReport, say: Printer, *, verbose: bool) -> None:
    show_units(plan.units, say, verbose=verbose)
    if plan.kept:
        say(("Kept from earlier: ", "cyan"), ", ".join(plan.kept))
    for sentence in plan.rotations:
        say((sentence, "cyan"))
    for ending in plan.endings:
        names = ending.tasks if ending.option == "--remove" else [fold(ending.nodes)]
        needs = f"That needs {ending.option} for {', '.join(names)}." if ending.option else ""
        say((f"! {ending.message}. {needs or 'An apply or a destroy refuses that.'}", "red"))
        if ending.hint:
            say(f"  {ending.hint}")


def as_markdown(stack: str, plan: PlanReport, *, verbose: bool) -> str:
    """Return the plan as Markdown, for a pull request.

    All that comes from the user's files stands in a code block, which nothing in it can end.
    """
    lines: list[str] = []

    def collect(*segments: Segment) -> None:
        """Keep a line for the code block, in place of printing it."""
        line = harmless("".join(map(text_of, segments)))
        # A diff is coloured by the first character of each line.
        lines.append(re.sub(r"^( {6})([-+])", r"\2\1", re.sub(r"^~", "!", line)))

    _show_body(plan, collect, verbose=verbose)
    body = "\n".join(lines)
    if len(body) > _LONGEST_COMMENT and not verbose:
        body = body[:_LONGEST_COMMENT].rpartition("\n")[0] + "\n(cut short; -v shows all)"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    block = f"\n{fence}diff\n{body}\n{fence}\n" if lines else ""
    remark = " (rehearsal)" if is_rehearsal() else ""
    return f"### formup: `{stack}`{remark}\n\n**{_summary(plan)}**\n{block}"


def show_units(planned: list[PlannedUnit], say: Printer, *, verbose: bool) -> None:
    """Print a line for the units that share a task, action and reason, with their changes."""
    groups: dict[tuple[str, str, str], list[PlannedUnit]] = {}
    line_of = attrgetter("task", "action", "reason", "at", "nodes")
    for (task, action, reason, at, together), alike in itertools.groupby(planned, line_of):
        hosts = f"; at {fold(at)}" if at else ""
        hosts += f"; for {fold(together)} together" if together else ""
        groups.setdefault((task, action, reason + hosts), []).extend(alike)
    most = len(planned) if verbose else 8
    rows = [(task, fold([u.node for u in units], most)) for (task, _, _), units in groups.items()]
    for (task, nodes), ((_, action, reason), units) in zip(
        _aligned(rows), groups.items(), strict=True
    ):
        mark, style = _MARKS[action]
        say((f"{mark} {task}", style), f"  {nodes}  ", (reason, "dim"))
        for line in (*_changes(units, verbose), *_teardowns(units, verbose)):
            say("    ", line)


def show_adoption(found: "Adoption", say: Printer, *, is_fresh: bool) -> None:
    """Print which units an adoption has found done, and which it leaves for the next apply."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for unit in found.units:
        groups.setdefault((unit.task, unit.status, unit.reason), []).append(unit.node)
    rows = [(task, fold(nodes)) for (task, _, _), nodes in groups.items()]
    for (task, nodes), (_, status, reason) in zip(_aligned(rows), groups, strict=True):
        heading = (f"= {task}", "green") if status == "done" else (f"+ {task}", "yellow")
        say(heading, f"  {nodes}  ", (f"{status}: {reason}", "dim"))
    done = sum(unit.status == "done" for unit in found.units)
    left = len(found.units) - done
    summary = f"{count(done, 'unit')} found done, {left:,} left for the next apply"
    if is_fresh:  # No unit was examined, so the counts would say that nothing is left to run.
        summary = "what is done there is forgotten, so the next apply starts over"
    say((f"{count(len(found.nodes), 'node')} to claim; {summary}.", "bold"))
    if found.unproven:
        say(f"An apply will refuse {', '.join(found.unproven)}, since nothing tells if it has run.")
        say(offered(Command("If it has", Command.each("--assume", found.unproven))))
        say(offered(Command("To run it", Command.each("--force", found.unproven), "apply")))


def _aligned(rows: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Pad the tasks to one width, and the nodes. A very long one does not widen all others."""
    task_width = min(32, max((len(task) for task, _ in rows), default=0))
    node_width = min(32, max((len(nodes) for _, nodes in rows), default=0))
    return [(task.ljust(task_width), nodes.ljust(node_width)) for task, nodes in rows]


def _shortened(lines: list[Segment], verbose: bool) -> list[Segment]:
    """Return the first lines and a count of the rest, or with `verbose` all of them."""
    if verbose or len(lines) <= _MOST_LINES:
        return lines
    rest = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], (f"  ({rest} more lines; -v shows them)", "dim")]


def _summary(plan: PlanReport) -> str:
    counts = Counter[str](map(attrgetter("action"), plan.units))
    words = {action: f"to {action}" for action in ("move", "create", "update", "delete")}
    words["maybe"] = "maybe"
    if all(procedure_of(unit.task) for unit in plan.units if unit.action == "create"):
        words["create"] = "to run"
    parts = [f"{counts[action]:,} {words[action]}" for action in words if counts[action]]
    summary = ", ".join([*parts, f"{plan.unchanged:,} unchanged"])
    return f"Plan: {summary}." if parts else f"Nothing to do: {summary}."


def _teardowns(units: list[PlannedUnit], verbose: bool) -> Iterator[Segment]:
    """Yield each distinct teardown script of these units, under the nodes that run it."""
    scripts: dict[str, list[str]] = {}
    for unit in units:
        if unit.teardown:
            scripts.setdefault(unit.teardown, []).append(unit.node)
    for script, nodes in scripts.items():
        yield "teardown:" if len(nodes) == len(units) else f"teardown on {fold(nodes)}:"
        yield from _shortened([(f"  | {line}", "red") for line in script.splitlines()], verbose)


def _changes(units: list[PlannedUnit], verbose: bool) -> Iterator[Segment]:
    """Yield each change of these units, with a diff for each way in which it comes out."""
    variants: dict[str, dict[tuple[str, ...], list[str]]] = {}
    for unit in units:
        for change in unit.changes:
            lines = differing_lines(change)
            variants.setdefault(change.name, {}).setdefault(lines, []).append(unit.node)
    for name, diffs in list(variants.items())[: None if verbose else _MOST_LINES]:
        shown = list(diffs.items())[: None if verbose else _MOST_VARIANTS]
        for lines, nodes in shown:
            heading = name if len(nodes) == len(units) else f"{name} on {fold(nodes)}"
            if len(lines) == 1 and lines[0][0] == " ":
                yield f"{heading}:{lines[0]}"
                continue
            yield f"{heading}:"
            yield from _shortened(
                [(f"  {line}", "green" if line[0] == "+" else "red") for line in lines], verbose
            )
        if hidden := len(diffs) - len(shown):
            yield (f"({name} changes in {hidden} more ways; -v shows them)", "dim")
    if not verbose and len(variants) > _MOST_LINES:
        yield (f"({len(variants) - _MOST_LINES} more changes; -v shows them)", "dim")
