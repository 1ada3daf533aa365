"""A worker's end of a line: it does what the frames say, with the transport that a run has."""

import asyncio
import contextlib
import functools
import hashlib
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from formup._model.errors import NodeError
from formup._model.events import Event, Notice
from formup._model.logs import HEAD, TAIL
from formup._model.masking import Masker
from formup._model.ports import Dispatch
from formup._model.work import FileBundle, Job, Node, Outcome
from formup._transport.pins import PinnedHostKeys
from formup._transport.runners import RunnerTransport
from formup._transport.settings import Settings
from formup._transport.sites import frames
from formup._transport.sites.calls import HOLD, PIECE
from formup._transport.sites.scratch import Scratch

# With more than this unsent, logs lose their middle, as they would in the state.
_CONGESTED = 8 * PIECE
# A reply waits this long for more frames to go with it.
_BATCH_DELAY = 0.005


class LineSession:
    """Serves one line in a worker, with links of its own to the site's nodes."""

    _runners: RunnerTransport  # from the first frame on

    def __init__(
        self,
        ssh_config: Path | None,
        env: Mapping[str, str],
        cwd: Path,
        sudo_password: str | None,
        on_open: Callable[[frames.Open], object],
    ) -> None:
        self.heard = asyncio.get_running_loop().time()
        self.is_ended = False
        self._own = (ssh_config, env, cwd, sudo_password)
        self._on_open = on_open
        self._folder = Scratch()
        self._pins = PinnedHostKeys(self._folder.path / "known_hosts")
        self._reader = frames.FrameReader(frames.ToWorker)
        self._unsent = bytearray()
        self._taken = 0
        self._news = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._may_not_start: set[int] = set()
        self._bundle = functools.lru_cache(16)(self._read_bundle)

    def push(self, position: int, data: bytes) -> bool:
        """Act on the run's bytes from this position on.

        Return False if some before it are missing.
        """
        if position == self._reader.position:
            for frame in self._reader.feed(data):
                self._take(frame)
        return position + len(data) <= self._reader.position

    async def pull(self, position: int) -> bytes | None:
        """Return the bytes for the run after this position, waiting a while if there are none.

        Asking shows that all before it have arrived. None means that the line cannot go on.
        """
        if not self._taken <= position <= self._taken + len(self._unsent):
            return None
        del self._unsent[: position - self._taken]
        self._taken = position
        if not self._unsent and not self.is_ended:
            self._news.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), HOLD)
                await asyncio.sleep(_BATCH_DELAY)
        is_current = self._taken == position and not self.is_ended
        return bytes(self._unsent[:PIECE]) if is_current else None

    async def close(self) -> None:
        """End the line and its links. What has started on the nodes runs on."""
        self.is_ended = True
        self._news.set()
        for task in self._tasks:
            task.cancel()
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
            if hasattr(self, "_runners"):
                await self._runners.close()
        finally:
            self._folder.remove()

    @property
    def is_congested(self) -> bool:
        """Whether the run takes frames so slowly that logs have to be cut."""
        return len(self._unsent) > _CONGESTED

    def tell(self, frame: frames.FromWorker) -> None:
        """Queue a frame for the run."""
        self._unsent += frames.encoded(frame)
        self._news.set()

    def _take(self, frame: frames.ToWorker) -> None:
        match frame:
            case frames.Open():
                self._open(frame)
            case frames.FilePiece():
                with self._file(frame.name).open("ab" if frame.data else "wb") as file:
                    file.write(frame.data)
            case frames.PinKeys() if not self._pins.keys(frame.node):
                self._pins.add(frame.node, frame.keys)
            case frames.CancelStart():
                self._may_not_start.add(frame.id)
            case frames.Release():
                job = Job("", {}, user=frame.user)
                self._runners.release(frame.node, frame.token, job, secret=frame.is_urgent)
            case _:
                self._take_request(frame)

    def _take_request(self, frame: frames.ToWorker) -> None:
        match frame:
            case frames.DescribeFile():
                self._answer(
                    frame.id, frame.file.node, lambda: self._runners.describe_file(frame.file)
                )
            case frames.ReadPiece():
                piece = (frame.file, frame.offset, frame.size)
                self._answer(frame.id, frame.file.node, lambda: self._runners.read_piece(*piece))
            case frames.Greet():
                self._answer(frame.id, frame.node, lambda: self._greet(frame))
            case frames.LogIn():
                log_in = functools.partial(self._runners.log_in, frame.node, frame.users)
                self._answer(frame.id, frame.node, log_in)
            case frames.WriteClaim():
                claim = functools.partial(self._runners.claim, frame.node, frame.request)
                self._answer(frame.id, frame.node, claim)
            case frames.GatherFacts():
                self._answer(frame.id, frame.node, lambda: self._runners.facts(frame.node))
            case frames.RunAttempt():
                self._answer(frame.id, frame.node, lambda: self._run_attempt(frame))

    def _open(self, frame: frames.Open) -> None:
        def relay(event: Event) -> None:
            if isinstance(event, Notice):
                self.tell(frames.NoticeText(event.node, event.message))

        ssh_config, env, cwd, password = self._own
        settings = Settings(
            stack=frame.stack,
            local_home=self._folder.path,
            env=env,
            cwd=cwd,
            ssh_config=ssh_config,
            links=frame.links,
            sudo_password=password,
            ask=None,
            relay=str,
            pins=self._pins,
        )
        self._runners = RunnerTransport(settings, Masker(), relay, lambda _: False)
        self._on_open(frame)

    def _answer(self, number: int, node: Node, work: Callable[[], Awaitable[object]]) -> None:
        """Do the work of a request in a task of its own, and send its result or its error."""

        async def answer() -> None:
            try:
                if node.transport != "ssh":
                    raise NodeError("a worker reaches nodes only over SSH")
                result = msgspec.Raw(msgspec.msgpack.encode(await work()))
            except NodeError as error:
                self.tell(frames.Failed.of(number, error))
            except Exception as error:
                # Silence would keep the run waiting for ever.
                self.tell(frames.Failed.of(number, NodeError(f"its worker has failed: {error!r}")))
            else:
                self.tell(frames.Succeeded(number, result))

        task = asyncio.create_task(answer())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _greet(self, frame: frames.Greet) -> frames.GreetResult:
        greeting = await self._runners.greeting(frame.node, frame.user)
        return frames.GreetResult(greeting.contact, greeting.attempts)

    async def _run_attempt(self, frame: frames.RunAttempt) -> Outcome:
        def may_start() -> bool:
            return frame.may_start and frame.id not in self._may_not_start

        given, log = frame.job, _ForwardedLog(self, frame)
        args = given.args
        if frame.args:
            args = msgspec.msgpack.decode(self._file(frame.args).read_bytes())
        job = replace(
            given,
            args=args,
            payloads=tuple(replace(p, source=str(self._file(p.sha256))) for p in given.payloads),
            parcels=tuple(map(self._bundle, frame.parcels)),
        )
        try:
            dispatch = Dispatch(frame.journal, frame.token, job, log, may_start)
            outcome = await self._runners.run(frame.node, dispatch)
        finally:
            log.flush()
        for mine, theirs in zip(job.payloads, given.payloads, strict=True):
            outcome = replace(outcome, message=outcome.message.replace(mine.source, theirs.source))
        return outcome

    def _read_bundle(self, digest: str) -> FileBundle:
        bundle = msgspec.msgpack.decode(self._file(digest).read_bytes(), type=FileBundle)
        entries = (replace(each, path=str(self._file(each.sha256))) for each in bundle.entries)
        return replace(bundle, entries=tuple(entries))

    def _file(self, name: str) -> Path:
        """Return the path, always in the session's folder, for a file that the run has named."""
        return self._folder.path / hashlib.sha256(name.encode()).hexdigest()


class _ForwardedLog:
    """The `LogSink` of an attempt in a worker. On a congested line it drops the log's middle."""

    def __init__(self, session: LineSession, frame: frames.RunAttempt) -> None:
        self.offset = frame.offset
        self.hold = frame.hold
        self._session = session
        self._id = frame.id
        self._held: deque[frames.LogData] = deque()

    def learn(self, outputs: Mapping[str, str]) -> None:
        """Pass the outputs on to the run."""
        self._session.tell(frames.OutputsData(self._id, dict(outputs)))

    def write(self, at: int, data: bytes) -> None:
        """Pass a piece of the log on, or hold it while the line is congested."""
        self.offset = at + len(data)
        self._held.append(frames.LogData(self._id, at, data))
        if at < HEAD or not self._session.is_congested:
            self.flush()
        while len(self._held) > 1 and self._held[1].at <= self.offset - TAIL:
            self._held.popleft()

    def flush(self) -> None:
        """Send the pieces that are held."""
        while self._held:
            self._session.tell(self._held.popleft())
