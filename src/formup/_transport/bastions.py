"""Lets all nodes behind a jump host share one login there.

ssh would log in to the jump host once for each node, and a stock sshd turns most of those away.
"""

import asyncio
import contextlib
import functools
import glob
import os
import pwd
import re
import shlex
import socket
import subprocess
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from formup._model.errors import NodeError
from formup._model.work import Node
from formup._transport import instances, ssh
from formup._transport.settings import Settings

_T = TypeVar("_T")
_HOP = re.compile(r"(?:ssh://)?(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?")
_INCLUDE = re.compile(r"^\s*include[\s=]+(.+)$", re.IGNORECASE | re.MULTILINE)
_MAX_INCLUDE_DEPTH = 16  # as in ssh
# The shared login ends by itself this long after its last user, should formup be killed.
_LINGER = 10


class Bastion:
    """One jump host, and the ControlMaster socket through which its nodes share a login."""

    def __init__(self, settings: Settings, hops: list[str], control_path: Path) -> None:
        self._base = ssh.base_command(settings)
        self._hops = hops
        self._path = control_path
        self._timeout = settings.links["link_timeout"]
        self._first: asyncio.Future[NodeError | None] | None = None

    def options(self) -> list[str]:
        """Return ssh's options for a node behind it: a ProxyCommand with a control socket."""
        shared = {
            "ControlMaster": "auto",
            "ControlPath": f'"{self._path}"',
            "ControlPersist": _LINGER,
            "ServerAliveInterval": max(1, round(self._timeout / 4)),
        }
        argv = [word.replace("%", "%%") for word in self._base]
        argv += [word for key, value in shared.items() for word in ("-o", f"{key}={value}")]
        argv += ["-W", "[%h]:%p", *(word.replace("%", "%%") for word in self._hops)]
        return ["-o", f"ProxyCommand={shlex.join(argv)}"]

    async def through(self, login: Callable[[], Awaitable[_T]]) -> _T:
        """Call `login` once the shared login is up.

        While there is none, one node goes ahead and makes it. If that fails at the jump host, the
        nodes that have waited get the same error.
        """
        while not self._is_up():
            if self._first is None:
                return await self._lead(login)
            first = self._first
            await asyncio.wait([first], timeout=0.05)
            error = first.result() if first.done() else None
            if error:
                raise error
        return await login()

    def close(self) -> None:
        """End the shared login."""
        if self._path.exists():
            argv = [*self._base, "-S", str(self._path), "-O", "exit", "--", "bastion"]
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(argv, capture_output=True, timeout=2, check=False)

    async def _lead(self, login: Callable[[], Awaitable[_T]]) -> _T:
        self._first = first = asyncio.get_running_loop().create_future()
        failure = None
        try:
            return await login()
        except NodeError as error:
            failure = None if self._is_up() else error
            raise
        finally:
            self._first = None
            first.set_result(failure)

    def _is_up(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(str(self._path))
            except BlockingIOError:
                return True
            except OSError:
                return False
        return True


class Bastions:
    """The jump hosts of a run, each found when its first node is dialled."""

    def __init__(self, settings: Settings, directory: Callable[[], Path]) -> None:
        self._settings = settings
        self._directory = directory
        self._known: dict[str, Bastion | None] = {}

    async def of(self, node: Node) -> Bastion | None:
        """Return the node's jump host, or None if it has none or formup is not to share it."""
        if node.origin and node.origin.jump and (machine := node.origin.jump.machine):
            return await self._of_provider(machine)
        if node.ssh.has_proxy or node.ssh.config:
            return None  # A shared login would not go the way that these say.
        jump = node.ssh.jump
        if not jump and self._config_mentions_jumps:
            jump = (await ssh.effective_for(self._settings, node)).get("proxyjump")
        if not jump or jump == "none":
            return None
        if jump not in self._known:
            self._known[jump] = self._make(jump)
        return self._known[jump]

    @property
    def in_use(self) -> bool:
        """Whether any node has been reached through a shared login."""
        return any(self._known.values())

    def close(self) -> None:
        """End all shared logins."""
        for bastion in filter(None, self._known.values()):
            bastion.close()

    async def _of_provider(self, machine: Node) -> Bastion:
        """Return a jump host that a provider has made, whose key is checked as a node's is."""
        effective = await ssh.effective_for(self._settings, machine)
        hops = instances.options(machine, effective, self._settings.pins)
        hops += [*ssh.node_options(machine), *ssh.destination(machine)]
        # Its options change once its keys are pinned.
        if not (bastion := self._known.get(key := shlex.join(hops))):
            path = self._directory() / f"jump{len(self._known)}"
            bastion = self._known[key] = Bastion(self._settings, hops, path)
        return bastion

    def _make(self, jump: str) -> Bastion | None:
        earlier, _, last = jump.rpartition(",")
        hop = _HOP.fullmatch(last)
        if not hop:
            return None
        given = {"-J": earlier, "-l": hop[1], "-p": hop[4]}
        hops = [word for flag, value in given.items() if value for word in (flag, value)]
        hops += ["--", hop[2] or hop[3]]
        if "controlpath" in ssh.effective(self._settings, hops):
            return None  # The user shares logins already, perhaps one that took a second factor.
        return Bastion(self._settings, hops, self._directory() / f"jump{len(self._known)}")

    @functools.cached_property
    def _config_mentions_jumps(self) -> bool:
        """Whether the SSH config has any ProxyJump. If not, no `ssh -G` is run for each node.

        A wrong answer costs time, and changes no route.
        """
        # ssh finds the home directory in the user database, whatever $HOME says.
        home = _home() / ".ssh"
        if self._settings.ssh_config:
            return _mentions_jumps(self._settings.ssh_config, home, 0)
        system = Path("/etc/ssh")
        configs = (home / "config", system / "ssh_config")
        return any(_mentions_jumps(config, config.parent, 0) for config in configs)


def _home() -> Path:
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return Path(os.path.expanduser("~"))


def _mentions_jumps(config: Path, base: Path, depth: int) -> bool:
    try:
        text = config.read_text(errors="replace")
    except OSError:
        return False
    if re.search(r"^\s*proxyjump", text, re.IGNORECASE | re.MULTILINE):
        return True
    patterns = (word.strip("\"'") for line in _INCLUDE.findall(text) for word in line.split())
    return depth < _MAX_INCLUDE_DEPTH and any(
        _mentions_jumps(Path(path), base, depth + 1)
        for pattern in patterns
        for path in glob.glob(str(base / os.path.expanduser(pattern)))
    )
