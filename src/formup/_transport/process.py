"""A child process, such as ssh, as a stream of bytes on the event loop.

It costs one file descriptor once it is up, and no thread.
"""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from formup._model.errors import NodeError
from formup._process import forks
from formup._process.children import Child
from formup._transport.stream import Stream

_KEPT_ERRORS = 1 << 14
_EXIT_POLL = 0.002
_EXIT_PATIENCE = 1.0


class Process(Stream):
    """A child process whose standard input and output are the stream."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        on_data: Callable[[bytes], None],
    ) -> None:
        self._errors = b""
        try:
            with forks.postponed:
                ours, theirs = map(forks.private, socket.socketpair())
            with theirs:
                # In a session of its own, it is spared the Ctrl-C that is meant for formup.
                self._child = Child(
                    argv,
                    env=env,
                    cwd=cwd,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
        except OSError as error:
            remedy = "install the OpenSSH client" if isinstance(error, FileNotFoundError) else ""
            raise NodeError(f"cannot start {argv[0]}: {error.strerror}", remedy) from None
        assert self._child.stderr
        self._stderr = self._child.stderr
        os.set_blocking(self._stderr.fileno(), False)
        super().__init__(ours, on_data)
        self._loop.add_reader(self._stderr, self._read_errors)

    def stop_listening_for_errors(self) -> None:
        """Close the child's standard error, and do without its exit status."""
        self._child.forgo_status()
        self._close_errors()

    async def exit_report(self) -> tuple[int, str]:
        """Give the child a second to exit, and return its status and the end of its errors."""
        deadline = self._loop.time() + _EXIT_PATIENCE
        while self._child.poll() is None and self._loop.time() < deadline:
            await asyncio.sleep(_EXIT_POLL)
        self.kill()
        return self._child.returncode, self._errors.decode(errors="replace")

    def kill(self) -> None:
        """End the child with its whole process group, and close the stream."""
        if self._child.poll() is None:
            with contextlib.suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
        if not self._stderr.closed:
            self._read_errors()
        self.stop_listening_for_errors()
        self._close()

    def _read_errors(self) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._stderr.fileno(), 1 << 16)
            self._errors = (self._errors + data)[-_KEPT_ERRORS:]
            if not data:
                self._close_errors()

    def _close_errors(self) -> None:
        if not self._stderr.closed:
            self._loop.remove_reader(self._stderr)
            self._stderr.close()
