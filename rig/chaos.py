"""Inject faults into real applies, and judge them by what the hosts themselves recorded.

    python -m rig.chaos [--faults N] [--seed N]

Each stack is set up, upgraded and destroyed. It has steps, rollouts, groups and teardowns.
The seed fixes the clusters and the sequence of faults; where each one lands is up to the machine.
Only a fault that hit a living process is counted. Needs root and openssh-server.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rig import fleet

HOSTS = 4
NODES = [f"node{n + 1}" for n in range(HOSTS)]
TASKS = 8
KINDS = ("controller killed", "ssh killed", "link frozen")
FAULTS_A_PHASE = 20
LINK_TIMEOUT = 1.5
PHASES = {"set up": ["apply"], "upgrade": ["apply", "-P", "version=2"], "destroy": ["destroy"]}
# A node is drained at two hosts, each under a name of its own, and enabled from the controller.
MEMBERS = ("drain1", "drain2", "deploy", "enable")
# Each script records its start, with the output that it got from the task before, and its end.
SCRIPT = """\
echo "start $task {part} $FORMUP_NODE $previous" >> "$record"
rm -f "up$task$FORMUP_NODE"; echo one; sleep "$pause"; echo two; touch "up$task$FORMUP_NODE"
echo "$task" > "$FORMUP_OUTPUTS/task"
echo "end $task {part} $FORMUP_NODE" >> "$record"
"""


@dataclass(frozen=True)
class Task:
    number: int
    step: int
    is_group: bool
    has_teardown: bool
    window: int | str | None

    def parts(self, phase: str) -> tuple[str, ...]:
        """The scripts that it runs on each node."""
        if phase == "destroy":
            return ("undo",) if self.has_teardown else ()
        return MEMBERS if self.is_group else ("deploy",)

    def most_at_once(self, phase: str) -> int:
        if self.window == "quorum":
            return HOSTS if phase == "set up" else (HOSTS - 1) // 2
        return int(self.window or HOSTS)


class Round:
    """One stack, taken through its life under faults."""

    def __init__(self, rng: random.Random, folder: Path, name: str) -> None:
        self.rng = rng
        self.folder = folder
        self.file = folder / f"{name}.json"
        self.record = folder / "fleet/shared" / name
        self.frozen: dict[int, float] = {}
        self.tasks = [
            Task(
                n, step, rng.random() < 0.3, rng.random() < 0.6, rng.choice([None, 1, 2, "quorum"])
            )
            for n, step in enumerate(sorted(rng.randrange(4) for _ in range(TASKS)))
        ]
        cluster = {
            "name": name,
            "params": {"version": 1},
            "roles": {"all": {"nodes": NODES}},
            "tasks": {f"t{task.number}": self.entry(task) for task in self.tasks},
        }
        self.file.write_text(json.dumps(cluster))

    def entry(self, task: Task) -> dict[str, object]:
        pauses = {node: self.rng.choice([0, 0, 0.02, 0.1, 0.3]) for node in NODES}
        inputs = {
            "task": task.number,
            "record": str(self.record),
            "pause": f"{{{{ {pauses}[node.name] }}}}",
            "previous": "-1",
        }
        if task.number:
            member = ".deploy" if self.tasks[task.number - 1].is_group else ""
            inputs["previous"] = f"{{{{ tasks['t{task.number - 1}{member}'].here.task }}}}"
        version = {"version": "{{ params.version }}"}
        deploy = {"run": SCRIPT.format(part="deploy"), "outputs": "task"}
        entry: dict[str, object] = {"step": task.step, "inputs": inputs}
        if task.is_group:
            drain, enable = (SCRIPT.format(part=p) for p in ("drain${FORMUP_HOST#node}", "enable"))
            entry["tasks"] = {
                "drain": {"run": drain, "around": True, "at": "L@node1,node2"},
                "deploy": deploy | {"inputs": version},
                "enable": {"run": enable, "around": True, "at": "localhost"},
            }
        else:
            entry |= deploy | {"inputs": inputs | version}
        if task.has_teardown:
            entry["teardown"] = SCRIPT.format(part="undo")
        if task.window:
            check = {"run": 'test -e "up$task$FORMUP_NODE"', "stable": 0, "interval": 0.2}
            entry |= {"rollout": {"window": task.window}, "check": check}
        return entry

    def command(self, *words: str) -> list[str]:
        options = ["-f", str(self.file), "--ssh-config", str(self.folder / "fleet/ssh_config")]
        return [sys.executable, "-m", "formup", *words, *options]

    def run(self, faults: Counter[str], wanted: int) -> list[str]:
        """Return what went wrong."""
        for phase, words in PHASES.items():
            self.record.write_text("")
            self.record.chmod(0o666)
            share = min(wanted, faults.total() + FAULTS_A_PHASE)
            problems = self.get_through(words, faults, share) or self.judge(phase)
            if problems:
                return [f"{self.file.stem}, {phase}: {problem}" for problem in problems]
        return []

    def get_through(self, words: list[str], faults: Counter[str], wanted: int) -> list[str]:
        command = self.command(*words, "--yes", "--link-timeout", str(LINK_TIMEOUT))
        status = None
        while status != 0:
            with tempfile.TemporaryFile("w+") as log:
                recorded = self.record.stat().st_size
                controller = subprocess.Popen(command, stdout=log, stderr=log)
                # On a slow machine every fault would otherwise land before any work has begun.
                while self.record.stat().st_size == recorded and controller.poll() is None:
                    self.wait(controller, 0.02)
                while (status := self.wait(controller, self.rng.uniform(0.05, 0.45))) is None:
                    kind = self.rng.choice(KINDS)
                    if faults.total() < wanted and self.inject(kind, controller):
                        faults[kind] += 1
                log.seek(0)
                # A link that freezes during its first login rightly stops an apply.
                if status > 0 and "no answer for" not in (output := log.read()):
                    return [f"it ended with {status}:\n{output}"]
        self.thaw(float("inf"))
        time.sleep(0.3)  # A start that was held up on a link has its last chance now.
        return []

    def wait(self, controller: subprocess.Popen[bytes], seconds: float) -> int | None:
        self.thaw(time.monotonic())
        with contextlib.suppress(subprocess.TimeoutExpired):
            controller.wait(seconds)
        return controller.poll()

    def inject(self, kind: str, controller: subprocess.Popen[bytes]) -> bool:
        if kind == "controller killed":
            victims = [controller.pid]
        elif kind == "ssh killed":
            victims = fleet.children(controller.pid)
        else:
            # A stopped sshd session holds what it is sent, and delivers it once it is woken.
            servers = (fleet.children(host.pid)[0] for host in fleet.load(self.folder / "fleet"))
            victims = [pid for server in servers for pid in fleet.children(server)]
            victims = [pid for pid in victims if name_of(pid) == "sshd" and pid not in self.frozen]
        victims = [pid for pid in victims if fleet.proc_stat(pid)[:1] not in ([], ["Z"])]
        if not victims:
            return False
        victim = self.rng.choice(victims)
        try:
            os.kill(victim, signal.SIGSTOP if kind == "link frozen" else signal.SIGKILL)
        except ProcessLookupError:
            return False
        if kind == "link frozen":
            self.frozen[victim] = time.monotonic() + self.rng.uniform(0.2, 3 * LINK_TIMEOUT)
        return True

    def thaw(self, now: float) -> None:
        for pid in [pid for pid, due in self.frozen.items() if due <= now]:
            del self.frozen[pid]
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def judge(self, phase: str) -> list[str]:
        lines = self.record.read_text().splitlines()
        tasks = self.tasks[::-1] if phase == "destroy" else self.tasks
        problems = []
        for node in NODES:
            expected = [
                line
                for task in tasks
                for part in task.parts(phase)
                for line in (
                    f"start {task.number} {part} {node} {task.number - 1}",
                    f"end {task.number} {part} {node}",
                )
            ]
            if [line for line in lines if node in line] != expected:
                problems.append(f"{node} repeated, lost or reordered a unit: {lines}")
        steps = [self.tasks[int(line.split()[1])].step for line in lines]
        if steps != sorted(steps, reverse=phase == "destroy"):
            problems.append(f"a step began before the one ahead had ended: {lines}")
        for task in self.tasks:
            if most_under_way(lines, task.number, task.parts(phase)) > task.most_at_once(phase):
                problems.append(f"t{task.number} went past its window: {lines}")
        if phase != "destroy":
            logs = json.loads(subprocess.check_output(self.command("logs", "--json")))
            scripts = HOSTS * sum(len(task.parts(phase)) for task in self.tasks)
            if [log["output"] for log in logs if log["output"]] != ["one\ntwo\n"] * scripts:
                problems.append(f"a log is not whole: {logs}")
        return problems


def most_under_way(lines: list[str], number: int, parts: tuple[str, ...]) -> int:
    """How many nodes were at once between the start of a task's first part and its last's end."""
    now = most = 0
    for line in lines if parts else ():
        now += line.startswith(f"start {number} {parts[0]} ")
        now -= line.startswith(f"end {number} {parts[-1]} ")
        most = max(most, now)
    return most


def name_of(pid: int) -> str:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text().strip().removesuffix("-session")
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--port", type=int, default=2222)
    args = parser.parse_args()
    faults: Counter[str] = Counter()
    problems: list[str] = []
    rounds = 0
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        folder = Path(scratch)
        fleet.up(folder / "fleet", HOSTS, args.port)
        config = folder / "fleet/ssh_config"
        config.write_text(f"KexAlgorithms curve25519-sha256\n{config.read_text()}")
        try:
            while faults.total() < args.faults and not problems:
                rounds += 1
                rng = random.Random(f"{args.seed} {rounds}")
                problems = Round(rng, folder, f"round{rounds}").run(faults, args.faults)
        finally:
            fleet.down(folder / "fleet")
    kinds = ", ".join(f"{faults[kind]} x {kind}" for kind in KINDS)
    print(f"{faults.total()} faults ({kinds}) in {rounds} stacks of {TASKS} tasks on {HOSTS} hosts")
    print(
        *problems or ["no unit ran twice, was lost, was out of order or went past its window"],
        sep="\n",
    )
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
