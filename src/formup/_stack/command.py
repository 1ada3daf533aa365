"""One command on many nodes. It takes no lock, and leaves no trace in the state."""

import asyncio
import os
import time
from collections.abc import Callable

from msgspec import Struct

from formup._engine.output import MaskedLog
from formup._model.diagnostics import Diagnostic
from formup._model.errors import InputError, NodeError
from formup._model.events import Listener, Notice
from formup._model.logs import HEAD, TAIL, join_pieces
from formup._model.names import fold
from formup._model.work import Job, Node
from formup._stack import questions
from formup._stack.connections import connected
from formup._stack.stack import Stack
from formup._state.reading import load_snapshot
from formup._transport.runners import Runners

_PREFIX = "run-"
# What an interrupted command left on a node is removed by a later one, after this long.
_ABANDONED_SECONDS = 24 * 3600


class CommandResult(Struct, frozen=True):
    node: str
    status: str  # done, failed, unknown or unreachable
    exit_code: int | None
    output: str
    message: str


def run_command(
    stack: Stack,
    target: str,
    script: str,
    user: str | None,
    timeout: float | None,
    listener: Listener,
    on_result: Callable[[CommandResult], None],
) -> list[CommandResult]:
    members, selection = questions.select(stack, target)
    if selection.undecided:
        message = f"the target needs facts of {fold(selection.undecided)}"
        raise InputError(message, "gather them with 'formup nodes --refresh'")
    if not selection.certain:
        raise InputError(f"the target '{target}' selects no node", "'formup nodes' lists them all")
    stack.learn_given_secrets()
    try:
        stack.learn_secrets(load_snapshot(stack.database(), stack.name, stack.vault()))
    except InputError as error:
        message = f"stored secrets cannot be masked: {error}"
        stack.warn(Diagnostic(message, None, error.remedy, severity="warning"))
    machines = {name: record.machine for name, record in stack.views().entries("nodes").items()}

    async def run_on(transport: Runners, node: Node) -> CommandResult:
        pieces: list[tuple[int, int, bytes]] = []

        def keep(start: int, end: int, data: bytes) -> None:
            pieces[:] = [piece for piece in pieces if piece[0] < HEAD or piece[1] > end - TAIL]
            pieces.append((start, end, data))

        log = MaskedLog(stack.masker, (), keep)
        env = {"FORMUP_NODE": node.name, "FORMUP_ADDRESS": node.address}
        job = Job("script", {"script": script}, env, timeout=timeout, user=user)
        token = f"{_PREFIX}{int(time.time())}-{os.urandom(6).hex()}"
        try:
            machine = await transport.reach(node, [user] if user else ())
            if (known := machines.get(node.name)) and machine.replaces(known):
                listener(Notice(node.name, "this machine was rebuilt: run 'apply --refresh'"))
            outcome = await transport.run(node, machine, token, job, log, lambda: True)
        except NodeError as error:
            result = CommandResult(node.name, "unreachable", None, "", str(error))
        else:
            transport.release(node, token, job, secret=True)
            log.close()
            output = b"".join(join_pieces(pieces)).decode(errors="replace")
            status = "failed" if outcome.status == "void" else outcome.status
            result = CommandResult(node.name, status, outcome.exit_code, output, outcome.message)
        on_result(result)
        return result

    async def run_all() -> list[CommandResult]:
        async with connected(stack, listener, _is_abandoned) as transport:
            nodes = [member.node for name, member in members.items() if name in selection.certain]
            return await asyncio.gather(*(run_on(transport, node) for node in nodes))

    return asyncio.run(run_all())


def _is_abandoned(token: str) -> bool:
    started = token.removeprefix(_PREFIX).partition("-")[0][:12]
    is_ours = token.startswith(_PREFIX) and started.isdecimal()
    return is_ours and int(started) < time.time() - _ABANDONED_SECONDS
