"""What a run and a worker say on a line. Both have the same version of formup."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from formup._model.contact import ClaimRequest, Contact
from formup._model.diagnostics import Command
from formup._model.errors import NodeError, NoSuchUser, SudoError
from formup._model.options import LinkOptions
from formup._model.work import Job, Node
from formup._transport.channel import RunnerRefused
from formup._transport.downloads import NodeFile
from formup._transport.ssh import ChangedHostKey, HostKeyError, NoPython, UnknownHostKey

# The errors that callers catch by type, and that so keep it on a line. Subclasses come first.
_ERRORS = (
    NoSuchUser,
    SudoError,
    UnknownHostKey,
    ChangedHostKey,
    HostKeyError,
    NoPython,
    RunnerRefused,
    NodeError,
)
_SIZE = 4


class _Frame(Struct, frozen=True, array_like=True, tag=True):
    """One message on a line. A request has an `id`, which its answers repeat."""


class Open(_Frame, frozen=True):
    """The first frame on a line: the stack, who runs it, and its link options."""

    stack: str
    who: str
    links: LinkOptions


class Greet(_Frame, frozen=True):
    """Asks for the greeting of this user's runner on a node."""

    id: int
    node: Node
    user: str | None


class LogIn(_Frame, frozen=True):
    """Asks for proof that a new login works, and on it sudo to each of these users."""

    id: int
    node: Node
    users: list[str]


class WriteClaim(_Frame, frozen=True):
    """Asks for the stack's claim to be written on a node."""

    id: int
    node: Node
    request: ClaimRequest


class GatherFacts(_Frame, frozen=True):
    """Asks for a node's facts."""

    id: int
    node: Node


class RunAttempt(_Frame, frozen=True):
    """Asks for an attempt to be run or collected.

    `args` and `parcels` name files that were sent ahead, and the job lacks those parts.
    """

    id: int
    node: Node
    journal: str
    token: str
    job: Job
    args: str
    parcels: list[str]
    offset: int
    hold: bool
    may_start: bool


class DescribeFile(_Frame, frozen=True):
    """Asks for the size and the digest of a file that is to be fetched."""

    id: int
    file: NodeFile


class ReadPiece(_Frame, frozen=True):
    """Asks for a piece of that file."""

    id: int
    file: NodeFile
    offset: int
    size: int


class CancelStart(_Frame, frozen=True):
    """Makes an earlier `RunAttempt` collect-only, unless it has reached its node already."""

    id: int


class Release(_Frame, frozen=True):
    """Lets a node remove an attempt's files. It has no answer."""

    node: Node
    token: str
    user: str | None
    is_urgent: bool


class FilePiece(_Frame, frozen=True):
    """The next piece of a file that the worker keeps for as long as the line lasts."""

    name: str
    data: bytes


class PinKeys(_Frame, frozen=True):
    """Gives the worker the host keys that a provider has vouched for."""

    node: str
    keys: list[str]


class LogData(_Frame, frozen=True):
    """A piece of an attempt's log, with its offset."""

    id: int
    at: int
    data: bytes


class OutputsData(_Frame, frozen=True):
    """An attempt's outputs, which come ahead of a log in which they have to be masked."""

    id: int
    outputs: dict[str, str]


class Succeeded(_Frame, frozen=True):
    """The result of a request, still encoded, since only its sender knows the type."""

    id: int
    result: msgspec.Raw


class Failed(_Frame, frozen=True):
    """The error that a request has ended with."""

    id: int
    kind: str
    message: str
    remedy: str
    commands: tuple[Command, ...]

    @classmethod
    def of(cls, number: int, error: NodeError) -> "Failed":
        """Return the frame for an error."""
        kind = next(each for each in _ERRORS if isinstance(error, each))
        return cls(number, kind.__name__, str(error), error.remedy, error.commands)

    def error(self) -> NodeError:
        """Return the error, to be raised in the run."""
        kind = next((each for each in _ERRORS if each.__name__ == self.kind), NodeError)
        return kind(self.message, self.remedy, commands=self.commands)


class NoticeText(_Frame, frozen=True):
    """A notice for the user, such as that the worker is reconnecting to a node."""

    node: str | None
    message: str


class GreetResult(Struct, frozen=True):
    """The result of a `Greet`."""

    contact: Contact
    attempts: list[str]  # those that have left files


ToWorker: TypeAlias = (
    Open
    | Greet
    | LogIn
    | WriteClaim
    | GatherFacts
    | RunAttempt
    | DescribeFile
    | ReadPiece
    | CancelStart
    | Release
    | FilePiece
    | PinKeys
)
FromWorker: TypeAlias = LogData | OutputsData | Succeeded | Failed | NoticeText


def encoded(frame: _Frame) -> bytes:
    """Return a frame as bytes, with its length in front."""
    body = msgspec.msgpack.encode(frame)
    return len(body).to_bytes(_SIZE) + body


class FrameReader:
    """Cuts one direction of a line into frames. `position` counts the bytes that it has had."""

    def __init__(self, kinds: Any) -> None:
        self._decoder = msgspec.msgpack.Decoder(kinds)
        self._buffer = bytearray()
        self.position = 0

    def feed(self, data: bytes) -> Iterator[Any]:
        """Take the next bytes, and yield the frames that are whole now."""
        buffer = self._buffer
        buffer += data
        self.position += len(data)
        while len(buffer) >= _SIZE:
            end = _SIZE + int.from_bytes(buffer[:_SIZE])
            if len(buffer) < end:
                break
            body = bytes(buffer[_SIZE:end])
            del buffer[:end]
            yield self._decoder.decode(body)
