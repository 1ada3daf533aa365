"""Runs a stack on stand-ins, with a state of their own."""

import contextlib
import hashlib
import os
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from formup._engine.abandon import abandon
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostic
from formup._model.errors import InputError, NodeError
from formup._model.events import FilesChanged
from formup._model.names import fold
from formup._stack.options import Options, Scope
from formup._stack.stack import Stack
from formup._standins import addresses
from formup._standins.machine import HOME
from formup._standins.stage import Stage
from formup._state.database import worded
from formup._state.ledger import SqlLedger
from formup._state.lock import StackLock


def options_for(real: Stack) -> Options:
    """Each stack of each state has one rehearsal, in a folder that only its user can enter."""
    options = real.options
    parent = next(filter(os.path.isdir, (options.env.get("XDG_RUNTIME_DIR", ""), "/tmp")))
    home = Path(parent, f"formup-rehearsals-{os.geteuid()}")
    with worded(home):
        home.mkdir(0o700, exist_ok=True)
        status = home.lstat()
    if (status.st_uid, status.st_mode) != (os.geteuid(), stat.S_IFDIR | 0o700):
        raise InputError(f"{home} is not yours alone", "remove it, or set XDG_RUNTIME_DIR")
    digest = hashlib.sha256(os.fsencode(f"{options.state_path} {real.name}")).hexdigest()
    return replace(
        options,
        name=real.name,
        state=home / digest[:16] / "state.db",
        env={name: text for name, text in options.env.items() if "FORMUP_KEY" not in name},
        is_rehearsal=True,
    )


@contextlib.contextmanager
def staged(
    stack: Stack, scope: Scope, *, keep: bool, online: bool
) -> Iterator[Callable[[], list[FilesChanged]]]:
    """Have the stand-ins up. What it gives tells which files they have changed since."""
    stage = stack.stage
    assert stage
    # No stack can have this name.
    with StackLock(stack.options.state_path, "(rehearsal)").held("rehearsal", lambda _: False):
        if not (was_up := stage.is_up()):
            _clear(stack)
        nodes = stack.current_plan(scope).blueprint.nodes
        if not was_up:
            stage.start()
        is_cast = False
        try:
            with stage.online() if online else contextlib.nullcontext():
                given = {name: node.address for name, node in nodes.items()}
                _warn_of_strays(stack, given, stage.cast(given))
                stage.hold(keep=keep)
                is_cast = True
                yield lambda: list(_changed(stack.name, stage))
        finally:
            if not (keep if is_cast else was_up):
                stage.end()
                _forget_nodes(stack)


def shell(stack: Stack, node: str, command: Sequence[str]) -> int:
    assert stack.stage
    try:
        words, env = stack.stage.entrance(node)
    except NodeError as error:
        raise InputError.of(error.diagnostics) from None
    script = 'cd "$1" 2> /dev/null || cd; shift; test $# = 0 || exec "$@"; '
    script += 'exec "$(command -v bash || command -v sh)"'
    argv = [*words, "sh", "-c", script, "sh", _work(stack.name, node), *command]
    with subprocess.Popen(argv, env=env) as process:
        while True:
            with contextlib.suppress(KeyboardInterrupt):  # It was meant for the shell.
                return process.wait()


def _work(stack: str, node: str) -> str:
    return f"{HOME}/.formup/stacks/{stack}/{node}/work"


def _changed(stack: str, stage: Stage) -> Iterator[FilesChanged]:
    """Paths in the work directory are relative, and the rest of formup's own are left out."""
    for node, changes in stage.changes().items():
        paths: dict[str, list[str]] = {"added": [], "changed": [], "removed": []}
        for path, how in changes.items():
            shown = path.removeprefix(f"{_work(stack, node)}/")
            if not (
                shown[0] == "/" and ("/.formup/" in shown or shown.startswith("/var/tmp/formup-"))
            ):
                paths[how].append(os.fsencode(shown).decode(errors="backslashreplace"))
        yield FilesChanged(node, **paths)


def _warn_of_strays(stack: Stack, given: dict[str, str], got: dict[str, list[str]]) -> None:
    strays = [
        name
        for name, address in given.items()
        if address == "localhost" or (addresses.is_ip(address) and address not in got[name])
    ]
    if strays:
        message = f"the stand-ins of {fold(strays)} are reached by name, and not at their addresses"
        remedy = "give each node an 'address' of its own"
        stack.warn(Diagnostic(message, None, remedy, severity="warning"))


def _clear(stack: Stack) -> None:
    stack.close()
    state = stack.options.state_path
    with worded(state):
        for path in (stack.options.key_path, *state.parent.glob(f"{state.name}-*"), state):
            path.unlink(missing_ok=True)


def _forget_nodes(stack: Stack) -> None:
    """Its history and logs stay until the next rehearsal."""
    ledger = SqlLedger(stack.database(create=True), stack.name, "", stack.vault())
    for name in list(ledger.snapshot.nodes):
        abandon(ledger, name)
    for key in list(ledger.snapshot.units):
        ledger.drop_unit(key)
    ledger.conclude(Blueprint(tasks=dict(ledger.snapshot.tasks)), {})
    ledger.commit()
