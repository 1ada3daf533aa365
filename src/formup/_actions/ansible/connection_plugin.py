"""The connection plug-in that carries Ansible over formup's links. Only Ansible imports it,
perhaps under Python 3.10.

It is installed as `ssh` and as `local`, in front of Ansible's own two. So a playbook sees the
connection that it expects, and what is not for a node, such as `delegate_to: localhost`, goes to
the original.

Every command is a request to the controller (`_transport/remote_commands.py`) with a token of its
own. A node runs a token once, so the request is simply repeated until an answer comes. That is how
a playbook waits for the next apply when its controller has been killed.
"""

import contextlib
import functools
import importlib.util
import json
import os
import signal
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from ansible import plugins
from ansible.errors import AnsibleConnectionFailure, AnsibleError, AnsibleFileNotFound

_SETTINGS = json.loads(Path(__file__).with_name("settings.json").read_text())
_PIECE = 2 << 20
_PLAYBOOK_PROCESS = os.getpid()  # Ansible loads its plug-ins before it forks its workers.
_PLAIN_SUDO_FLAGS = {"-H", "-S", "-n"}


def _load_original() -> Any:
    """Load Ansible's plug-in of the same name. This module has its place among the imported."""
    path = Path(plugins.__file__).with_name("connection") / Path(__file__).name
    spec = importlib.util.spec_from_file_location(f"{__name__}_of_ansible", path)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_original = _load_original()
