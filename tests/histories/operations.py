"""Histories in which the operator also calls a procedure, and rotates a password."""

import contextlib
import random

import formup
from tests.histories import layout
from tests.histories.definition import Definition
from tests.histories.fleet import Attempt, Faults, Fleet, Killed
from tests.histories.history import History
from tests.histories.rules import BrokenRule, Command, Rules, _require, machine_of

_BOTH = {"new": "{{ params.secret }}", "old": "{{ previous.secret }}"}
_TASKS = {
    "accept": {"role": "db", "inputs": _BOTH, "run": "login accept"},
    "use": {"role": "web", "needs": "accept", "inputs": {"new": _BOTH["new"]}, "run": "login use"},
}
_MEMBERS = {"drain": {"around": True}, "work": {}, "enable": {"around": True}}
_PROCEDURE = {
    "params": {"call": {"type": "integer"}},
    "tasks": {
        "mark": {"role": "db", "once": True, "run": "job mark"},
        "each": {
            "role": "db",
            "rollout": {"window": 1},
            "tasks": {name: keys | {"run": f"job {name}"} for name, keys in _MEMBERS.items()},
        },
    },
}
for _task in _PROCEDURE["tasks"].values():
    _task["inputs"] = {"call": "{{ params.call }}"}


class _OperatedDefinition(Definition):
    def as_file(self):
        file = super().as_file()
        file["params"] = {"secret": {"generate": 12}}
        file["procedures"] = {"job": _PROCEDURE}
        return file


class _OperatedFleet(Fleet):
    """Machines that also know who accepts which passwords, and what each call has done."""

    def __init__(self, rng, log):
        super().__init__(rng, log)
        self.command = self.definition = None  # of the run that is under way
        self.own = []  # the attempts of the procedure and of the logins
        self.passwords = {}  # by machine and generation
        self.drained = set()  # likewise

    def running(self):
        return [each for each in self.attempts + self.own if each.outcome is None]

    def key(self, machine):
        return machine, self.hosts[machine].generation

    def known(self, role, but=()):
        keys = (self.key(m) for m in self.definition.machines(role) if m not in but)
        return [self.passwords[key] for key in keys if key in self.passwords]

    def _start(self, host, job):
        work, _, part = job.args.get("script", "").partition(" ")
        is_asked = self.command.verb == "do"
        _require(is_asked == (work == "job"), "asked", f"{self.command} starts {work} {part}")
        busy = [a for a in self.hosts[host].journal.values() if a and a.outcome is None]
        is_mixed = busy and "job" in (work, busy[0].work)
        _require(not is_mixed, "turn", f"{work} {part} starts on {host}, which is busy")
        if work not in ("job", "login"):
            return super()._start(host, job)
        attempt = Attempt(work, part, host, job, self.now + self._rng.choice([0.1, 1, 3]), host)
        self._log(f"{work} {part} starts on {host}, call {job.env.get('call')}")
        (self._judge_call if work == "job" else self._judge_login)(attempt)
        self.own.append(attempt)
        return attempt

    def _judge_call(self, attempt):
        part, machine, is_forced = attempt.part, attempt.machine, "force" in self.command.options
        for other in self.own:
            is_same = other.part == part and other.job.env.get("call") == attempt.job.env["call"]
            if is_same and (other.machine == machine or part == "mark") and not is_forced:
                has_failed = other.outcome and other.outcome.status == "failed"
                _require(has_failed, "resume", f"{part} runs again on {machine}")
        if part == "drain":
            members = set(map(self.key, self.definition.machines("db")))
            down = self.drained & members - {self.key(machine)}
            _require(not down, "window", f"the call takes {machine} while {down} is drained")
            self.drained.add(self.key(machine))

    def _judge_login(self, attempt):
        """No client is ever locked out, but of a server that the run was told to go without."""
        given, options = _passwords(attempt), self.command.options
        if attempt.part == "accept":
            is_fine = all(used <= given for used in self.known("web"))
        else:
            names = (
                n for each in options.get("without", ()) for n in each.split("@")[-1].split(",")
            )
            is_fine = all(given <= each for each in self.known("db", set(map(machine_of, names))))
        _require(is_fine, "rotation", f"{attempt.part} on {attempt.machine} locks a client out")

    def _take_effect(self, attempt):
        if attempt.work == "login":
            self.passwords[self.key(attempt.machine)] = _passwords(attempt)
        elif attempt.work != "job":
            super()._take_effect(attempt)
        elif attempt.part == "enable":
            self.drained.discard(self.key(attempt.machine))


