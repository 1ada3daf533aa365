"""formup's agent: lets the controller reach this node through a server that the node polls.

It only carries bytes. What it starts is the runner that ssh would, so a unit runs on and keeps its
result here, whatever becomes of the agent, the link or the server.

This one file is all of it: Python 3.6, and the standard library.
"""

import fcntl
import grp
import hashlib
import http.client
import json
import os
import pwd
import random
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional, Tuple

_TIMEOUT = 45  # the server answers a poll within 20 s
_LONGEST_PAUSE = 4.0
_BLOCK = 1 << 18
_BOOTS_KEPT = 100
_REFUSED, _UNDECIDED = 409, 503
_CLAIM_SECONDS = 30
_IDS = {"machine": "/etc/machine-id", "hardware": "/sys/class/dmi/id/product_uuid"}
_BROKEN = (OSError, http.client.HTTPException)
_UNIT = """[Unit]
Description=formup's agent
After=network-online.target

[Service]
ExecStart="%s" -I "%s"
Restart=always
RestartSec=5
# Units and what they have started must outlive the agent.
KillMode=process

[Install]
WantedBy=multi-user.target
"""


class Machine:
    """What tells the server that this is the machine, and the user, that a credential belongs to.

    Each boot has a name, and the agent's folder keeps the latest. So this machine can show the name
    that the server knows, and a clone of its disk goes a way of its own from its first boot on.
    """

    def __init__(self, home: str) -> None:
        self._path = os.path.join(home, "boots")
        # An agent that kept no names has been here if there is a config. Its boots are all "".
        self._first = [""] if os.path.exists(os.path.join(home, "config.json")) else []
        # Containers share a boot id, and users a system.
        words = [_read("/proc/sys/kernel/random/boot_id") or socket.gethostname()]
        for path in ("/", "/proc/self/ns/pid", "/proc/self/ns/uts", "/proc/self/ns/net"):
            if os.path.exists(path):
                status = os.stat(path)
                words.append("%d:%d" % (status.st_dev, status.st_ino))
        self._boot = _digest(" ".join([*words, os.path.realpath(home)]))

    def description(self) -> "Dict[str, Any]":
        """Return what a poll says of this machine, once this boot's name is safe on its disk."""
        stored = _read(self._path)
        boots = stored.split(",") if stored else self._first
        if boots[-1:] != [self._boot]:
            boots = [*boots, self._boot][-_BOOTS_KEPT:]
            _write(self._path, ",".join(boots).encode(), 0o600)
        ids = {kind: _read(path) for kind, path in _IDS.items()}
        return {
            "hostname": ascii(socket.gethostname())[1:-1][:255],
            "boots": boots,
            "ids": {k: _digest(v) for k, v in ids.items() if v not in ("", "uninitialized")},
        }

    def disown(self) -> None:
        """Forget the earlier boots, which were another machine's, so as never to pass for that."""
        if _read(self._path) != self._boot:
            _write(self._path, self._boot.encode(), 0o600)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode("utf-8", "replace").strip()
    except OSError:
        return ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:16]


def _problem(status: int, body: bytes) -> str:
    """Return what an answer of the server complains of, or "" if all is well."""
    if status in (200, 204):
        return ""
    try:
        return "the server answers with %d: %s" % (status, json.loads(body.decode())["explanation"])
    except (ValueError, KeyError, TypeError):
        return "the server answers with %d" % status


