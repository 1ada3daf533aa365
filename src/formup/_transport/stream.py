"""A socket as a stream of bytes on the event loop."""

import asyncio
import socket
from collections.abc import Callable


class Stream:
    def __init__(self, connected: socket.socket, on_data: Callable[[bytes], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._socket = connected
        self._on_data = on_data
        self._unsent = bytearray()
        self._ending = self.is_let_go = False
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._read)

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
        """Close the stream and leave the other side to end, unless some input is still unsent."""
        self.is_let_go = not self._unsent
        if self.is_let_go:
            self._close()
        return self.is_let_go

    def stop_listening_for_errors(self) -> None:
        pass

    async def verdict(self) -> tuple[int, str]:
        """The exit status and error output of the other side, once the stream has closed."""
        return -1, ""

    def kill(self) -> None:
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
