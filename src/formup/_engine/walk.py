"""Hands out the vertices of a graph as they become ready. Planning and applying share it."""

from collections import deque
from collections.abc import Iterable

from formup._model.graph import Barrier, Expansion, Key, Removal, Unit, Vertex


class Walk:
    """A vertex that is never reported as done holds back all that depends on it."""

    def __init__(self, vertices: Iterable[Vertex]) -> None:
        self._done: set[Key] = set()
        self._vertices: dict[Key, Vertex] = {}
        self._missing: dict[Key, int] = {}
        self._dependants: dict[Key, list[Vertex]] = {}
        self._ready: deque[Vertex] = deque()
        self._add(vertices)

    def take(self) -> Unit | Removal | Expansion | None:
        while self._ready:
            vertex = self._ready.popleft()
            if not isinstance(vertex, Barrier):
                return vertex
            self.done(vertex.key)
        return None

    def done(self, key: Key) -> None:
        self._done.add(key)
        for vertex in self._dependants.pop(key, ()):
            self._missing[vertex.key] -= 1
            if not self._missing[vertex.key]:
                self._ready.append(vertex)

    def vertex(self, key: Key) -> Vertex | None:
        return self._vertices.get(key)

    def is_done(self, key: Key) -> bool:
        return key in self._done

    def expand(self, expansion: Expansion, vertices: tuple[Vertex, ...]) -> None:
        """From here on the expansion is a barrier behind its subgraph."""
        self._add([*vertices, Barrier(expansion.key, tuple(vertex.key for vertex in vertices))])

    def _add(self, vertices: Iterable[Vertex]) -> None:
        for vertex in vertices:
            self._vertices[vertex.key] = vertex
            missing = [key for key in vertex.after if key not in self._done]
            for key in missing:
                self._dependants.setdefault(key, []).append(vertex)
            self._missing[vertex.key] = len(missing)
            if not missing:
                self._ready.append(vertex)
