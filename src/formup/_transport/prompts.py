"""Brings the questions of many ssh processes to the user, one at a time and each only once."""

import asyncio
import contextlib
import itertools
import os
import shlex
import socket
import sys
from pathlib import Path

from formup._process import forks
from formup._transport.settings import Ask

_HELPER = """\
import os, socket, sys
with socket.socket(socket.AF_UNIX) as link:
    link.connect(sys.argv[1])
    fields = [os.environ["FORMUP_LOGIN"], os.environ.get("SSH_ASKPASS_PROMPT", ""), *sys.argv[2:3]]
    link.sendall(os.fsencode("\\0".join(fields)))
    link.shutdown(socket.SHUT_WR)
    answer = link.makefile("rb").read()
sys.stdout.buffer.write(answer)
sys.exit(not answer)
"""


class Prompts:
    """Serves as ssh's SSH_ASKPASS. Asking blocks the event loop, so nothing prints meanwhile."""

    def __init__(self, ask: Ask, directory: Path) -> None:
        self._ask = ask
        self._logins = itertools.count()
        self._answers: dict[str, tuple[str | None, set[str]]] = {}
        self._helper = directory / "askpass"
        address = str(directory / "prompts")
        command = shlex.join([sys.executable, "-I", "-S", "-c", _HELPER, address])
        self._helper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self._helper.chmod(0o700)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(address)
        self._socket.listen(socket.SOMAXCONN)
        asyncio.get_running_loop().add_reader(self._socket, self._serve)

    def env(self) -> dict[str, str]:
        """Return the variables for one ssh process. Before OpenSSH 8.4, askpass needs a DISPLAY."""
        return {
            "SSH_ASKPASS": str(self._helper),
            "SSH_ASKPASS_REQUIRE": "force",
            "DISPLAY": os.environ.get("DISPLAY") or "none",
            "FORMUP_LOGIN": str(next(self._logins)),
        }

    def close(self) -> None:
        """Stop taking questions."""
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()

    def _serve(self) -> None:
        with contextlib.suppress(OSError, ValueError), self._socket.accept()[0] as peer:
            forks.private(peer)  # The helper reads to the end, however long the question takes.
            with peer.makefile("rb") as stream:
                login, kind, prompt = os.fsdecode(stream.read()).split("\0")
            answer = None if kind == "none" else self._answer(login, kind, prompt)
            if answer is not None:
                peer.sendall(os.fsencode(answer) + b"\n")

    def _answer(self, login: str, kind: str, prompt: str) -> str | None:
        if kind == "confirm" or "yes/no" in prompt or "type 'yes'" in prompt:
            return self._ask(prompt, False)
        if "passphrase" not in prompt and "'s password" not in prompt:
            return self._ask(prompt, True)  # such as a one-time code
        # A login that asks again has found the answer wrong.
        if prompt not in self._answers or login in self._answers[prompt][1]:
            self._answers[prompt] = (self._ask(prompt, True), set())
        answer, logins = self._answers[prompt]
        logins.add(login)
        return answer
