"""Carries attempts between the state and the nodes, in the order that makes them safe.

An attempt is one start of a unit. It starts at most once, and its result is the real one or is
called unknown, whatever becomes of the controller, the link or the node. The order is:

1. `start` commits the attempt to the state, with a fresh token, before its node hears of it.
2. `Transport.run` sends the token and the job. The node writes the token in its journal and runs
   the job in a detached process, which needs neither the link nor the controller.
3. `_carry` stores the result. Only once that is committed may the node drop its copy.

So at every moment the state or the node knows of the attempt, and usually both.

If the link is lost, the transport reconnects and sends the same request again. The node finds the
token in its journal, and follows the job or answers with its result in place of starting it. If
the link stays down, or the controller dies, the attempt stays open in the state. The next run's
`collect` sends the same request once more, marked collect-only. A node that has never seen the
token then records it as void, so that a request still stuck in a dead link cannot start it later.
A node whose journal has a start without an end, and no live process for it, answers "unknown".

The node's side is in `_runner/attempt.py` and `_runner/journal.py`.
"""

import asyncio
import functools
from collections.abc import Callable, Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from formup._engine import remedies
from formup._engine.dispatch.commits import Commits
from formup._engine.dispatch.masked_log import MaskedLog
from formup._engine.dispatch.queries import ask
from formup._engine.elsewhere.progress import after_visit
from formup._engine.identity.machines import Identity, Operator
from formup._engine.joint import coverage
from formup._engine.joint.remote import NodeCommands
from formup._engine.lapses import undo_members
from formup._engine.removal.replacements import successor
from formup._model.diagnostics import Command
from formup._model.errors import NodeError, SiteError
from formup._model.events import Listener, UnitFinished, UnitStarted
from formup._model.facts import OF_THE_NETWORK
from formup._model.graph import UnitKey
from formup._model.hosts import LOCALHOST, original_name
from formup._model.logs import HEAD
from formup._model.masking import MASK, Masker
from formup._model.names import fold
from formup._model.ports import Dispatch, Ledger, RemoteCommands, Transport
from formup._model.records import Attempt, Snapshot, Spec, UnitRecord, Waited
from formup._model.secrecy import secret
from formup._model.values import Value
from formup._model.work import IDLE, Action, Fingerprint, Job, Machine, Node, Outcome


class AttemptRequest(Struct, frozen=True):
    """A unit or a teardown that is to run."""

    key: UnitKey
    host: Node
    action: Action
    reason: str
    job: Job
    spec: Spec
    fingerprints: Collection[Fingerprint]
    scope: str = ""  # if the host is chosen as the primary of that
    remote: RemoteCommands | None = None  # for a joint job

    @property
    def has_work(self) -> bool:
        """Whether anything is sent to the host. If not, only the unit's record changes."""
        return not self.job.visit or self.job.visit.has_work


