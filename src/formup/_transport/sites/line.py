"""A run's end of a line."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, Protocol, TypeVar

import msgspec
from msgspec import Struct

from formup._model.errors import NodeError, SiteError
from formup._model.events import Listener, Notice
from formup._model.ports import LogSink
from formup._transport.sites import frames
from formup._transport.sites.calls import PIECE, SiteReply

_T = TypeVar("_T")
_CLOSE_PATIENCE = 10.0
_CANCEL_POLL = 0.1


class LineLost(SiteError):
    """The line has ended, or its worker is silent. Another line may succeed."""


class LineCaller(Protocol):
    """Makes one call to the line's worker, through Temporal."""

    def __call__(
        self, kind: Literal["push", "pull", "end"], line: str, position: int, data: bytes = b"", /
    ) -> Awaitable[SiteReply]: ...


class _Request(Struct):
    """An open request: the future of its result, that result's type, and where its log goes."""

    future: asyncio.Future[Any]
    kind: Any
    log: LogSink | None
    may_start: Callable[[], bool] | None  # None once the worker knows that it may not


class Line:
    """Two ordered streams of frames, to and from one worker.

    One task pushes what is unsent, and another pulls while any request is open. If a call fails,
    `error` is set and all open requests fail with it. A line is never revived.
    """

    def __init__(self, call: LineCaller, opening: frames.Open, listener: Listener) -> None:
        self.error: NodeError | None = None
        self._id = os.urandom(16).hex()
        self._call = call
        self._listener = listener
        self._unsent = bytearray()
        self._sent = 0
        self._reader = frames.FrameReader(frames.FromWorker)
        self._numbers = itertools.count()
        self._requests: dict[int, _Request] = {}
        self._files: set[str] = set()
        self._shipping = asyncio.Lock()
        self._has_unsent, self._pushed, self._asked = (asyncio.Event() for _ in range(3))
        self._tasks = [
            asyncio.create_task(self._guard(w))
            for w in (self._push, self._pull, self._cancel_starts)
        ]
        self.tell(opening)

    def tell(self, frame: frames.ToWorker) -> None:
        """Queue a frame for the worker."""
        if not self.error:
            self._unsent += frames.encoded(frame)
            self._has_unsent.set()

    async def ask(
        self,
        frame: Callable[[int], frames.ToWorker],
        kind: type[_T],
        log: LogSink | None = None,
        may_start: Callable[[], bool] | None = None,
    ) -> _T:
        """Send the request that `frame` makes from its number, and return the result as `kind`."""
        self._raise()
        number = next(self._numbers)
        self.tell(frame(number))
        future: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        self._requests[number] = _Request(future, kind, log, may_start)
        self._asked.set()
        try:
            return await future
        finally:
            del self._requests[number]

    def has(self, name: str) -> bool:
        """Return whether the worker has been sent the file of this name."""
        return name in self._files

    async def ship(self, name: str, pieces: Callable[[], Iterable[bytes]]) -> None:
        """Send a file to the worker, only once however many nodes need it.

        Other frames pass between its pieces. An empty piece begins it, so that a try that has
        failed leaves nothing.
        """
        if name in self._files:
            return
        async with self._shipping:
            if name in self._files:  # Another node's call has sent it meanwhile.
                return
            for data in itertools.chain([b""], pieces()):
                self.tell(frames.FilePiece(name, data))
                await self._drained_to(2 * PIECE)
            self._files.add(name)

    async def close(self) -> None:
        """Deliver the last releases, and have the worker close its links."""
        try:
            with contextlib.suppress(NodeError, TimeoutError):
                async with asyncio.timeout(_CLOSE_PATIENCE):
                    await self._drained_to(0)
                    self._fail(LineLost("the line was closed"))
                    await self._call("end", self._id, 0)
        finally:
            self._fail(LineLost("the line was closed"))
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _drained_to(self, size: int) -> None:
        while len(self._unsent) > size and not self.error:
            self._pushed.clear()
            await self._pushed.wait()
        self._raise()

    def _raise(self) -> None:
        if self.error:
            raise self.error

    def _fail(self, error: NodeError) -> None:
        self.error = self.error or error
        self._pushed.set()
        for request in self._requests.values():
            if not request.future.done():
                request.future.set_exception(self.error)
        for task in self._tasks:
            task.cancel()

    async def _guard(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except NodeError as error:
            self._fail(error)
        except (msgspec.DecodeError, UnicodeDecodeError):
            self._fail(SiteError("its worker sent a garbled message", "see the worker's version"))

    async def _push(self) -> None:
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            while data := bytes(self._unsent[:PIECE]):
                _unless_ended(await self._call("push", self._id, self._sent, data))
                del self._unsent[: len(data)]
                self._sent += len(data)
                self._pushed.set()

    async def _pull(self) -> None:
        # The worker learns of a line from its first push.
        while not self._sent:
            self._pushed.clear()
            await self._pushed.wait()
        while await self._asked.wait():
            reply = _unless_ended(await self._call("pull", self._id, self._reader.position))
            for frame in self._reader.feed(reply.data):
                self._take(frame)
            if all(request.future.done() for request in self._requests.values()):
                self._asked.clear()

    async def _cancel_starts(self) -> None:
        """Tell the worker of attempts that may no longer start.

        One may wait there for long, for a login or a file, while the run is being stopped.
        """
        while await self._asked.wait():
            await asyncio.sleep(_CANCEL_POLL)
            for number, request in self._requests.items():
                if request.may_start and not request.may_start():
                    request.may_start = None
                    self.tell(frames.CancelStart(number))

    def _take(self, frame: frames.FromWorker) -> None:
        if isinstance(frame, frames.NoticeText):
            self._listener(Notice(frame.node, frame.message))
            return
        request = self._requests.get(frame.id)
        if request is None or request.future.done():
            return
        if isinstance(frame, frames.Succeeded):
            request.future.set_result(msgspec.msgpack.decode(frame.result, type=request.kind))
        elif isinstance(frame, frames.Failed):
            request.future.set_exception(frame.error())
        elif isinstance(frame, frames.LogData) and request.log:
            request.log.write(frame.at, frame.data)
        elif isinstance(frame, frames.OutputsData) and request.log:
            request.log.learn(frame.outputs)


def _unless_ended(reply: SiteReply) -> SiteReply:
    if reply.is_ended:
        raise LineLost("its worker has ended the line")
    return reply
