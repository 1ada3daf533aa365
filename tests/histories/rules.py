"""What formup must never do, judged by the machines' own records and never by its state."""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.histories.fleet import BY_HAND, Service


class BrokenRule(Exception):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


@dataclass
class Command:
    verb: str
    options: dict = field(default_factory=dict)  # the Python API's

    def adding(self, **options):
        return Command(self.verb, self.options | options)

    @property
    def is_partial(self):
        return not self.options.keys().isdisjoint(["limit", "without", "task"])

    def __str__(self):
        return f"{self.verb} {self.options or ''}"


def machine_of(name):
    return f"{name.removesuffix('~old').partition('-')[0]}.test"


def work_of(name):
    return name.rpartition("/")[2].partition(".")[0].partition("_")[0]


def _machines(targets):
    return {machine_of(name) for each in targets for name in each.removeprefix("L@").split(",")}


class Rules:
    """They watch one command. `definition` is the one that it applies."""

    def __init__(self, fleet, definition, command, have_nodes_left):
        self._have_nodes_left = have_nodes_left
        self.lent = set()  # machines that formup has said it takes beyond a window, and why
        self._fleet = fleet
        self._definition = definition
        self._command = command
        self._without = _machines(command.options.get("without", ()))
        self._limit = _machines([command.options["limit"]]) if "limit" in command.options else None
        self._started = []  # the attempts with `at`
        self._undone = defaultdict(set)
        self._had = {task.work: having(self._fleet, task) for task in definition.tasks}

    def dialled(self, machine):
        # A new name may lead to the machine of a node that leaves, and so it is looked at.
        if self._have_nodes_left:
            return
        _require(machine not in self._without, "scope", f"{machine} is dialled despite --without")
        # Probes and quorums ask every member, and a teardown may run on the primary.
        is_asked = machine.startswith("db") or any(
            task.teardown == "primary" or task.kind == "once" for task in self._definition.tasks
        )
        _require(
            is_asked or machine in (self._limit or [machine]), "scope", f"{machine} is dialled"
        )

    def starting(self, attempt):
        task, machine = self._definition.task(attempt.work), attempt.machine
        if attempt.part == "undo" and not self._fleet.service(machine, task.work):
            return  # It is for a machine that was given up, or for work that never began.
        is_inside = machine not in self._without and machine in (self._limit or [machine])
        _require(is_inside, "scope", f"{machine} is acted on")
        if attempt.part == "undo":
            self._require_consent(task, machine)
            self._require_reverse_order(task, machine)
        else:
            self._require_order(task, machine)
        if attempt.job.visit:
            self._require_one_visit(attempt)
        if task.kind == "once" and attempt.part == "deploy":
            is_running = any(each.work == task.work for each in self._fleet.running())
            is_first = task.work not in self._fleet.founded and not is_running
            _require(is_first, "once", f"{task.work} runs again")
        if task.kind == "primary" and (leader := self._leader(task)):
            _require(
                machine == leader, "primary", f"{task.work} runs on {machine}, not on {leader}"
            )
        if task.window in (1, 2) and attempt.part in ("drain", "deploy"):
            self._require_turn(task, machine)
        if task.rollout and attempt.part in ("drain", "deploy", "undo"):
            if task.window == "quorum":
                self._require_quorum(task, machine)
            else:
                self._require_window(task, machine, is_undoing=attempt.part == "undo")

    def _require_one_visit(self, attempt):
        """A unit that has stopped short of its last host does not go back to an earlier one."""
        fleet, unit = self._fleet, (attempt.work, attempt.machine)
        busy = [a for a in fleet.running() if a.host == attempt.host and a in self._started]
        _require(not busy, "turn", f"{attempt.work} does not wait for {attempt.host}")
        self._started.append(attempt)
        for earlier in (a for a in reversed(fleet.attempts) if (a.work, a.machine) == unit):
            is_whole = earlier.is_done and earlier.job.visit and earlier.job.visit.is_last
            if earlier.part != attempt.part or is_whole or fleet.is_forgotten(earlier):
                break
            is_again = earlier.is_done and earlier.host == attempt.host
            _require(not is_again, "twice", f"{unit} {attempt.part} runs again on {attempt.host}")

    def _is_new(self, machine, task):
        return (self._fleet.service(machine, task.work) or Service()).is_new

    def _members(self, task):
        is_there = task.is_present and self._command.verb != "destroy"
        return self._definition.machines(task.role) if is_there else []

    def _require_consent(self, task, machine):
        _require(machine not in self._members(task), "consent", f"{task.work} stays on {machine}")
        _require("task" not in self._command.options, "consent", "--task tears something down")
        options, had, undone = self._command.options, self._had[task.work], self._undone[task.work]
        undone.update(had & {machine})
        is_agreed = (
            self._command.verb == "destroy"
            or task.work in map(work_of, options.get("remove", ()))
            or machine in _machines(options.get("remove_node", ()))
        )
        _require(is_agreed or 2 * len(undone) <= len(had), "consent", f"{task.work} ends")

    def _require_order(self, task, machine):
        definition, fleet = self._definition, self._fleet
        needed = definition.needed_by(task)
        for earlier in definition.tasks[: definition.tasks.index(task)]:
            machines = [m for m in definition.machines(earlier.role) if m not in self._without]
            if earlier not in needed:
                is_local = earlier.is_active and earlier.kind in ("plain", "group")
                machines = [machine] if is_local and machine in machines else []
            lacking = machines and unmet(fleet, earlier, machines)
            _require(not lacking, "order", f"{task.work} on {machine} goes before {lacking}")

    def _require_reverse_order(self, task, machine):
        tasks = self._definition.tasks
        for later in tasks[tasks.index(task) + 1 :]:
            is_going = (
                later.teardown and later.kind != "once" and machine not in self._members(later)
            )
            is_left = is_going and machine in having(self._fleet, later)
            _require(
                not is_left, "order", f"{task.work} on {machine} is undone before {later.work}"
            )

    def _is_at_rest(self, task, machine):
        """Whether it serves, and its last attempt has seen it through the task."""
        last = self._fleet.last(task.work, machine)
        is_through = last and last.part == ("check" if task.kind == "group" else "deploy")
        return is_through and last.is_done and self._fleet.is_serving(machine, task.work)

    def _leader(self, task):
        """The live leader of the task's nodes, unless it is too new for any probe to have seen."""
        fleet = self._fleet
        is_probed = self._definition.has_probe and task.role == "db"
        is_settled = fleet.elected_at < fleet.now - 0.1 and fleet.leader not in self._without
        return fleet.leader if is_probed and is_settled else None

    def _require_turn(self, task, machine):
        """Judge canaries, the first login and the primary's order, as a serving node is taken."""
        fleet, leader = self._fleet, self._leader(task)
        if not self._is_at_rest(task, machine) or machine in self.lent:
            return
        others = [m for m in self._members(task) if m != machine and m not in self._without]
        inside = [m for m in others if m in (self._limit or others)]
        locked = [m for m in inside if fleet.hosts[m].locked_by == task.work]
        if "max_failures" in task.rollout:  # It bears a script that fails, whatever that has done.
            locked = [m for m in locked if fleet.last(task.work, m, ["deploy"]).is_done]
        _require(not locked, "login", f"{task.work} goes on, with {locked} locked")
        behind = [m for m in inside if unmet(fleet, task, [m])]
        is_untried = behind == others and bool(unmet(fleet, task, [machine]))
        if is_untried and "canary" in task.rollout:
            busy = [a.machine for a in fleet.running() if a.work == task.work and a.part != "undo"]
            _require(not busy, "canary", f"{task.work} takes {machine} along with {busy}")
        if task.rollout.get("primary") == "last" and "max_failures" not in task.rollout:
            _require(
                machine != leader or not behind, "primary", f"{task.work} leaves {behind} last"
            )

    def _require_window(self, task, machine, *, is_undoing):
        services = {
            m: self._fleet.service(m, task.work) for m in having(self._fleet, task) - self._without
        }
        if is_undoing:
            down = {m for m, service in services.items() if service.is_leaving}
            down -= set(self._members(task))
        else:
            down = {m for m in self._members(task) if m in services and not services[m].is_serving}
        room = task.window + task.rollout.get("max_failures", 0)
        is_down = self._fleet.last(task.work, machine) and not self._is_at_rest(task, machine)
        is_allowed = is_down or machine in self.lent or len(down) < room
        _require(is_allowed, "window", f"{task.work} takes {machine} while {sorted(down)} are down")

    def _require_quorum(self, task, machine):
        fleet, members = self._fleet, set(self._members(task))
        if not (members and fleet.is_serving(machine, task.work)) or self._is_new(machine, task):
            return
        # Where the check fails, nobody can tell that it serves, and one at a time has to do.
        busy = {each.machine for each in fleet.running() if each.work == task.work}
        is_alone = all(self._is_new(m, task) for m in busy) or self._command.options.get("repair")
        if is_alone and not fleet.passes(machine, task.work):
            return
        if machine not in members:
            members |= having(self._fleet, task) - {machine}
        serving = [m for m in sorted(members - {machine}) if fleet.is_serving(m, task.work)]
        detail = f"{task.work} takes {machine}, and only {serving} of {len(members)} serve"
        _require(2 * len(serving) > len(members), "quorum", detail)


