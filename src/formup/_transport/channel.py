"""The conversation with one runner, over any stream of bytes.

A node is not trusted: whatever it sends is decoded into a declared type, or ends the link.
"""

import asyncio
import itertools
import marshal
import os
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from formup._model.contact import Contact
from formup._model.errors import NodeError
from formup._model.hosts import LOCALHOST
from formup._model.work import Node
from formup._runner.wire import MAGIC, sized
from formup._transport import localhost, runner_code
from formup._transport.settings import Settings

_T = TypeVar("_T")
_MAX_FRAME = 16 << 20
_HEADER = len(MAGIC) + 4
_FRAME = msgspec.msgpack.Decoder(tuple[str, int, msgspec.Raw])
_DATA = msgspec.msgpack.Decoder(tuple[Annotated[int, Meta(ge=0, le=1 << 62)], bytes])
# The loader completes this frame with the four bytes of its bytecode's version.
_NEED = (MAGIC + sized(msgspec.msgpack.encode(["need", 0, bytes(4)])))[:-4]
_RELEASE_DELAY = 5.0


class LinkLost(NodeError):
    """The link has ended. Another may succeed, and will find the node's work going on."""


class GarbledMessage(LinkLost):
    """The node has sent something that cannot be decoded. Another link may bring the same."""


class NeedsNewRunner(LinkLost):
    """The runner has started nothing, and a new one is to be asked at once."""


class OutdatedGroups(NeedsNewRunner):
    """The runner has started nothing, because its user's groups have changed since it began."""

    def __init__(self) -> None:
        super().__init__("the user's groups have changed")


class RunnerRefused(NodeError):
    """The runner could not do what it was asked. The link itself is sound."""


class Greeting(Struct):
    """A runner's first frame, which tells about the node and the runner itself."""

    contact: Contact
    python: bytes  # the path of its interpreter
    work: bytes  # the directory in which scripts run
    attempts: list[str]  # those that have left files, and have yet to be released
    has_other_groups: bool = False  # the runner's groups differ from those in the node's database
    lacks_groups: bool = False  # it lacks some of the database's
    ends_with_login: str = ""  # the user at whose logout logind kills the runner's workers


class _Request(Struct):
    """An open request: the future of its reply, that reply's type, and where its data goes."""

    future: asyncio.Future[Any]
    kind: Any
    on_data: Callable[[int, bytes], None] | None
    on_outputs: Callable[[dict[str, str]], None] | None


def loader(settings: Settings, node: Node, login: Greeting | None = None) -> bytes:
    """Return the program that starts a runner.

    Given the `login` user's greeting, it is for sudo.
    """
    is_local = node.transport == "local" and not settings.stand_in
    home = os.fsencode(settings.made_local_home()) if is_local and not login else b""
    folder, work = node.label, login.work if login else None
    if node.name == LOCALHOST:
        folder, work = localhost.folders(settings)
    return runner_code.loader(
        _NEED,
        home,
        {
            "stack": settings.stack,
            "node": node.name,
            "folder": login.contact.folder if login else folder,
            "heartbeat": settings.links["link_timeout"] / 5,
            "work": work,
            "is_work_fixed": node.name == LOCALHOST,
            "is_remote": node.transport != "local" and not settings.stand_in,
            "is_login": node.transport == "ssh" and not settings.stand_in,
            "is_alone": bool(is_local or settings.stand_in or login),
        },
    )


