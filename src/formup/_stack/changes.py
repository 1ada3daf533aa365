"""The commands that hold the stack's lock: apply, destroy, and gathering facts anew."""

import asyncio
import contextlib
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Iterator

from msgspec import Struct

from formup._engine.attempts import Attempts
from formup._engine.decide import Intent
from formup._engine.plan import Plan
from formup._engine.run import Run
from formup._engine.tally import Tally
from formup._model.blueprint import Blueprint
from formup._model.errors import InputError, StateError
from formup._model.events import Listener, Notice, RunFinished
from formup._model.records import NodeRecord
from formup._model.work import Node
from formup._stack.connections import connected
from formup._stack.planning import PlanReport
from formup._stack.stack import Stack
from formup._state.ledger import SqlLedger
from formup._state.vault import Vault


class Conduct(Struct, frozen=True, kw_only=True):
    """How a run is to go."""

    listener: Listener
    approve: Callable[[PlanReport], bool] = lambda _: True
    forced: frozenset[str] = frozenset()
    keep_going: bool = False
    refresh: bool = False
    wait: bool = False


def apply(stack: Stack, conduct: Conduct) -> RunFinished:
    if stack.has_mistakes():
        stack.check()
    return _change(stack, "apply", conduct)


def destroy(stack: Stack, conduct: Conduct) -> RunFinished:
    return _change(stack, "destroy", conduct)


def refresh(stack: Stack, nodes: list[Node], listener: Listener) -> bool:
    """Gather facts, and notice rebuilt machines. Return whether every node answered."""
    conduct = Conduct(listener=listener, keep_going=True)
    tally = Tally(listener, keep_going=True)
    with _ledger(stack, "nodes --refresh", conduct) as (ledger, _):
        plan = Plan(Blueprint(), Intent())

        async def work(attempts: Attempts) -> None:
            await Run(plan, lambda _: plan, lambda _: True, attempts, tally).refresh(nodes)

        asyncio.run(_drive(stack, ledger, tally, listener, work))
    if tally.interrupted:
        raise KeyboardInterrupt
    return tally.complete


@contextlib.contextmanager
def _ledger(stack: Stack, command: str, conduct: Conduct) -> Iterator[tuple[SqlLedger, Vault]]:
    def on_wait(message: str) -> None:
        conduct.listener(Notice(None, f"{message}; waiting"))

    stack.database()  # A state that cannot be used is refused before anything is put beside it.
    with stack.lock.held(command, on_wait if conduct.wait else None):
        database, vault = stack.database(create=True), stack.vault()
        yield SqlLedger(database, stack.name, stack.origin, vault), vault


def _change(stack: Stack, command: str, conduct: Conduct) -> RunFinished:
    began = time.monotonic()
    tally = Tally(conduct.listener, keep_going=conduct.keep_going)
    with _ledger(stack, command, conduct) as (ledger, vault):

        def replan(intent: Intent) -> Plan:
            return stack.make_plan(ledger.snapshot, vault, intent, destroy=command == "destroy")

        async def work(attempts: Attempts) -> None:
            run = Run(
                plan, replan, lambda plan: conduct.approve(stack.report(plan)), attempts, tally
            )
            await run.apply(refresh=conduct.refresh)

        def summary() -> RunFinished:
            return tally.summary(len(ledger.snapshot.open_attempts), time.monotonic() - began)

        if command == "destroy":
            _update_addresses(stack, ledger)
        plan = replan(Intent(conduct.forced))
        ledger.open_run(command)
        ledger.commit()
        try:
            asyncio.run(_drive(stack, ledger, tally, conduct.listener, work))
        except Exception:
            tally.failing = True
            with contextlib.suppress(StateError):
                ledger.close_run(summary())
            raise
        ledger.close_run(result := summary())
    conduct.listener(result)
    return result


def _update_addresses(stack: Stack, ledger: SqlLedger) -> None:
    """`destroy` needs only the state. But where the file says how to reach a node, that holds."""
    with contextlib.suppress(InputError):
        for name, member in stack.inventory().members.items():
            known = ledger.snapshot.nodes.get(name)
            if known and member.node.transport == "ssh" and member.node != Node(name, name):
                ledger.put_node(NodeRecord(member.node, known.machine))


async def _drive(
    stack: Stack,
    ledger: SqlLedger,
    tally: Tally,
    listener: Listener,
    work: Callable[[Attempts], Awaitable[None]],
) -> None:
    async with connected(stack, listener, ledger.was_collected) as transport:
        attempts = Attempts(ledger, transport, stack.masker, listener)
        task = asyncio.ensure_future(work(attempts))

        def interrupt(number: int) -> None:
            running = len(ledger.snapshot.open_attempts)
            if number == signal.SIGINT and running and not tally.interrupted:
                message = (
                    f"starting nothing new, and waiting for {running} running; Ctrl-C detaches"
                )
                listener(Notice(None, message))
            else:
                task.cancel()
            tally.interrupted = True

        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        await asyncio.wait([task])
        try:
            if not task.cancelled():
                task.result()
        finally:
            attempts.commits.now()
