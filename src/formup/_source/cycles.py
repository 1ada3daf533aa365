"""Reports the loops among the things that a document declares, such as tasks or resources."""

import graphlib
from collections.abc import Iterator, Mapping
from itertools import pairwise

from msgspec import Struct

from formup._model.diagnostics import Diagnostic, Place
from formup._model.errors import InputError
from formup._model.graph import shortest_cycles


class Edge(Struct, frozen=True):
    """Tells why one thing waits for another: a verb for the message, and where that is written."""

    verb: str
    place: Place | None  # None if no file says so. Every loop has an edge with a place.


Edges = Mapping[str, Mapping[str, Edge]]


def describe_cycles(
    edges: Edges, problem: str, remedy: str
) -> Iterator[tuple[list[str], Diagnostic]]:
    """Yield each loop, with a diagnostic that starts with `problem` and notes each edge."""
    for cycle in shortest_cycles(edges):
        closed = [*cycle, cycle[0]]
        written = [(a, edges[a][b], b) for a, b in pairwise(closed) if edges[a][b].place]
        notes = tuple(f"{edge.place}: {a} {edge.verb} {b}" for a, edge, b in written)
        message = f"{problem} in a cycle: {' -> '.join(closed)}"
        yield cycle, Diagnostic(message, written[0][1].place, remedy, notes)


def dependency_order(edges: Edges, problem: str, remedy: str) -> list[str]:
    """Return the things, each after those that it waits for, or raise InputError for the loops."""
    try:
        return list(graphlib.TopologicalSorter(edges).static_order())
    except graphlib.CycleError:
        raise InputError.of([each for _, each in describe_cycles(edges, problem, remedy)]) from None
