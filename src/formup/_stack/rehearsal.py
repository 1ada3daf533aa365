"""Runs a stack on stand-ins, with a state of their own."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar, cast

from msgspec.structs import replace

from formup._engine.identity.abandon import abandon
from formup._engine.plan import Plan
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Command, Diagnostic
from formup._model.errors import InputError, LockedError, NodeError
from formup._model.events import FilesChanged, NodeFailed, Notice, Stopped, UnitFinished
from formup._model.hosts import LOCALHOST
from formup._model.names import fold
from formup._model.work import Outcome
from formup._process.children import Child
from formup._rehearsal import addresses
from formup._rehearsal.client import StandIns
from formup._rehearsal.stand_in import HOME
from formup._rehearsal.supervisor import MAX_STAND_INS
from formup._stack import current, planner
from formup._stack.callbacks import Callbacks
from formup._stack.offline import with_way_out
from formup._stack.options import OF_A_REHEARSAL, REHEARSALS, Options, StandInOptions
from formup._stack.packages import package_tasks
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._stack.stand_in_images import ImageChoice
from formup._stack.venue import Venue
from formup._stack.workspace import Workspace
from formup._state.access import put_setting
from formup._state.ledger import SqlLedger
from formup._state.sqlite import FileLock, as_state_error

_T = TypeVar("_T")
_KEEP_THEM = Command("to leave them up", verb="apply")
_PURPOSES = {
    "destroy": "to destroy",
    "rollback": "to roll back",
    "forget": "to forget",
    "rotate": "to rotate it for",
}
_OF_A_BOOT = re.compile(
    r"/(var/log/(journal|private|README|[bw]tmp|wtmp\.db|lastlog)|var/(lib|cache)/private"
    r"|var/lib/systemd/(catalog|random-seed|timers|timesync|pstore|coredump|linger$)"
    r"|var/lib/(dbus/machine-id|sudo/lectured)|(etc|var)/\.updated|etc/\.pwd\.lock"
    r"|(var/)?tmp/(systemd-private-[^/]+|\.\w+-unix))(/|$)"
)


class Rehearsal(Venue):
    """Stand-ins in place of the nodes, and a state of their own in place of the stack's."""

    _is_offline = False
    _package_tasks: frozenset[str] = frozenset()

    def project_for(self, given: Project) -> Project:
        """Return the same files with the rehearsal's state, rid of stand-ins that are gone."""
        with contextlib.closing(given.workspace) as real:
            workspace = real.derived(_options_for(real), real.main_file)
        with contextlib.closing(workspace):
            if not _lock(workspace).holder() and _was_killed(workspace):
                with contextlib.suppress(LockedError), _held(workspace, lambda _: False):
                    if _was_killed(workspace):
                        _forget_nodes(workspace)
        return Project(workspace)

    def advising(self, news: _T) -> _T:
        """Return an event or a diagnostic whose commands all have `--rehearse`."""
        if isinstance(news, UnitFinished) and news.status == "failed" and self._is_offline:
            commands = tuple(map(_for_stand_ins, news.commands))
            return cast(_T, with_way_out(replace(news, commands=commands), self._package_tasks))
        if isinstance(news, Diagnostic | NodeFailed | Notice | Stopped | UnitFinished):
            return replace(news, commands=tuple(map(_for_stand_ins, news.commands)))
        return news

    def require_real(self, message: str) -> None:
        """Refuse the call, which makes no sense on stand-ins."""
        raise InputError(message, "leave out --rehearse")

    def require_nodes(self, project: Project, purpose: str) -> None:
        """Refuse the call unless an earlier rehearsal has kept its stand-ins."""
        workspace = project.workspace
        if not _stand_ins(workspace.options).is_up():
            message = f"stack '{workspace.name}' has no stand-ins {purpose}: none are kept"
            raise InputError(message, commands=[_KEEP_THEM])

    @contextlib.contextmanager
    def turn(
        self, project: Project, command: str, callbacks: Callbacks, *, wait: bool
    ) -> Iterator[None]:
        """Be the stack's one rehearsal. Any command but `apply` takes stand-ins that were kept."""
        with _held(project.workspace, callbacks.cancel.lock_waiter(wait, callbacks.listener)):
            if command in _PURPOSES:
                self.require_nodes(project, _PURPOSES[command])
            yield

    @contextlib.contextmanager
    def nodes_up(
        self, project: Project, request: RunRequest, callbacks: Callbacks
    ) -> Iterator[Callable[[], list[FilesChanged]]]:
        """Start the stand-ins that the plan needs, and end them afterwards unless they are kept."""
        workspace, options = project.workspace, request.options
        stand_ins = _stand_ins(workspace.options)
        with contextlib.ExitStack() as held, contextlib.ExitStack() as earlier:
            first, first_request = project, request
            is_prepared = options["from_current"] or bool(
                request.procedure and not stand_ins.is_up()
            )
            if request.procedure:
                planner.check_procedures(project, [request.procedure])
                first_request = own_request = current.first_request(request)
            else:
                own_request = request
            if options["from_current"]:
                planner.dry_run(project, own_request)  # Its mistakes must not show only at the end.
                first = earlier.enter_context(current.as_deployed(project))
                first_request = current.first_request(request)
                stand_ins.end()
            if not (was_up := stand_ins.is_up()):
                first.workspace.close()
                _clear(workspace)
            plan, _ = planner.dry_run(first, first_request)
            wanted = _wanted(plan, set(stand_ins.made() if was_up else ()))
            images = ImageChoice(project, request)
            self._is_offline = not (options["online"] or request.is_destroy)
            self._package_tasks = package_tasks(project) if self._is_offline else frozenset()
            if not was_up:
                stand_ins.start()
            stays_up = was_up
            held.callback(lambda: None if stays_up else _end(workspace))
            put_setting(workspace.database(create=True), OF_A_REHEARSAL, "yes")
            _assign(workspace, plan, wanted, images, online=options["online"])
            # The way out opens only once the real nodes' addresses are fenced off.
            if options["online"]:
                if first is not project:
                    stand_ins.fence(_addresses(planner.dry_run(project, own_request)[0]).values())
                held.enter_context(stand_ins.online())
            stays_up = options["keep"]
            stand_ins.hold(kept_for=_project_folder(workspace.options) if stays_up else None)
            if is_prepared:
                current.bring_up(first, request, callbacks)
                earlier.close()
                project.read_anew()
                plan, _ = planner.dry_run(project, own_request)
                wanted = _wanted(plan, set(stand_ins.made()))
                _assign(workspace, plan, wanted, images, online=options["online"])
            yield lambda: list(_changed(workspace, stand_ins))

    def shell(self, project: Project, node: str, command: Sequence[str]) -> int:
        """Enter a kept stand-in, in its work directory."""
        self.require_nodes(project, "to enter")
        try:
            words, env, _ = _stand_ins(project.workspace.options).entry_command(node)
        except NodeError as error:
            raise InputError.of(error.diagnostics) from None
        work = _work_directories(project.workspace)(node)
        script = 'cd "$1" 2> /dev/null || cd; shift; test $# = 0 || exec "$@"; '
        script += 'exec "$(command -v bash || command -v sh)"'
        argv = [*words, "sh", "-c", script, "sh", work, *command]
        with Child(argv, env=env) as process:
            while process.returncode is None:
                with contextlib.suppress(KeyboardInterrupt):  # It was meant for the shell.
                    process.wait()
        return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _options_for(real: Workspace) -> Options:
    """Return a rehearsal's options. Each stack has one, in a folder of its user's alone."""
    options = replace(real.options, name=real.name)
    parent = next(filter(os.path.isdir, (options.env.get("XDG_RUNTIME_DIR", ""), "/tmp")))
    home = Path(parent, f"{REHEARSALS}{os.geteuid()}")
    with as_state_error(home):
        home.mkdir(0o700, exist_ok=True)
        status = home.lstat()
    if (status.st_uid, status.st_mode) != (os.geteuid(), stat.S_IFDIR | 0o700):
        raise InputError(f"{home} is not yours alone", "remove it, or set XDG_RUNTIME_DIR")
    digest = hashlib.sha256(os.fsencode(f"{options.state_path} {real.name}")).hexdigest()
    env = {name: text for name, text in options.env.items() if "FORMUP_KEY" not in name}
    own = replace(options, state=home / digest[:16] / "state.db", state_url=None, env=env)
    stand_ins = _stand_ins(own)

    def addresses_up() -> dict[str, str]:
        found = stand_ins.nodes() if stand_ins.is_up() else {}
        return {name: address for name, address in found.items() if name != LOCALHOST}

    supplied = StandInOptions(options, addresses.made_up, stand_ins.entry_command, addresses_up)
    return replace(own, stand_ins=supplied)


