"""Asks the members of a quorum how they are, and remembers how they were earlier in the run."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from formup._engine.concurrency import together
from formup._engine.dispatch.attempts import Attempts
from formup._engine.dispatch.queries import PATIENCE, impatient, verdict
from formup._engine.elsewhere.hosts import on_behalf_of
from formup._engine.rollout.quorum import Condition
from formup._model.errors import NodeError, NoSuchUser
from formup._model.events import Notice
from formup._model.graph import UnitKey
from formup._model.hosts import is_departed
from formup._model.records import health_key
from formup._model.work import IDLE, Job, Node


class Health:
    """Turns each member's answer into a `Condition`, by how the member was before the run.

    A member is the unit of a quorum's task on one node.
    """

    def __init__(
        self, attempts: Attempts, node: Callable[[str], Node], silent: Mapping[str, NodeError]
    ) -> None:
        """The `silent` nodes have been dialled in vain, and are not waited for again."""
        self.is_repairing = False
        self.unreachable: dict[str, NodeError] = {}
        self._attempts = attempts
        self._snapshot = attempts.ledger.snapshot
        self._node = node
        self._silent = silent
        self._asked: set[UnitKey] = set()
        self._may_serve: set[UnitKey] = set()  # in this run, they have not only failed
        self._told: set[UnitKey] = set()

    def has_asked(self, key: UnitKey) -> bool:
        """Return whether a member has been asked in this run."""
        return key in self._asked

    async def condition(
        self, key: UnitKey, audit: Job | None, hosts: Mapping[str, str] | None
    ) -> Condition:
        """Run the check of `audit` on a member, and return its condition.

        One that has no check, or was given up, has nothing to lose. The first answer of each member
        must come before the run has changed anything. If other `hosts` do the member's work, the
        check has to pass on all of them.
        """
        is_first, is_new = key not in self._asked, self._has_never_passed(key)
        self._asked.add(key)
        passes: bool | None = False
        if audit and audit.check and not is_departed(key[1]):
            job = impatient(replace(audit, hook=IDLE, args={}, unless=""))
            if is_first and is_new and job.check:
                # On a bare machine it cannot pass, and the first run should not wait for that.
                check = replace(job.check, patience=job.check.interval / 2, try_timeout=PATIENCE)
                job = replace(job, check=check)
            if hosts is None:
                passes = await self._passes(key, key[1], job, is_new)
            else:
                jobs = {n: on_behalf_of(self._node(key[1]), job, user) for n, user in hosts.items()}
                answers = await together(self._passes(key, n, jobs[n], is_new) for n in jobs)
                passes = all(answers) if answers and None not in answers else None
        if passes or (passes is None and is_first):
            self._may_serve.add(key)
        if passes and is_new:
            self._attempts.ledger.put("healthy", health_key(key), True)
        if passes is not False:
            return "healthy" if passes else "unknown"
        if key in self._may_serve:
            return "broken"
        return "cold" if is_new or self.is_repairing or is_departed(key[1]) else "down"

    def has_passed(self, key: UnitKey) -> None:
        """Note that a member's own unit has run, and so that its check has passed."""
        self._may_serve.add(key)

    def _has_never_passed(self, key: UnitKey) -> bool:
        if self._snapshot.call:
            return False  # A procedure's units are all new, and the cluster that it meets is not.
        record = self._snapshot.units.get(key)
        return not (record and record.succeeded) and health_key(key) not in self._snapshot.healthy

    async def _passes(self, key: UnitKey, name: str, job: Job, is_new: bool) -> bool | None:
        """Return whether a member's check passes on a host, or None if that cannot be told."""
        attempts = self._attempts
        try:
            if error := self.unreachable.get(name) or self._silent.get(name):
                raise error
            outcome = await attempts.ask(self._node(name), job)
        except NodeError as error:
            if isinstance(error, NoSuchUser) and is_new:
                return False
            self.unreachable[name], problem = error, str(error)
        else:
            passes, problem = verdict(outcome), outcome.message
            has_run_out = outcome.status == "failed" and outcome.exit_code is None
            # A check that waits for a service which has never run is an ordinary first run.
            if passes is not None or (has_run_out and is_new):
                return bool(passes)
            if has_run_out:
                problem += "; if it hangs where a member is down, give it a 'try_timeout'"
        if key not in self._told:
            self._told.add(key)
            whom = "it" if name == key[1] else key[1]
            attempts.listener(Notice(name, f"cannot be asked whether {whom} is healthy: {problem}"))
        return None


def as_applied(stored: Job | None, current: Job | None) -> Job | None:
    """Return the check of what runs on a member now, with the file's time limits for it."""
    if not (stored and stored.check):
        return current
    if not (current and current.check):
        return stored
    limits = {"timeout": current.check.timeout, "try_timeout": current.check.try_timeout}
    return replace(stored, check=replace(stored.check, **limits))