def _passwords(attempt):
    return {attempt.job.env[name] for name in _BOTH if name in attempt.job.env}


class OperatedHistory(History):
    def __init__(self, seed, folder):
        super().__init__(seed, folder)
        self._own_rng, self._calls = random.Random(seed), 0
        self._definition = _OperatedDefinition(**vars(self._definition))
        self._fleet = _OperatedFleet(self._rng, self._fleet._log)

    def live(self):
        super().live()
        if not self._good:
            return
        self._definition = self._good
        self._reach(Command("apply"))  # It drops a password that has been rotated away.
        passwords = set().union(*self._fleet.known(None))
        _require(len(passwords) <= 1, "convergence", f"{len(passwords)} passwords are left")
        command = Command("do")
        for _ in range(20):
            if not (error := self._call(command, Faults())):
                return
            command = self._way_on(error)
        raise BrokenRule("convergence", "following the remedies never gets a call through")

    def _write(self):
        logins = {name: task | {"idempotent": True} for name, task in _TASKS.items()}
        layout.write(self._definition, self._file, logins)

    def _let_things_happen(self):
        super()._let_things_happen()
        rng, command = self._own_rng, Command("do")
        self._write()
        if rng.random() < 0.6:
            with contextlib.suppress(formup.InputError):
                self._stack.rotate("secret")
                self.lines.append("formup rotate secret")
        for _ in range(rng.choice([0, 1, 2, 3])):
            error = self._call(command, self._any_faults())
            command = self._way_on(error) if error and rng.random() < 0.7 else Command("do")

    def _run(self, command, faults):
        fleet = self._fleet
        applied = self._good if command.verb == "rollback" else self._definition
        fleet.command, fleet.definition = command, applied
        error = super()._run(command, faults)
        if not self._stack.status().units or command.verb == "destroy":
            fleet.passwords.clear()
            fleet.drained.clear()
        elif not (error or command.is_partial or command.verb == "adopt"):
            members = set(map(fleet.key, applied.machines(None)))
            fleet.passwords = {k: v for k, v in fleet.passwords.items() if k in members}
        return error

    def _call(self, command, faults):
        """Return the error that the call has ended with, if any."""
        fleet, params = self._fleet, {}
        if "resume" not in command.options:
            params["call"] = self._calls = self._calls + 1
        self.lines.append(f"formup {command} {params}")
        self.commands += 1
        fleet.command, fleet.definition, fleet.faults = command, self._definition, faults
        fleet.rules = Rules(fleet, self._definition, command, self._have_nodes_left)
        fleet.electable = self._definition.machines("db")
        fleet.elect()
        is_quiet = all(unit.ended for unit in self._stack.status().units)
        before = is_quiet and self._stack.plan()
        stack = formup.Stack(self._file, params=params, on_warning=lambda _: None)
        error = None
        try:
            with self._simulated():
                stack.do("job", **command.options)
        except Killed:
            error = formup.FormupError("killed")
        except formup.FormupError as failure:
            error = failure
        fleet.hang_up()
        self.lines += (f"  {each}" for each in (error.diagnostics if error else ()))
        if before and all(unit.ended for unit in self._stack.status().units):
            _require(self._stack.plan() == before, "asked", "a call has changed the stack's plan")
        return error

    def _remedy(self, command, error):
        """Finish a call that has left a node half done. It may want an apply without that first."""
        offers = {each.purpose: each.words for each in error.diagnostics[0].commands}
        if offers.get("to finish that first") != ("job", "--resume"):
            return super()._remedy(command, error)
        call = Command("do", {"resume": True})
        for _ in range(4):
            if not (failure := self._call(call, Faults())):
                return command
            call = self._way_on(failure)
        without = [*command.options.get("without", ()), offers["to go on without it"][1]]
        return command.adding(without=without)

    def _way_on(self, error):
        """What the operator does about a call that has failed."""
        advised = [each for diagnostic in error.diagnostics for each in diagnostic.commands]
        if any(each.purpose == "to call it anew" for each in advised):
            return Command("do")
        forced = [each.words[-1] for each in advised if each.purpose == "to run it again"]
        return Command("do", {"resume": True} | ({"force": forced} if forced else {}))
