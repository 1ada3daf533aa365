"""Starts a second runner under sudo, through the first.

No prompt is watched for, so a slow or reworded sudo does no harm. `sudo -n` tells whether a
password is needed, and a password is proved on a closed input before a runner depends on it.
"""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable

from formup._model.errors import NodeError, NoSuchUser, SudoError
from formup._transport import runner_code
from formup._transport.channel import Channel, LinkLost, loader
from formup._transport.link import Link
from formup._transport.settings import Settings

_WITH_PASSWORD = [b"-S", b"-k", b"-p", b""]
_PATIENCE = 120
_TERMINATED = (-signal.SIGTERM, -signal.SIGHUP)


class _PasswordNeeded(SudoError):
    """sudo has refused because it wants a password."""


class Sudo:
    """Starts the runners under sudo for all nodes, and asks for the password at most once."""

    def __init__(self, settings: Settings, on_secret: Callable[[str], None]) -> None:
        self._settings = settings
        self._ask = settings.ask
        self._password = settings.sudo_password
        self._on_secret = on_secret
        self._first_try = asyncio.Lock()
        self._proved = False
        self._refusal: NodeError | None = None

    async def become(self, link: Link, user: str) -> Channel:
        """Start a runner as this user, and return its channel. Raises SudoError."""
        try:
            with contextlib.suppress(_PasswordNeeded):
                return await self._start(link, user, [b"-n"], b"")
            return await self._start(link, user, _WITH_PASSWORD, await self._prove(link, user))
        except TimeoutError:
            raise SudoError(f"sudo gave no answer for {_PATIENCE}s") from None

    async def _prove(self, link: Link, user: str) -> bytes:
        """Return the password, as a line of input, once sudo on this node has accepted it.

        The first node tries alone, so that a typo cannot lock a shared account.
        """
        async with self._first_try:
            if not self._proved:
                self._refusal = self._refusal or self._obtain() or await self._try(link, user)
                if self._refusal:
                    raise self._refusal
                self._proved = True
                return self._password_line()
        if refusal := await self._try(link, user):
            raise refusal
        return self._password_line()

    def _obtain(self) -> NodeError | None:
        """Get the password if none was given. Return the error if there is none to be had."""
        if self._password is None and self._ask:
            self._password = self._ask("sudo password for the nodes: ", True)
        if self._password is None:
            return SudoError(
                "sudo needs a password", "run formup in a terminal, or set FORMUP_SUDO_PASSWORD"
            )
        self._on_secret(self._password)
        return None

    def _password_line(self) -> bytes:
        return os.fsencode(f"{self._password}\n")

    async def _try(self, link: Link, user: str) -> NodeError | None:
        """Run an empty program under sudo with the password. Return the error if that fails."""
        python = [link.channel.greeting.python, b"-I", b"-S", b"-c", b""]
        argv = [*_command(_WITH_PASSWORD, user), *python]
        number, ended = link.channel.stream("tunnel", tuple[int, bytes], {"argv": argv})
        for data in (self._password_line(), b""):
            link.channel.tell("feed", tunnel=number, data=data)
        status, errors = await asyncio.wait_for(ended, _PATIENCE)
        if not status:
            return None
        return SudoError(
            f"sudo refused the password: {_last_line(errors)}",
            "give the right one; nothing was changed",
        )

    async def _start(self, link: Link, user: str, options: list[bytes], password: bytes) -> Channel:
        """Start a runner in a tunnel of the link's first runner, and wait for its greeting."""

        def on_end(future: asyncio.Future[tuple[int, bytes]]) -> None:
            error = None if future.cancelled() else future.exception()
            if link.sudo.get(user) is channel:
                link.drop(LinkLost(f"the runner of {user} ended"))
            if isinstance(error, NodeError) or future.cancelled():
                channel.fail(error if isinstance(error, NodeError) else LinkLost("cancelled"))
            elif future.result()[0] in _TERMINATED:
                channel.fail(LinkLost("sudo was ended, as it is when the node shuts down"))
            else:
                channel.fail(_refusal(user, future.result()[1]))

        program = loader(self._settings, link.node, link.channel.greeting)
        python = [
            link.channel.greeting.python,
            *map(str.encode, runner_code.python_arguments(program)),
        ]
        if self._settings.stand_in:  # sudo passes no variable on.
            python[:0] = [b"env", b"FORMUP_REHEARSAL=1"]
        channel = Channel(lambda data: link.channel.tell("feed", tunnel=number, data=data))
        fields: dict[str, object] = {"argv": [*_command(options, user), *python]}
        number, ended = link.channel.stream(
            "tunnel", tuple[int, bytes], fields, lambda _, data: channel.receive(data)
        )
        link.tunnels[user] = (number, ended)
        ended.add_done_callback(on_end)
        async with asyncio.timeout(_PATIENCE):
            await channel.boot(password + program)
        return channel


def _command(options: list[bytes], user: str) -> list[bytes]:
    # sudo's own messages are read, so they must be in English.
    return [b"env", b"LANGUAGE=C", b"sudo", b"-H", *options, b"-u", user.encode(), b"--"]


def _refusal(user: str, errors: bytes) -> SudoError:
    if b"unknown user" in errors or b"not found" in errors.partition(b"user '")[2]:
        return NoSuchUser(f"there is no user '{user}'", "create it in an earlier task")
    remedy = "install sudo, and let the login user run Python with it"
    why = _last_line(errors)
    kind = _PasswordNeeded if "password" in why or "authenticat" in why else SudoError
    return kind(f"cannot become {user}: {why}", remedy)


def _last_line(errors: bytes) -> str:
    return errors.decode(errors="replace").strip().rpartition("\n")[2]
