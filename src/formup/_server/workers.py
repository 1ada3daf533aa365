"""Starts the processes that check and run submitted stacks."""

import asyncio
import pickle
import sys
from asyncio.subprocess import PIPE, Process

import msgspec

from formup._heat.description import Outline
from formup._server import worker
from formup._server.http import HttpError
from formup._server.state import ServerState
from formup._state.submissions import StackRequest

_CHECKS_AT_ONCE = 2


class StackWorkers:
    """The server's worker processes: a few for checks, and one for each stack in progress."""

    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._check_slots = asyncio.Semaphore(_CHECKS_AT_ONCE)
        self._running: dict[str, tuple[Process, asyncio.Task[None]]] = {}

    async def check(self, task: worker.Task, stack: str, request: StackRequest) -> Outline:
        """Have a request validated or checked, and return its outline. Raises HttpError."""
        async with self._check_slots:
            process = await self._start(task, stack, request)
            output, _ = await process.communicate()
        if process.returncode:
            limits = f"{worker.CHECK_SECONDS}s and {worker.MAX_MEMORY >> 30} GiB"
            raise HttpError(400, f"the template cannot be checked within the limits of {limits}")
        result = msgspec.json.decode(output, type=worker.CheckResult)
        if result.outline is None:
            raise HttpError(400, result.problem, "StackValidationFailed")
        return result.outline

    async def run(self, stack: str) -> None:
        """Have a stack that is in progress carried through, in the background."""
        await self.stop(stack)
        process = await self._start("run", stack, self._state.submissions.request(stack))
        self._running[stack] = process, asyncio.create_task(self._watch(stack, process))

    async def stop(self, stack: str) -> None:
        """End a stack's worker, and wait for that. Its units run on, and it stays in progress."""
        if stack in self._running:
            process, ended = self._running.pop(stack)
            assert process.stdin
            process.stdin.close()
            await ended

    async def resume(self) -> None:
        """Start a worker for each stack that an earlier server has left in progress."""
        for submission in self._state.submissions.all():
            if submission.status == "IN_PROGRESS":
                await self.run(submission.stack)

    async def close(self) -> None:
        """Stop all workers that run a stack."""
        await asyncio.gather(*map(self.stop, list(self._running)))

    async def _watch(self, stack: str, process: Process) -> None:
        """Wait for a worker, and fail its stack if it has ended by itself without a result."""
        status = await process.wait()
        submission = self._state.submissions.find(stack)
        if self._running.pop(stack, None) and submission and submission.status == "IN_PROGRESS":
            reason = f"its worker ended with status {status}; try again to go on"
            self._state.submissions.set_status(stack, submission.action, "FAILED", reason)

    async def _start(self, task: worker.Task, stack: str, request: StackRequest) -> Process:
        options = worker.stack_options(self._state.options, stack, request)
        order = pickle.dumps((task, options))
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", worker.__name__),
            stdin=PIPE,
            stdout=None if task == "run" else PIPE,
            env=options.env,
            start_new_session=True,
        )
        assert process.stdin
        process.stdin.write(order)
        return process
