"""Words the loops among a template's resources."""

from collections.abc import Mapping

from formup._heat.language.template import ResourceDeclaration
from formup._model.diagnostics import Diagnostic, Place
from formup._model.errors import InputError
from formup._model.graph import shortest_cycles


def report_cycles(
    needs: Mapping[str, Mapping[str, Place]], declared: Mapping[str, ResourceDeclaration]
) -> InputError:
    found = []
    for cycle in shortest_cycles(needs):
        pairs = list(zip(cycle, [*cycle[1:], cycle[0]], strict=True))
        notes = [f"{needs[a][b]}: {a} depends on {b}" for a, b in pairs]
        place, remedy = needs[pairs[0][0]][pairs[0][1]], "remove one of these dependencies"
        for resource in (declared[name] for name in cycle if declared[name].overrides):
            notes.append(
                f"{resource.place}: this duplicate declaration of {resource.name} overrides the one"
                f" at {resource.overrides}"
            )
            place, remedy = resource.place, "remove the duplicate, or one of these dependencies"
        message = f"resources depend on each other in a cycle: {' -> '.join([*cycle, cycle[0]])}"
        found.append(Diagnostic(message, place, remedy, tuple(notes)))
    return InputError.of(found)
