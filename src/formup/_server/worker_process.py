"""A worker's process, as the server's event loop sees it."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
from subprocess import PIPE

from formup._process.children import Child
from formup._server import worker
from formup._stack.options import Options


class WorkerProcess:
    """A running worker. `ended` gives its exit status, and by then `output` is complete.

    asyncio's own subprocesses lose their status where SIGCHLD is ignored.
    """

    def __init__(self, options: Options, order: bytes, *, has_output: bool) -> None:
        self.output = b""
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[int] = self._loop.create_future()
        self._sent = threading.Event()
        self._child = Child(
            [sys.executable, "-P", "-m", worker.__name__],
            stdin=PIPE,
            stdout=PIPE if has_output else None,
            env=options.env,
            cwd=options.cwd,
            start_new_session=True,
        )
        threading.Thread(target=self._attend, args=(order,), daemon=True).start()

    def ask_to_stop(self) -> None:
        """End its input, which it watches."""
        if self._sent.is_set():
            self._close_input()
        else:
            self.kill()  # It has not begun.

    def kill(self) -> None:
        """End it at once."""
        if not self.ended.done():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def _close_input(self) -> None:
        assert self._child.stdin
        with contextlib.suppress(OSError):
            self._child.stdin.close()

    def _attend(self, order: bytes) -> None:
        """Send the order, read the answer and wait for the end, all of which block."""
        assert self._child.stdin
        with contextlib.suppress(OSError):  # It has ended.
            self._child.stdin.write(order)
            self._child.stdin.flush()
        self._sent.set()
        if self._child.stdout:
            with self._child.stdout as answer:
                self.output = answer.read()
        status = self._child.wait()
        self._close_input()
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            self._loop.call_soon_threadsafe(self.ended.set_result, status)
