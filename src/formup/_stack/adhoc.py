"""`formup run`: one command on many nodes, without the lock and without a trace in the state."""

import asyncio
import os
import shlex
from collections.abc import Callable, Sequence

from msgspec import Struct

from formup._engine.dispatch.queries import ask, is_abandoned
from formup._engine.identity.status import rival
from formup._model.diagnostics import Command
from formup._model.errors import InputError, NodeError
from formup._model.events import Listener, Notice
from formup._model.logs import HEAD, TAIL, join_pieces
from formup._model.ports import Transport
from formup._model.records import Snapshot
from formup._model.values import is_unicode
from formup._model.work import Job, Node
from formup._process import loops
from formup._stack.arguments import seconds
from formup._stack.executors.table import connected
from formup._stack.project import Project
from formup._stack.selection import require_certain, select_listed
from formup._state.snapshot import load_snapshot


class CommandResult(Struct, frozen=True):
    """What came of an ad hoc command on one node."""

    node: str
    status: str  # done, failed, unknown or unreachable
    exit_code: int | None
    output: str
    message: str


def job_for(command: str | Sequence[str], *, sudo: bool, timeout: float | None) -> Job:
    """Return the job for a shell script, or for a program with its arguments."""
    script = command if isinstance(command, str) else shlex.join(map(os.fspath, command))
    if not is_unicode(script):
        raise InputError("the command is not UTF-8", "write such bytes as escapes for printf")
    timeout = None if timeout is None else seconds("timeout", timeout)
    return Job("script", {"script": script}, timeout=timeout, user="root" if sudo else None)


def run_command(
    project: Project,
    target: str,
    job: Job,
    listener: Listener,
    on_result: Callable[[CommandResult], object],
) -> list[CommandResult]:
    """Run a job on the nodes of a target, all at once. `on_result` hears of each as it ends."""
    workspace = project.workspace
    members, selection = select_listed(project, target)
    require_certain(selection, "the target", target)
    project.mask_given_secrets()
    try:
        snapshot = load_snapshot(workspace.database(), workspace.name, workspace.vault())
        workspace.masker.add(snapshot.secrets())
    except InputError as error:
        workspace.warn(f"stored secrets cannot be masked: {error}", error.remedy, *error.commands)
    ssh_config, views = project.ssh_config(), workspace.views()
    known = Snapshot(id=views.state_id(), nodes=views.entries("nodes"))

    async def run_on(transport: Transport, node: Node) -> CommandResult:
        pieces: list[tuple[int, int, bytes]] = []

        def keep(start: int, end: int, data: bytes) -> None:
            pieces[:] = [piece for piece in pieces if piece[0] < HEAD or piece[1] > end - TAIL]
            pieces.append((start, end, data))

        try:
            contact, record = await transport.greet(node), known.nodes.get(node.name)
            if rival(node.name, contact, known):
                raise NodeError("another state has claimed its work directory")
            if record and record.machine and contact.machine.replaces(record.machine):
                refresh = Command("to set it up again", ("--refresh",), "apply")
                listener(Notice(node.name, "this machine was rebuilt", (refresh,)))
            outcome, _ = await ask(transport, workspace.masker, node, job, keep)
        except NodeError as error:
            result = CommandResult(node.name, "unreachable", None, "", str(error))
        else:
            output = b"".join(join_pieces(pieces)).decode(errors="replace")
            status = "failed" if outcome.status == "void" else outcome.status
            result = CommandResult(node.name, status, outcome.exit_code, output, outcome.message)
        on_result(result)
        return result

    async def run_all() -> list[CommandResult]:
        async with connected(project, ssh_config, listener, is_abandoned) as transport:
            nodes = [member.node for name, member in members.items() if name in selection.certain]
            return await asyncio.gather(*(run_on(transport, node) for node in nodes))

    try:
        return loops.run(run_all())
    except KeyboardInterrupt:
        listener(Notice(None, "the command runs on wherever it has started"))
        raise
