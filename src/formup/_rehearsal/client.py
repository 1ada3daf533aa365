"""Starts a supervisor, and asks it for stand-ins."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from formup._model.diagnostics import Command, suggest
from formup._model.errors import FormupError, InputError, NodeError
from formup._process import forks
from formup._process.children import Child, output_of
from formup._rehearsal import addresses, stand_in, substitutes, supervisor
from formup._rehearsal.images import Image

_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_PASSED_ON = ("LANG", "LC_ALL", "TERM", "TZ", "http_proxy", "https_proxy", "no_proxy")
# Waits for the end of the boot, and joins the cgroups as far as this user may. That of version 2 is
# only opened, as descriptor 4, since systemd cannot list a process from outside the stand-in.
_JOIN = """exec 3>&2 2> /dev/null; "$0" --shared "$1" /bin/sh -c :; shift
test ! -w "$1/cgroup.procs" || exec 4> "$1/cgroup.procs"
while shift; test "$1" != --; do echo 0 > "$1/cgroup.procs"; done; shift; exec "$@" 2>&3 3>&-"""
# Forks into the stand-in. nsenter's own fork would stop for good when systemd, as it shuts down,
# stops all processes for a moment.
_FORK = 'exec 3>&2 2> /dev/null; ({}exec "$@" 2>&3 3>&- 4>&-); exit $?'


class StandIns:
    """The stand-ins of one rehearsal, reached through the supervisor's socket in its folder.

    A request raises NodeError if no supervisor is up.
    """

    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self._folder = folder
        self._path = ":".join(dict.fromkeys([*env.get("PATH", "").split(":"), *_SYSTEM_PATH]))
        self._env = env

    def is_up(self) -> bool:
        """Return whether a supervisor is listening."""
        try:
            self._connect().close()
        except OSError:
            return False
        return True

    def start(self) -> None:
        """Start a supervisor. Raises InputError if this machine has no namespaces to give."""
        if sys.platform != "linux":
            raise _impossible("this is not Linux")
        self._program("nsenter", "util-linux")
        self._program("ip", "iproute2")
        (self._folder / supervisor.SOCKET).unlink(missing_ok=True)
        _, errors = output_of(
            [sys.executable, "-P", "-m", supervisor.__name__, str(os.getpid())],
            cwd=self._folder,
            env={"PATH": self._path, "PYTHONPATH": str(Path(supervisor.__file__).parents[2])},
            start_new_session=True,
        )
        if problem := errors.decode(errors="replace").strip():
            raise _impossible(problem)

    def hold(self, *, kept_for: Path | None) -> None:
        """Have the stand-ins last as long as that folder, or else as long as this process."""
        self._ask("hold", None if kept_for else os.getpid(), str(kept_for or "/"))

    def assign(
        self, nodes: Mapping[str, str], wanted: Sequence[str], *, online: bool
    ) -> dict[str, list[str]]:
        """Take each node's address, and return the addresses of its stand-in.

        The `wanted` ones are made now. This also starts a new count of `changes`.
        """
        try:
            return self._ask("assign", dict(nodes), wanted, online)  # type: ignore[no-any-return]
        except NodeError as error:
            raise _impossible(str(error)) from None

    def images(self) -> tuple[list[str], dict[str, str], str]:
        """Return the keys of the images that are there, of each stand-in's, and of `--image`.

        An empty key stands for this machine.
        """
        known, made, override = self._ask("images")
        return known, made, override

    def add_image(self, image: Image) -> None:
        """Have the supervisor take an image, and unpack it if need be. Raises InputError."""
        if engine := image.engine(self._env):
            with open(self._ask("inbox"), "wb") as inbox:
                image.save(engine, inbox, self._env)
        try:
            self._ask("add_image", image.key, bool(engine))
        except NodeError as error:
            raise image.refusal(str(error), "name a whole root file system") from None

    def fence(self, nodes: Iterable[str]) -> None:
        """Keep the stand-ins from reaching real nodes at these addresses."""
        self._ask("fence", list(nodes))

    def rename(self, formers: Mapping[str, Sequence[str]], nodes: Mapping[str, str]) -> None:
        """Let renamed nodes keep their stand-ins. `nodes` has the address of each that is left."""
        for name, olds in formers.items():
            for old in olds:
                if name in nodes and old not in nodes:
                    self._ask("rename", old, name, nodes[name])

    def choose_images(self, keys: Mapping[str, str], override: str) -> None:
        """Say which image each node's stand-in is to be made from, and what `--image` was."""
        self._ask("choose_images", dict(keys), override)

    def lack(self) -> str:
        """Return why a stand-in from an image cannot boot its systemd, or ""."""
        return self._ask("lack")  # type: ignore[no-any-return]

    def made(self) -> list[str]:
        """Return the nodes whose stand-ins have been made."""
        return self._ask("made")  # type: ignore[no-any-return]

    def nodes(self) -> dict[str, str]:
        """Return each node's own address, as the latest rehearsal had it."""
        return self._ask("nodes")  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def online(self) -> Iterator[None]:
        """Give the stand-ins a way out, which ends with the block or with this process."""
        program = self._program("slirp4netns", "slirp4netns")
        with forks.postponed:
            (ready, tell), (watched, lifeline) = _private_pipe(), _private_pipe()
        command = [
            *(program, "--configure", "--disable-host-loopback", f"--cidr={addresses.WAY_OUT}"),
            *(f"--ready-fd={tell.fileno()}", f"--exit-fd={watched.fileno()}"),
            *(str(self._ask("pid")), "tap0"),
        ]
        with Child(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=(tell.fileno(), watched.fileno()),
            start_new_session=True,
        ) as process:
            tell.close()
            watched.close()
            try:
                if not ready.read(1):
                    problem = process.communicate()[1].decode(errors="replace").strip()
                    raise InputError(f"slirp4netns has failed: {problem}", "rehearse offline")
                yield
            finally:
                ready.close()
                lifeline.close()

    def entry_command(self, node: str) -> tuple[list[str], dict[str, str], str | None]:
        """Return the words before a command that run it on a stand-in, and its environment.

        The third is its Python, unless it is made from an image, where that has to be looked for.
        """
        if not (entry := self._ask("enter", node)):
            raise NodeError(f"the rehearsal has no node '{node}'", suggest(node, self.nodes()))
        nsenter = self._program("nsenter", "util-linux")
        words = [nsenter, f"--target={entry['pid']}", "--preserve-credentials"]
        words += ["--user", "--mount", "--uts", "--ipc", "--net", "--pid", "--no-fork"]
        if cgroups := entry["cgroups"]:
            flock = self._program("flock", "util-linux")
            joining = [_JOIN, flock, entry["boot_lock"] or os.devnull, *cgroups, "--"]
            words = ["/bin/sh", "-c", *joining, *words, "--cgroup"]
        words += ["--", "/bin/sh", "-c", _FORK.format("echo 0 >&4; " if cgroups else ""), "sh"]
        wanted = {*_PASSED_ON, *map(str.upper, _PASSED_ON)}
        env = {name: text for name, text in self._env.items() if name in wanted}
        env |= {"HOME": stand_in.HOME, "USER": "root", "LOGNAME": "root", "FORMUP_REHEARSAL": "1"}
        if not entry["has_image"]:
            env["PATH"] = f"{substitutes.FOLDER}:{self._path}"
            return words, env, substitutes.python()
        env.pop("LC_ALL", None)  # An image may lack this machine's locales.
        env |= {"LANG": "C.UTF-8", "PATH": ":".join((substitutes.FOLDER, *_SYSTEM_PATH))}
        return words, env, None

    def changes(self) -> dict[str, dict[str, str]]:
        """Return, for each node, what has become of each path since the last `assign`."""
        return self._ask("changes")  # type: ignore[no-any-return]

    def end(self) -> None:
        """End the supervisor with all its stand-ins, if it is up."""
        with contextlib.suppress(FormupError):
            self._ask("end")

    def _ask(self, *request: object) -> Any:
        """Call a method of the supervisor, by its name and arguments, and return its result."""
        try:
            with self._connect() as link, link.makefile("rb") as stream:
                link.sendall(json.dumps(request).encode() + b"\n")
                answer = json.loads(stream.readline())
        except (OSError, ValueError):
            keep = Command("to leave them up", ("--rehearse", "--keep"), "apply")
            raise NodeError("the rehearsal's stand-ins are not up", commands=[keep]) from None
        if "error" in answer:
            raise NodeError(answer["error"])
        return answer["value"]

    def _connect(self) -> socket.socket:
        """Connect by way of the folder's descriptor, since a socket's path has to be short."""
        folder, link = os.open(self._folder, os.O_RDONLY), socket.socket(socket.AF_UNIX)
        try:
            link.connect(f"/proc/self/fd/{folder}/{supervisor.SOCKET}")
        except OSError:
            link.close()
            raise
        finally:
            os.close(folder)
        return link

    def _program(self, name: str, package: str) -> str:
        if found := shutil.which(name, path=self._path):
            return found
        raise InputError(f"a rehearsal needs the program {name}", f"install the package {package}")


def _private_pipe() -> tuple[BinaryIO, BinaryIO]:
    reader, writer = os.pipe()
    return forks.private(os.fdopen(reader, "rb", 0)), forks.private(os.fdopen(writer, "wb", 0))


def _impossible(why: str) -> InputError:
    needs = "it needs Linux 5.12 or later, with user namespaces allowed: see the docs on rehearsals"
    return InputError(f"there can be no rehearsal here, and nothing has run: {why}", needs)
