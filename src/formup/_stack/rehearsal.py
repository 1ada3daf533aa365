"""Runs a stack on stand-ins, with a state of their own."""

import contextlib
import hashlib
import os
import re
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from formup._engine.identity.abandon import abandon
from formup._engine.plan import Plan
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Command, Diagnostic
from formup._model.errors import InputError, LockedError, NodeError
from formup._model.events import FilesChanged
from formup._model.names import fold
from formup._model.work import Outcome
from formup._rehearsal import addresses
from formup._rehearsal.client import StandIns
from formup._rehearsal.stand_in import HOME
from formup._rehearsal.supervisor import MAX_STAND_INS
from formup._stack.options import OF_A_REHEARSAL, REHEARSALS, Options, PlanScope
from formup._stack.workspace import Workspace
from formup._state.access import put_setting
from formup._state.ledger import SqlLedger
from formup._state.sqlite import FileLock, as_state_error

_ADVICE = re.compile(r"\bformup (apply|destroy|forget|history|nodes|status)\b(?! --rehearse)")


def options_for(real: Workspace) -> Options:
    """Each stack of each state has one rehearsal, in a folder that only its user can enter."""
    options = real.options
    parent = next(filter(os.path.isdir, (options.env.get("XDG_RUNTIME_DIR", ""), "/tmp")))
    home = Path(parent, f"{REHEARSALS}{os.geteuid()}")
    with as_state_error(home):
        home.mkdir(0o700, exist_ok=True)
        status = home.lstat()
    if (status.st_uid, status.st_mode) != (os.geteuid(), stat.S_IFDIR | 0o700):
        raise InputError(f"{home} is not yours alone", "remove it, or set XDG_RUNTIME_DIR")
    digest = hashlib.sha256(os.fsencode(f"{options.state_path} {real.name}")).hexdigest()
    near = (options.state_path.parent if options.state else options.file.parent).resolve()
    return replace(
        options,
        name=real.name,
        state=home / digest[:16] / "state.db",
        env={name: text for name, text in options.env.items() if "FORMUP_KEY" not in name},
        state_url=None,
        is_rehearsal=True,
        real=replace(options, name=real.name),
        project=next(filter(os.path.isdir, (near, *near.parents))),
    )


def for_stand_ins(command: Command) -> Command:
    """Return an advised command as it is to be given in a rehearsal, never for the real nodes."""
    if not command.verb:  # It is the rehearsal's own command again.
        return command
    flags = ("--rehearse", "--keep") if command.verb in ("apply", "rollback") else ("--rehearse",)
    added = (flag for flag in flags if flag not in command.words)
    return replace(command, words=(*added, *command.words))


def reworded(remedy: str) -> str:
    """A command that is advised in a rehearsal must not be one for the real nodes."""
    return _ADVICE.sub(lambda m: f"{m[0]} --rehearse{' --keep' * (m[1] == 'apply')}", remedy)


@contextlib.contextmanager
def turn(stack: Workspace, keep_waiting: Callable[[str], bool]) -> Iterator[None]:
    """One rehearsal of a stack at a time, from before its state is cleared until it has ended."""
    with _lock(stack).held("a rehearsal", keep_waiting):
        stack.close()  # Another may have put a new state in its place.
        yield


def tidy(stack: Workspace) -> None:
    """A rehearsal that was killed has left a state that tells of stand-ins that are gone."""

    def is_stale() -> bool:
        return bool(stack.views().entries("nodes")) and not _stage(stack).is_up()

    if stack.options.state_path.exists() and not _lock(stack).holder() and is_stale():
        with contextlib.suppress(LockedError), turn(stack, lambda _: False):
            if is_stale():
                _forget_nodes(stack)


def require_kept(stack: Workspace, purpose: str) -> None:
    if not _stage(stack).is_up():
        raise InputError(
            f"stack '{stack.name}' has no stand-ins {purpose}: none are kept",
            "leave them up with 'formup apply --rehearse --keep'",
        )


@contextlib.contextmanager
def staged(
    stack: Workspace, scope: PlanScope, *, keep: bool, online: bool
) -> Iterator[Callable[[], list[FilesChanged]]]:
    """In its turn, have the stand-ins up. What it gives tells which files they have changed."""
    stage = _stage(stack)
    if not (was_up := stage.is_up()):
        _clear(stack)
    plan = stack.current_plan(scope)
    wanted = _wanted(plan, set(stage.made() if was_up else ()))
    if not was_up:
        stage.start()
    is_cast = False
    try:
        put_setting(stack.database(create=True), OF_A_REHEARSAL, "yes")
        given = {name: node.address for name, node in plan.blueprint.nodes.items()}
        # The way out opens only once the cast has fenced the real nodes off.
        _warn_of_strays(stack, given, stage.assign(given, wanted, online=online))
        with stage.online() if online else contextlib.nullcontext():
            stage.hold(kept_for=stack.options.project if keep else None)
            is_cast = True
            yield lambda: list(_changed(stack.name, stage))
    finally:
        if not (keep if is_cast else was_up):
            stage.end()
            _forget_nodes(stack)


