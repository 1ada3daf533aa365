"""Inject faults into real applies, and judge them by what the hosts themselves recorded.

    python -m rig.chaos [--faults N] [--seed N]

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
from pathlib import Path

from rig import fleet

HOSTS = 4
TASKS = 12
KINDS = ("controller killed", "ssh killed", "link frozen")
LINK_TIMEOUT = 1.5
# Each unit records its start, with the output that it got from the one before, and its end.
SCRIPT = """\
echo "start $task $FORMUP_NODE $previous" >> "$record"
echo one; sleep "$pause"; echo two
echo "$task" > "$FORMUP_OUTPUTS/task"
echo "end $task $FORMUP_NODE" >> "$record"
"""


class Round:
    """One stack, applied under faults until it is done."""

    def __init__(self, rng: random.Random, folder: Path, name: str) -> None:
        self.rng = rng
        self.folder = folder
        self.file = folder / f"{name}.json"
        self.record = folder / "fleet/shared" / name
        self.steps = sorted(rng.randrange(5) for _ in range(TASKS))
        self.frozen: dict[int, float] = {}
        tasks = {}
        for index, step in enumerate(self.steps):
            pauses = {f"node{n + 1}": rng.choice([0, 0, 0.02, 0.1, 0.4]) for n in range(HOSTS)}
            inputs = {
                "task": index,
                "record": str(self.record),
                "pause": f"{{{{ {pauses}[node.name] }}}}",
                "previous": f"{{{{ tasks.t{index - 1}.here.task }}}}" if index else "-1",
            }
            tasks[f"t{index}"] = {"step": step, "run": SCRIPT, "inputs": inputs, "outputs": "task"}
        roles = {"all": {"nodes": [f"node[1:{HOSTS}]"]}}
        self.file.write_text(json.dumps({"name": name, "roles": roles, "tasks": tasks}))

    def command(self, *words: str) -> list[str]:
        options = ["-f", str(self.file), "--ssh-config", str(self.folder / "fleet/ssh_config")]
        return [sys.executable, "-m", "formup", *words, *options]

    def run(self, faults: Counter[str], wanted: int) -> list[str]:
        """Return what went wrong."""
        apply = self.command("apply", "--yes", "--link-timeout", str(LINK_TIMEOUT))
        status = None
        while status != 0:
            with tempfile.TemporaryFile("w+") as log:
                controller = subprocess.Popen(apply, stdout=log, stderr=log)
                while (status := self.wait(controller, self.rng.uniform(0.05, 0.45))) is None:
                    kind = self.rng.choice(KINDS)
                    if faults.total() < wanted and self.inject(kind, controller):
                        faults[kind] += 1
                log.seek(0)
                # A link that freezes during its first login rightly stops an apply.
                if status > 0 and "no answer for" not in (output := log.read()):
                    return [f"apply ended with {status}:\n{output}"]
        self.thaw(float("inf"))
        time.sleep(0.3)  # A start that was held up on a link has its last chance now.
        return self.judge()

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

    def judge(self) -> list[str]:
        lines = self.record.read_text().splitlines()
        problems = []
        for node in (f"node{n + 1}" for n in range(HOSTS)):
            pairs = ((f"start {i} {node} {i - 1}", f"end {i} {node}") for i in range(TASKS))
            if [line for line in lines if node in line] != [x for pair in pairs for x in pair]:
                problems.append(f"{node} repeated, lost or reordered a unit: {lines}")
        steps = [self.steps[int(line.split()[1])] for line in lines]
        if steps != sorted(steps):
            problems.append(f"a step began before the one below had ended: {lines}")
        logs = json.loads(subprocess.check_output(self.command("logs", "--json")))
        if [log["output"] for log in logs] != ["one\ntwo\n"] * (HOSTS * TASKS):
            problems.append(f"a log is not whole: {logs}")
        return problems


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
    print(f"{faults.total()} faults ({kinds}) in {rounds} stacks of {HOSTS * TASKS} units")
    print(*problems or ["no unit ran twice, none was lost, none was out of order"], sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
