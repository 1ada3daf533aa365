"""Starts a second runner under sudo, through the first.

No prompt is watched for, so a slow or reworded sudo does no harm. `sudo -n` tells whether a
password is needed, and a password is proved on a closed input before a runner depends on it.
"""

import asyncio
import os
from collections.abc import Callable

from formup._model.errors import NodeError, NoSuchUser, SudoError
from formup._transport import runner_code
from formup._transport.channel import Channel, LinkLost, loader
from formup._transport.link import Link
from formup._transport.settings import Settings

_WITH_PASSWORD = [b"-S", b"-k", b"-p", b""]
_PATIENCE = 120


class Sudo:
    def __init__(self, settings: Settings, on_secret: Callable[[str], None]) -> None:
        self._settings = settings
        self._ask = settings.ask
        self._password = settings.sudo_password
        self._on_secret = on_secret
        self._first_try = asyncio.Lock()
        self._proved = False
        self._refusal: NodeError | None = None

    async def become(self, link: Link, user: str) -> Channel:
        try:
            try:
                return await self._start(link, user, [b"-n"], b"")
            except SudoError as refusal:
                if "password" not in str(refusal) and "authenticat" not in str(refusal):
                    raise
            return await self._start(link, user, _WITH_PASSWORD, await self._prove(link, user))
        except TimeoutError:
            raise SudoError(f"sudo gave no answer for {_PATIENCE}s") from None

    async def _prove(self, link: Link, user: str) -> bytes:
        """The first node tries alone, so that a typo cannot lock a shared account."""
        async with self._first_try:
            if not self._proved:
                self._refusal = self._refusal or self._obtain() or await self._try(link, user)
                if self._refusal:
                    raise self._refusal
                self._proved = True
                return self._line()
        if refusal := await self._try(link, user):
            raise refusal
        return self._line()

    def _obtain(self) -> NodeError | None:
        if self._password is None and self._ask:
            self._password = self._ask("sudo password for the nodes: ", True)
        if self._password is None:
            return SudoError(
                "sudo needs a password", "run formup in a terminal, or set FORMUP_SUDO_PASSWORD"
            )
        self._on_secret(self._password)
        return None

    def _line(self) -> bytes:
        return os.fsencode(f"{self._password}\n")

    async def _try(self, link: Link, user: str) -> NodeError | None:
        argv = [
            *_command(_WITH_PASSWORD, user),
            link.channel.greeting.python,
            b"-I",
            b"-S",
            b"-c",
            b"",
        ]
        number, ended = link.channel.stream("tunnel", tuple[int, bytes], {"argv": argv})
        for data in (self._line(), b""):
            link.channel.tell("feed", tunnel=number, data=data)
        status, errors = await asyncio.wait_for(ended, _PATIENCE)
        if not status:
            return None
        return SudoError(
            f"sudo refused the password: {_last_line(errors)}",
            "give the right one; nothing was changed",
        )

    async def _start(self, link: Link, user: str, options: list[bytes], password: bytes) -> Channel:
        def on_end(future: asyncio.Future[tuple[int, bytes]]) -> None:
            error = None if future.cancelled() else future.exception()
            if link.sudo.get(user) is channel:
                link.drop(LinkLost(f"the runner of {user} ended"))
            if isinstance(error, NodeError) or future.cancelled():
                channel.fail(error if isinstance(error, NodeError) else LinkLost("cancelled"))
            else:
                channel.fail(_refusal(user, future.result()[1]))

        program = loader(self._settings, link.node, link.channel.greeting)
        python = [
            link.channel.greeting.python,
            *map(str.encode, runner_code.python_arguments(program)),
        ]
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
    return SudoError(f"cannot become {user}: {_last_line(errors)}", remedy)


def _last_line(errors: bytes) -> str:
    return errors.decode(errors="replace").strip().rpartition("\n")[2]