def shell(stack: Workspace, node: str, command: Sequence[str]) -> int:
    require_kept(stack, "to enter")
    try:
        words, env = _stage(stack).entry_command(node)
    except NodeError as error:
        raise InputError.of(error.diagnostics) from None
    script = 'cd "$1" 2> /dev/null || cd; shift; test $# = 0 || exec "$@"; '
    script += 'exec "$(command -v bash || command -v sh)"'
    argv = [*words, "sh", "-c", script, "sh", _work(stack.name, node), *command]
    with subprocess.Popen(argv, env=env) as process:
        while process.returncode is None:
            with contextlib.suppress(KeyboardInterrupt):  # It was meant for the shell.
                process.wait()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _stage(stack: Workspace) -> StandIns:
    assert stack.stage
    return stack.stage


def _lock(stack: Workspace) -> FileLock:
    """Another than the stack's own, which the run takes."""
    return FileLock(stack.options.state_path.with_name("stage"), stack.name)


def _wanted(plan: Plan, kept: set[str]) -> list[str]:
    """Those that the plan needs and, where there is room, the idle ones inside its limit."""
    nodes = plan.blueprint.nodes
    needed = [name for name in nodes if name in plan.hosts or name in plan.facts_wanted]
    if (number := len(kept.union(needed))) > MAX_STAND_INS:
        message = f"a rehearsal has at most {MAX_STAND_INS} stand-ins, and this needs {number:,}"
        remedy = "choose some nodes with --limit"
        raise InputError(
            message, remedy + ", or end the kept ones with 'formup destroy'" * bool(kept)
        )
    ample = list(dict.fromkeys([*filter(plan.intent.covers, nodes), *needed]))
    return ample if len(kept.union(ample)) <= MAX_STAND_INS else needed


def _work(stack: str, node: str) -> str:
    return f"{HOME}/.formup/stacks/{stack}/{node}/work"


def _changed(stack: str, stage: StandIns) -> Iterator[FilesChanged]:
    """Paths in the work directory are relative, and the runners' own are left out."""
    home, name = r"(.*/\.formup|/var/tmp/formup-\d+)", re.escape(stack)
    of_runners = re.compile(rf"{home}/(cache|stacks/{name}(?!/[^/]+/work/))(/|$)")
    for node, changes in stage.changes().items():
        paths: dict[str, list[str]] = {"added": [], "changed": [], "removed": []}
        for path, how in changes.items():
            shown = path.removeprefix(f"{_work(stack, node)}/")
            if shown != path or not of_runners.match(path):
                paths[how].append(os.fsencode(shown).decode(errors="backslashreplace"))
        yield FilesChanged(node, **paths)


def _warn_of_strays(stack: Workspace, given: dict[str, str], got: dict[str, list[str]]) -> None:
    strays = [
        name
        for name, address in given.items()
        if address == "localhost" or (addresses.is_ip(address) and address not in got[name])
    ]
    if strays:
        message = f"the stand-ins of {fold(strays)} are reached by name, and not at their addresses"
        remedy = "give each node an 'address' of its own"
        stack.warn(Diagnostic(message, None, remedy, severity="warning"))


def _clear(stack: Workspace) -> None:
    stack.close()
    state = stack.options.state_path
    with as_state_error(state):
        for path in (stack.options.key_path, *state.parent.glob(f"{state.name}-*"), state):
            path.unlink(missing_ok=True)


def _forget_nodes(stack: Workspace) -> None:
    """Its history and logs stay until the next rehearsal."""
    ledger = SqlLedger(stack.database(create=True), stack.name, "", stack.vault())
    for attempt in list(ledger.snapshot.open_attempts.values()):
        ledger.finish(attempt, Outcome("unknown", message="it ended with its stand-in"))
    for name in list(ledger.snapshot.nodes):
        abandon(ledger, name)
    for key in list(ledger.snapshot.units):
        ledger.drop_unit(key)
    ledger.conclude(Blueprint(tasks=dict(ledger.snapshot.tasks)), {})
    ledger.commit()
