"""A folder with a cluster file, and the real command run in it."""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

from tests.support.in_process import run_in_process

ROOT = Path(__file__).parents[2]
FORMUP = [sys.executable, "-m", "formup"]
_STACKLESS = ("init", "schema", "serve", "enroll", "revoke", "render", "completion")
LOCAL = "name: test\nroles:\n  app: {nodes: {local: 2}}\n"


def until(condition, seconds=60):
    """Wait for something to happen. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def is_running(pid):
    """Return whether a process exists and is no zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def _checked(result, status):
    assert "\nTraceback" not in f"\n{result.stderr}", result.stderr
    expected = status if isinstance(status, tuple) else (status,)
    assert result.returncode in expected, result.stdout + result.stderr
    return result


class Project:
    """A folder in which a test writes a cluster file and runs formup.

    In a cluster file, RECORD stands for a file that scripts append to, and GATE for a command that
    waits until the test calls `open_gate`.
    """

    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("FORMUP_", "SSH_"))}
        self.command = FORMUP
        self.in_process = True
        self.names_its_stack = False
        self._stack = path.name
        self._started = []
        self.use_record(path.parent / "record")

    def use_record(self, path):
        """Put the record, and the gate beside it, where the nodes can reach them."""
        self.record_file = path
        path.touch()
        path.chmod(0o666)
        self._gate = path.with_name("gate")

    def write(self, text, name="formup.yaml"):
        """Write a file of the project, dedented, with RECORD and GATE filled in."""
        text = textwrap.dedent(text).lstrip("\n").replace("RECORD", str(self.record_file))
        text = text.replace("GATE", f"until test -e {self._gate}; do sleep 0.02; done")
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def tasks(self, text, head=LOCAL):
        """Write a cluster file with these tasks below `head`, by default two local nodes."""
        body = textwrap.indent(textwrap.dedent(text).strip("\n"), "  ")
        self.write(f"{textwrap.dedent(head)}\ntasks:\n{body}\n".replace("\n\ntasks", "\ntasks"))

    def edit(self, old, new, name="formup.yaml"):
        """Replace a text in a file, which must have it."""
        text = (self.path / name).read_text()
        assert old in text
        self.write(text.replace(old, new), name)

    def open_gate(self):
        """Let the scripts go on that wait at GATE."""
        self._gate.touch()

    def record(self):
        """Return the lines that scripts have appended to RECORD."""
        return self.record_file.read_text().splitlines()

    def take_record(self):
        """Return those lines, and empty the record."""
        lines = self.record()
        self.record_file.write_text("")
        return lines

    def run(self, *args, status=0, **options):
        """Run the command to its end, and check its exit status.

        It runs in this process, unless the test needs a real one: it has cleared `in_process`,
        changed `command`, set one of Python's own variables, given options for `subprocess.run`,
        or is in another thread.
        """
        words = self._named(args)
        if options or self._needs_process():
            return self._execute([*self.command, *words], status, **options)
        return _checked(run_in_process(words, self.path, self.env), status)

    def _needs_process(self):
        return (
            not self.in_process
            or self.command != FORMUP
            or threading.current_thread() is not threading.main_thread()
            or any(k.startswith("PYTHON") and v != os.environ.get(k) for k, v in self.env.items())
        )

    def _execute(self, argv, status, **options):
        result = subprocess.run(
            argv,
            cwd=self.path,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
            **options,
        )
        return _checked(result, status)

    def _named(self, args):
        """Add `--name` for a shared state, which takes none from a folder or a missing file."""
        words, file = list(map(str, args)), self.path / "formup.yaml"
        if not self.names_its_stack or "--name" in words or words[0] in _STACKLESS:
            return words
        if file.exists():
            given = re.search(rb"^\{?name: (\w+)", file.read_bytes(), re.MULTILINE)
            self._stack = given[1].decode() if given else self._stack
        return [words[0], "--name", self._stack, *words[1:]]

    def follow(self, refused, purpose, status=0):
        """Paste the command that a refusal offers for that purpose into a shell."""
        offer = re.search(rf"{re.escape(purpose)}.*:\n    formup (.*)", refused.stderr)
        assert offer, refused.stderr
        return self._execute(["sh", "-c", f"{shlex.join(self.command)} {offer[1]}"], status)

    def json(self, *args, status=0):
        """Run a command with `--json`, and return what it has printed, parsed."""
        return json.loads(self.run(args[0], "--json", *args[1:], status=status).stdout)

    def apply(self, *args, **options):
        """Run `apply --yes`."""
        return self.run("apply", "--yes", *args, **options)

    def plan(self, *args):
        """Return the planned action of each unit, by task and node."""
        return {(u["task"], u["node"]): u["action"] for u in self.json("plan", *args)["units"]}

    def status(self):
        """Return what `status` tells of each unit, by task and node."""
        return {(unit["task"], unit["node"]): unit for unit in self.json("status")["units"]}

    def changed(self, *args):
        """Apply, and tell of each unit that ran whether it changed something."""
        events = map(json.loads, self.apply("--json", *args).stdout.splitlines())
        return {e["task"]: e["changed"] for e in events if e.get("event") == "unit_finished"}

    def drift(self):
        """Return the problem of each task that has drifted."""
        found = json.loads(self.run("drift", "--json", status=(0, 3)).stdout)["drift"]
        return {finding["task"]: finding["problem"] for finding in found}

    def start(self, *args):
        """Run in the background. `output()` gives what it has printed so far."""
        log = self.path.parent / f"run{len(self._started)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*self.command, *self._named(args or ("apply", "--yes"))],
                cwd=self.path,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        process.output = log.read_text
        self._started.append(process)
        return process

    def stored(self):
        """Return the bytes of the state's file or, from PostgreSQL, of an export."""
        if not self.names_its_stack:
            return (self.path / ".formup/state.db").read_bytes()
        argv = [*self.command, "state", "export", *self._named(["plan"])[1:]]
        return subprocess.check_output(argv, cwd=self.path, env=self.env)

    def lose_state(self):
        """Remove the state's file and its key. Local nodes stay as they are."""
        for path in (self.path / ".formup").glob("state.*"):
            path.unlink()

    def work(self, node, stack="test"):
        """Return the work directory of a local node."""
        return self.path / ".formup/local/stacks" / stack / node / "work"

    def close(self):
        """Open the gate, and end the commands that `start` has begun."""
        if self._gate.parent.exists():
            self.open_gate()
        for process in self._started:
            process.kill()
            process.wait()
