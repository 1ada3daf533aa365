"""A run's lines into one site."""

import asyncio
import functools
import os
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Literal, TypeVar

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from formup._model.diagnostics import Command
from formup._model.errors import NodeError, SiteError
from formup._model.events import Listener, Notice
from formup._transport.sites import frames
from formup._transport.sites.calls import HOLD, WORKFLOW, Seal, SiteCall, SiteReply, queue_of
from formup._transport.sites.line import Line, LineLost

_T = TypeVar("_T")
# Temporal picks a worker for so many nodes at a time. After enough picks, all have been met.
_NODES_A_PICK = 10
_MOST_PICKS = 32
# A worker that has just been started has yet to poll.
_GRACE = 3.0
_HELLOS = 10  # within one link timeout
_PAUSE = 0.25
_PERMANENT = (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED)


class SiteClient:
    """Spreads a site's nodes over lines to its workers, and replaces the lines that are lost."""

    def __init__(
        self,
        name: str,
        client: Client,
        seal: Seal,
        version: str,
        opening: frames.Open,
        listener: Listener,
    ) -> None:
        self._name = name
        self._client = client
        self._seal = seal
        self._version = version
        self._opening = opening
        self._listener = listener
        self._lines: dict[str, Line] = {}  # by the worker's own queue
        self._line_of: dict[str, Line] = {}  # by node
        self._picks: list[Line] = []
        self._placed = 0
        self._picking = asyncio.Lock()
        self._failure: NodeError | None = None

    async def close(self) -> None:
        """Close all lines."""
        await asyncio.gather(*(line.close() for line in self._lines.values()))

    def peek(self, node: str) -> Line | None:
        """Return the line that serves a node, if it has one that is up."""
        line = self._line_of.get(node)
        return line if line and not line.error else None

    async def retry_across_lines(self, node: str, act: Callable[[Line], Awaitable[_T]]) -> _T:
        """Repeat `act`, which must be safe to repeat, until a line lasts for all of it."""
        loop, opening = asyncio.get_running_loop(), self._opening
        give_up_at = None
        while True:
            line = self.peek(node) or await self._place(node)
            began = loop.time()
            try:
                return await act(line)
            except LineLost:
                # A line that ends as soon as it is made must not renew the patience for ever.
                has_lasted = loop.time() - began > 2 * (opening.links["link_timeout"] + HOLD)
                if give_up_at is None or has_lasted:
                    give_up_at = loop.time() + opening.links["reconnect_timeout"]
                elif loop.time() > give_up_at:
                    raise

    async def _place(self, node: str) -> Line:
        """Give a node a line, and ask Temporal for another worker after every few nodes."""
        async with self._picking:
            if self._failure:
                raise self._failure
            if lost := next((line.error for line in self._picks if line.error), None):
                self._listener(Notice(None, f"site {self._name}: {lost}; asking for another"))
                self._picks, self._placed = [], 0
            if line := self.peek(node):
                return line
            turn = self._placed // _NODES_A_PICK
            if turn == len(self._picks) and turn < _MOST_PICKS:
                try:
                    self._picks.append(await self._pick())
                except NodeError as error:
                    self._failure = error
                    raise
            self._placed += 1
            self._line_of[node] = line = self._picks[turn % _MOST_PICKS]
            return line

    async def _pick(self) -> Line:
        """Return a line to whichever worker answers first.

        Raises SiteError if none does in time.
        """
        loop = asyncio.get_running_loop()
        patience = self._opening.links["reconnect_timeout"] if self._lines else _GRACE
        give_up_at = loop.time() + patience
        while True:
            try:
                if self._lines or await has_pollers(self._client, self._name):
                    queue = await self._hello()
                    break
                problem = f"site '{self._name}' has no worker"
            except LineLost as error:
                problem = f"site '{self._name}' has no worker that answers: {error}"
            if loop.time() > give_up_at:
                start = Command("to start one, run there", ("--site", self._name), "worker")
                raise SiteError(problem, commands=[start])
            await asyncio.sleep(_PAUSE)
        if queue not in self._lines or self._lines[queue].error:
            call = functools.partial(self._call, queue)
            self._lines[queue] = Line(call, self._opening, self._listener)
        return self._lines[queue]

    async def _hello(self) -> str:
        """Return the private queue of a worker that answers.

        The call is repeated meanwhile, since a worker that has fallen silent swallows those that it
        had polled for.
        """
        calls: list[asyncio.Future[SiteReply]] = []
        ended: set[asyncio.Future[SiteReply]] = set()
        try:
            while not ended:
                hello = self._call(queue_of(self._name), "hello", "", 0)
                calls.append(asyncio.ensure_future(hello))
                ended, _ = await asyncio.wait(
                    calls,
                    timeout=self._opening.links["link_timeout"] / _HELLOS,
                    return_when=asyncio.FIRST_COMPLETED,
                )
            return min(ended, key=lambda call: call.exception() is not None).result().queue
        finally:
            for call in calls:
                call.cancel()

    async def _call(
        self,
        queue: str,
        kind: Literal["hello", "push", "pull", "end"],
        line: str,
        position: int,
        data: bytes = b"",
    ) -> SiteReply:
        """Make one sealed call, as a workflow of its own. Raises LineLost or another SiteError."""
        sealed = self._seal.close(SiteCall(kind, time.time(), self._version, line, position, data))
        patience = self._opening.links["link_timeout"]
        limit = patience + (0 if kind == "hello" else patience + HOLD)
        try:
            async with asyncio.timeout(limit + HOLD):
                answer = await self._client.execute_workflow(
                    WORKFLOW,
                    args=[queue, sealed, patience],
                    id=f"formup-{self._name}-{kind}-{os.urandom(12).hex()}",
                    task_queue=queue_of(self._name),
                    result_type=bytes,
                    execution_timeout=timedelta(seconds=limit),
                    # A worker that dies may have taken the step of another's call.
                    task_timeout=timedelta(seconds=max(1, patience / 4)),
                )
        except (WorkflowFailureError, TimeoutError):
            raise LineLost(f"its worker has been silent for {patience:g}s") from None
        except RPCError as error:
            raise _as_node_error(error) from None
        if (reply := self._seal.open(answer, SiteReply, sealed)) is None:
            message = f"a worker of site '{self._name}' has another key"
            raise SiteError(message, f"give it the one that is in {self._seal.variable} here")
        if reply.refusal:
            raise SiteError(f"a worker of site '{self._name}' refuses: {reply.refusal}")
        return reply


async def has_pollers(client: Client, site: str) -> bool:
    """Return whether a site has any worker. Temporal lists a dead one for some minutes more."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue_of(site)),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    try:
        found = await client.workflow_service.describe_task_queue(request, retry=True)
    except RPCError as error:
        raise _as_node_error(error) from None
    return bool(found.pollers)


def _as_node_error(error: RPCError) -> NodeError:
    is_unknown = error.status == RPCStatusCode.NOT_FOUND and "namespace" in error.message.lower()
    if error.status in _PERMANENT or is_unknown:
        return SiteError(f"Temporal refuses: {error.message}", "check TEMPORAL_NAMESPACE")
    return LineLost(f"Temporal fails: {error.message}")
