"""Lets one attempt at a time run on a machine."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable

from formup._engine.dispatch.attempts import AttemptRequest


class Turns:
    """A lock for each machine, which attempts get in the order in which they ask."""

    def __init__(self) -> None:
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def of(self, request: AttemptRequest) -> contextlib.AbstractAsyncContextManager[None]:
        """Return a context that holds a request's host, or all nodes of a joint job."""
        if request.job.nodes:
            return self._of_all(request.job.nodes)
        if request.host.kind.runs_side_by_side:
            return contextlib.nullcontext()
        return self._locks[request.host.name]

    @contextlib.asynccontextmanager
    async def _of_all(self, nodes: Iterable[str]) -> AsyncIterator[None]:
        """Take the locks in one order, so that two joint jobs cannot wait for each other."""
        async with contextlib.AsyncExitStack() as held:
            for name in sorted(nodes):
                await held.enter_async_context(self._locks[name])
            yield
