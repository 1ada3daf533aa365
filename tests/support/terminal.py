"""The real command on a real terminal."""

import fcntl
import os
import pty
import re
import select
import subprocess
import termios

from tests.support.project import FORMUP, until


class Terminal:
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
        match = until(lambda: re.compile(pattern).search(self._read(), self._seen))
        self._seen = match.end()
        return match[0]

    def answer(self, prompt, text):
        self.expect(re.escape(prompt))
        self.type(text if text == "\x03" else f"{text}\n")

    def type(self, text):
        os.write(self._fd, text.encode())

    def wait(self):
        until(lambda: (self._read(), self._process.poll())[1] is not None)
        self._read()
        return self._process.returncode
