"""Shows a plan, with equal lines folded over their nodes."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator

from formup import Difference, PlannedUnit, PlanReport
from formup._cli.advice import is_rehearsal
from formup._cli.terminal import Segment, Style
from formup._model.names import fold
from formup._model.text import harmless

_MARKS: dict[str, tuple[str, Style]] = {
    "create": ("+", "green"),
    "update": ("~", "yellow"),
    "delete": ("-", "red"),
    "maybe": ("?", "cyan"),
    "move": (">", "cyan"),
}
_MOST_VARIANTS = 3
_MOST_LINES = 40
_ONE_LINE = 70
# Comparing is quadratic at worst.
_MOST_COMPARED = 5000
_LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters


def show_plan(plan: PlanReport, say: Callable[..., None], *, verbose: bool) -> None:
    _show_body(plan, say, verbose=verbose)
    say((_summary(plan), "bold"))


def _show_body(plan: PlanReport, say: Callable[..., None], *, verbose: bool) -> None:
    show_units(plan.units, say, verbose=verbose)
    if plan.kept:
        say(("Kept from earlier: ", "cyan"), ", ".join(plan.kept))
    for ending in plan.endings:
        names = ending.tasks if ending.option == "--remove" else [fold(ending.nodes)]
        needs = f"That needs {ending.option} for {', '.join(names)}." if ending.option else ""
        say((f"! {ending.message}. {needs or 'An apply or a destroy refuses that.'}", "red"))
        if ending.hint:
            say(f"  {ending.hint}")


def as_markdown(stack: str, plan: PlanReport, *, verbose: bool) -> str:
    """All that comes from the user's files stands in a code block, which nothing in it can end."""
    lines: list[str] = []

    def say(*segments: Segment) -> None:
        line = harmless("".join(each if isinstance(each, str) else each[0] for each in segments))
        # A diff is coloured by the first character of each line.
        lines.append(re.sub(r"^( {6})([-+])", r"\2\1", re.sub(r"^~", "!", line)))

    _show_body(plan, say, verbose=verbose)
    body = "\n".join(lines)
    if len(body) > _LONGEST_COMMENT and not verbose:
        body = body[:_LONGEST_COMMENT].rpartition("\n")[0] + "\n(cut short; -v shows all)"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    block = f"\n{fence}diff\n{body}\n{fence}\n" * bool(lines)
    return (
        f"### formup: `{stack}`{' (rehearsal)' * is_rehearsal()}\n\n**{_summary(plan)}**\n{block}"
    )


def show_units(planned: list[PlannedUnit], say: Callable[..., None], *, verbose: bool) -> None:
    groups: dict[tuple[str, str, str], list[PlannedUnit]] = {}
    for unit in planned:
        groups.setdefault((unit.task, unit.action, unit.reason), []).append(unit)
    most = len(planned) if verbose else 8
    nodes = {key: fold((unit.node for unit in units), most) for key, units in groups.items()}
    task_width = min(32, max((len(task) for task, _, _ in groups), default=0))
    node_width = min(32, max(map(len, nodes.values()), default=0))
    for key, units in groups.items():
        task, action, reason = key
        mark, style = _MARKS[action]
        say(
            (f"{mark} {task:{task_width}}", style),
            f"  {nodes[key]:{node_width}}  ",
            (reason, "dim"),
        )
        for line in (*_changes(units, verbose), *_teardowns(units, verbose)):
            say("    ", line)


def _summary(plan: PlanReport) -> str:
    counts = Counter[str](unit.action for unit in plan.units)
    words = {action: f"to {action}" for action in ("move", "create", "update", "delete")}
    words["maybe"] = "maybe"
    parts = [f"{counts[action]:,} {words[action]}" for action in words if counts[action]]
    summary = ", ".join([*parts, f"{plan.unchanged:,} unchanged"])
    return f"Plan: {summary}." if parts else f"Nothing to do: {summary}."


def _teardowns(units: list[PlannedUnit], verbose: bool) -> Iterator[Segment]:
    scripts: dict[str, list[str]] = {}
    for unit in (unit for unit in units if unit.teardown):
        scripts.setdefault(unit.teardown, []).append(unit.node)
    for script, nodes in scripts.items():
        yield "teardown:" if len(nodes) == len(units) else f"teardown on {fold(nodes)}:"
        lines = script.splitlines()
        for line in lines[: None if verbose else _MOST_LINES]:
            yield (f"  | {line}", "red")
        if not verbose and len(lines) > _MOST_LINES:
            yield (f"  ({len(lines) - _MOST_LINES} more lines; -v shows them)", "dim")


def _changes(units: list[PlannedUnit], verbose: bool) -> Iterator[Segment]:
    variants: dict[str, dict[tuple[str, ...], list[str]]] = {}
    for unit in units:
        for change in unit.changes:
            variants.setdefault(change.name, {}).setdefault(_diff(change), []).append(unit.node)
    for name, diffs in list(variants.items())[: None if verbose else _MOST_LINES]:
        shown = list(diffs.items())[: None if verbose else _MOST_VARIANTS]
        for lines, nodes in shown:
            heading = name if len(nodes) == len(units) else f"{name} on {fold(nodes)}"
            if len(lines) == 1 and lines[0][0] == " ":
                yield f"{heading}:{lines[0]}"
                continue
            yield f"{heading}:"
            for line in lines[: None if verbose else _MOST_LINES]:
                yield (f"  {line}", "green" if line[0] == "+" else "red")
            if not verbose and len(lines) > _MOST_LINES:
                yield (f"  ({len(lines) - _MOST_LINES} more lines; -v shows them)", "dim")
        if hidden := len(diffs) - len(shown):
            yield (f"({name} changes in {hidden} more ways; -v shows them)", "dim")
    if not verbose and len(variants) > _MOST_LINES:
        yield (f"({len(variants) - _MOST_LINES} more changes; -v shows them)", "dim")


@functools.lru_cache(maxsize=256)
def _diff(change: Difference) -> tuple[str, ...]:
    """Only the lines that differ, so that nodes whose files differ elsewhere still fold."""
    import difflib

    old, new = change.old, change.new
    if old == new:
        return (" changed in a way that is not shown",)
    if new is None:
        return (" no longer given",)
    if all("\n" not in text and len(text) <= _ONE_LINE for text in (old or "", new)):
        return (f' "{new}" (new)' if old is None else f' "{old}" -> "{new}"',)
    before, after = (old or "").splitlines(), new.splitlines()
    if max(len(before), len(after)) > _MOST_COMPARED:
        return (f" {len(before):,} lines -> {len(after):,} lines, too long to compare",)
    lines: list[str] = []
    for tag, i, j, k, m in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if tag != "equal":
            lines += [f"-{line}" for line in before[i:j]] + [f"+{line}" for line in after[k:m]]
    return tuple(lines) or (" only its line ends differ",)
