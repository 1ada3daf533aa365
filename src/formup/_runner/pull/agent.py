"""formup's agent: lets the controller reach this node through a server that the node polls.

It only carries bytes. What it starts is the runner that ssh would, so a unit runs on and keeps its
result here, whatever becomes of the agent, the link or the server.

This one file is all of it: Python 3.6, and the standard library.
"""

import fcntl
import grp
import http.client
import json
import os
import pwd
import random
import shlex
import socket
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, List, Optional, Tuple

_TIMEOUT = 45  # the server answers a poll within 20 s
_LONGEST_PAUSE = 4.0
_BLOCK = 1 << 18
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

    def _ask_once(self, path: str, body: "Optional[bytes]") -> "Tuple[int, bytes]":
        method = "GET" if body is None else "POST"
        try:
            self._connection.request(method, self._prefix + path, body, self._headers)
            answer = self._connection.getresponse()
            return answer.status, answer.read()
        except _BROKEN:
            self.close()
            raise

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
    while True:
        time.sleep(pause * random.uniform(0.5, 1))
        # Enrolling again changes it under a running agent.
        with open(os.path.join(home, "config.json")) as file:
            current = json.load(file)
        if server is None or current != config:
            config, server = current, ServerConnection(current)
        try:
            status, body = server.ask("/poll")
            if status == 200:
                offer = json.loads(body.decode())
                arguments = (config, offer["link"], int(offer["size"]))
                threading.Thread(target=_carry, args=arguments, daemon=True).start()
            problem = "" if status in (200, 204) else "the server answers with %d" % status
        except (ValueError, KeyError, TypeError, *_BROKEN) as error:
            problem = "cannot poll the server: %s" % error
        if problem != complaint:
            sys.stderr.write("%s %s\n" % (time.strftime("%F %T"), problem or "polling again"))
            sys.stderr.flush()
        pause = min(2 * pause + 0.1, _LONGEST_PAUSE) if problem else 0.0
        complaint = problem


def _write(path: str, data: bytes, mode: int) -> None:
    with os.fdopen(os.open(path + ".new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as f:
        f.write(data)
        f.flush()
        os.fsync(f.fileno())
    os.rename(path + ".new", path)


def install(source: bytes, config: "Dict[str, str]") -> None:
    """Store the agent and its config, and start it. The command from `formup enroll` ends here."""
    node = config["credential"].rpartition("~")[0]
    home = os.path.expanduser("~/.formup/agent/" + node)
    os.makedirs(os.path.expanduser("~/.formup"), 0o700, exist_ok=True)
    os.makedirs(home, 0o700, exist_ok=True)
    program = os.path.join(home, "agent.py")
    _write(program, source, 0o600)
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
