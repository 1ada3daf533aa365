"""Starts the processes that check and run submitted stacks."""

import asyncio
import functools
import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from formup._heat.description import Outline, ResourceDetails
from formup._server import questions, worker
from formup._server.http import HttpError
from formup._server.state import ServerState
from formup._server.worker_process import WorkerProcess
from formup._stack.options import Options
from formup._stack.workspace import Workspace
from formup._state.submissions import StackRequest, Submission

_T = TypeVar("_T")
Question = Callable[[Workspace, ServerState], _T]

_CHECKS_AT_ONCE = 2
_SECONDS_TO_STOP = 10


class StackWorkers:
    """The server's worker processes: a few for questions, and one for each stack in progress.

    A request that changes a stack holds its lock in `turns`.
    """

    def __init__(self, state: ServerState) -> None:
        self.turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._state = state
        self._submissions = state.submissions
        self._check_slots = asyncio.Semaphore(_CHECKS_AT_ONCE)
        self._running: dict[str, tuple[asyncio.Future[None], asyncio.Task[None]]] = {}

    async def validate(self, request: StackRequest) -> Outline:
        """Return what a request's template declares. Raises HttpError."""
        options = self._options("validated", "", request, renews=False)
        return await self._ask(options, questions.validate, Outline)

    async def check(self, stack: str, identity: str, request: StackRequest) -> questions.Checked:
        """Have a request checked as the next one of a stack. Raises HttpError."""
        options = self._options(stack, identity, request, renews=True)
        return await self._ask(options, questions.check, questions.Checked)

    async def details(
        self, submission: Submission, path: str, attributes: Sequence[str] = (), action: str = ""
    ) -> ResourceDetails:
        """Return the values of one of a stack's resources. Raises HttpError."""
        question = functools.partial(questions.details, path, attributes, action or "CREATE")
        return await self._ask(self._stored_options(submission), question, ResourceDetails)

    async def read(self, submission: Submission, question: Question[dict[str, Any]]) -> Any:
        """Return a document that is made from a stack's stored request. Raises HttpError."""
        return await self._ask(self._stored_options(submission), question, dict)

    async def run(self, stack: str) -> None:
        """Have a stack that is in progress carried through, in the background."""
        await self.stop(stack)
        stopped = asyncio.get_running_loop().create_future()
        self._running[stack] = stopped, asyncio.create_task(self._carry(stack, stopped))

    async def stop(self, stack: str) -> None:
        """End a stack's worker, and wait for that. Its units run on, and it stays in progress."""
        if stack in self._running:
            stopped, task = self._running.pop(stack)
            stopped.set_result(None)
            await task

    async def resume(self) -> None:
        """Start a worker for each stack that an earlier server has left in progress."""
        for submission in self._submissions.all():
            if submission.status == "IN_PROGRESS":
                await self.run(submission.stack)

    async def close(self) -> None:
        """Stop all workers that run a stack."""
        await asyncio.gather(*map(self.stop, list(self._running)))

    async def _carry(self, stack: str, stopped: asyncio.Future[None]) -> None:
        """Run a stack's action, and any rollback after it, until that has ended or is stopped."""
        try:
            while not stopped.done() and (begun := self._in_progress(stack)):
                reason = await self._run_action(begun, stopped)
                if not stopped.done() and self._in_progress(stack) == begun:
                    self._submissions.fail(stack, begun.action, reason)
        finally:
            if not stopped.done():
                del self._running[stack]

    async def _run_action(self, begun: Submission, stopped: asyncio.Future[None]) -> str:
        """Run one worker, and return why the action has failed if it leaves that in progress."""
        deadline = self._submissions.deadline(begun.stack)
        renews = begun.action == "UPDATE"
        process = _start(self._stored_options(begun, renews=renews), None)
        ended = process.ended
        either: list[asyncio.Future[Any]] = [ended, stopped]
        seconds = deadline and deadline - time.time()
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if ended.done():
            return f"its worker ended with status {ended.result()}; try again to go on"
        process.ask_to_stop()
        # One that is busy with its template does not notice.
        if not (await asyncio.wait([ended], timeout=_SECONDS_TO_STOP))[0]:
            process.kill()
        await ended
        return "Timed out"

    def _in_progress(self, stack: str) -> Submission | None:
        submission = self._submissions.find(stack)
        return submission if submission and submission.status == "IN_PROGRESS" else None

    def _stored_options(self, submission: Submission, *, renews: bool = False) -> Options:
        request = self._submissions.request(submission.stack)
        return self._options(submission.stack, submission.id, request, renews=renews)

    def _options(
        self, stack: str, identity: str, request: StackRequest, *, renews: bool
    ) -> Options:
        """Return a worker's options. Only one that `renews` is told what is marked unhealthy."""
        marks = self._submissions.unhealthy(stack) if renews else {}
        unhealthy = {path: event.number for path, event in marks.items()}
        return worker.stack_options(self._state.options, stack, identity, request, unhealthy)

    async def _ask(self, options: Options, question: Question[_T], kind: type[_T]) -> _T:
        async with self._check_slots:
            process = _start(options, question)
            status = await asyncio.shield(process.ended)
        if status:
            limits = f"{worker.CHECK_SECONDS}s and {worker.MAX_MEMORY >> 30} GiB"
            raise HttpError(400, f"the template cannot be checked within the limits of {limits}")
        answer = msgspec.json.decode(process.output, type=worker.Answer[Any])
        if answer.result is None:
            raise HttpError(400, answer.problem, "StackValidationFailed")
        return msgspec.convert(answer.result, kind)


def _start(options: Options, question: Question[Any] | None) -> WorkerProcess:
    return WorkerProcess(options, pickle.dumps((options, question)), has_output=bool(question))
