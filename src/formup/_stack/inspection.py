"""The commands that connect without the stack's lock, and leave no trace in the state."""

import asyncio
import contextlib
from collections.abc import Callable

from msgspec import Struct

from formup._engine.dispatch.queries import ask, is_abandoned
from formup._engine.drift import Drift, find_drift
from formup._engine.identity.machines import Identity, Operator
from formup._engine.identity.status import rival
from formup._model.diagnostics import Diagnostic
from formup._model.errors import InputError, LockedError, NodeError
from formup._model.events import Listener, Notice
from formup._model.graph import UnitKey
from formup._model.logs import HEAD, TAIL, join_pieces
from formup._model.names import fold
from formup._model.ports import Transport
from formup._model.records import Snapshot
from formup._model.work import Job, Node
from formup._stack import queries
from formup._stack.connections import connected
from formup._stack.options import PlanScope
from formup._stack.selecting import limited
from formup._stack.workspace import Workspace
from formup._state.snapshot import load_snapshot


class CommandResult(Struct, frozen=True):
    node: str
    status: str  # done, failed, unknown or unreachable
    exit_code: int | None
    output: str
    message: str


def drift(stack: Workspace, limit: str | None, listener: Listener) -> Drift:
    if holder := stack.lock.holder():
        raise LockedError(
            f"stack '{stack.name}' is being changed: {holder}", "ask again afterwards"
        )
    ssh_config, ledger = (
        stack.ssh_config(),
        stack.dry_ledger(PlanScope(destroy=stack.has_mistakes())),
    )
    snapshot = ledger.snapshot
    if not snapshot.units:
        raise InputError(f"stack '{stack.name}' has nothing applied", "apply it first")
    stack.learn_secrets(snapshot)
    # What the file skips today is no longer kept as it was. A faulty file skips nothing.
    idle: frozenset[UnitKey] = frozenset()
    renamed: dict[str, Node] = {}
    with contextlib.suppress(InputError):
        blueprint = stack.make_plan(ledger, PlanScope()).blueprint
        idle = blueprint.graph.idle
        renamed = {name: blueprint.nodes[name] for name in snapshot.move.nodes.values()}
    covered = None if limit is None else limited(stack, limit, snapshot)

    def node_of(name: str) -> Node:
        """A node's old name may lead nowhere by now."""
        return renamed.get(name) or snapshot.node(name)

    def wanted(key: UnitKey) -> bool:
        return key not in idle and (covered is None or key[1] in covered)

    async def compare() -> Drift:
        async with connected(stack, ssh_config, listener, is_abandoned) as transport:
            identity = Identity(ledger, transport, listener, Operator())
            return await find_drift(snapshot, transport, identity, stack.masker, node_of, wanted)

    return asyncio.run(compare())


def run_command(
    stack: Workspace,
    target: str,
    job: Job,
    listener: Listener,
    on_result: Callable[[CommandResult], object],
) -> list[CommandResult]:
    members, selection = queries.select(stack, target)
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
    ssh_config, views = stack.ssh_config(), stack.views()
    known = Snapshot(id=views.state_id(), nodes=views.entries("nodes"))

    async def run_on(transport: Transport, node: Node) -> CommandResult:
        pieces: list[tuple[int, int, bytes]] = []

        def keep(start: int, end: int, data: bytes) -> None:
            pieces[:] = [piece for piece in pieces if piece[0] < HEAD or piece[1] > end - TAIL]
            pieces.append((start, end, data))

        try:
            contact, record = await transport.greet(node), known.nodes.get(node.name)
            if rival(node.name, contact, known):
                raise NodeError("another state has claimed its work directory; 'apply' tells more")
            if record and record.machine and contact.machine.replaces(record.machine):
                listener(Notice(node.name, "this machine was rebuilt: run 'apply --refresh'"))
            outcome, _ = await ask(transport, stack.masker, node, job, keep)
        except NodeError as error:
            result = CommandResult(node.name, "unreachable", None, "", str(error))
        else:
            output = b"".join(join_pieces(pieces)).decode(errors="replace")
            status = "failed" if outcome.status == "void" else outcome.status
            result = CommandResult(node.name, status, outcome.exit_code, output, outcome.message)
        on_result(result)
        return result

    async def run_all() -> list[CommandResult]:
        async with connected(stack, ssh_config, listener, is_abandoned) as transport:
            nodes = [member.node for name, member in members.items() if name in selection.certain]
            return await asyncio.gather(*(run_on(transport, node) for node in nodes))

    try:
        return asyncio.run(run_all())
    except KeyboardInterrupt:
        listener(Notice(None, "the command runs on wherever it has started"))
        raise
