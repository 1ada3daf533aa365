"""A socket as a stream of bytes on the event loop."""

import asyncio
import socket
from collections.abc import Callable


class Stream:
    """A connected socket that passes what it reads to `on_data`. `closed` is done at its end."""

    def __init__(self, connected: socket.socket, on_data: Callable[[bytes], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._socket = connected
        self._on_data = on_data
        self._unsent = bytearray()
        self._is_drained = asyncio.Event()
        self._ending = self.is_abandoned = False
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._read)

    def write(self, data: bytes) -> None:
        """Send data without blocking. After the end, it is dropped."""
        if not self.closed.done() and not self._ending:
            idle = not self._unsent
            self._unsent += data
            if idle:
                self._flush()
                if self._unsent:
                    self._is_drained.clear()
                    self._loop.add_writer(self._socket, self._drain)

    async def drained(self) -> None:
        """Wait until the socket has taken all that has been written, or has closed."""
        if self._unsent:
            await self._is_drained.wait()

    def end_input(self) -> None:
        """Let the other side see the end of its input, once all that is unsent has gone."""
        self._ending = True
        if not self.closed.done() and not self._unsent:
            self._flush()

    def abandon(self) -> bool:
        """Close the stream and leave the other side to end.

        If some input is still unsent, do nothing and return False.
        """
        self.is_abandoned = not self._unsent
        if self.is_abandoned:
            self._close()
        return self.is_abandoned

    def stop_listening_for_errors(self) -> None:
        """Give up the other side's error output, if it has any, which frees a descriptor."""

    async def exit_report(self) -> tuple[int, str]:
        """Return the other side's exit status and error output, once the stream has closed."""
        return -1, ""

    def kill(self) -> None:
        """Close the stream, and end the other side if it is a process."""
        self._close()

    def _close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()
        self._is_drained.set()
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

    def _drain(self) -> None:
        self._flush()
        if not self._unsent:
            self._loop.remove_writer(self._socket)
            self._is_drained.set()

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
