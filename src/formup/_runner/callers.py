"""A socket on which a job's program calls the controller. The runner only passes bytes on."""

import os
import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, Iterator, List, Tuple


class Listener:
    """A Unix socket among an attempt's files, and its connections, each with a number."""

    def __init__(self, path: bytes) -> None:
        """Listen at the path, in place of an earlier runner. This changes the directory."""
        self._socket = socket.socket(socket.AF_UNIX)
        self._callers: "Dict[int, socket.socket]" = {}
        self._count = 0
        # The address of a socket has room for about a hundred bytes.
        folder, name = os.path.split(path)
        os.chdir(folder)
        if os.path.lexists(name):
            os.unlink(name)
        self._socket.bind(name)
        self._socket.listen(socket.SOMAXCONN)

    def fds(self) -> "List[int]":
        """Return the descriptors to wait for."""
        return [each.fileno() for each in (self._socket, *self._callers.values())]

    def read(self, readable: "List[int]") -> "Iterator[Tuple[int, bytes]]":
        """Yield what has come, with its caller's number. No bytes mean that a caller has gone."""
        for number, caller in list(self._callers.items()):
            if caller.fileno() in readable:
                try:
                    data = caller.recv(1 << 18)
                except ConnectionError:
                    data = b""
                if not data:
                    self._callers.pop(number).close()
                yield number, data
        if self._socket.fileno() in readable:
            self._count += 1
            self._callers[self._count] = self._socket.accept()[0]

    def answer(self, number: int, data: bytes) -> None:
        """Send a reply. Its caller only waits for it, so this never blocks for long."""
        try:
            self._callers[number].sendall(data)
        except (KeyError, ConnectionError):
            pass  # Ansible has ended the task for its timeout.

    def close(self) -> None:
        """Close the socket and its connections."""
        for each in (self._socket, *self._callers.values()):
            each.close()