_options = yaml.load(_original.DOCUMENTATION, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
_options.setdefault("options", {})["formup_node"] = {
    "description": "The node that this host is",
    "vars": [{"name": "formup_node"}],
}
DOCUMENTATION = json.dumps(_options)


def __getattr__(name: str) -> Any:
    """Serve other plug-ins that import something from the original."""
    return getattr(_original, name)


class Connection(_original.Connection):  # type: ignore[misc, name-defined]
    """Ansible's connection, but for the hosts that are formup's nodes."""

    _becomes: str | None = None  # the user whom the next command is to run as

    def get_option(self, option: str, *args: Any, **keywords: Any) -> Any:
        """Return a setting. A link has no terminal, so pipelining is always right on it."""
        if option == "pipelining" and self._node:
            return True
        return super().get_option(option, *args, **keywords)

    def set_become_plugin(self, plugin: Any) -> None:
        """Have formup stand in for plain sudo, since it has the password and keeps sudo open."""
        super().set_become_plugin(plugin)
        plugin.build_become_command = functools.partial(self._command_for, plugin)

    def exec_command(
        self, cmd: str, in_data: bytes | None = None, sudoable: bool = True
    ) -> tuple[int, bytes, bytes]:
        """Run a command, and return its status, its output and its errors."""
        if not self._node:
            return super().exec_command(cmd, in_data, sudoable)  # type: ignore[no-any-return]
        user, self._becomes = self._becomes, None
        with self._request({"command": os.fsdecode(cmd)}, in_data or b"", user) as reply:
            head, _, streams = reply.partition(b"\n")
            _, status, length, *is_in_file = head.split()
            if is_in_file:
                streams = b"".join(self._pieces(os.fsdecode(streams), user))
        return int(status), streams[: int(length)], streams[int(length) :]

    def put_file(self, in_path: str, out_path: str) -> Any:
        """Copy a file to the host."""
        if not self._node:
            return super().put_file(in_path, out_path)
        if not os.path.exists(in_path):
            raise AnsibleFileNotFound(f"file or module does not exist: {in_path}")
        with open(in_path, "rb") as file:
            for offset in range(0, os.fstat(file.fileno()).st_size or 1, _PIECE):
                arguments = {"write": os.fsdecode(out_path), "offset": offset}
                with self._request(arguments, file.read(_PIECE)):
                    pass
        return None

    def fetch_file(self, in_path: str, out_path: str) -> Any:
        """Copy a file from the host."""
        if not self._node:
            return super().fetch_file(in_path, out_path)
        pieces = self._pieces(os.fsdecode(in_path))
        first = next(pieces)  # A file that cannot be read must not empty an earlier copy.
        with open(out_path, "wb") as file:
            file.write(first)
            file.writelines(pieces)
        return None

    def reset(self) -> None:
        """Do nothing for a node. formup logs in anew by itself when a user's groups change."""
        if not self._node:
            super().reset()

    def _is_tty_requested(self) -> bool:
        return not self._node and super()._is_tty_requested()

    @property
    def _node(self) -> dict[str, Any] | None:
        """What formup has told of this host, if this connection is the one that leads to it."""
        try:
            node: dict[str, Any] | None = _SETTINGS["nodes"].get(super().get_option("formup_node"))
        except KeyError:
            return None  # Another plug-in is built on this one, and has options of its own.
        is_meant = node and (self.transport == "ssh" or node["is_local"])
        return node if is_meant else None

    def _command_for(self, plugin: Any, command: str, shell: Any) -> str:
        """Return a command as it is if formup can become the user, or else as Ansible wraps it."""
        if self._node and _is_plain_sudo(plugin):
            self._becomes = plugin.get_option("become_user") or "root"
            return command
        if self._node and plugin.get_option("become_pass"):
            message = f"formup cannot give a password to '{plugin.name}' with these settings"
            raise AnsibleError(f"{message}; use plain sudo, or give the task 'sudo: true'")
        return str(type(plugin).build_become_command(plugin, command, shell))

    def _pieces(self, path: str, user: str | None = None) -> Iterator[bytes]:
        """Yield the content of a file on the host."""
        offset, piece = 0, bytes(_PIECE)
        while len(piece) == _PIECE:
            arguments = {"read": path, "offset": offset, "size": _PIECE}
            with self._request(arguments, b"", user) as reply:
                piece = reply.partition(b"\n")[2]
            offset += len(piece)
            yield piece

    @contextlib.contextmanager
    def _request(
        self, arguments: dict[str, Any], data: bytes, user: str | None = None
    ) -> Iterator[bytes]:
        """Give the node's reply to a request. The node keeps it until the context ends."""
        node = self._node
        assert node
        user, expected = user or node["user"] or None, ""
        if self.transport == "ssh":
            if (host := self.get_option("host")) not in node["addresses"]:
                message = f"its ansible_host is '{host}' here, and formup reaches {node['name']} as"
                message += f" '{node['addresses'][0]}'; say in the inventory where it is"
                raise AnsibleConnectionFailure(message)
            if not user and self.get_option("remote_user") != node["login"]:
                expected = self.get_option("remote_user") or ""
        folder = os.fsdecode(getattr(self, "cwd", None) or "")
        arguments = arguments | {"as": expected, "folder": folder}
        with _call(node["name"], user, arguments, data) as reply:
            if reply != b"other user\n":
                yield reply
                return
        # The play has a `remote_user` who is not the one that formup logs in as.
        with _call(node["name"], expected, arguments, data) as reply:
            yield reply


def _is_plain_sudo(plugin: Any) -> bool:
    if plugin.name != "sudo" or plugin.get_option("become_exe") not in (None, "sudo"):
        return False
    has_folder = plugin.has_option("sudo_chdir") and plugin.get_option("sudo_chdir")
    flags = (plugin.get_option("become_flags") or "").split()
    return _PLAIN_SUDO_FLAGS.issuperset(flags) and not has_folder


@contextlib.contextmanager
def _call(node: str, user: str | None, arguments: dict[str, Any], data: bytes) -> Iterator[bytes]:
    """Send a request until a controller answers it, and give the reply."""
    token = f"run-{int(time.time())}-{os.urandom(8).hex()}"
    request = {"node": node, "user": user, "token": token, "arguments": arguments}
    message = json.dumps(request).encode() + b"\n" + data
    alone_since = None
    while True:
        with socket.socket(socket.AF_UNIX) as line:
            if (answer := _exchange(line, message)) is not None:
                yield _content(answer, is_repeated=alone_since is not None)
                return
        alone_since = alone_since or time.monotonic()
        if os.getppid() != _PLAYBOOK_PROCESS:
            os._exit(1)
        if time.monotonic() - alone_since > _SETTINGS["patience"]:
            _give_up()
        time.sleep(0.2)


def _exchange(line: socket.socket, message: bytes) -> bytes | None:
    """Send a message, and return the answer, or None if no controller has given one."""
    try:
        _connect(line, Path(_SETTINGS["socket"]))
        line.sendall(len(message).to_bytes(4, "big") + message)
        with line.makefile("rb") as answers:
            length = int.from_bytes(answers.read(4), "big")
            answer = answers.read(length)
    except (ConnectionError, FileNotFoundError):
        return None
    return answer if length and len(answer) == length else None


def _connect(line: socket.socket, path: Path) -> None:
    """Connect from the socket's own directory, since its address has room for a hundred bytes."""
    here = os.getcwd()
    os.chdir(path.parent)
    try:
        line.connect(path.name)
    finally:
        os.chdir(here)


def _content(answer: bytes, *, is_repeated: bool) -> bytes:
    """Return what the node has replied, or raise what Ansible's own connection would.

    A request that `is_repeated` may have reached the node before, whatever has come of it now.
    """
    line, _, content = answer.partition(b"\n")
    head = json.loads(line)
    if head["status"] == "failed":
        raise AnsibleError(head["message"])
    if head["status"] == "lost" or (is_repeated and head["status"] == "unreachable"):
        raise AnsibleConnectionFailure(f"{_SETTINGS['lost']}: {head['message']}")
    if head["status"] == "unreachable":
        raise AnsibleConnectionFailure(head["message"])
    return content


def _give_up() -> None:
    """End the playbook at once. If it went on, its `rescue` would act on a made-up failure."""
    Path(__file__).with_name("abandoned").touch()
    os.kill(_PLAYBOOK_PROCESS, signal.SIGKILL)
    os._exit(1)