class Attempts:
    """Starts and collects attempts, and records what comes of them.

    It also holds what the rest of a run shares: the ledger, the transport, the masker and the
    listener.
    """

    def __init__(
        self,
        ledger: Ledger,
        transport: Transport,
        masker: Masker,
        listener: Listener,
        operator: Operator | None = None,
    ) -> None:
        self.ledger = ledger
        self.transport = transport
        self.masker = masker
        self.listener = listener
        self.identity = Identity(ledger, transport, listener, operator or Operator())
        self.commits = Commits(ledger)
        self.taps: list[Callable[[UnitKey, bytes], None]] = []  # they get all output, masked
        self._stored: set[str] = set()  # the digests of the fingerprints that this run has stored

    async def gather_facts(self, node: Node) -> None:
        """Ask a node for its facts, and store them. Raises NodeError."""
        self.ledger.put("facts", node.name, await self.transport.facts(node))

    async def add_facts(self, node: Node) -> None:
        """Gather the facts that the state lacks of a node. No unit runs for a newer value."""
        facts = await self.transport.facts(node) | self.ledger.snapshot.facts.get(node.name, {})
        self.ledger.put("facts", node.name, facts and dict.fromkeys(OF_THE_NETWORK) | facts)

    async def ask(self, node: Node, job: Job, remote: RemoteCommands | None = None) -> Outcome:
        """Run a job that only looks, without recording an attempt. Raises NodeError."""
        outcome, _ = await ask(self.transport, self.masker, node, job, remote=remote)
        return outcome

    def remote(self, node_of: Callable[[str], Node], without: Collection[str]) -> RemoteCommands:
        """Return the way to the nodes for the attempt of a joint unit."""
        return NodeCommands(self.transport, self.identity, node_of, without)

    async def start(
        self, request: AttemptRequest, waited: list[Waited], may_start: Callable[[], bool]
    ) -> UnitFinished | None:
        """Store a new attempt, run it, and return its result.

        Return None if it did not start after all. Raises NodeError if the host is not there before
        the attempt is stored; from then on, a lost host makes the result `detached`.
        """
        host, job, spec = request.host, request.job, request.spec
        journal = await self.identity.admit(host, job.user) if request.has_work else ""
        if not may_start():
            return None
        self.masker.add(spec.secrets)
        env = host.variables | job.env | host.host_variables | {"FORMUP_ACTION": request.action}
        job = replace(job, env=env, once=spec.once and request.action != "delete")
        if job.unless and (old := self.ledger.snapshot.units.get(request.key)):
            # An attempt whose result was lost may have made others than the one before it.
            job = replace(job, kept=() if old.status == "unknown" else tuple(old.outputs))
        if spec.shipment:
            self.identity.shipped.note(host.name, spec.shipment)
        shown = self.unstored(request.fingerprints)
        attempt = self.ledger.begin(
            request.key, host.name, journal, request.action, job, spec, shown, waited
        )
        if not request.has_work:
            outcome = _with_debts(attempt, Outcome("done"))
            self._record(attempt, outcome)
            self.commits.lazily()
            return UnitFinished(*request.key, "done", message=outcome.message)
        await self.commits.soon()  # From here on, any later run knows of the attempt.
        self.listener(UnitStarted(*request.key, request.action, request.reason, _at(attempt)))
        return await self._carry(attempt, host, job, may_start, request.remote)

    def unstored(self, fingerprints: Iterable[Fingerprint]) -> list[Fingerprint]:
        """Return those of the fingerprints that this run has yet to store, masked."""
        new = [each for each in fingerprints if each.digest not in self._stored]
        self._stored.update(each.digest for each in new)
        return [Fingerprint(each.digest, self.masker.text(each.shown)) for each in new]

    async def collect(
        self, attempt: Attempt, host: Node, remote: RemoteCommands | None = None
    ) -> UnitFinished | None:
        """Wait for an open attempt of an earlier run, which this can never start.

        Return its result, or None if there is none to report: it never started, its host has no
        journal, or it is told of here, since another command is to deal with it.
        """
        self.masker.add(attempt.spec.secrets)
        if not host.kind.has_journal:
            # It has ended with its controller. Such a unit is safe to repeat.
            self._record(attempt, Outcome("unknown", message="it was cut short", changed=True))
            return None
        reason = "started by an earlier run"
        self.listener(UnitStarted(*attempt.key, attempt.action, reason, _at(attempt)))
        if not host.kind.is_verified:
            return await self._carry(attempt, host, attempt.job, lambda: False, remote)
        # Another login user would have another journal.
        known = self.ledger.snapshot.nodes[host.name]
        host = replace(host, ssh=replace(host.ssh, user=known.node.ssh.user))
        # A node that is restarting is waited for only by the attempt itself.
        if known.machine and host.transport == "ssh" and not attempt.job.outlives_boot:
            try:
                contact = await self.identity.greet(host)
                _refuse_another_login(contact.machine, known.machine)
                # Collecting writes to the journal, which would hide that it has been put back.
                if self.identity.status_of(host.name, contact) == "own":
                    await self.identity.record_losses(host, contact)
            except NodeError as error:
                return self._detached(attempt, error)
        result = await self._carry(attempt, host, attempt.job, may_start=lambda: False)
        is_own = self.ledger.snapshot.is_own(attempt.task, attempt.number)
        if result is None or is_own or result.status == "detached":
            return result
        self.listener(_of_another_command(result, self.ledger.snapshot))
        return None

    async def _carry(
        self,
        attempt: Attempt,
        host: Node,
        job: Job,
        may_start: Callable[[], bool],
        remote: RemoteCommands | None = None,
    ) -> UnitFinished | None:
        """Follow a stored attempt to its end, record the outcome, and have the node drop it.

        Lost links never show here, since `Transport.run` outlasts them. It raises NodeError only
        when it has given the node up, and then the attempt stays open.
        """
        loop = asyncio.get_running_loop()
        began = loop.time()
        keep = functools.partial(self._keep_log, attempt)
        log = MaskedLog(self.masker, attempt.spec.secret_outputs, keep)
        try:
            dispatch = Dispatch(attempt.journal, attempt.token, job, log, may_start, remote)
            outcome = await self.transport.run(host, dispatch)
        except NodeError as error:
            return self._detached(attempt, error)
        log.learn(outcome.outputs)
        tail = log.close()
        outcome = replace(outcome, message=self.masker.text(outcome.message))
        known = {*outcome.outputs, *(job.kept if outcome.is_skipped else ())}
        if outcome.status == "done" and not known.issuperset(job.outputs):
            outcome = replace(outcome, status="failed", message="the node left out an output")
        outcome = _with_debts(attempt, outcome)
        self._record(attempt, outcome)
        # Until the result is committed, the node has the only copy that would survive a crash.
        secret_seen = self.masker.knows_any
        self.commits.lazily(
            lambda: self.transport.release(host, attempt.token, job, secret=secret_seen)
        )
        if outcome.status == "void" and not outcome.message:
            return None
        remedy, commands = _remedy(attempt, outcome)
        return UnitFinished(
            *attempt.key,
            status="failed" if outcome.status == "void" else outcome.status,
            changed=outcome.changed,
            exit_code=outcome.exit_code,
            seconds=round(loop.time() - began, 3),
            message=outcome.message,
            remedy=remedy,
            commands=commands,
            output="" if outcome.status == "done" else tail,
            not_rehearsed=self.masker.text(outcome.not_rehearsed),
            at=_at(attempt),
            has_more=outcome.status == "done" and bool(job.visit and not job.visit.is_last),
        )

    def _detached(self, attempt: Attempt, error: NodeError) -> UnitFinished:
        """Return the result for an attempt that is out of sight, and may still be running."""
        commands = error.commands
        if not isinstance(error, SiteError) and attempt.host != LOCALHOST:
            stuck = {attempt.host, original_name(attempt.node) if _at(attempt) else attempt.host}
            commands += (remedies.go_without(stuck), *remedies.forget([attempt.host]))
        message, remedy = self.masker.text(str(error)), "the next apply collects it"
        return UnitFinished(
            *attempt.key,
            "detached",
            message=message,
            remedy=remedy,
            commands=commands,
            at=_at(attempt),
        )

    def _keep_log(self, attempt: Attempt, start: int, end: int, data: bytes) -> None:
        """Store a masked piece of an attempt's output, and hand it to the taps."""
        # While the state cannot be written, a flood of output must not pile up in memory.
        if not self.commits.error or start < HEAD:
            self.ledger.log(attempt, start, end, data)
        self.commits.lazily()
        for tap in self.taps:
            tap(attempt.key, data)

    def _record(self, attempt: Attempt, outcome: Outcome) -> None:
        """Close an attempt in the ledger, and bring its unit's record up to date."""
        self.ledger.finish(attempt, outcome)
        if outcome.status == "void":
            return
        if outcome.machine_id is not None:
            self.identity.renewed(attempt.host, outcome.machine_id)
        self.ledger.put("unproven", attempt.task, None)
        if attempt.action == "delete":
            undo_members(self.ledger, attempt.key)
        visit = attempt.job.visit
        is_whole = not visit or (visit.is_last and not visit.owed)
        if outcome.status == "done" and attempt.action == "delete" and is_whole:
            self.ledger.drop_unit(attempt.key)
            return
        old = self.ledger.snapshot.home_of(attempt.task, attempt.number).get(attempt.key)
        record = attempt.record(old, outcome.status, changed=outcome.changed)
        if outcome.status == "done" or outcome.has_acted:
            record = replace(record, succeeded=attempt.number)
        record = replace(record, outputs=self._outputs(attempt, outcome, record))
        record = coverage.after_attempt(record, old, attempt, outcome)
        self.ledger.put_unit(after_visit(record, old, attempt, outcome))

    def _outputs(self, attempt: Attempt, outcome: Outcome, old: UnitRecord) -> dict[str, Value]:
        """Return the outputs that a unit has after an attempt."""
        job, has_succeeded = attempt.job, outcome.status == "done" or outcome.has_acted
        # An action that has run may be skipped from now on, and so may never report again.
        if attempt.action == "delete" or not (has_succeeded or (job.unless and outcome.changed)):
            return old.outputs
        texts = {name: outcome.outputs[name] for name in job.outputs if name in outcome.outputs}
        earlier = {name: old.outputs[name] for name in job.outputs if name in old.outputs}
        if job.hook == IDLE and attempt.spec.once:
            earlier = old.outputs  # A job that only checks adds to what the script has reported.
        elif has_succeeded and not outcome.is_skipped:
            earlier = {}
        return earlier | self.classify(texts, attempt.spec)

    def classify(self, outputs: dict[str, str], spec: Spec) -> dict[str, Value]:
        """Return outputs as values. One is secret if it is declared so, or holds a known secret."""
        values = {}
        for name, text in outputs.items():
            if name in spec.secret_outputs:
                values[name] = secret(text)
            elif (shown := self.masker.text(text)) != text:
                values[name] = Value(text, shown or MASK, self.masker.found_in(text) | {text})
            else:
                values[name] = Value.public(text)
        return values


