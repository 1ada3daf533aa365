"""Finds the packages that a stack installs, for an image to have them in its cache."""

import contextlib
from pathlib import Path

from formup._engine.results import StoredResults
from formup._model.graph import Unit
from formup._model.records import Snapshot
from formup._model.values import NotYetKnown
from formup._stack import planner
from formup._stack.project import Project


def make_image_for(project: Project, path: Path, more: list[str]) -> list[str]:
    """Make an image whose cache has the stack's packages and `more`. Return them all."""
    from formup._rehearsal.debian import make_image

    lists = [*packages_of(project), *([name] for name in more)]
    make_image(path, lists)
    return sorted({name for names in lists for name in names})


def package_tasks(project: Project) -> frozenset[str]:
    """Return the names of the `packages` tasks."""
    return frozenset(task.name for task in project.tasks() if task.action.hook == "packages")


def packages_of(project: Project) -> list[list[str]]:
    """Return the lists of the `packages` tasks as apt spells them, and warn of those it cannot."""
    project.workspace.commands.are_off = True
    graph = planner.check(project).blueprint.graph
    tasks = package_tasks(project)
    results = StoredResults(Snapshot(), graph.idle)
    found: dict[tuple[str, ...], None] = {}
    for unit in (v for v in graph.vertices if isinstance(v, Unit) and v.key[0] in tasks):
        why, remedy = "they depend on a fact or an output", "name them with --package"
        with contextlib.suppress(NotYetKnown):
            if (work := unit.resolve(unit.host, results)) is None:
                continue
            args = work.job.args
            if args.get("repositories") or args.get("manager") == "dnf":
                why, remedy = "they come from other repositories", "rehearse with --online"
            elif "packages" in args:
                wanted = [pair for pair in args["packages"].items() if pair[1] != "absent"]
                found[tuple(n if v == "present" else f"{n}={v}" for n, v in wanted)] = None
                continue
        project.workspace.warn(f"the image lacks the packages of '{unit.key[0]}': {why}", remedy)
    return [list(names) for names in found if names]
