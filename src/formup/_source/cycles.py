"""Reports the loops among the things that a document declares, such as tasks or resources."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from msgspec import Struct

from formup._model.diagnostics import Diagnostic, Place
from formup._model.graph import shortest_cycles


class Edge(Struct, frozen=True):
    """Tells why one thing waits for another: a verb for the message, and where that is written."""

    verb: str
    place: Place


Edges = Mapping[str, Mapping[str, Edge]]


def describe_cycles(
    edges: Edges, problem: str, remedy: str
) -> Iterator[tuple[list[str], Diagnostic]]:
    """Yield each loop, with a diagnostic that starts with `problem` and notes each edge."""
    for cycle in shortest_cycles(edges):
        closed = [*cycle, cycle[0]]
        notes = (f"{edges[a][b].place}: {a} {edges[a][b].verb} {b}" for a, b in pairwise(closed))
        message = f"{problem} in a cycle: {' -> '.join(closed)}"
        yield cycle, Diagnostic(message, edges[closed[0]][closed[1]].place, remedy, tuple(notes))