class Channel:
    """Numbered requests to one runner, and their replies.

    It does no I/O itself: it sends by calling `write`, and its owner passes in what arrives with
    `receive`, and the end of the stream with `fail`.
    """

    greeting: Greeting  # set once the runner has booted

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._buffer = bytearray()
        self._numbers = itertools.count(1)
        self._requests: dict[int, _Request] = {}
        self._error: NodeError | None = None
        self._releases: list[str] = []
        self.hooks: set[str] = set()  # those whose code the runner has been sent
        self.held_secrets = False
        self.heard = False  # set by every frame; noise does not count

    async def boot(self, program: bytes) -> None:
        """Send the loader, and wait for the runner's greeting."""
        greeting = self._expect(0, Greeting)
        self._write(program)
        self.greeting = await greeting

    @property
    def is_idle(self) -> bool:
        """Whether no request is waiting for its reply."""
        return not self._requests

    def release(self, token: str, *, urgent: bool) -> None:
        """Have the runner remove an attempt's files.

        Releases are sent in batches, unless one is `urgent` because the files hold a secret.
        """
        self._releases.append(token)
        self.held_secrets |= urgent
        if urgent:
            self.send_releases()
        elif len(self._releases) == 1:
            asyncio.get_running_loop().call_later(_RELEASE_DELAY, self.send_releases)

    def send_releases(self) -> None:
        """Send the releases that are waiting."""
        if self._releases:
            self.tell("release", attempts=self._releases)
            self._releases = []

    def tell(self, op: str, **fields: object) -> None:
        """Send a request that gets no reply."""
        self._send(0, op, fields)

    def ask(self, op: str, kind: type[_T], **fields: object) -> asyncio.Future[_T]:
        """Send a request, and return the future of its reply, which is decoded as `kind`."""
        return self.stream(op, kind, fields)[1]

    def stream(
        self,
        op: str,
        kind: type[_T],
        fields: dict[str, object],
        on_data: Callable[[int, bytes], None] | None = None,
        on_outputs: Callable[[dict[str, str]], None] | None = None,
    ) -> tuple[int, asyncio.Future[_T]]:
        """Send a request that gets data before its reply.

        Return its number, and the reply's future.
        """
        number = next(self._numbers)
        future = self._expect(number, kind, on_data, on_outputs)
        self._send(number, op, fields)
        return number, future

    def receive(self, data: bytes) -> None:
        """Take bytes from the runner. Raises LinkLost if they make no sense.

        Anything between frames, such as what a login shell prints, is passed over.
        """
        buffer = self._buffer
        buffer += data
        while (start := buffer.find(MAGIC)) >= 0:
            del buffer[:start]
            if len(buffer) < _HEADER:
                return
            end = _HEADER + int.from_bytes(buffer[len(MAGIC) : _HEADER])
            if end > _MAX_FRAME:
                raise GarbledMessage("the node sent a message that is too large")
            if len(buffer) < end:
                return
            body = bytes(buffer[_HEADER:end])
            del buffer[:end]
            self.heard = True
            try:
                self._dispatch(*_FRAME.decode(body))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                raise GarbledMessage("the node sent a garbled message") from None
        del buffer[: -len(MAGIC)]

    def fail(self, error: NodeError) -> None:
        """Fail every open request with this error, and every later one too."""
        self._error = self._error or error
        requests, self._requests = self._requests, {}
        for request in requests.values():
            _reject(request.future, error)

    def _expect(
        self,
        number: int,
        kind: type[_T],
        on_data: Callable[[int, bytes], None] | None = None,
        on_outputs: Callable[[dict[str, str]], None] | None = None,
    ) -> asyncio.Future[_T]:
        future: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        if self._error:
            _reject(future, self._error)
        else:
            self._requests[number] = _Request(future, kind, on_data, on_outputs)
        return future

    def _send(self, number: int, op: str, fields: dict[str, object]) -> None:
        if not self._error:
            request = msgspec.to_builtins({"op": op, "id": number, **fields}, builtin_types=[bytes])
            self._write(sized(marshal.dumps(request, runner_code.MARSHAL_VERSION)))

    def _dispatch(self, kind: str, number: int, raw: msgspec.Raw) -> None:
        request = self._requests.get(number)
        if request is None or request.future.done():
            return
        if kind == "need":
            self._write(runner_code.runner(msgspec.msgpack.decode(raw, type=bytes)))
        elif kind == "data" and request.on_data:
            request.on_data(*_DATA.decode(raw))
        elif kind == "outputs" and request.on_outputs:
            request.on_outputs(msgspec.msgpack.decode(raw, type=dict[str, str]))
        elif kind == "reply":
            request.future.set_result(msgspec.msgpack.decode(raw, type=request.kind))
            del self._requests[number]
        elif kind == "outdated":
            _reject(request.future, OutdatedGroups())
            del self._requests[number]
        elif kind == "error":
            _reject(request.future, RunnerRefused(msgspec.msgpack.decode(raw, type=str)))
            del self._requests[number]


def _reject(future: asyncio.Future[Any], error: NodeError) -> None:
    if not future.done():
        future.set_exception(error)
        future.exception()  # Its waiter may have left through an earlier one's error.