def _was_killed(workspace: Workspace) -> bool:
    """Return whether the rehearsal's state has nodes, though no stand-in is up."""
    has_nodes = workspace.options.state_path.exists() and workspace.views().entries("nodes")
    return bool(has_nodes) and not _stand_ins(workspace.options).is_up()


def _for_stand_ins(command: Command) -> Command:
    """Return an advised command as it is to be given in a rehearsal, never for the real nodes."""
    # Without a verb it is the rehearsal's own command again, and an image concerns no nodes.
    if command.verb in ("", "image"):
        return command
    flags = (
        ("--rehearse", "--keep") if command.verb in ("apply", "rollback", "do") else ("--rehearse",)
    )
    added = (flag for flag in flags if flag not in command.words)
    return replace(command, words=(*added, *command.words))


def _project_folder(options: Options) -> Path:
    """Return the folder without which nobody could find kept stand-ins, and with which they end."""
    assert options.stand_ins
    real = options.stand_ins.real
    near = (real.state_path.parent if real.state else real.file.parent).resolve()
    return next(filter(os.path.isdir, (near, *near.parents)))


def _stand_ins(options: Options) -> StandIns:
    return StandIns(options.state_path.parent, options.inherited_env)


def _lock(workspace: Workspace) -> FileLock:
    """Return the rehearsal's lock. It is another than the stack's own, which the run takes."""
    return FileLock(workspace.options.state_path.with_name("stage"), workspace.name)