def having(fleet, task):
    """The machines on which formup has put anything of a task."""
    services = {machine: fleet.service(machine, task.work) for machine in fleet.hosts}
    return {machine for machine, its in services.items() if its and its.version != BY_HAND}


def unmet(fleet, task, machines):
    """Words for what these machines lack of a task, if anything."""
    if task.kind == "once":
        return task.work not in fleet.founded and task.work
    if task.kind == "primary":
        return fleet.values.get(task.work) != task.version and f"{task.work} on the primary"
    services = {machine: fleet.service(machine, task.work) for machine in machines}
    lacking = [
        m for m, s in services.items() if not (s and s.is_serving and s.version == task.version)
    ]
    return len(lacking) > (task.kind == "others") and f"{task.work} on {lacking}"


def require_convergence(fleet, definition, *, is_destroyed=False):
    """The machines have all that the definition says, and nothing that has a teardown besides."""
    for task in definition.tasks:
        members = definition.machines(task.role) if task.is_present and not is_destroyed else []
        lacking = members and task.is_active and unmet(fleet, task, members)
        _require(not lacking, "convergence", f"it ends without {lacking}")
        left = task.teardown and task.kind != "once" and having(fleet, task) - set(members)
        _require(not left, "convergence", f"{task.work} is left on {left}")


def _require(condition, rule, detail):
    if not condition:
        raise BrokenRule(rule, detail)