class ServerConnection:
    """One HTTP connection to the server, which is kept open between requests."""

    def __init__(self, config: "Dict[str, str]") -> None:
        url = urlsplit(config["url"])
        self._prefix = url.path + "/agent"
        self._headers = {"Authorization": "Bearer " + config["credential"]}
        self._connection = http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT)
        if url.scheme == "https":
            import ssl

            context = ssl.create_default_context(cadata=config["ca"] or None)
            self._connection = http.client.HTTPSConnection(
                url.netloc, timeout=_TIMEOUT, context=context
            )

    def ask(self, path: str, body: "Optional[bytes]" = None) -> "Tuple[int, bytes]":
        """Send a GET, or a POST if there is a body. Return the answer's status and body."""
        # The first try may find that the connection has been closed for being idle.
        try:
            return self._ask_once(path, body)
        except _BROKEN:
            return self._ask_once(path, body)

    def ask_as(self, machine: "Machine", path: str) -> "Tuple[int, bytes]":
        """Send a GET that says which machine this is. Return the answer's status and body."""
        self._headers["X-Formup-Machine"] = json.dumps(machine.description())
        status, body = self.ask(path)
        if status == _REFUSED:
            machine.disown()
        return status, body

    def _ask_once(self, path: str, body: "Optional[bytes]") -> "Tuple[int, bytes]":
        method = "GET" if body is None else "POST"
        try:
            self._connection.request(method, self._prefix + path, body, self._headers)
            answer = self._connection.getresponse()
            return answer.status, answer.read()
        except _BROKEN:
            self.close()
            raise
        except ValueError as error:  # Python 3.6's for a certificate with another name
            self.close()
            raise OSError(str(error)) from None

    def close(self) -> None:
        """Close the connection. The next request opens another."""
        self._connection.close()


def _downwards(server: ServerConnection, link: str, stream: socket.socket) -> None:
    """Copy the controller's bytes from the server to the runner, until the link ends.

    Each request says how far the stream has got. If any part is lost, the server ends the link.
    """
    position, status = 0, 200
    try:
        while status in (200, 204):
            status, data = server.ask("/links/%s?at=%d" % (link, position))
            if status == 200:
                stream.sendall(data)
                position += len(data)
    except _BROKEN:
        pass
    server.close()
    try:
        stream.shutdown(socket.SHUT_WR)
    except OSError:
        pass


def _with_new_groups(argv: "List[str]") -> "List[str]":
    """Add the groups that the user has joined since the agent's login, as far as sg(1) can.

    Each sg adds one and makes it the primary group, so the innermost gives the usual one back.
    Root's runner takes its groups by itself.
    """
    try:
        user = pwd.getpwuid(os.geteuid())
        missing = set(os.getgrouplist(user.pw_name, user.pw_gid)) - {os.getegid(), *os.getgroups()}
        if not missing or not user.pw_uid:
            return argv
        names = [grp.getgrgid(number).gr_name for number in (user.pw_gid, *sorted(missing))]

        def wrapped(words: "List[str]") -> "List[str]":
            for name in names:
                words = ["sg", name, "-c", "exec " + " ".join(map(shlex.quote, words))]
            return words

        # Without a terminal, sg cannot ask for a password.
        subprocess.check_call(wrapped(["true"]), stdin=subprocess.DEVNULL, start_new_session=True)
    except (KeyError, OSError, subprocess.CalledProcessError):
        return argv
    return wrapped(argv)


def _carry(config: "Dict[str, str]", link: str, size: int) -> None:
    """Start a Python for one link, and copy its output to the server until the link ends."""
    stream, theirs = socket.socketpair()
    with theirs:
        program = "import sys;exec(sys.stdin.buffer.read(%d))" % size
        runner = subprocess.Popen(
            _with_new_groups([sys.executable, "-I", "-S", "-c", program]),
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            cwd=os.path.expanduser("~"),
            start_new_session=True,
        )
    down = threading.Thread(
        target=_downwards, args=(ServerConnection(config), link, stream), daemon=True
    )
    down.start()
    server, position, data = ServerConnection(config), 0, b"?"
    try:
        while data:
            data = stream.recv(_BLOCK)
            if server.ask("/links/%s?at=%d" % (link, position), data)[0] != 204:
                break
            position += len(data)
        stream.shutdown(socket.SHUT_RDWR)
    except _BROKEN:
        pass
    server.close()
    down.join()
    stream.close()
    runner.wait()


