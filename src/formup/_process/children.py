"""Starts child processes, whatever the program does about SIGCHLD and whenever it forks.

Where that signal is ignored, the kernel keeps no exit status, and children inherit the setting. A
handler may likewise take the status first. The setting is the program's, so a child then runs under
a small parent of its own, which reports the status through a pipe.
"""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from formup._process import forks

_REPORTER = """
import os, sys, _signal as s
report = int(sys.argv[1])
os.set_inheritable(report, False)
s.signal(s.SIGCHLD, s.SIG_DFL)
ignored = (s.SIGPIPE, s.SIGXFSZ, s.SIGINT, s.SIGQUIT)
for number in ignored:
    s.signal(number, s.SIG_IGN)
pid = os.posix_spawn(sys.argv[2], sys.argv[3:], os.environ, setsigdef=ignored)
os.closerange(0, report)
os.closerange(report + 1, max(map(int, os.listdir("/dev/fd"))) + 1)
os.write(report, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""


class Child(subprocess.Popen[bytes]):
    """A child process whose `returncode` is its true one, and whose pipes no fork keeps open."""

    _report: BinaryIO | None = None

    def __init__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        pass_fds: Sequence[int] = (),
        **options: Any,
    ) -> None:
        """The arguments are Popen's, but a `cwd` that has been removed counts as none."""
        options |= {"env": env, "cwd": cwd if cwd and os.path.isdir(cwd) else None}
        # A fork in between would keep the child's ends of the pipes, and Popen would wait for it.
        with forks.postponed:
            if signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL:
                super().__init__(argv, pass_fds=pass_fds, **options)
            else:
                program = _located(argv[0], env)
                reader, writer = os.pipe()
                self._report = os.fdopen(reader, "rb", buffering=0)
                reporter = [sys.executable, "-I", "-S", "-c", _REPORTER, str(writer), program]
                try:
                    super().__init__([*reporter, *argv], pass_fds=[*pass_fds, writer], **options)
                finally:
                    os.close(writer)
            for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
                forks.private(pipe)

    def poll(self) -> int | None:
        """Return the exit status, or None while it runs."""
        return None if super().poll() is None else self._status()

    def wait(self, timeout: float | None = None) -> int:
        """Wait for the end, and return the exit status."""
        super().wait(timeout)
        return self._status()

    def forgo_status(self) -> None:
        """Free the descriptor that the exit status may take. `returncode` then means nothing."""
        if self._report:
            self._report.close()
            self._report = None

    def _status(self) -> int:
        if self._report:
            self.returncode = int(self._report.read() or -signal.SIGKILL)
            self.forgo_status()
        return int(self.returncode)


def output_of(argv: Sequence[str], **options: Any) -> tuple[bytes, bytes]:
    """Run a program without input, and return its output and its errors. Raises OSError."""
    pipe = subprocess.PIPE
    with Child(argv, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, **options) as child:
        return child.communicate()


def _located(program: str, env: Mapping[str, str] | None) -> str:
    if found := shutil.which(program, path=os.pathsep.join(os.get_exec_path(env))):
        return found
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), program)
