"""Answers the program of a joint job, which asks for commands to be run on nodes.

The program connects to a socket of the runner that has started it (`_runner/callers.py`), once for
each command. So it is reached wherever that runner is, in a rehearsal too. Each way, a message is
its length, a line of JSON, and then any bytes. `_runner/hooks/ansible_plugins` has the other end.

The program closes its connection when it has the reply, and only then may the node drop that. If
the link or this process ends first, the program connects again and sends the same request.
"""

import asyncio
from collections import defaultdict
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct

from formup._model.errors import NodeError, SudoError
from formup._model.ports import QUERY_PREFIX, RemoteCommands
from formup._runner.wire import sized
from formup._transport.channel import Channel

_LENGTH = 4


class _Request(Struct, frozen=True):
    """A command for a node. Its token becomes part of a file's name there."""

    node: str
    user: str | None  # whom to become through sudo
    token: Annotated[str, Meta(pattern=rf"\A{QUERY_PREFIX}[0-9]+-[0-9a-f]+\Z")]
    arguments: dict[str, Any]


class _Reply(Struct, frozen=True):
    """What has come of a command. It is `lost` if it may have started, and has no result."""

    status: Literal["done", "failed", "unreachable", "lost"]
    message: str = ""


class CommandServer:
    """Serves one attempt's program through one channel, for the length of a `with`."""

    def __init__(self, channel: Channel, attempt: str, commands: RemoteCommands) -> None:
        self._channel = channel
        self._attempt = attempt
        self._commands = commands
        self._received: defaultdict[int, bytearray] = defaultdict(bytearray)  # by caller
        self._answered: dict[int, _Request] = {}
        self._tasks = asyncio.TaskGroup()
        self._open: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        await self._tasks.__aenter__()
        self._number, self.ended = self._channel.stream(
            "listen", type(None), {"attempt": self._attempt}, self._receive
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._channel.tell("hang_up", listener=self._number)
        self.ended.cancel()
        for task in self._open:
            task.cancel()
        await self._tasks.__aexit__(None, None, None)

    def _receive(self, caller: int, data: bytes) -> None:
        """Take bytes from one of the program's connections. None at all mean that it has closed."""
        if not data:
            self._received.pop(caller, None)
            if request := self._answered.pop(caller, None):
                self._commands.release(request.node, request.user, request.token)
            return
        message = self._received[caller]
        message += data
        if len(message) == _LENGTH + int.from_bytes(message[:_LENGTH]):
            del self._received[caller]
            line, _, content = bytes(message[_LENGTH:]).partition(b"\n")
            request = msgspec.json.decode(line, type=_Request)
            task = self._tasks.create_task(self._answer(caller, request, content))
            task.add_done_callback(self._open.discard)
            self._open.add(task)

    async def _answer(self, caller: int, request: _Request, content: bytes) -> None:
        arguments, data = request.arguments | {"data": content}, b""
        try:
            outcome, data = await self._commands.run(
                request.node, request.user, request.token, arguments
            )
        except SudoError as error:
            reply = _Reply("failed", "; ".join(filter(None, [str(error), error.remedy])))
        except NodeError as error:
            reply = _Reply("unreachable", str(error))
        else:
            self._answered[caller] = request
            if outcome.status == "unknown":
                reply = _Reply("lost", outcome.message)
            else:
                reply = _Reply("done" if outcome.status == "done" else "failed", outcome.message)
        message = sized(msgspec.json.encode(reply) + b"\n" + data)
        self._channel.tell("answer", listener=self._number, caller=caller, data=message)
