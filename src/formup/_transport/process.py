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

from formup._model.errors import NodeError

_KEPT_ERRORS = 1 << 14
_EXIT_POLL = 0.002
_EXIT_PATIENCE = 1.0


class Process:
    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], on_data: Callable[[bytes], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_data = on_data
        self._unsent = bytearray()
        self._ending = self.is_let_go = False
        self._errors = b""
        self.closed: asyncio.Future[None] = self._loop.create_future()
        try:
            self._socket, theirs = socket.socketpair()
            with theirs:
                # In a session of its own, it is spared the Ctrl-C that is meant for formup.
                self._child = subprocess.Popen(
                    argv,
                    env=env,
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
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._read)
        self._loop.add_reader(self._stderr, self._read_errors)

    def write(self, data: bytes) -> None:
        if not self.closed.done() and not self._ending:
            idle = not self._unsent
            self._unsent += data
            if idle:
                self._flush()
                if self._unsent:
                    self._loop.add_writer(self._socket, self._drain)

    def end_input(self) -> None:
        self._ending = True
        if not self.closed.done() and not self._unsent:
            self._flush()

    def let_go(self) -> bool:
        """Close the stream and leave the process to end, unless some input is still unsent."""
        self.is_let_go = not self._unsent
        if self.is_let_go:
            self._close()
        return self.is_let_go

    def stop_listening_for_errors(self) -> None:
        if not self._stderr.closed:
            self._loop.remove_reader(self._stderr)
            self._stderr.close()

    async def verdict(self) -> tuple[int, str]:
        """The exit status and error output of a process whose stream has closed."""
        deadline = self._loop.time() + _EXIT_PATIENCE
        while self._child.poll() is None and self._loop.time() < deadline:
            await asyncio.sleep(_EXIT_POLL)
        self.kill()
        return self._child.returncode, self._errors.decode(errors="replace")

    def kill(self) -> None:
        if self._child.poll() is None:
            with contextlib.suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
        if not self._stderr.closed:
            self._read_errors()
        self.stop_listening_for_errors()
        self._close()

    def _close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()
        if not self.closed.done():
            self.closed.set_result(None)

    def _read(self) -> None:
        try:
            data = self._socket.recv(1 << 17)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._on_data(data)
        else:
            self._close()

    def _read_errors(self) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._stderr.fileno(), 1 << 16)
            self._errors = (self._errors + data)[-_KEPT_ERRORS:]
            if not data:
                self.stop_listening_for_errors()

    def _drain(self) -> None:
        self._flush()
        if not self._unsent:
            self._loop.remove_writer(self._socket)

    def _flush(self) -> None:
        try:
            if self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
            if self._ending and not self._unsent:
                self._socket.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The reader is about to see the end.