def _at(attempt: Attempt) -> str:
    """Return the host of an attempt that runs by `at`, and nothing for any other."""
    return attempt.host if attempt.job.visit else ""


def _with_debts(attempt: Attempt, outcome: Outcome) -> Outcome:
    """Return an outcome whose message names the hosts that the unit has gone without."""
    owed = list(attempt.job.visit.owed if attempt.job.visit else ())
    if attempt.spec.joint:
        owed = [node for node in attempt.spec.joint.changed if node not in attempt.job.nodes]
    if not (outcome.status == "done" and owed):
        return outcome
    remarks = [outcome.message, f"still owed on {fold(owed)}"]
    return replace(outcome, message="; ".join(filter(None, remarks)))


def _remedy(attempt: Attempt, outcome: Outcome) -> tuple[str, tuple[Command, ...]]:
    """Return the remedy and its commands, if the next apply would not simply run the unit again."""
    if user := outcome.must_linger:
        words = ("--sudo", original_name(attempt.host), "--", "loginctl", "enable-linger", user)
        remedy = f"have root let {user} linger, or add that user to logind's KillExcludeUsers"
        return remedy, (Command(f"to let {user} linger, if that user may sudo", words, "run"),)
    if outcome.has_acted and attempt.job.check:
        again = Command("to run the script again", ("--force", attempt.task))
        return "its script has succeeded, so the next apply repeats only the check", (again,)
    if outcome.has_acted or (outcome.status == "unknown" and not attempt.spec.idempotent):
        look = f"look at {attempt.host}" if _at(attempt) else remedies.LOOK_AT_THE_NODE
        look = f"look at its log, and at {fold(attempt.job.nodes)}" if attempt.job.nodes else look
        return look, remedies.settle(attempt.key, attempt.spec)
    if outcome.status == "failed" and (live := successor(attempt.key)):
        return f"mend it, or give it up by applying {live[0]} once without the action delete", ()
    return "", ()


def _of_another_command(result: UnitFinished, snapshot: Snapshot) -> UnitFinished:
    """Return a result that is no part of this run, with the way on for whoever has started it."""
    if result.status == "done":
        return result
    if not snapshot.is_called(result.task):
        way_on = Command("to go on with that apply", verb="apply")
    else:
        way_on = remedies.resume(result.task, "to go on with that call")
    return replace(result, remedy="an earlier command has started it", commands=(way_on,))


def _refuse_another_login(found: Machine, known: Machine) -> None:
    """Raise NodeError if this login leads to another home, and so to another journal.

    A colleague's SSH configuration may name another user. The result is not lost for that.
    """
    if found.home != known.home and not found.replaces(known):
        raise NodeError(
            f"its result is under {known.home}, and you log in to {found.home}: log in as that user"
        )
