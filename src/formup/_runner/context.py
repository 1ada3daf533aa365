"""What a hook works with: scripts under a deadline, the log, uploads and the journal."""

import errno
import os
import time

from formup._runner import logs, processes, spool, wire
from formup._runner.processes import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Optional

    from formup._runner.journal import Journal

TICK = 0.1
_BASE_ENV = dict(os.environb)


class Failure(Exception):
    def __init__(self, message: str, exit_code: "Optional[int]" = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def describe(error: OSError) -> str:
    name = error.filename2 or error.filename
    name = name.decode("utf-8", "replace") if isinstance(name, bytes) else name
    remedy = "; free some space on the node" if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
    return "%s%s%s" % ("%s: " % name if name else "", error.strerror or error, remedy)


def interpreter(script: str) -> "List[bytes]":
    """The command that the kernel would use. Naming it spares the spool from being executable."""
    if script.startswith("#!"):
        words = script[2:].partition("\n")[0].strip().encode().split(None, 1)
        if words:
            return words
    return [b"/bin/sh", b"-e"]


class Context:
    def __init__(
        self, file: "Callable[[str], bytes]", journal: "Journal", job: "Dict[str, Any]"
    ) -> None:
        self.file = file  # the path of one of the attempt's own files
        self.changed = False
        self._journal = journal
        self._job = job
        self._log = -1
        self._group = 0
        self._limit: "Optional[float]" = None
        self._deadline = float("inf")
        self._asked_to_end: "Optional[float]" = None
        signal.signal(signal.SIGALRM, self._tick)
        signal.setitimer(signal.ITIMER_REAL, TICK, TICK)

    def close(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        if self._log >= 0:
            os.close(self._log)

    def allow(self, seconds: "Optional[float]", spent: float = 0) -> None:
        """Set the deadline for what follows."""
        self._limit = seconds
        self._deadline = time.monotonic() + seconds - spent if seconds else float("inf")

    @property
    def time_left(self) -> float:
        return self._deadline - time.monotonic()

    def heed_deadline(self) -> None:
        if self.time_left <= 0:
            raise Failure("timed out after %gs" % (self._limit or 0))

    def note(self, value: "Any") -> None:
        """Keep a value for the hook's `resume`."""
        self._journal.append("note", value)

    def log(self, data: bytes) -> None:
        try:
            wire.write_all(self._log_fd(), data)
        except OSError:
            pass  # A full disk must not turn a remark into a failure.

    def script(self, text: str, output: "Optional[int]" = None) -> None:
        """Run a script to its end, or raise Failure."""
        path = self.file("script")
        fd = spool.create(path)
        try:
            wire.write_all(fd, text.encode())
        finally:
            os.close(fd)
        self.command([*interpreter(text), path], output)

    def command(self, argv: "List[bytes]", output: "Optional[int]" = None) -> None:
        env = dict(_BASE_ENV)
        for name, value in self._job.get("env", {}).items():
            env[name.encode()] = value.encode()
        env[b"FORMUP_OUTPUTS"] = self.outputs_directory()
        env[b"PWD"] = os.getcwdb()
        output = self._log_fd() if output is None else output
        self._asked_to_end = None
        try:
            self._group = group = processes.spawn(argv, env, (0, output, output))
        except OSError as error:
            raise Failure("cannot start " + describe(error), 127) from None
        try:
            self._journal.append("process", [group, processes.birth(group)], durable=False)
        except OSError:
            pass  # It is running, so it has to be waited for.
        code = processes.wait(group)
        self._group = 0
        self._judge(group, code)

    def outputs_directory(self) -> bytes:
        path = self.file("outputs")
        try:
            os.mkdir(path, 0o700)
        except FileExistsError:
            pass
        return path

    def _judge(self, group: int, code: int) -> None:
        if self._asked_to_end is not None:
            processes.finish_group(group, self._asked_to_end)
            self.heed_deadline()
        if code < 0:
            raise Failure("killed by signal %d" % -code, 128 - code)
        if code:
            raise Failure("exit code %d" % code, code)

    def _log_fd(self) -> int:
        if self._log < 0:
            self._log = spool.create(self.file("log"), os.O_APPEND)
        return self._log

    def _tick(self, number: int, frame: object) -> None:
        """Never raises: an exception from a signal could land between any two statements."""
        if self._group and self.time_left <= 0:
            if self._asked_to_end is None:
                self._asked_to_end = time.monotonic()
                processes.signal_group(self._group, signal.SIGTERM)
            elif time.monotonic() > self._asked_to_end + processes.GRACE:
                processes.signal_group(self._group, signal.SIGKILL)
        if self._log >= 0:
            logs.free_middle(self._log)
