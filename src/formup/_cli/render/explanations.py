"""Shows why a task will run or will not, what it waits for, and what it is made of."""

from typing import TYPE_CHECKING

from formup._cli.render.plans import show_units
from formup._cli.terminal import out
from formup._model.events import unit_name
from formup._model.names import fold

if TYPE_CHECKING:
    from formup import Explanation, ResolvedUnit


_MOST_LINKS = 12


def show_explanation(found: "Explanation", verbose: bool) -> None:
    """Print the units that would run and those that would not, and then their chain of waits."""
    show_units(found.planned, out, verbose=verbose)
    groups: dict[tuple[str, str], list[str]] = {}
    for unit in found.unplanned:
        groups.setdefault((unit.task, unit.reason), []).append(unit.node)
    for (task, reason), nodes in groups.items():
        out(f"= {task}  {fold(nodes)}  ", (f"will not run: {reason}", "dim"))
    if not any(link.needs or link.follows or link.rollout for link in found.chain):
        if found.chain:
            out("It waits for nothing.")
        return
    out("")
    for link in found.chain[: None if verbose else _MOST_LINKS]:
        where = f" on {fold(link.nodes, 4)}" if link.nodes else ""
        where += f" at {fold(link.at, 4)}" if link.at else ""
        now = f"  running on {fold(link.running, 4)}" if link.running else ""
        out((link.name, "bold"), where, (now, "cyan"))
        for other in link.needs:
            out(("    waits for ", "dim"), other)
        for other in link.follows:
            out(("    waits for ", "dim"), other, (" on the same node", "dim"))
        if link.rollout:
            out(("    takes its turn in a rollout: ", "dim"), link.rollout)
    if not verbose and len(found.chain) > _MOST_LINKS:
        out((f"({len(found.chain) - _MOST_LINKS} more before these; -v shows them)", "dim"))


def show_resolved(units: "list[ResolvedUnit]") -> None:
    """Print each unit's parts: a short one beside its name, and a longer one below it."""
    for unit in units:
        out((unit_name(unit.task, unit.node, fold(unit.at)), "bold"))
        scripts = {"check": unit.check, "teardown": unit.teardown}
        for name, text in [*unit.parts.items(), *scripts.items()]:
            if text is not None and "\n" not in text:
                out((f"  {name}: ", "cyan"), text)
            elif text is not None:
                out((f"  {name}:", "cyan"))
                for line in text.removesuffix("\n").split("\n"):
                    out(("    | ", "dim"), line)
        for name, reason in unit.unknown.items():
            out((f"  {name}: ", "cyan"), (f"(not yet known: it depends on {reason})", "dim"))
