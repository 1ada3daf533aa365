"""Runs scripts that only look: they are not recorded, and it does no harm to lose one."""

import os
import time
from collections.abc import Callable

from msgspec.structs import replace

from formup._engine.dispatch.masked_log import MaskedLog
from formup._model.masking import Masker
from formup._model.ports import QUERY_PREFIX, Dispatch, RemoteCommands, Transport
from formup._model.work import Job, Node, Outcome

# What an interrupted one left on a node is removed by a later connection, after this long.
_ABANDONED_SECONDS = 24 * 3600
# A healthy member may fail its check for a moment, say during an election.
PATIENCE = 3.0
# What a shell reports for a program that a signal has ended, such as 141 for a broken pipe.
_OF_SIGNALS = range(129, 160)


async def ask(
    transport: Transport,
    masker: Masker,
    node: Node,
    job: Job,
    keep: Callable[[int, int, bytes], None] = lambda *_: None,
    remote: RemoteCommands | None = None,
) -> tuple[Outcome, str]:
    """Run a job that only looks. Return its outcome and its last lines. Raises NodeError."""
    journal = (await transport.greet(node, job.user)).machine.token
    token = f"{QUERY_PREFIX}{int(time.time())}-{os.urandom(6).hex()}"
    job, log = (
        replace(job, env=node.variables | job.env | node.host_variables),
        MaskedLog(masker, (), keep),
    )
    outcome = await transport.run(node, Dispatch(journal, token, job, log, lambda: True, remote))
    transport.release(node, token, job, secret=masker.knows_any)
    return replace(outcome, message=masker.text(outcome.message)), log.close()


def impatient(audit: Job) -> Job:
    """Return an audit that asks how things are, and does not wait for them to get better."""
    return replace(audit, check=audit.check and replace(audit.check, patience=PATIENCE, stable=0))


def verdict(outcome: Outcome) -> bool | None:
    """Return a script's yes or no, or None if it was lost, ran out of time or was killed."""
    if outcome.status == "done":
        return True
    has_ended = outcome.exit_code is not None and outcome.exit_code not in _OF_SIGNALS
    return False if outcome.status == "failed" and has_ended else None


def is_abandoned(token: str) -> bool:
    """Return whether a token in a node's journal is a query's, and old enough to be removed."""
    started = token.removeprefix(QUERY_PREFIX).partition("-")[0][:12]
    is_ours = token.startswith(QUERY_PREFIX) and started.isdecimal()
    return is_ours and int(started) < time.time() - _ABANDONED_SECONDS
