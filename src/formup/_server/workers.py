"""Starts the processes that check and run submitted stacks."""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from typing import Literal

import msgspec

from formup._heat.description import Outline
from formup._server import worker
from formup._server.http import HttpError
from formup._server.state import ServerState
from formup._state.submissions import StackRequest

_CHECKS_AT_ONCE = 2


class StackWorkers:
    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._room = asyncio.Semaphore(_CHECKS_AT_ONCE)
        self._running: dict[str, tuple[Process, asyncio.Task[None]]] = {}

    async def check(
        self, task: Literal["validate", "check"], stack: str, request: StackRequest
    ) -> Outline:
        """Raises Refusal."""
        async with self._room:
            process = await self._start(task, stack, request)
            said, _ = await process.communicate()
        if process.returncode:
            limits = f"{worker.CHECK_SECONDS}s and {worker.MAX_MEMORY >> 30} GiB"
            raise HttpError(400, f"the template cannot be checked within the limits of {limits}")
        verdict = msgspec.json.decode(said, type=worker.CheckResult)
        if verdict.outline is None:
            raise HttpError(400, verdict.problem, "StackValidationFailed")
        return verdict.outline

    async def run(self, stack: str) -> None:
        """Have a stack that is in progress carried through, in the background."""
        await self.stop(stack)
        process = await self._start("run", stack, self._state.submissions.request(stack))
        self._running[stack] = process, asyncio.create_task(self._see_out(stack, process))

    async def stop(self, stack: str) -> None:
        """Its units run on, and it stays in progress."""
        if stack in self._running:
            process, ended = self._running.pop(stack)
            assert process.stdin
            process.stdin.close()
            await ended

    async def resume(self) -> None:
        for submission in self._state.submissions.all():
            if submission.status == "IN_PROGRESS":
                await self.run(submission.stack)

    async def close(self) -> None:
        await asyncio.gather(*map(self.stop, list(self._running)))

    async def _see_out(self, stack: str, process: Process) -> None:
        status = await process.wait()
        submission = self._state.submissions.find(stack)
        if self._running.pop(stack, None) and submission and submission.status == "IN_PROGRESS":
            reason = f"its worker ended with status {status}; try again to go on"
            self._state.submissions.set_status(stack, submission.action, "FAILED", reason)

    async def _start(
        self, task: Literal["validate", "check", "run"], stack: str, request: StackRequest
    ) -> Process:
        options = self._state.options
        nodes, ssh_config = (
            str(path) if path else None for path in (options.nodes, options.ssh_config)
        )
        order = worker.WorkerRequest(
            task,
            stack,
            request,
            str(options.state_path),
            nodes,
            ssh_config,
            options.links,
            options.state_url,
        )
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", worker.__name__),
            stdin=PIPE,
            stdout=None if task == "run" else PIPE,
            env={name: text for name, text in options.env.items() if name != "FORMUP_TOKEN"},
            start_new_session=True,
        )
        assert process.stdin
        process.stdin.write(msgspec.json.encode(order) + b"\n")
        return process
