"""What a hook works with: scripts under a deadline, the log, uploads and the journal."""

import os
import select
import time

from formup._runner import disk, failed_line, processes, shells
from formup._runner.logs import Log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Optional, Sequence

    from formup._runner.spool import Spool

    Sink = Callable[[bytes, bool], None]  # takes output, and whether it is from standard error

_TICK = 0.05
# After a script has ended, the last output of its children is waited for this long.
_LINGER = 0.1
_BASE_ENV = dict(os.environb.items())
_LONGEST_VARIABLE = 100_000


class Failure(Exception):
    """A job has failed. The message is for the user, and the exit code is the script's, if any."""

    def __init__(self, message: str, exit_code: "Optional[int]" = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class ResultLost(Failure):
    """Some of a job's work may have been done or not, so it must not simply run again."""


class NoShell(Failure):
    """The node has no shell that could run the script safely, so trying again is of no use."""


def _shell_for(source: bytes) -> shells.Shell:
    shell = shells.with_pipefail()
    if not shell and shells.may_have_pipe(source):
        raise NoShell(shells.NO_PIPEFAIL)
    return shell or shells.PLAIN


def _failure_text(code: int, line: str, cannot_tell: bool) -> str:
    text = "exit code %d" % code
    if line:
        text += " at " + line
    elif cannot_tell:
        text += " (the node's sh cannot tell the line)"
    return text + "; " + shells.PIPE_ADVICE if code == shells.BROKEN_PIPE else text


class Context:
    """What a hook is given to do its work with, for the length of one attempt."""

    def __init__(self, spool: "Spool", token: str, job: "Dict[str, Any]") -> None:
        self.spool = spool
        self.changed = False
        self.changed_nodes: "Optional[List[str]]" = None  # those of a joint job, once it can tell
        self.nodes: "Dict[str, str]" = job.get("nodes", {})  # likewise, with the user to become
        self.dry = bool(job["args"].get("compare"))  # look for drift, and change nothing
        self.watched_change: int = job.get("watched_change", 0)  # a number for it, if there is one
        self.wanted: "List[str]" = job.get("outputs", [])  # the outputs to report
        self.tap: "Optional[Sink]" = None  # gets a copy of all that is shown
        self.env: "Dict[str, str]" = dict(job.get("env", {}))
        self.remark = ""  # a message for the user, if the unit succeeds
        self.left_out = ""  # what a stand-in could not do, as `not_rehearsed` was told
        self.plain_sh = False  # its scripts are another tool's, and get no more than `sh -e`
        self._token = token
        self._journal = spool.journal
        self._job = job
        self._log = Log(self.file("log"))
        self._scripts: "Dict[str, bytes]" = {}
        self._limit: "Optional[float]" = None
        self._deadline = float("inf")

    def file(self, kind: str) -> bytes:
        """Return the path of one of the attempt's own files."""
        return self.spool.file(self._token, kind)

    def close(self) -> bytes:
        """Close the log, and return any output that a full disk has kept out of it."""
        return self._log.close()

    def set_timeout(self, seconds: "Optional[float]", spent: float = 0) -> None:
        """Set the deadline for what follows, of which `spent` seconds are gone. None sets none."""
        self._limit = seconds
        self._deadline = time.monotonic() + seconds - spent if seconds else float("inf")

    @property
    def time_left(self) -> float:
        """The seconds until the deadline."""
        return self._deadline - time.monotonic()

    def check_deadline(self) -> None:
        """Raise Failure if the deadline has passed."""
        if self.time_left <= 0:
            raise Failure("timed out after %gs" % (self._limit or 0))

    def note(self, value: "Any") -> None:
        """Store a value durably, to be passed to the hook's `resume` after a restart."""
        self._journal.append("note", value)
        self._journal.sync()

    def log(self, data: bytes) -> None:
        """Write to the attempt's log."""
        self._log.write(data)

    def show(self, data: bytes, is_error: bool) -> None:
        """Write a program's output to the log, and to `tap` if there is one."""
        self._log.write(data)
        if self.tap:
            self.tap(data, is_error)

    def variable(self, name: str) -> str:
        """Return a variable of the environment that a program would get, or ""."""
        inherited = _BASE_ENV.get(name.encode(), b"").decode("utf-8", "replace")
        return self.env.get(name, inherited)

    def not_rehearsed(self, what: str) -> None:
        """Report what the hook has left undone because the node is a stand-in.

        A stand-in has FORMUP_REHEARSAL=1. The rehearsal lists these units at its end.
        """
        self.left_out = what
        self.remark = "not rehearsed: " + what

    def output(self, name: str, text: str) -> None:
        """Report an output, if it is asked for."""
        if name in self.wanted:
            with open(self.outputs_directory() + b"/" + name.encode(), "wb") as file:
                file.write(text.encode("utf-8", "replace") + b"\n")

    def script(self, text: str, sink: "Optional[Sink]" = None) -> None:
        """Run a script to its end, or raise Failure. Its output goes to the log, or to `sink`."""
        source, path, env = text.encode(), b"", {}
        first_line = source.partition(b"\n")[0]
        shebang = first_line[2:].strip().split(None, 1) if text.startswith("#!") else []
        shell = shells.PLAIN if shebang or self.plain_sh else _shell_for(source)
        trap = failed_line.trap(source, self.file("lines")) if shell.is_bash else []
        setup = shell.setup + trap
        start = b"unset FORMUP_SCRIPT; "
        if setup:
            env[b"FORMUP_SETUP"] = b"; ".join([b"unset FORMUP_SCRIPT FORMUP_SETUP", *setup])
            start = b'eval "$FORMUP_SETUP"; '
        if not shebang and len(source) < _LONGEST_VARIABLE and b"$0" not in source:
            # The script goes in a variable. Writing a file takes as long as starting the shell,
            # and on the command line the script's own `pkill -f` would match it.
            env[b"FORMUP_SCRIPT"] = start + source
            argv = [*shell.argv, b"-ec", b'eval "$FORMUP_SCRIPT"', b"sh"]
        else:
            # Naming the interpreter spares the spool from having to be executable.
            path = self._script_file(text)
            options = [b"-ec", start + b'. "$0"'] if setup else [b"-e"]
            argv = [*(shebang or shell.argv + options), path]
        try:
            code = self.execute(argv, env, sink)
        except Failure as failure:
            if failure.exit_code != shells.BROKEN_PIPE:
                raise
            code = shells.BROKEN_PIPE
        if code and self.plain_sh:
            raise Failure("exit code %d" % code, code)
        if code:
            line = failed_line.failed(text, code, self.file("lines"), path)
            raise Failure(_failure_text(code, line, not (shebang or shell.is_bash)), code)

    def _script_file(self, text: str) -> bytes:
        """Return a file with this script, written only once: a daemon may still be reading it."""
        if text not in self._scripts:
            path = self.file("script-" + os.urandom(4).hex())
            with os.fdopen(disk.create(path), "wb") as file:
                file.write(text.encode())
            self._scripts[text] = path
        return self._scripts[text]

    def execute(
        self,
        argv: "List[bytes]",
        more_env: "Dict[bytes, bytes]",
        sink: "Optional[Sink]" = None,
        apart: bool = False,
        stdin: int = 0,
    ) -> int:
        """Run a program until it ends or the deadline passes, and return its exit code.

        Its two output streams keep their order, unless they are `apart`. Raises Failure if it
        cannot start, times out or is killed.
        """
        env = dict(_BASE_ENV)
        for name, value in self.env.items():
            env[name.encode()] = value.encode()
        env.update(more_env)
        env[b"FORMUP_OUTPUTS"] = self.outputs_directory()
        # Pipes, not the log itself, which `echo > /dev/stderr` would truncate.
        readers, writers = zip(*[os.pipe() for _ in range(2 if apart or self.tap else 1)])
        try:
            try:
                group = processes.spawn(argv, env, (stdin, writers[0], writers[-1]))
            except OSError as error:
                raise Failure("cannot start " + disk.describe(error), 127) from None
            finally:
                for fd in writers:
                    os.close(fd)
            try:
                self._journal.append("process", processes.identity(group))
            except OSError:
                pass  # It is running, so it has to be waited for.
            code = self._follow(group, readers, sink or self.show)
        finally:
            for fd in readers:
                os.close(fd)
        if code < 0:
            raise Failure("killed by signal %d" % -code, 128 - code)
        return code

    def outputs_directory(self) -> bytes:
        """Return the directory in which a script writes its outputs.

        Attempts without declared outputs share one, which is emptied when any attempt is released.
        """
        path = self.file("outputs")
        if not self._job.get("outputs"):
            return os.path.dirname(path) + b"/.outputs"
        os.makedirs(path, 0o700, exist_ok=True)
        return path

    def _follow(self, group: int, readers: "Sequence[int]", sink: "Sink") -> int:
        """Copy the output until the script ends, and return its exit code."""
        poll, unended = select.poll(), set(readers)
        for fd in readers:
            poll.register(fd, select.POLLIN)

        def copy(seconds: float) -> bool:
            """Copy output for up to `seconds`. Return whether a writer is left."""
            end = time.monotonic() + seconds
            while unended:
                ready = poll.poll(max(0, end - time.monotonic()) * 1000)
                for fd, _ in ready:
                    data = os.read(fd, 1 << 16)
                    if data:
                        sink(data, fd != readers[0])
                    else:
                        poll.unregister(fd)
                        unended.remove(fd)
                if not ready or time.monotonic() >= end:
                    break
            self._log.save_tail()
            return bool(unended)

        code, is_open = None, True
        while code is None and self.time_left > 0:
            is_open = is_open and copy(_TICK)
            code = processes.wait(group, 0 if is_open else self.time_left)
        if code is None:
            processes.end_group(group, lambda: copy(_TICK) or select.select([], [], [], _TICK))
        if is_open and copy(_LINGER):
            for fd in unended:
                processes.drain(fd)
        if code is None:
            self.check_deadline()
        return code or 0