def poll(home: str) -> None:
    """Ask the server for links for ever, and carry each in a thread of its own."""
    pause, complaint, config, server = 0.0, "", None, None
    machine = Machine(home)
    while True:
        time.sleep(pause * random.uniform(0.5, 1))
        # Enrolling again changes it under a running agent.
        with open(os.path.join(home, "config.json")) as file:
            current = json.load(file)
        try:
            if server is None or current != config:
                config, server = current, ServerConnection(current)
            status, body = server.ask_as(machine, "/poll")
            if status == 200:
                offer = json.loads(body.decode())
                arguments = (config, offer["link"], int(offer["size"]))
                threading.Thread(target=_carry, args=arguments, daemon=True).start()
            problem = _problem(status, body)
        except (ValueError, KeyError, TypeError, *_BROKEN) as error:
            problem = "cannot poll the server: %s" % error
        if problem != complaint:
            sys.stderr.write("%s %s\n" % (time.strftime("%F %T"), problem or "polling again"))
            sys.stderr.flush()
        pause = min(2 * pause + 0.1, _LONGEST_PAUSE) if problem else 0.0
        complaint = problem


def _write(path: str, data: bytes, mode: int) -> None:
    draft = "%s.%d" % (path, os.getpid())
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as f:
        f.write(data)
        f.flush()
        os.fsync(f.fileno())
    os.rename(draft, path)
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def _claim(machine: Machine, config: "Dict[str, str]") -> None:
    """Exit if the credential is another machine's. If the server cannot say, the polls will."""
    server, deadline = ServerConnection(config), time.monotonic() + _CLAIM_SECONDS
    try:
        status, body = server.ask_as(machine, "/claim")
        while status == _UNDECIDED and time.monotonic() < deadline:
            time.sleep(0.2)
            status, body = server.ask_as(machine, "/claim")
    except _BROKEN:
        return
    finally:
        server.close()
    if status == _REFUSED:
        sys.exit("The agent is not installed, since " + _problem(status, body))


def _end_agent(home: str) -> None:
    """End the agent that runs from this folder, if one does. Its units run on."""
    pid, program = _read(os.path.join(home, "pid")), os.path.join(home, "agent.py")
    deadline = time.monotonic() + _CLAIM_SECONDS
    while program in _read("/proc/%s/cmdline" % pid).split("\0") and time.monotonic() < deadline:
        try:
            os.kill(int(pid), signal.SIGKILL)
        except (OSError, ValueError):
            return
        time.sleep(0.05)


def install(source: bytes, config: "Dict[str, str]") -> None:
    """Store the agent and its config, and start it. The command from `formup enroll` ends here."""
    node = config["credential"].rpartition("~")[0]
    home = os.path.expanduser("~/.formup/agent/" + node)
    os.makedirs(os.path.expanduser("~/.formup"), 0o700, exist_ok=True)
    os.makedirs(home, 0o700, exist_ok=True)
    program = os.path.join(home, "agent.py")
    if _read(program) != source.decode().strip():
        # Another version may not say which machine this is, and would pass for a second one.
        _write(program, source, 0o600)
        _end_agent(home)
    _claim(Machine(home), config)
    _write(os.path.join(home, "config.json"), json.dumps(config).encode(), 0o600)
    if config["service"] and os.geteuid() == 0 and os.path.isdir("/run/systemd/system"):
        unit = "formup-agent-%s.service" % node
        _write("/etc/systemd/system/" + unit, (_UNIT % (sys.executable, program)).encode(), 0o644)
        for words in (["daemon-reload"], ["enable", unit], ["restart", "--no-block", unit]):
            subprocess.check_call(["systemctl", *words])
        sys.stdout.write("The agent runs as %s.\n" % unit)
        return
    with open(os.path.join(home, "log"), "ab") as log:
        subprocess.Popen(
            [sys.executable, "-I", program],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={name: text for name, text in os.environ.items() if name != "FORMUP_AGENT"},
            start_new_session=True,
        )
    again = "%s -I %s" % (sys.executable, program)
    sys.stdout.write("The agent runs. After a reboot, start it with: %s\n" % again)


def main() -> None:
    """Poll, unless an agent for this node is running already."""
    home = os.path.dirname(os.path.abspath(__file__))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If that is ignored, no exit status is kept.
    os.environ["HOME"] = os.path.expanduser("~")
    lock = os.open(os.path.join(home, "pid"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit("an agent for this node is running already")
    os.ftruncate(lock, 0)
    os.write(lock, b"%d\n" % os.getpid())
    poll(home)


if __name__ == "__main__":
    main()
