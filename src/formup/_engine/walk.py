"""Hands out the vertices of a graph as they become ready. Planning and applying share it."""

from collections import deque
from collections.abc import Iterable

from formup._model.graph import Barrier, Expansion, Key, Removal, Unit, Vertex
from formup._model.records import Waited


class Walk:
    """A vertex that is never reported as done holds back all that depends on it."""

    def __init__(self, vertices: Iterable[Vertex]) -> None:
        self.passed: list[Key] = []  # in the order in which they were done
        self._done: set[Key] = set()
        self._vertices: dict[Key, Vertex] = {}
        self._missing: dict[Key, int] = {}
        self._dependants: dict[Key, list[Vertex]] = {}
        self._ready: deque[Vertex] = deque()
        self._waited: dict[Key, Waited] = {}
        self._add(vertices, None)

    def take(self) -> Unit | Removal | Expansion | None:
        while self._ready:
            vertex = self._ready.popleft()
            if not isinstance(vertex, Barrier):
                return vertex
            waited = self._waited.get(vertex.key)
            self.done(
                vertex.key,
                waited and Waited(waited.task, waited.node, vertex.label or waited.barrier),
            )
        return None

    def done(self, key: Key, cause: Waited | None = None) -> None:
        """Without a `cause` it took no time, and hands on what it waited for itself."""
        self._done.add(key)
        self.passed.append(key)
        cause = cause or self._waited.get(key)
        for vertex in self._dependants.pop(key, ()):
            self._missing[vertex.key] -= 1
            if not self._missing[vertex.key]:
                self._release(vertex, cause)

    def vertex(self, key: Key) -> Vertex | None:
        return self._vertices.get(key)

    def is_done(self, key: Key) -> bool:
        return key in self._done

    def waited(self, key: Key) -> Waited | None:
        return self._waited.get(key)

    def blocker(self, key: Key) -> Vertex | None:
        """One that it still waits for."""
        after = self._vertices[key].after if self._missing.get(key) else ()
        return next((self._vertices.get(k) for k in after if k not in self._done), None)

    def expand(self, expansion: Expansion, vertices: tuple[Vertex, ...]) -> None:
        """From here on the expansion is a barrier behind its subgraph."""
        end = Barrier(expansion.key, tuple(vertex.key for vertex in vertices))
        self._add([*vertices, end], self._waited.get(expansion.key))

    def _add(self, vertices: Iterable[Vertex], cause: Waited | None) -> None:
        for vertex in vertices:
            self._vertices[vertex.key] = vertex
            missing = [key for key in vertex.after if key not in self._done]
            for key in missing:
                self._dependants.setdefault(key, []).append(vertex)
            self._missing[vertex.key] = len(missing)
            if not missing:
                self._release(vertex, cause)

    def _release(self, vertex: Vertex, cause: Waited | None) -> None:
        self._ready.append(vertex)
        if cause:
            self._waited[vertex.key] = cause
