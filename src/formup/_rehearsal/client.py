"""Starts a keeper, and asks it for stand-ins."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from formup._model.diagnostics import suggest
from formup._model.errors import FormupError, InputError, NodeError
from formup._rehearsal import addresses, stand_in, supervisor

_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_PASSED_ON = ("LANG", "LC_ALL", "TERM", "TZ", "http_proxy", "https_proxy", "no_proxy")
_REQUIREMENTS = (
    "it needs Linux 5.12 or later, with user namespaces allowed: see the docs on rehearsals"
)


class StandIns:
    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self._folder = folder
        self._path = ":".join(dict.fromkeys([*env.get("PATH", "").split(":"), *_SYSTEM_PATH]))
        self._env = env

    def is_up(self) -> bool:
        try:
            self._connect().close()
        except OSError:
            return False
        return True

    def start(self) -> None:
        """Raises InputError if this machine has no namespaces to give."""
        if sys.platform != "linux":
            raise _impossible("this is not Linux")
        self._program("nsenter", "util-linux")
        self._program("ip", "iproute2")
        (self._folder / supervisor.SOCKET).unlink(missing_ok=True)
        with open(os.devnull, "r+b") as nothing:
            started = subprocess.run(
                [sys.executable, "-P", "-m", supervisor.__name__, str(os.getpid())],
                cwd=self._folder,
                env={"PATH": self._path, "PYTHONPATH": str(Path(supervisor.__file__).parents[2])},
                stdin=nothing,
                capture_output=True,
                start_new_session=True,
                check=False,
            )
        if problem := started.stderr.decode(errors="replace").strip():
            raise _impossible(problem)

    def hold(self, *, kept_for: Path | None) -> None:
        """The stand-ins end with this process, however that ends, or else with that folder."""
        self._ask("hold", *([None, str(kept_for)] if kept_for else [os.getpid()]))

    def assign(
        self, nodes: Mapping[str, str], wanted: Sequence[str], *, online: bool
    ) -> dict[str, list[str]]:
        """Takes each node's address, and gives those that the stand-ins have."""
        try:
            return self._ask("assign", dict(nodes), wanted, online)  # type: ignore[no-any-return]
        except NodeError as error:
            raise _impossible(str(error)) from None

    def made(self) -> list[str]:
        """The nodes that have a stand-in."""
        return self._ask("made")  # type: ignore[no-any-return]

    def nodes(self) -> dict[str, str]:
        """Each one's address, as the latest rehearsal had it."""
        return self._ask("nodes")  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def online(self) -> Iterator[None]:
        """The way out lasts no longer than this, nor than this process."""
        program = self._program("slirp4netns", "slirp4netns")
        (ready, tell), (watched, lifeline) = os.pipe(), os.pipe()
        command = [
            *(program, "--configure", "--disable-host-loopback", f"--cidr={addresses.WAY_OUT}"),
            *(f"--ready-fd={tell}", f"--exit-fd={watched}", str(self._ask("pid")), "tap0"),
        ]
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=(tell, watched),
            start_new_session=True,
        ) as process:
            os.close(tell)
            os.close(watched)
            try:
                if not os.read(ready, 1):
                    problem = process.communicate()[1].decode(errors="replace").strip()
                    raise InputError(f"slirp4netns has failed: {problem}", "leave out --online")
                yield
            finally:
                os.close(ready)
                os.close(lifeline)

    def entry_command(self, node: str) -> tuple[list[str], dict[str, str]]:
        """The words that go before a command to have it run there, and its environment."""
        if not (pid := self._ask("enter", node)):
            remedy = suggest(node, self.nodes())
            raise NodeError(f"the rehearsal has no node '{node}'", remedy)
        words = [
            self._program("nsenter", "util-linux"),
            f"--target={pid}",
            "--preserve-credentials",
        ]
        words += ["--user", "--mount", "--uts", "--ipc", "--net", "--pid", "--"]
        wanted = {*_PASSED_ON, *map(str.upper, _PASSED_ON)}
        env = {name: text for name, text in self._env.items() if name in wanted}
        own = {"HOME": stand_in.HOME, "USER": "root", "LOGNAME": "root"}
        return words, env | own | {"PATH": f"{stand_in.PROGRAMS}:{self._path}"}

    def python(self, node: str) -> tuple[list[str], dict[str, str]]:
        words, env = self.entry_command(node)
        return [*words, stand_in.python()], env

    def changes(self) -> dict[str, dict[str, str]]:
        """For each node, what has become of each path since the last cast."""
        return self._ask("changes")  # type: ignore[no-any-return]

    def end(self) -> None:
        with contextlib.suppress(FormupError):
            self._ask("end")

    def _ask(self, *request: object) -> Any:
        try:
            with self._connect() as link, link.makefile("rb") as stream:
                link.sendall(json.dumps(request).encode() + b"\n")
                answer = json.loads(stream.readline())
        except (OSError, ValueError):
            remedy = "leave them up with 'formup apply --rehearse --keep'"
            raise NodeError("the rehearsal's stand-ins are not up", remedy) from None
        if "error" in answer:
            raise NodeError(answer["error"])
        return answer["value"]

    def _connect(self) -> socket.socket:
        """By way of a descriptor, since the path of a socket has to be short."""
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


def _impossible(why: str) -> InputError:
    return InputError(f"there can be no rehearsal here, and nothing has run: {why}", _REQUIREMENTS)
