"""Simulated machines. They keep their own record of what has run, and they fail when told to."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from formup._model.contact import Contact
from formup._model.errors import NodeError
from formup._model.work import Job, Machine, Outcome
from tests.histories.definition import PASSWORD

BY_HAND = 1000  # the version of a service that the operator has started
_ROUND_TRIP = 0.01


class Killed(KeyboardInterrupt):
    """The controller dies here. asyncio lets this kind of exception through at once."""


@dataclass
class Service:
    """What one task has put on one machine."""

    version: int | None = None  # None while it is half made or half removed
    password: int | None = None
    is_drained: bool = False
    is_leaving: bool = False
    is_new: bool = True  # formup has yet to hear that its check passes

    @property
    def is_serving(self):
        return self.version is not None and not self.is_drained


@dataclass
class Attempt:
    work: str
    part: str  # "deploy", "undo", "check", or another member of a group
    machine: str  # that it is for. A teardown may run on another.
    job: Job
    end: float
    host: str
    outcome: Outcome | None = None
    has_worked: bool = False

    @property
    def is_done(self):
        return self.outcome is not None and self.outcome.status == "done"

    @property
    def version(self):
        return int(self.job.env["version"]) if "version" in self.job.env else None


@dataclass
class Host:
    generation: int = 0
    services: dict[str, Service] = field(default_factory=dict)
    journal: dict[str, Attempt | None] = field(default_factory=dict)
    is_dead: bool = False
    locked_by: str | None = None  # the work that has made new logins fail
    cut_at: float = float("inf")  # its link is lost from then on


@dataclass
class Faults:
    """What goes wrong during one command."""

    failures: float = 0  # the chance that an attempt fails
    reboots: float = 0  # the chance that its result is lost
    hung: str | None = None  # the machine whose probes and checks give no answer
    calls_left: float = float("inf")  # before the controller is killed


class Fleet:
    """It is also the transport, since the links are as simulated as the machines."""

    def __init__(self, rng, log):
        self.now = 0.0
        self.hosts = defaultdict(Host)
        self.attempts = []
        self.founded = set()  # the work that has succeeded anywhere, and has not been undone
        self.values = {}  # by work: the version that has last been written, on any machine
        self.leader = None
        self.elected_at = 0.0
        self.electable = []
        self.locks_out = True  # until the operator has mended whatever makes a version do that
        self.faults = Faults()
        self.rules = None
        self._wiped = defaultdict(list)  # the attempts from before each machine's last wipe
        self._rng = rng
        self._log = log

    def service(self, machine, work):
        return self.hosts[machine].services.get(work)

    def is_serving(self, machine, work):
        service = self.service(machine, work)
        return bool(service and service.is_serving) and not self.hosts[machine].is_dead

    def passes(self, machine, work):
        """A check logs in to the service with the machine's password, which may be a newer one."""
        service, password = self.service(machine, work), self.service(machine, PASSWORD)
        if not self.is_serving(machine, work):
            return False
        return service.password is None or service.password == (password and password.version)

    def last(self, work, machine, parts=None):
        own = (a for a in reversed(self.attempts) if (a.work, a.machine) == (work, machine))
        return next((a for a in own if parts is None or a.part in parts), None)

    def is_forgotten(self, attempt):
        """Whether its node or its host has been wiped since it started."""
        return any(attempt in self._wiped[m] for m in (attempt.machine, attempt.host))

    def running(self):
        return [attempt for attempt in self.attempts if attempt.outcome is None]

    def elect(self, *, other=False):
        fit = [m for m in self.electable if self.hosts[m].services and not self.hosts[m].is_dead]
        if other or self.leader not in fit:
            self.leader = self._rng.choice([m for m in fit if m != self.leader] or fit or [None])
            self.elected_at = self.now
            self._log(f"{self.leader} leads")

    def crash(self, machine):
        host = self.hosts[machine]
        host.is_dead = True
        for attempt in filter(None, host.journal.values()):
            attempt.outcome = attempt.outcome or Outcome("unknown", changed=True)

    def hang_up(self):
        """A command has ended. A lost link comes back, but a machine that is locked stays so."""
        for host in self.hosts.values():
            host.cut_at = 0 if host.locked_by else float("inf")

    def mend(self):
        for host in self.hosts.values():
            host.is_dead, host.locked_by, host.cut_at = False, None, float("inf")
        self.locks_out = False

    def wipe(self, machine):
        old = self.hosts[machine]
        self._wiped[machine] = list(self.attempts)
        self.hosts[machine] = Host(old.generation + 1, is_dead=True)

    def advance(self, now):
        self.now = now
        for attempt in sorted(self.running(), key=lambda each: each.end):
            if attempt.end <= now:
                self._end(attempt)

    async def greet(self, node, user=None):
        host = await self._call(node)
        token = f"{node.address} {host.generation}"
        return Contact(Machine(token, "home", token), system=token)

    async def facts(self, node):
        await self._call(node)
        return {}

    async def log_in(self, node):
        if (await self._call(node)).locked_by:
            raise NodeError("Permission denied")

    async def run(self, node, dispatch):
        token, job = dispatch.token, dispatch.job
        host = await self._call(node)
        if token.startswith("run-"):
            work, part = _script(job)
            if node.address == self.faults.hung:
                return Outcome("failed", message="timed out")
            is_so = (
                node.address == self.leader if part == "probe" else self.passes(node.address, work)
            )
            if is_so and part == "check":
                host.services[work].is_new = False
            return Outcome("done", 0) if is_so else Outcome("failed", 1)
        if token not in host.journal:
            host.journal[token] = self._start(node.address, job) if dispatch.may_start() else None
            await self._call(node)
        if (attempt := host.journal[token]) is None:
            return Outcome("void")
        await asyncio.sleep(attempt.end - self.now)
        await self._call(node)
        return attempt.outcome

    def release(self, node, token, job, *, secret):
        pass

    async def _call(self, node):
        await asyncio.sleep(_ROUND_TRIP)
        self.advance(asyncio.get_running_loop().time())
        self.rules.dialled(node.address)
        self.faults.calls_left -= 1
        if self.faults.calls_left < 0:
            raise Killed
        host = self.hosts[node.address]
        if host.is_dead or host.cut_at <= self.now:
            raise NodeError("no route to host")
        return host

    def _start(self, host, job):
        work, part = _script(job)
        end = self.now + self._rng.choice([0.1, 0.5, 1, 3])
        attempt = Attempt(work, part, job.env["FORMUP_ADDRESS"], job, end, host)
        self._log(
            f"{work} {part} starts on {host} for {attempt.machine}, version {attempt.version}"
        )
        self.rules.starting(attempt)
        self.attempts.append(attempt)
        services = self.hosts[attempt.machine].services
        if part == "undo":
            self.founded.discard(work)
            if work in services:
                services[work] = Service(is_leaving=True)
        elif part != "check":
            service = services.setdefault(work, Service())
            service.is_leaving = False
            service.is_drained |= part == "drain"
            if part == "deploy":
                service.version = None
                self.values.pop(work, None)
        if part == "deploy" and self.leader == host and self._rng.random() < 0.2:
            self.elect(other=True)
        return attempt

    def _end(self, attempt):
        rng, job = self._rng, attempt.job
        has_failed = rng.random() < self.faults.failures
        only_its_check = job.once and attempt.part == "deploy" and rng.random() < 0.5
        attempt.has_worked = not has_failed or only_its_check
        if attempt.has_worked:
            self._take_effect(attempt)
        if attempt.part == "check" and not job.once:
            has_failed |= not self.passes(attempt.machine, attempt.work)
        if rng.random() < self.faults.reboots:
            attempt.outcome = Outcome("unknown", changed=True)
        elif has_failed:
            attempt.outcome = Outcome("failed", 1, "exit code 1", True, has_acted=only_its_check)
        else:
            if job.check and (service := self.service(attempt.machine, attempt.work)):
                service.is_new = False
            outputs = dict.fromkeys(job.outputs, str(attempt.version))
            attempt.outcome = Outcome("done", 0, "", attempt.part != "check", outputs)
        self._log(f"{attempt.work} {attempt.part} for {attempt.machine}: {attempt.outcome.status}")

    def _take_effect(self, attempt):
        services = self.hosts[attempt.machine].services
        if attempt.part == "undo":
            services.pop(attempt.work, None)
        elif attempt.part == "enable":
            services[attempt.work].is_drained = False
        elif attempt.part == "deploy":
            service, password = services[attempt.work], attempt.job.env.get("password")
            service.version, service.password = attempt.version, password and int(password)
            if attempt.version < 0 and self.locks_out:
                self.hosts[attempt.machine].locked_by = attempt.work
            self.founded.add(attempt.work)
            self.values[attempt.work] = attempt.version
            if self.leader is None and attempt.machine in self.electable:
                self.leader, self.elected_at = attempt.machine, self.now


def _script(job):
    """The work and the part that it names. The items of a loop differ only by an input."""
    work, part = (job.args.get("script") or job.check.script).split()
    return job.env.get("work", work), part
