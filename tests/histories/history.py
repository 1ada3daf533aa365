"""One random history: an operator edits and applies while things go wrong, and then mends it all.

The compiler, the engine, the state and the Python API are the real ones. The machines, their links
and the clock are simulated.
"""

import asyncio
import contextlib
import itertools
import json
import random
import re
from functools import partial
from unittest import mock

import formup
from formup._model.names import expand
from formup._state.ledger import SqlLedger
from tests.histories import definition as definitions, layout
from tests.histories.fleet import BY_HAND, Faults, Fleet, Killed, Service
from tests.histories.rules import (
    BrokenRule,
    Command,
    Rules,
    machine_of,
    require_convergence,
    work_of,
)
from tests.support.simulation import SimulatedLoop

_MOST_REMEDIES = 40
_BY_HAND = re.compile(r"bring (.*) (?:(up)|back first,) by hand")
_OUTPUT = re.compile(r"give --output (\S+)=VALUE")


class History:
    def __init__(self, seed, folder):
        self.lines = []
        self.commands = 0
        self._rng = rng = random.Random(seed)
        self._file = folder / "formup.yaml"
        self._stack = formup.Stack(self._file, on_event=self._hear, on_warning=lambda _: None)
        self._fleet = Fleet(rng, lambda line: self.lines.append(f"    {line}"))
        self._definition = layout.with_loops(definitions.drawn(rng), seed)
        self._good = None  # the definition that a rollback goes back to
        self._have_nodes_left = False
        self._serial = 0
        self.lines.append(json.dumps(self._definition.as_file()))

    def live(self):
        """Raises BrokenRule."""
        rng = self._rng
        if rng.random() < 0.7:
            self._reach(Command("apply"))
        for _ in range(rng.randint(2, 6)):
            for _ in range(rng.choice([0, 1, 1, 2, 3])):
                self._edit()
            self._let_things_happen()
            command = self._any_command()
            error = self._run(command, self._any_faults())
            if error and rng.random() < 0.6 and (remedy := self._remedy(command, error)):
                self._run(remedy, self._any_faults())
        self.lines.append("the faults stop")
        self._fleet.mend()
        goal = rng.choice(["apply"] * 4 + ["destroy"] + ["rollback"] * bool(self._good))
        self._reach(Command(goal))

    def _reach(self, goal):
        """Follow what formup prints until the goal has succeeded, and judge what has come of it."""
        command = goal
        for _ in range(_MOST_REMEDIES):
            if error := self._run(command, Faults()):
                command = self._remedy(command, error) or goal
            elif command.verb == goal.verb and not command.is_partial:
                aim = self._good if goal.verb == "rollback" else self._definition
                require_convergence(self._fleet, aim, is_destroyed=goal.verb == "destroy")
                return
            else:
                command = goal
        raise BrokenRule("convergence", f"following the remedies never gets {goal} through")

    def _edit(self):
        self._serial, nodes = self._serial + 1, self._definition.nodes
        self._definition, words = definitions.edited(self._definition, self._rng, self._serial)
        self.lines.append(words)
        self._have_nodes_left |= not set(nodes) <= set(self._definition.nodes)

    def _let_things_happen(self):
        rng, fleet = self._rng, self._fleet
        fleet.advance(fleet.now + rng.choice([0, 0, 10]))
        node = rng.choice(self._definition.nodes)
        if rng.random() < 0.2:
            self.lines.append(f"{node.name} dies")
            fleet.crash(node.machine)
        if rng.random() < 0.2:
            fleet.elect(other=True)
        for node in self._definition.nodes:
            if fleet.hosts[node.machine].is_dead and rng.random() < 0.3:
                self._forget(node)
            if fleet.hosts[node.machine].is_dead and rng.random() < 0.3:
                self.lines.append(f"{node.name} is back")
                fleet.hosts[node.machine].is_dead = False

    def _forget(self, node):
        for name in reversed(node.names):
            with contextlib.suppress(formup.InputError):
                self._stack.forget(name)
                self.lines.append(f"forget {name}")
                self._fleet.wipe(node.machine)
                if self._rng.random() < 0.5:
                    self._definition = self._definition.without_machine(node.machine)
                    self._have_nodes_left = True
                return

    def _any_command(self):
        rng = self._rng
        verb = rng.choice(["apply"] * 8 + ["rollback"] * 2 * bool(self._good) + ["destroy"])
        definition = self._good if verb == "rollback" else self._definition
        names = [node.name for node in definition.nodes]
        dead = [node.name for node in definition.nodes if self._fleet.hosts[node.machine].is_dead]
        parts = [
            {"limit": "L@" + ",".join(rng.sample(names, rng.randint(1, 3)))},
            {"without": dead or [rng.choice(names)]},
            {"keep_going": True},
        ]
        tasks = [task for task in definition.tasks if task.is_present]
        # Under --task, a task that is renamed without `was` is simply a second one.
        if verb != "destroy" and all(task.says_was for task in tasks):
            parts += [{"task": [rng.choice(tasks).name]}, {"repair": True}]
        return Command(verb, rng.choice(parts + [{}] * 5))

    def _any_faults(self):
        rng, fleet = self._rng, self._fleet
        if rng.random() < 0.3:
            machine = rng.choice(self._definition.machines(None))
            host = fleet.hosts[machine]
            host.cut_at = min(host.cut_at, fleet.now + rng.expovariate(0.5))
            self.lines.append(f"the link to {machine} will be lost")
        calls = rng.randrange(150) if rng.random() < 0.3 else float("inf")
        hung = rng.choice(self._definition.machines("db")) if rng.random() < 0.1 else None
        self.lines += [f"{hung} will hang"] if hung else []
        return Faults(rng.choice([0, 0.05, 0.15, 0.3]), rng.choice([0, 0, 0, 0.1]), hung, calls)

    def _run(self, command, faults):
        """Return the error that it has ended with, if any."""
        fleet, verb = self._fleet, command.verb
        applied = self._good if verb == "rollback" else self._definition
        self._have_nodes_left |= not set(self._definition.nodes) <= set(applied.nodes)
        self.lines.append(f"formup {command}")
        self.commands += 1
        self._write()
        fleet.electable = applied.machines("db")
        fleet.elect()
        fleet.faults, fleet.rules = faults, Rules(fleet, applied, command, self._have_nodes_left)
        started = len(fleet.attempts)
        try:
            with self._simulated():
                result = getattr(self._stack, verb)(**command.options)
        except Killed:
            self.lines.append("  killed")
            return formup.FormupError("killed")
        except formup.FormupError as error:
            self.lines += (f"  {diagnostic}" for diagnostic in error.diagnostics)
            return error
        finally:
            fleet.hang_up()
            if verb == "destroy":
                self._note_the_end()
        if verb != "adopt" and not command.is_partial:
            self._good = None if verb == "destroy" else applied
            has_run = len(fleet.attempts) > started and verb != "destroy"
            if (
                has_run
                and applied.has_probe
                and fleet.leader not in (None, result.outputs["leader"])
            ):
                raise BrokenRule("outputs", f"they name {result.outputs}, and {fleet.leader} leads")
        return None

    def _write(self):
        layout.write(self._definition, self._file)

    def _note_the_end(self):
        """Once a destroy has left nothing of the stack, the next apply founds it anew.

        The operator clears away what `once` tasks have left, or `adopt` would find them done.
        """
        if not self._stack.status().units:
            for host in self._fleet.hosts.values():
                for work in (task.work for task in self._definition.tasks if task.kind == "once"):
                    host.services.pop(work, None)
            self._fleet.founded.clear()
            self._good = None

    @contextlib.contextmanager
    def _simulated(self):
        fleet, commit = self._fleet, SqlLedger.commit

        def commit_while_alive(ledger):
            if fleet.faults.calls_left >= 0:
                commit(ledger)

        with (
            mock.patch(
                "formup._stack.session.connected", return_value=contextlib.nullcontext(fleet)
            ),
            mock.patch.object(asyncio, "SelectorEventLoop", partial(_QuietLoop, fleet.now)),
            mock.patch.object(SqlLedger, "commit", commit_while_alive),
        ):
            try:
                yield
            finally:
                fleet.faults.calls_left = float("inf")

    def _hear(self, event):
        if isinstance(event, formup.Notice):
            self.lines.append(f"  {event.node or 'note'}: {event.message}")
            if lent := re.search(r"taking (\S+) before .* is back", event.message):
                self._fleet.rules.lent.add(machine_of(lent[1]))

    def _remedy(self, command, error):
        """The command that an error advises, or None if that is only to try again."""
        if isinstance(error, formup.RefusedError):
            offers = {each.words[0]: each.words for each in error.diagnostics[0].commands}
            if "--assume" not in offers:
                return self._consenting(command, *offers.values())
            if self._is_done(name := offers["--assume"][1], None):
                return Command("adopt", {"assume": [name]})
            return command.adding(force=[*command.options.get("force", ()), name])
        remedies = "\n".join(diagnostic.remedy for diagnostic in error.diagnostics)
        advised = [each for diagnostic in error.diagnostics for each in diagnostic.commands]
        for settle in (each for each in advised if each.verb == "adopt"):
            (name,), node = _values("--assume", [settle]), "".join(_values("--limit", [settle]))
            if self._is_done(name, node):
                return Command("adopt", {"assume": [name]} | ({"limit": node} if node else {}))
        if output := _OUTPUT.search(str(error)):
            return command.adding(outputs={output[1]: "read on the node"})
        for names, is_only_way in _BY_HAND.findall(remedies):
            task = self._definition.task(work_of(re.search(r"rollout of (\S+)", str(error))[1]))
            # Nor can --repair mend what a task that is skipped has put there.
            if is_only_way or task.is_skipped:
                self._bring_up(task.work, names)
        again = [each for each in advised if not each.verb]
        # To repeat a script that has succeeded is an offer, and no way on.
        advice = {"force": _values("--force", [c for c in again if c.purpose == "to run it again"])}
        if any("--repair" in each.words for each in again) and command.verb != "destroy":
            advice |= {"repair": True} | _given("task", _values("--task", again))
        # Once a limited run has used a new name that lacks `was`, that is simply a second task.
        may_split = "limit" in command.options and not all(
            t.says_was for t in self._definition.tasks
        )
        if command.verb != "adopt" and "without" not in command.options and not may_split:
            advice |= _given("without", _values("--without", again))
        return (
            command.adding(**advice) if command.verb != "adopt" and any(advice.values()) else None
        )

    def _bring_up(self, work, names):
        for name in (name for part in names.split(", ") for name in expand(part)):
            self.lines.append(f"{work} is brought up by hand on {name}")
            services = self._fleet.hosts[machine_of(name)].services
            old = services.get(work, Service())
            services[work] = Service(old.version or BY_HAND, is_new=old.is_new)

    def _consenting(self, command, words):
        """The operator agrees to end what has left the file, and says `was` of what is renamed."""
        options = {"remove": [], "remove_node": []}
        for option, name in zip(words[::2], words[1::2], strict=True):
            task = self._definition.task(work_of(name)) if option == "--remove" else None
            if task and task.is_present and not task.says_was and command.verb == "apply":
                self.lines.append(f"say that {task.name} was {name}")
                self._definition = self._definition.with_task(task, says_was=True)
                return command
            options[option.removeprefix("--").replace("-", "_")].append(name)
        return command.adding(**{k: [*command.options.get(k, ()), *v] for k, v in options.items()})

    def _is_done(self, name, node):
        """What the operator finds who looks at the node."""
        work = work_of(name)
        task = self._definition.task(work)
        if not node:
            return work in self._fleet.founded
        parts = name.split(".")[1:] or ["check", "undo"] + ["deploy"] * (task.kind != "group")
        return self._fleet.last(work, machine_of(node), parts).has_worked


class _QuietLoop(SimulatedLoop):
    def call_exception_handler(self, context):
        """A killed controller's tasks end in errors that nobody is left to read."""


def _values(option, commands):
    pairs = (pair for each in commands for pair in itertools.pairwise(each.words))
    return [value for word, value in pairs if word == option]


def _given(option, values):
    return {option: values} if values else {}