@contextlib.contextmanager
def _held(workspace: Workspace, keep_waiting: Callable[[str], bool]) -> Iterator[None]:
    with _lock(workspace).held("a rehearsal", keep_waiting):
        workspace.close()  # Another rehearsal may have put a new state in its place.
        yield


def _wanted(plan: Plan, kept: set[str]) -> list[str]:
    """Return the nodes to give stand-ins: those with work and, if there is room, the idle ones."""
    nodes = plan.blueprint.nodes
    needed = [name for name in nodes if name in plan.hosts or name in plan.facts_wanted]
    if (number := len(kept.union(needed))) > MAX_STAND_INS:
        message = f"a rehearsal has at most {MAX_STAND_INS} stand-ins, and this needs {number:,}"
        ending = [Command("or, to end the kept ones", verb="destroy")] if kept else []
        raise InputError(message, "choose some nodes with --limit", commands=ending)
    ample = list(dict.fromkeys([*filter(plan.intent.covers, nodes), *needed]))
    return ample if len(kept.union(ample)) <= MAX_STAND_INS else needed


def _addresses(plan: Plan) -> dict[str, str]:
    return {name: node.address for name, node in plan.blueprint.nodes.items()}


def _assign(
    workspace: Workspace, plan: Plan, wanted: list[str], images: ImageChoice, *, online: bool
) -> None:
    """Tell the supervisor of a plan's nodes, and have it make the stand-ins that are `wanted`."""
    stand_ins, given = _stand_ins(workspace.options), _addresses(plan)
    stand_ins.rename(plan.blueprint.formers.nodes, given)
    images.supply(stand_ins, plan.blueprint)
    # The stand-in for this machine is made only if some work is sent there.
    hosts = given | {LOCALHOST: LOCALHOST} if given else {}
    _warn_of_strays(workspace, given, stand_ins.assign(hosts, wanted, online=online))
    if lack := stand_ins.lack():
        workspace.warn(f"the stand-ins have not booted, so no unit of systemd will run: {lack}")


def _end(workspace: Workspace) -> None:
    _stand_ins(workspace.options).end()
    _forget_nodes(workspace)


def _work_directories(workspace: Workspace) -> Callable[[str], str]:
    """Return the function that gives a node's work directory, which a renaming does not move."""
    labels = {name: known.node.label for name, known in workspace.views().entries("nodes").items()}
    return lambda node: f"{HOME}/.formup/stacks/{workspace.name}/{labels.get(node, node)}/work"


def _changed(workspace: Workspace, stand_ins: StandIns) -> Iterator[FilesChanged]:
    """Yield each stand-in's changes. Paths in the work directory are relative.

    The runners' own files are left out, and so is what any boot or login writes.
    """
    home, name = r"(.*/\.formup|/var/tmp/formup-\d+)", re.escape(workspace.name)
    work = _work_directories(workspace)
    of_runners = re.compile(rf"{home}/(cache|stacks/{name}(?!/[^/]+/work/))(/|$)")
    for node, changes in stand_ins.changes().items():
        paths: dict[str, list[str]] = {"added": [], "changed": [], "removed": []}
        for path, how in changes.items():
            shown = path.removeprefix(f"{work(node)}/")
            if shown != path or not (of_runners.match(path) or _OF_A_BOOT.match(path)):
                paths[how].append(os.fsencode(shown).decode(errors="backslashreplace"))
        yield FilesChanged(node, **paths)


def _warn_of_strays(workspace: Workspace, given: dict[str, str], got: dict[str, list[str]]) -> None:
    """Warn of the stand-ins that could not be given their node's address."""
    strays = [
        name
        for name, address in given.items()
        if address == "localhost" or (addresses.is_ip(address) and address not in got[name])
    ]
    if strays:
        message = f"the stand-ins of {fold(strays)} are reached by name, and not at their addresses"
        remedy = "give each node an 'address' of its own"
        workspace.warn(message, remedy)


def _clear(workspace: Workspace) -> None:
    """Delete the state of an earlier rehearsal."""
    workspace.close()
    state = workspace.options.state_path
    with as_state_error(state):
        for path in (workspace.options.key_path, *state.parent.glob(f"{state.name}-*"), state):
            path.unlink(missing_ok=True)


def _forget_nodes(workspace: Workspace) -> None:
    """Take all nodes and units out of the state. History and logs stay until the next rehearsal."""
    ledger = SqlLedger(workspace.database(create=True), workspace.name, "", workspace.vault())
    for attempt in list(ledger.snapshot.open_attempts.values()):
        ledger.finish(attempt, Outcome("unknown", message="it ended with its stand-in"))
    for name in list(ledger.snapshot.nodes):
        abandon(ledger, name)
    for key in list(ledger.snapshot.units):
        ledger.drop_unit(key)
    ledger.conclude(Blueprint(tasks=dict(ledger.snapshot.tasks)), {})
    ledger.commit()
