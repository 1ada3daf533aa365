"""The executor of Heat's wait conditions."""

import asyncio
import json
import time

from formup._model.contact import Contact
from formup._model.errors import NodeError
from formup._model.ports import Dispatch
from formup._model.work import Node, Outcome
from formup._stack.executors.base import RunnerlessExecutor, ServerRecords

_POLL_SECONDS = 0.1


class WaitExecutor(RunnerlessExecutor):
    """Waits until the server has stored enough signals for a handle. A rehearsal has no server."""

    def __init__(self, server: ServerRecords | None) -> None:
        self._server = server

    async def greet(self, node: Node, user: str | None = None) -> Contact:
        """Raise NodeError unless a server has run that can take signals."""
        if not self._server:
            message = "a rehearsal has no server to take signals"
            raise NodeError(message, "rehearse without the wait")
        self._server.require()
        return await super().greet(node)

    async def run(self, node: Node, dispatch: Dispatch) -> Outcome:
        """Wait for the signals. That changes nothing, so it is void once the run is to end."""
        assert self._server
        # An earlier run's attempt is only collected, and its stored job has no arguments.
        if not dispatch.may_start():
            return Outcome("void")
        store, job = self._server.signals, dispatch.job
        handle, count = job.args["handle"], job.args.get("count")
        if count is None:
            store.drop_signals(handle)
            return Outcome("done")
        deadline = time.monotonic() + job.args["timeout"]
        while "FAILURE" not in (statuses := store.statuses(handle)) and len(statuses) < count:
            if not dispatch.may_start():
                return Outcome("void")
            if time.monotonic() > deadline:
                message = f"{len(statuses)} of {count} signals came in {job.args['timeout']:g}s"
                return Outcome("failed", message=message)
            await asyncio.sleep(_POLL_SECONDS)
        signals = store.signals(handle)
        if reasons := [signal.reason for signal in signals if signal.status == "FAILURE"]:
            store.drop_signals(handle, "FAILURE")  # The next try waits anew.
            message = f"it was told of a failure: {'; '.join(reasons)}"
            return Outcome("failed", message=message[:2000])
        data = json.dumps({signal.id: signal.data for signal in signals})
        return Outcome("done", changed=True, outputs={"data": data})
