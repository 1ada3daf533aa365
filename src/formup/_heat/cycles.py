"""Words the loops among a template's resources."""

from collections.abc import Mapping

from msgspec.structs import replace

from formup._heat.language.template import ResourceDeclaration
from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._source.cycles import Edge, describe_cycles


def report_cycles(
    needs: Mapping[str, Mapping[str, Place]], declared: Mapping[str, ResourceDeclaration]
) -> InputError:
    """Return an error with each loop, placed at a duplicate declaration if one is part of it."""
    edges = {
        name: {other: Edge("depends on", place) for other, place in needed.items()}
        for name, needed in needs.items()
    }
    problem, remedy = "resources depend on each other", "remove one of these dependencies"
    found = []
    for cycle, diagnostic in describe_cycles(edges, problem, remedy):
        for resource in (declared[name] for name in cycle if declared[name].overrides):
            note = (
                f"{resource.place}: this duplicate declaration of {resource.name} overrides the one"
                f" at {resource.overrides}"
            )
            way = "remove the duplicate, or one of these dependencies"
            notes = (*diagnostic.notes, note)
            diagnostic = replace(diagnostic, place=resource.place, remedy=way, notes=notes)
        found.append(diagnostic)
    return InputError.of(found)
