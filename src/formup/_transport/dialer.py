"""Makes a link to a node, in one try. Trying again is the business of `runners`."""

import asyncio
import contextlib
import functools
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from formup._model.errors import NodeError
from formup._model.work import Node
from formup._process import forks
from formup._transport import bootstrap, instances, relay, runner_code, ssh
from formup._transport.bastions import Bastions
from formup._transport.channel import LinkLost, loader
from formup._transport.link import Link, LoginFailed
from formup._transport.process import Process
from formup._transport.settings import Settings
from formup._transport.stream import Stream

if TYPE_CHECKING:
    from formup._transport.prompts import Prompts

MAX_HANDSHAKES = 32


class Dialer:
    """Makes links, and owns what they share: jump hosts, prompts and a scratch directory."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._handshakes = asyncio.Semaphore(MAX_HANDSHAKES)
        self._bastions = Bastions(settings, self._directory)
        self._scratch: Path | None = None
        self._cleanup = contextlib.ExitStack()
        self._prompts: Prompts | None = None
        self._by_address: set[str] = set()  # the nodes whose names do not resolve
        self._search_python: set[str] = set()  # the nodes on which plain `python3` did not work

    async def dial(self, node: Node, *, unshared: bool = False) -> Link:
        """Return a new link whose runner has greeted, or raise NodeError.

        With `unshared`, it is a login of its own even if the SSH config has a ControlMaster.
        """
        async with self._handshakes:
            if self._settings.stand_in:
                return await self._stand_in(node, *self._settings.stand_in(node.name))
            if node.transport == "local":
                return await self._local(node, [sys.executable], self._settings.env)
            if node.transport == "pull":
                return await self._pulled(node)
            try:
                return await self._remote(node, unshared)
            except ssh.UnresolvedHost:
                if node.ssh.host or node.address == node.name or node.name in self._by_address:
                    raise
                self._by_address.add(node.name)
                return await self._remote(node, unshared)

    async def may_share(self, node: Node) -> bool:
        """Return whether the SSH config lets a link be a session of an earlier login."""
        if node.transport != "ssh" or self._settings.stand_in:
            return False
        return "controlpath" in await ssh.effective_for(self._settings, node)

    @property
    def shares_logins(self) -> bool:
        """Whether some links go through a shared login on a jump host."""
        return self._bastions.in_use

    def close(self) -> None:
        """End the shared logins, and remove the scratch directory."""
        self._bastions.close()
        if self._prompts:
            self._prompts.close()
        self._cleanup.close()

    async def _stand_in(
        self, node: Node, words: list[str], env: Mapping[str, str], python: str | None
    ) -> Link:
        """Enter a stand-in. On one from an image, Python is found or installed as over ssh."""
        if python:
            return await self._local(node, [*words, python], env)
        arguments = runner_code.python_arguments(loader(self._settings, node))
        shell = [*words, "/bin/sh", "-c"]
        argv = [*shell, ssh.remote_python(node, arguments, search=True)]
        try:
            return await self._started(node, argv, env)
        except ssh.NoPython:
            if not node.bootstrap:
                raise
        await bootstrap.run(node.bootstrap, shell, env, self._settings.cwd)
        return await self._started(node, argv, env)

    async def _local(self, node: Node, python: list[str], env: Mapping[str, str]) -> Link:
        arguments = runner_code.python_arguments(loader(self._settings, node))
        return await self._started(node, [*python, *arguments], env)

    async def _started(self, node: Node, argv: list[str], env: Mapping[str, str]) -> Link:
        """Start a runner by a command on this machine."""
        program = loader(self._settings, node)
        link = Link(node, self._settings, functools.partial(Process, argv, env, self._settings.cwd))
        try:
            await link.open(program)
        except LoginFailed as failure:
            if ssh.NO_PYTHON in failure.errors:
                raise ssh.explain(node, failure.status, failure.errors) from None
            kind = LinkLost if failure.status < 0 or self._settings.stand_in else NodeError
            raise kind(f"the runner did not start: {failure.errors.strip()}") from None
        return link

    async def _pulled(self, node: Node) -> Link:
        program = loader(self._settings, node)
        connected = await relay.connect(node, self._settings, len(program))
        link = Link(node, self._settings, functools.partial(Stream, connected))
        try:
            await link.open(program)
        except LoginFailed:
            raise LinkLost("the runner did not start", "see the agent's log") from None
        return link

    async def _remote(self, node: Node, unshared: bool) -> Link:
        """Log in with ssh. If the node has no Python, run its bootstrap script and log in again."""
        bastion = await self._bastions.of(node)
        argv = [*ssh.base_command(self._settings), *ssh.SESSION_OPTIONS]
        if unshared:
            argv += ssh.UNSHARED
        if bastion:
            argv += bastion.options()
        if node.name in self._by_address:
            argv += ["-o", f"HostName={node.address}"]
        if node.origin:
            effective = await ssh.effective_for(self._settings, node)
            argv += instances.options(node, effective, self._settings.pins)
        dialled = replace(node, ssh=replace(node.ssh, jump=None)) if bastion else node
        argv += ssh.node_options(dialled)
        argv += ssh.destination(node)
        login = functools.partial(self._login, node, argv, unshared)
        try:
            return await (bastion.through(login) if bastion else login())
        except ssh.NoPython:
            if not node.bootstrap:
                raise
        await bootstrap.run(node.bootstrap, argv, self._env(), self._settings.cwd)
        return await login()

    async def _login(self, node: Node, argv: list[str], unshared: bool) -> Link:
        """Start the runner with `python3` or, if that fails, with a search for another Python."""
        program = loader(self._settings, node)
        arguments = runner_code.python_arguments(program)
        while True:
            search = node.name in self._search_python
            command = ssh.remote_python(node, arguments, search=search)
            connect = functools.partial(Process, [*argv, command], self._env(), self._settings.cwd)
            link = Link(node, self._settings, connect)
            try:
                await link.open(program)
            except LoginFailed as failure:
                if search or not ssh.shell_failed(failure.status):
                    error = ssh.explain(node, failure.status, failure.errors, unshared=unshared)
                    raise error from None
                self._search_python.add(node.name)
            else:
                return link

    def _env(self) -> dict[str, str]:
        if not self._settings.ask:
            return dict(self._settings.env)
        if self._prompts is None:
            from formup._transport.prompts import Prompts

            self._prompts = Prompts(self._settings.ask, self._directory())
        return {**self._settings.env, **self._prompts.env()}

    def _directory(self) -> Path:
        """Return a private directory whose path is short enough for a socket."""
        if self._scratch is None:
            runtime = self._settings.env.get("XDG_RUNTIME_DIR", "")
            parent = runtime if os.access(runtime, os.W_OK) else "/tmp"
            self._scratch = self._cleanup.enter_context(forks.temporary_folder(parent))
        return self._scratch
