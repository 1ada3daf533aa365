"""The command line for the system's ssh, and what its failures mean.

Nothing here touches host-key checking, algorithms or authentication: those stay the user's.
"""

import asyncio
import base64
import hashlib
import os
import re
import shlex
from pathlib import Path

from formup._model.errors import NodeError
from formup._model.work import Node
from formup._process.children import output_of
from formup._transport.channel import LinkLost
from formup._transport.settings import Settings

NO_PYTHON = "formup: no Python"
_PYTHONS = "python3 /usr/libexec/platform-python"
_SSH_FAILED = 255
_DROPPED = re.compile(
    r"kex_exchange_identification|Connection (reset|closed)|Broken pipe|closed by"
)
_OFFENDING = re.compile(r"Offending \S+ key in (.+):(\d+)")


class HostKeyError(NodeError):
    """The node's host key was not accepted. This is never retried."""


class UnknownHostKey(HostKeyError):
    """No key is known for the node yet."""


class ChangedHostKey(HostKeyError):
    """The node offers another key than the one that is known for it."""

    host = ""  # ssh's name for the one that does, which may be a jump host


class UnresolvedHost(NodeError):
    """The node's name does not resolve."""


class NoPython(NodeError):
    """The login has worked, but the node has no Python that can run the runner."""


def base_command(settings: Settings) -> list[str]:
    """Return the start of every ssh command line. Where nobody can answer, it never prompts."""
    argv = ["ssh", "-F", str(settings.ssh_config)] if settings.ssh_config else ["ssh"]
    if not settings.ask and "SSH_ASKPASS" not in settings.env:
        argv += ["-o", "BatchMode=yes"]
    return argv


def effective(settings: Settings, arguments: list[str]) -> dict[str, str]:
    """Return the settings that ssh would use with these arguments, by their lower-case names.

    If ssh cannot say, there are none, and the login itself will tell why.
    """
    try:
        argv = [*base_command(settings), "-G", *arguments]
        output, _ = output_of(argv, env=settings.env, cwd=settings.cwd)
    except OSError:
        return {}
    lines = (line.partition(" ") for line in os.fsdecode(output).splitlines())
    return {key: value for key, _, value in lines}


async def effective_for(settings: Settings, node: Node) -> dict[str, str]:
    """Return the settings that ssh would use for a node, without blocking the event loop."""
    return await asyncio.to_thread(effective, settings, [*node_options(node), *destination(node)])


def node_options(node: Node) -> list[str]:
    """Return ssh's options for what the node's own entry says."""
    ssh = node.ssh
    given = [("-l", ssh.user), ("-p", ssh.port), ("-i", ssh.key)]
    given += [("-F", os.path.expanduser(ssh.config or "")), ("-J", not ssh.has_proxy and ssh.jump)]
    given += [("-o", option) for option in ssh.options]
    return [word for flag, value in given if value for word in (flag, str(value))]


def destination(node: Node) -> list[str]:
    """Return the arguments that name the node to ssh."""
    return ["--", node.ssh.host or node.name]


# A config that is written for logging in by hand must not get in the way of a pipe.
SESSION_OPTIONS = [
    *("-T", "-x"),
    *("-o", "RemoteCommand=none"),
    *("-o", "ClearAllForwardings=yes"),
    *("-o", "LogLevel=INFO"),
]


# A session of a ControlMaster is no new login: sshd checks nothing, and gives it old groups.
UNSHARED = ["-S", "none"]


def shell_failed(status: int) -> bool:
    """Return whether an exit status means that ssh logged in, and the command failed."""
    return 0 <= status < _SSH_FAILED


def remote_python(node: Node, arguments: list[str], *, search: bool) -> str:
    """Return the command that starts Python on the node or, with `search`, looks for one.

    sh, csh and fish all read it alike: it has no backslash, no `!`, and one level of quotes.
    """
    if not search:
        return f"exec {node.ssh.python or 'python3'} {shlex.join(arguments)}"
    words = " ".join(f'"{word}"' for word in arguments)
    return (
        f"exec sh -c 'for p in {node.ssh.python or _PYTHONS}; do"
        f" command -v $p >/dev/null && exec $p {words}; done; echo {NO_PYTHON} >&2'"
    )


def explain(node: Node, status: int, errors: str, *, unshared: bool = False) -> NodeError:
    """Turn a failed login into an error whose type says whether trying again can help."""
    lines = [line.strip() for line in errors.splitlines() if line.strip()]
    last = lines[-1] if lines else f"the connection ended with status {status}"
    by_hand = _try_by_hand(node, unshared)
    if NO_PYTHON in errors or "SyntaxError" in errors:
        return NoPython(
            "no Python 3.6 or later was found on the node",
            "install it, give the role a 'bootstrap' line that does, or set 'ssh: {python: PATH}'",
        )
    if "Host key verification failed" in errors or "REVOKED" in errors:
        return _host_key_error(errors, by_hand)
    if "Could not resolve hostname" in errors:
        reason = next(line for line in lines if "Could not resolve" in line)
        return UnresolvedHost(
            reason,
            "add it to your SSH config, name that with --ssh-config, or give the node an 'address'",
        )
    if status == _SSH_FAILED:
        # Through a jump host, the cause comes first and a general remark last.
        causes = [line for line in lines if not _DROPPED.search(line) and "Warning" not in line]
        if lines and not _DROPPED.search(last):
            return NodeError(last, by_hand)
        if cause := next((c for c in causes if re.search("denied|ssh: |open failed", c)), None):
            return NodeError(cause, by_hand)
    if status < 0 or status == _SSH_FAILED:
        return LinkLost(last, by_hand)
    return NodeError(f"the runner did not start: {last}", by_hand)


def _try_by_hand(node: Node, unshared: bool) -> str:
    alias = ["-o", f"HostKeyAlias={node.name}"] if node.origin else []
    host = node.origin.outer if node.origin else node.ssh.host or node.name
    options = list(UNSHARED) if unshared else []
    if node.origin and (jump := node.origin.jump) and jump.machine and jump.machine.origin:
        hop = ["ssh", *node_options(jump.machine), "-W", "%h:%p", jump.machine.origin.outer]
        options += ["-o", f"ProxyCommand={shlex.join(hop)}"]
    command = shlex.join(["ssh", *options, *node_options(node), *alias, host])
    return f"see whether '{command}' works, with the same SSH config"


def _host_key_error(errors: str, by_hand: str) -> HostKeyError:
    if "REVOKED" in errors or "revoked" in errors:
        return HostKeyError("the host key is revoked", "give the node a new one")
    if "HAS CHANGED" not in errors:
        return UnknownHostKey("the host key is not known", f"verify and accept it: {by_hand}")
    offered = re.search(r"SHA256:[\w+/]+", errors)
    message = f"the host key has changed: the node offers {offered[0] if offered else 'another'}"
    if place := _OFFENDING.search(errors):
        message += f", but {place[1]}:{place[2]} has {_fingerprint(place[1], int(place[2]))}"
    error = ChangedHostKey(
        message, "if the node was rebuilt, verify the new key and remove the old with ssh-keygen -R"
    )
    if named := re.search(r"[Hh]ost key for (\S+) has changed", errors):
        error.host = named[1]
    return error


def _fingerprint(known_hosts: str, line: int) -> str:
    try:
        key = Path(known_hosts).read_text(errors="replace").split("\n")[line - 1].split()[2]
        digest = hashlib.sha256(base64.b64decode(key, validate=True)).digest()
    except (OSError, IndexError, ValueError):
        return "another"
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")
