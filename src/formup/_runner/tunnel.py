"""A child process whose input and output belong to the controller: a runner under sudo."""

import os

from formup._runner import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import List

_KEPT_ERRORS = 2000


class Tunnel:
    def __init__(self, argv: "List[bytes]") -> None:
        (stdin, self.input), (self.output, stdout), (self.errors, stderr) = (
            os.pipe() for _ in range(3)
        )
        try:
            self._pid = processes.spawn(argv, dict(os.environb), (stdin, stdout, stderr))
        except OSError:
            self.close()
            raise
        finally:
            for fd in (stdin, stdout, stderr):
                os.close(fd)
        # The child may be blocked on its output, which only the same loop can drain.
        os.set_blocking(self.input, False)
        os.set_blocking(self.errors, False)
        self.unsent = bytearray()
        self.ending = False
        self.complaints = b""

    def fds(self) -> "List[int]":
        return [fd for fd in (self.input, self.output, self.errors) if fd >= 0]

    def flush(self) -> None:
        try:
            if self.unsent:
                del self.unsent[: os.write(self.input, self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()
        if self.ending and not self.unsent and self.input >= 0:
            os.close(self.input)
            self.input = -1

    def read_errors(self) -> None:
        try:
            data = os.read(self.errors, 1 << 16)
        except OSError:
            return
        self.complaints = (self.complaints + data)[-_KEPT_ERRORS:]
        if not data:
            os.close(self.errors)
            self.errors = -1

    def wait(self) -> int:
        return processes.wait(self._pid) or 0

    def close(self) -> None:
        for fd in self.fds():
            os.close(fd)
