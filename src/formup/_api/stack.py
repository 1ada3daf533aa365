"""The stack as a program sees it. The command line does everything through this class."""

import contextlib
import functools
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Concatenate, Literal, ParamSpec, TypeVar

from msgspec import structs

from formup._api.arguments import PathName, called, listed, scope_of, seconds
from formup._api.asking import Asking
from formup._api.drafts import plain
from formup._api.results import Result, RunError
from formup._engine.removal.endings import Ending
from formup._model import events
from formup._model.diagnostics import Diagnostic
from formup._model.errors import InputError
from formup._model.events import FilesChanged, Notice, RunFinished, failure_in
from formup._model.values import as_text, is_unicode
from formup._model.work import Job
from formup._reports.plan import PlanReport
from formup._stack import queries
from formup._stack.options import PlanScope
from formup._stack.selecting import select
from formup._stack.workspace import Workspace as Session

if TYPE_CHECKING:
    from formup._api.operation import Background
    from formup._engine.drift import Drift
    from formup._stack.adopt import Adoption
    from formup._stack.inspection import CommandResult

_P = ParamSpec("_P")
_T = TypeVar("_T")
Approve = Callable[[PlanReport], bool]
Confirm = Callable[[Ending], bool]


def _connecting(
    method: Callable[Concatenate["Stack", _P], _T],
) -> Callable[Concatenate["Stack", _P], _T]:
    """It runs an event loop, so it needs a thread that has none. A notebook's has one."""

    @functools.wraps(method)
    def call(self: "Stack", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        if not ((asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop()):
            return method(self, *args, **kwargs)
        from formup._api.operation import Operation

        return Operation(self, lambda stack: method(stack, *args, **kwargs)).result()

    return call


@contextlib.contextmanager
def _binary(given: PathName | BinaryIO, mode: Literal["rb", "xb"]) -> Iterator[BinaryIO]:
    """A file that it makes is private, and is there only if it is whole."""
    if not isinstance(given, str | os.PathLike):
        yield given
        return
    try:
        with contextlib.ExitStack() as undo:
            with open(given, mode, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                if mode == "xb":
                    undo.callback(os.unlink, given)
                yield file
            undo.pop_all()
    except OSError as error:
        verb = "read" if mode == "rb" else "write"
        raise InputError(f"cannot {verb} {given}: {error.strerror}", "name another file") from None


class Stack(Asking):
    """A cluster file, a Heat template, or either built in code, together with its state.

    The arguments are the command line's options. It holds nothing open: every call reads the files
    and the state anew, and may be made from any thread.
    """

    @property
    def background(self) -> "Background":
        """The same methods, but each returns an Operation: `await stack.background.apply()`."""
        from formup._api.operation import Background

        return Background(self)

    @_connecting
    def apply(
        self,
        *,
        force: Iterable[str] = (),
        limit: str | None = None,
        without: Iterable[str] = (),
        task: Iterable[str] = (),
        remove: Iterable[str] = (),
        remove_node: Iterable[str] = (),
        keep_going: bool = False,
        refresh: bool = False,
        repair: bool = False,
        wait: bool = False,
        approve: Approve | None = None,
        confirm: Confirm | None = None,
        keep: bool = False,
        online: bool = False,
    ) -> Result:
        """Carry the plan out, unless `approve` says no to it. Raises RunError.

        What it would end needs `remove` or `remove_node`, or else a yes from `confirm`.
        """
        remove = [*listed(remove), *self._removed]
        scope = scope_of(force, limit, remove, remove_node, without=without, task=task)
        saved, command = self._saved[0] if self._saved else None, "apply"
        if saved:
            if scope.forced or scope.is_partial or repair:
                remedy = "leave out --force, --limit, --without, --task and --repair"
                raise InputError("a saved plan is applied as it is", remedy)
            scope, command = saved.scope(scope), "destroy" if saved.destroy else "apply"
        conduct = {"keep_going": keep_going, "refresh": refresh, "repair": repair, "wait": wait}
        with self._turn(wait) as session, self._staged(session, scope, keep, online) as files:
            more = {"saved": saved, "confirm": confirm, **conduct}
            return self._change(session, command, scope, approve, files, **more)

    @_connecting
    def destroy(
        self,
        *,
        force: Iterable[str] = (),
        limit: str | None = None,
        without: Iterable[str] = (),
        keep_going: bool = False,
        wait: bool = False,
        approve: Approve | None = None,
        keep: bool = False,
        online: bool = False,
    ) -> Result:
        """Run every stored teardown, in reverse order. Raises RunError."""
        scope = scope_of(force, limit, without=without, destroy=True)
        with (
            self._turn(wait, "to destroy") as session,
            self._staged(session, scope, keep, online) as files,
        ):
            return self._change(
                session, "destroy", scope, approve, files, keep_going=keep_going, wait=wait
            )

    @_connecting
    def rollback(
        self,
        *,
        to: int | None = None,
        force: Iterable[str] = (),
        limit: str | None = None,
        without: Iterable[str] = (),
        task: Iterable[str] = (),
        remove: Iterable[str] = (),
        remove_node: Iterable[str] = (),
        keep_going: bool = False,
        repair: bool = False,
        wait: bool = False,
        approve: Approve | None = None,
        confirm: Confirm | None = None,
        keep: bool = False,
        online: bool = False,
    ) -> Result:
        """Apply the last good definition, or the one that held after run `to`. Raises RunError."""
        from formup._stack.rollback import restored

        scope = scope_of(force, limit, remove, remove_node, without=without, task=task)
        conduct = {"keep_going": keep_going, "repair": repair, "wait": wait, "confirm": confirm}
        with self._turn(wait, "to roll back") as session, restored(session, to) as (earlier, told):
            earlier.masker = session.masker
            self._emit(Notice(None, told))
            with self._staged(earlier, scope, keep, online) as files:
                return self._change(earlier, "rollback", scope, approve, files, **conduct)

    @_connecting
    def adopt(
        self,
        *,
        assume: Iterable[str] = (),
        outputs: Mapping[str, str] | None = None,
        generate: Iterable[str] = (),
        fresh: bool = False,
        limit: str | None = None,
        wait: bool = False,
        approve: "Callable[[Adoption], bool] | None" = None,
    ) -> "Adoption":
        """Take over what already runs, and change nothing on the nodes but their claims.

        The keys of `outputs` are `TASK.NAME`.
        """
        from formup._stack import adopt
        from formup._stack.driving import RunOptions

        texts = {name: as_text(plain(data, None)) for name, data in (outputs or {}).items()}
        wishes = adopt.Wishes(listed(assume), texts, listed(generate), fresh, limit)
        conduct = RunOptions(listener=self._emit, brake=self._brake, wait=wait)
        decide = functools.partial(called, "approve", approve or (lambda _: True))
        with self._real_session() as session:
            return adopt.adopt(session, wishes, decide, conduct)

    @_connecting
    def refresh(self, target: str = "*") -> bool:
        """Gather facts anew. Return whether every node has answered."""
        from formup._stack import apply
        from formup._stack.driving import RunOptions

        with self._with_nodes("to ask") as session:
            members, selection = select(session, target, {}, queries.stand_ins(session))
            nodes = {name: member.node for name, member in members.items()}
            asked = [name for name in nodes if name in selection.possible]
            conduct = RunOptions(listener=self._emit, brake=self._brake)
            return apply.refresh(session, nodes, asked, conduct)

    @_connecting
    def drift(self, *, limit: str | None = None) -> "Drift":
        """Compare the nodes with the state, and change neither."""
        from formup._stack import inspection

        with self._with_nodes("to compare") as session:
            return inspection.drift(session, limit, self._emit)

    @_connecting
    def run(
        self,
        target: str,
        command: str | Sequence[str],
        *,
        sudo: bool = False,
        timeout: float | None = None,
        on_result: "Callable[[CommandResult], object] | None" = None,
    ) -> "list[CommandResult]":
        """Run a shell script, or a program with its arguments, on many nodes."""
        from formup._stack.inspection import run_command

        script = command if isinstance(command, str) else shlex.join(map(os.fspath, command))
        if not is_unicode(script):
            raise InputError("the command is not UTF-8", "write such bytes as escapes for printf")
        timeout = None if timeout is None else seconds("timeout", timeout)
        tell = functools.partial(called, "on_result", on_result or (lambda _: None))
        job = Job("script", {"script": script}, timeout=timeout, user="root" if sudo else None)
        with self._with_nodes("to run it on") as session:
            return run_command(session, target, job, self._emit, tell)

    def forget(self, node: str, *, wait: bool = False) -> list[str]:
        """Give a dead node up. Return the tasks whose teardown is still owed, on a survivor."""
        from formup._stack import apply
        from formup._stack.driving import RunOptions

        conduct = RunOptions(listener=self._emit, brake=self._brake, wait=wait)
        with self._turn(wait, "to forget") as session:
            return apply.forget(session, node, conduct)

    def export_state(self, out: PathName | BinaryIO) -> None:
        """Write all that the state has of the stack, to a new file or to a stream."""
        from formup._stack import state_transfer

        with self._real_session() as session, _binary(out, "xb") as file:
            state_transfer.export_stack(session, file)

    def import_state(self, export: PathName | BinaryIO, *, replace: bool = False) -> str:
        """Add an exported stack to the state. Return its name."""
        from formup._stack import state_transfer

        with self._real_session() as session, _binary(export, "rb") as file:
            return state_transfer.import_export(session, file, overwrite=replace)

    def _real_session(self) -> contextlib.AbstractContextManager[Session]:
        if self._rehearse:
            raise InputError("a rehearsal's state ends with its stand-ins", "leave out --rehearse")
        return self._session()

    def shell(self, node: str, command: str | Sequence[str] = ()) -> int:
        """Run a shell, a script or a program on a kept stand-in, on this terminal.

        Return its exit code, as a shell would give it.
        """
        from formup._stack import rehearsal

        if not self._rehearse:
            raise InputError("only a stand-in has a shell", "give the stack rehearse=True")
        words = ["/bin/sh", "-ec", command] if isinstance(command, str) else listed(command)
        with self._session() as session:
            return rehearsal.shell(session, node, words)

    @contextlib.contextmanager
    def _with_nodes(self, purpose: str) -> Iterator[Session]:
        """In a rehearsal, it takes stand-ins that are up."""
        with self._session() as session:
            if self._rehearse:
                from formup._stack.rehearsal import require_kept

                require_kept(session, purpose)
            yield session

    @contextlib.contextmanager
    def _turn(self, wait: bool, purpose: str = "") -> Iterator[Session]:
        """With a purpose, a rehearsal takes the stand-ins that an earlier one has kept."""
        with self._session() as session, contextlib.ExitStack() as held:
            if self._rehearse:
                from formup._stack import rehearsal

                held.enter_context(rehearsal.turn(session, self._brake.patience(wait, self._emit)))
                if purpose:
                    rehearsal.require_kept(session, purpose)
            yield session

    def _staged(
        self, session: Session, scope: PlanScope, keep: bool, online: bool
    ) -> contextlib.AbstractContextManager[Callable[[], list[FilesChanged]]]:
        if self._rehearse:
            from formup._stack.rehearsal import staged

            return staged(session, scope, keep=keep, online=online)
        if keep or online:
            raise InputError("--keep and --online are for rehearsals", "add --rehearse")
        return contextlib.nullcontext(list)

    def _change(
        self,
        session: Session,
        command: str,
        scope: PlanScope,
        approve: Approve | None,
        changed_files: Callable[[], list[FilesChanged]],
        **more: Any,
    ) -> Result:
        from formup._stack import apply
        from formup._stack.driving import RunOptions

        causes: list[Diagnostic] = []

        files: list[FilesChanged] = []

        def listen(event: events.Event) -> None:
            if isinstance(event, RunFinished):
                files.extend(changed_files())
                for each in files:
                    self._emit(each)
            causes.extend(filter(None, [failure_in(event)]))
            self._emit(event)

        def decide(report: PlanReport) -> bool:
            self._emit(report)
            return approve is None or called("approve", approve, report)

        if confirm := more.get("confirm"):
            more["confirm"] = functools.partial(called, "confirm", confirm)
        for name in ("on_output", "on_progress"):
            more[name] = getattr(self, name) and functools.partial(
                called, name, getattr(self, name)
            )
        conduct = RunOptions(listener=listen, approve=decide, brake=self._brake, **more)
        end = apply.change(session, command, scope, conduct)
        outputs = queries.outputs(session, (), show_secrets=False) if end.status == "done" else {}
        result = Result(**structs.asdict(end), command=command, outputs=outputs, files=tuple(files))
        if end.status in ("failed", "interrupted"):
            raise RunError.of_run(result, causes)
        return result
