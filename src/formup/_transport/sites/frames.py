"""What a run and a worker say on a line. Both have the same version of formup."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from formup._model.contact import ClaimRequest, Contact
from formup._model.errors import NodeError, NoSuchUser, SudoError
from formup._model.work import Job, Node
from formup._transport.ssh import HostKeyError, NoPython, UnknownHostKey

# Those that a caller tells from the rest, the most special first.
_ERRORS = (NoSuchUser, SudoError, UnknownHostKey, HostKeyError, NoPython, NodeError)
_SIZE = 4


class _Frame(Struct, frozen=True, array_like=True, tag=True):
    pass


class Open(_Frame, frozen=True):
    """The first."""

    stack: str
    who: str
    link_timeout: float
    reconnect_timeout: float


class Greet(_Frame, frozen=True):
    id: int
    node: Node
    user: str | None


class LogIn(_Frame, frozen=True):
    """Asks for proof that a new login works, and on it sudo to each of these users."""

    id: int
    node: Node
    users: list[str]


class WriteClaim(_Frame, frozen=True):
    id: int
    node: Node
    request: ClaimRequest


class GatherFacts(_Frame, frozen=True):
    id: int
    node: Node


class RunAttempt(_Frame, frozen=True):
    """Where `args` or `parcels` name files, the job lacks those parts."""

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


class CancelStart(_Frame, frozen=True):
    """It may no longer start."""

    id: int


class Release(_Frame, frozen=True):
    node: Node
    token: str
    user: str | None
    is_urgent: bool


class FilePiece(_Frame, frozen=True):
    """The next of a file that the worker keeps for as long as the line lasts."""

    name: str
    data: bytes


class PinKeys(_Frame, frozen=True):
    node: str
    keys: list[str]


class LogData(_Frame, frozen=True):
    id: int
    at: int
    data: bytes


class OutputsData(_Frame, frozen=True):
    id: int
    outputs: dict[str, str]


class Succeeded(_Frame, frozen=True):
    id: int
    result: msgspec.Raw


class Failed(_Frame, frozen=True):
    id: int
    kind: str
    message: str
    remedy: str

    @classmethod
    def of(cls, number: int, error: NodeError) -> "Failed":
        kind = next(each for each in _ERRORS if isinstance(error, each))
        return cls(number, kind.__name__, str(error), error.remedy)

    def error(self) -> NodeError:
        kind = next((each for each in _ERRORS if each.__name__ == self.kind), NodeError)
        return kind(self.message, self.remedy)


class NoticeText(_Frame, frozen=True):
    node: str | None
    message: str


class GreetResult(Struct, frozen=True):
    contact: Contact
    attempts: list[str]  # those that have left files


ToWorker: TypeAlias = (
    Open
    | Greet
    | LogIn
    | WriteClaim
    | GatherFacts
    | RunAttempt
    | CancelStart
    | Release
    | FilePiece
    | PinKeys
)
FromWorker: TypeAlias = LogData | OutputsData | Succeeded | Failed | NoticeText


def encoded(frame: _Frame) -> bytes:
    body = msgspec.msgpack.encode(frame)
    return len(body).to_bytes(_SIZE) + body


class FrameReader:
    def __init__(self, kinds: Any) -> None:
        self._decoder = msgspec.msgpack.Decoder(kinds)
        self._buffer = bytearray()
        self.position = 0

    def feed(self, data: bytes) -> Iterator[Any]:
        """Yield the frames that are whole now."""
        buffer = self._buffer
        buffer += data
        self.position += len(data)
        while _SIZE <= len(buffer) >= (end := _SIZE + int.from_bytes(buffer[:_SIZE])):
            body = bytes(buffer[_SIZE:end])
            del buffer[:end]
            yield self._decoder.decode(body)
