"""The real command on a real terminal."""

import fcntl
import os
import pty
import re
import select
import shlex
import subprocess
import termios

from tests.support.needs import need_programs
from tests.support.project import FORMUP, until


class Terminal:
    """A formup command on a pseudo-terminal. `screen` has all that has been read from it."""

    def __init__(self, project, *args):
        self._fd, child = pty.openpty()
        self._process = subprocess.Popen(
            [*FORMUP, *args],
            cwd=project.path,
            env=project.env,
            stdin=child,
            stdout=child,
            stderr=child,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(child)
        self.screen = ""
        self._seen = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._fd)

    def _read(self):
        while select.select([self._fd], [], [], 0)[0]:
            try:
                self.screen += os.read(self._fd, 65536).decode(errors="replace")
            except OSError:
                break
        return self.screen

    def expect(self, pattern):
        """Wait for new output that matches a pattern, and return the match."""
        match = until(lambda: re.compile(pattern).search(self._read(), self._seen))
        self._seen = match.end()
        return match[0]

    def answer(self, prompt, text):
        """Wait for a prompt, and type a line or Ctrl-C."""
        self.expect(re.escape(prompt))
        self.type(text if text == "\x03" else f"{text}\n")

    def type(self, text):
        """Send keys, with no line end added."""
        os.write(self._fd, text.encode())

    def wait(self):
        """Wait for the command to end, and return its exit status."""
        until(lambda: (self._read(), self._process.poll())[1] is not None)
        self._read()
        return self._process.returncode


class Screen:
    """A command in tmux, which tells what a person would see."""

    def __init__(self, project, command, columns=80, rows=24):
        need_programs("tmux")
        self._tmux = ["tmux", "-f", "/dev/null", "-u", "-S", project.path.parent / "tmux"]
        size = ("-x", str(columns), "-y", str(rows))
        script = f"trap : INT; {shlex.join(map(str, command))}; echo ended with $?; sleep 1000"
        env = project.env | {"LANG": "C.UTF-8", "SHELL": "/bin/sh"}
        subprocess.run(
            [*self._tmux, "new", "-d", *size, script], cwd=project.path, env=env, check=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._ask("kill-server")

    def _ask(self, *words):
        return subprocess.run(
            [*self._tmux, *words], capture_output=True, text=True, check=True
        ).stdout

    def text(self, *options):
        """Return the screen's text, with all that has scrolled away."""
        return self._ask("capture-pane", "-p", "-S", "-", *options).rstrip()

    def shows(self, pattern):
        """Wait until the text matches a pattern, and return the text."""
        return until(lambda: re.search(pattern, text := self.text(), re.DOTALL) and text)

    def resize(self, columns):
        """Give the window another width."""
        self._ask("resize-window", "-x", str(columns))

    def press(self, *keys):
        """Send keys, by tmux's names for them."""
        self._ask("send-keys", "--", *keys)
