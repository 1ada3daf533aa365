"""Carries attempts between the state and the nodes, in the order that makes them safe.

An attempt is stored before its node hears of it, and released there only after its result is
stored. Wherever the controller dies, one of the two still knows.
"""

import asyncio
import functools
import shlex
from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from formup._engine.decide import settling
from formup._engine.dispatch.commits import Commits
from formup._engine.dispatch.masked_log import MaskedLog
from formup._engine.identity.machines import Identity, Operator
from formup._engine.lapses import undo_members
from formup._engine.removal.replacements import retire
from formup._model.errors import NodeError, SiteError
from formup._model.events import Listener, UnitFinished, UnitStarted
from formup._model.graph import UnitKey
from formup._model.logs import HEAD
from formup._model.masking import MASK, Masker
from formup._model.ports import Ledger, Transport
from formup._model.records import Attempt, Spec, Waited
from formup._model.secrecy import secret
from formup._model.values import Value
from formup._model.work import Action, Fingerprint, Job, Machine, Node, Outcome


class AttemptRequest(Struct, frozen=True):
    """A unit or a teardown that is to run."""

    key: UnitKey
    host: Node
    action: Action
    reason: str
    job: Job
    spec: Spec
    parts: list[Fingerprint]


class Attempts:
    def __init__(
        self,
        ledger: Ledger,
        transport: Transport,
        masker: Masker,
        listener: Listener,
        caller: Operator | None = None,
    ) -> None:
        self.ledger = ledger
        self.transport = transport
        self.masker = masker
        self.listener = listener
        self.identity = Identity(ledger, transport, listener, caller or Operator())
        self.commits = Commits(ledger)
        self.taps: list[Callable[[UnitKey, bytes], None]] = []  # they get all output, masked
        self._stored: set[str] = set()  # the digests of parts

    async def gather_facts(self, node: Node) -> None:
        self.ledger.put("facts", node.name, await self.transport.facts(node))

    async def start(
        self, order: AttemptRequest, waited: list[Waited], may_start: Callable[[], bool]
    ) -> UnitFinished | None:
        """Return None if it did not start after all. Raises NodeError if the host is not there."""
        host, job, spec = order.host, order.job, order.spec
        journal = await self.identity.admit(host, job.user)
        if not may_start():
            return None
        self.masker.add(spec.secrets)
        env = host.variables | job.env | {"FORMUP_ACTION": order.action}
        job = replace(job, env=env, once=spec.once and order.action != "delete")
        shown = self.unstored(order.parts)
        attempt = self.ledger.begin(
            order.key, host.name, journal, order.action, job, spec, shown, waited
        )
        await self.commits.soon()
        self.listener(UnitStarted(*order.key, order.action, order.reason))
        return await self._carry(attempt, host, job, may_start)

    def unstored(self, parts: Iterable[Fingerprint]) -> list[Fingerprint]:
        """Return those that this run has yet to store, masked."""
        new = [part for part in parts if part.digest not in self._stored]
        self._stored.update(part.digest for part in new)
        return [Fingerprint(part.digest, self.masker.text(part.shown)) for part in new]

    async def collect(self, attempt: Attempt, host: Node) -> UnitFinished | None:
        """Wait for an attempt of an earlier run. Return None if it never started."""
        self.masker.add(attempt.spec.secrets)
        if not host.kind.has_journal:
            # It has ended with its controller, and the provider finds what it has left.
            self._record(attempt, Outcome("unknown", message="it was cut short", changed=True))
            return None
        self.listener(UnitStarted(*attempt.key, attempt.action, "started by an earlier run"))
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
                    await self.identity.audit(host, contact)
            except NodeError as error:
                return self._detached(attempt, error)
        return await self._carry(attempt, host, attempt.job, lambda: False)

    async def _carry(
        self, attempt: Attempt, host: Node, job: Job, may_start: Callable[[], bool]
    ) -> UnitFinished | None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        keep = functools.partial(self._keep_log, attempt)
        log = MaskedLog(self.masker, attempt.spec.secret_outputs, keep)
        try:
            outcome = await self.transport.run(
                host, attempt.journal, attempt.token, job, log, may_start
            )
        except NodeError as error:
            return self._detached(attempt, error)
        log.learn(outcome.outputs)
        tail = log.close()
        outcome = replace(outcome, message=self.masker.text(outcome.message))
        if outcome.status == "done" and not set(job.outputs) <= set(outcome.outputs):
            outcome = replace(outcome, status="failed", message="the node left out an output")
        self._record(attempt, outcome)
        secret_seen = self.masker.knows_any
        self.commits.lazily(
            lambda: self.transport.release(host, attempt.token, job, secret=secret_seen)
        )
        if outcome.status == "void" and not outcome.message:
            return None
        return UnitFinished(
            *attempt.key,
            status="failed" if outcome.status == "void" else outcome.status,
            changed=outcome.changed,
            exit_code=outcome.exit_code,
            seconds=round(loop.time() - began, 3),
            message=outcome.message,
            remedy=_remedy(attempt, outcome),
            output="" if outcome.status == "done" else tail,
        )

    def _detached(self, attempt: Attempt, error: NodeError) -> UnitFinished:
        remedy = "the next apply collects it"
        if not isinstance(error, SiteError):
            remedy += f"; to go on meanwhile, add --without {attempt.host}"
            remedy += f"; if the node is dead: formup forget {attempt.host}"
        message = self.masker.text(str(error))
        return UnitFinished(*attempt.key, "detached", message=message, remedy=remedy)

    def _keep_log(self, attempt: Attempt, start: int, end: int, data: bytes) -> None:
        # While the state cannot be written, a flood of output must not pile up in memory.
        if not self.commits.error or start < HEAD:
            self.ledger.log(attempt, start, end, data)
        self.commits.lazily()
        for tap in self.taps:
            tap(attempt.key, data)

    def _record(self, attempt: Attempt, outcome: Outcome) -> None:
        self.ledger.finish(attempt, outcome)
        if outcome.status == "void":
            return
        if outcome.machine_id is not None:
            self.identity.renewed(attempt.host, outcome.machine_id)
        self.ledger.put("unproven", attempt.task, None)
        if attempt.action == "delete":
            undo_members(self.ledger, attempt.key)
        if outcome.status == "done" and attempt.action == "delete":
            self.ledger.drop_unit(attempt.key)
            return
        retire(self.ledger, attempt)
        old = self.ledger.snapshot.units.get(attempt.key)
        record = attempt.record(old, outcome.status, changed=outcome.changed)
        if outcome.status == "done" or outcome.has_acted:
            texts = {n: outcome.outputs[n] for n in attempt.job.outputs if n in outcome.outputs}
            # A job that only checks adds to what the script has reported.
            earlier = record.outputs if attempt.job.hook == "idle" and attempt.spec.once else {}
            outputs = earlier | self.classify(texts, attempt.spec)
            record = replace(record, outputs=outputs, succeeded=attempt.number)
        self.ledger.put_unit(record)

    def classify(self, outputs: dict[str, str], spec: Spec) -> dict[str, Value]:
        """An output is secret if it is declared so, or if it holds a known secret."""
        values = {}
        for name, text in outputs.items():
            if name in spec.secret_outputs:
                values[name] = secret(text)
            elif (shown := self.masker.text(text)) != text:
                values[name] = Value(text, shown or MASK, self.masker.found_in(text) | {text})
            else:
                values[name] = Value.public(text)
        return values


def _remedy(attempt: Attempt, outcome: Outcome) -> str:
    if outcome.has_acted and attempt.job.check:
        return (
            "its script has succeeded, so the next apply repeats only the check;"
            f" to run the script again: add --force {shlex.quote(attempt.task)}"
        )
    is_held = outcome.has_acted or (outcome.status == "unknown" and not attempt.spec.idempotent)
    return settling(attempt.key, attempt.spec) if is_held else ""


def _refuse_another_login(found: Machine, known: Machine) -> None:
    """A colleague's SSH configuration may name another user. The result is not lost for that."""
    if found.home != known.home and not found.replaces(known):
        raise NodeError(
            f"its result is under {known.home}, and you log in to {found.home}: log in as that user"
        )
