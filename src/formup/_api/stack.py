"""The stack as a program sees it. The command line does everything through this class."""

import contextlib
import functools
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar

from msgspec import structs

from formup._api.arguments import PathName, called, chosen, listed, options_of, seconds
from formup._api.results import Checked, Event, Result, RunError
from formup._model import events
from formup._model.diagnostics import Diagnostic
from formup._model.errors import FormupError, InputError
from formup._model.events import FilesChanged, Notice, RunFinished, UnitOutput, failure_in
from formup._model.graph import Unit
from formup._model.values import is_unicode
from formup._model.work import Job
from formup._stack import questions
from formup._stack.brake import Brake
from formup._stack.options import Options, Scope
from formup._stack.planning import PlanReport
from formup._stack.questions import NodeView, Status, UnitView
from formup._stack.stack import Stack as Session
from formup._state.views import AttemptView, RunView

if TYPE_CHECKING:
    from formup._api.cluster import Cluster
    from formup._api.operation import Background
    from formup._api.template import Template
    from formup._engine.drift import Drift
    from formup._engine.outlook import Progress
    from formup._stack.explaining import Explanation, GraphTask
    from formup._stack.inspection import CommandResult
    from formup._stack.timeline import Timeline

_P = ParamSpec("_P")
_T = TypeVar("_T")
Approve = Callable[[PlanReport], bool]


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


class Stack:
    """A cluster file, a Heat template, or either built in code, together with its state.

    The arguments are the command line's options. It holds nothing open: every call reads the files
    and the state anew, and may be made from any thread.
    """

    def __init__(
        self,
        source: "PathName | Cluster | Template" = "formup.yaml",
        *,
        name: str | None = None,
        params: Mapping[str, Any] | None = None,
        param_files: Iterable[PathName] = (),
        nodes: "PathName | Cluster | None" = None,
        roles: PathName | None = None,
        networks: PathName | None = None,
        state: PathName | None = None,
        saved_plan: PathName | None = None,
        rehearse: bool = False,
        ssh_config: PathName | None = None,
        link_timeout: float = 20.0,
        reconnect_timeout: float = 60.0,
        ask: Callable[[str, bool], str | None] | None = None,
        on_event: Callable[[Event], object] | None = None,
        on_warning: Callable[[Diagnostic], object] | None = None,
        on_output: Callable[[UnitOutput], object] | None = None,
        on_progress: "Callable[[Progress], object] | None" = None,
    ) -> None:
        self.on_output = on_output
        self.on_progress = on_progress
        self.on_event = on_event
        self.on_warning = on_warning
        self._options = functools.partial(
            options_of,
            source,
            nodes,
            name,
            dict(params or {}),
            listed(param_files),
            state,
            {"roles": roles, "networks": networks, "ssh_config": ssh_config},
            link_timeout=seconds("link_timeout", link_timeout),
            reconnect_timeout=seconds("reconnect_timeout", reconnect_timeout),
            ask=ask and functools.partial(called, "ask", ask),
        )
        self._rehearse = rehearse
        if rehearse and saved_plan is not None:
            raise InputError("a saved plan is for the real nodes", "rehearse without it")
        self._saved = None
        if saved_plan is not None:
            from formup._stack.saved import load

            self._saved = load(Path(saved_plan)), Path(saved_plan).resolve().parent
        self._warned: set[str] = set()
        self._brake = Brake()

    @property
    def name(self) -> str:
        with self._session() as session:
            return session.name

    @property
    def background(self) -> "Background":
        """The same methods, but each returns an Operation: `await stack.background.apply()`."""
        from formup._api.operation import Background

        return Background(self)

    def check(self) -> Checked:
        """Raise InputError with every mistake that shows without the state."""
        with self._session() as session:
            blueprint = session.check().blueprint
            units = sum(isinstance(vertex, Unit) for vertex in blueprint.graph.vertices)
            warnings = list(map(session.masked, session.warnings))
            return Checked(len(blueprint.nodes), len(blueprint.tasks), units, warnings)

    def plan(
        self,
        *,
        force: Iterable[str] = (),
        limit: str | None = None,
        destroy: bool = False,
        out: PathName | None = None,
    ) -> PlanReport:
        """What would run, where and why. With `out`, save it for `Stack(saved_plan=...)`."""
        from formup._stack.saved import save

        scope = Scope(frozenset(listed(force)), limit, destroy)
        with self._session() as session:
            return session.plan(scope) if out is None else save(session, scope, Path(out))

    @_connecting
    def apply(
        self,
        *,
        force: Iterable[str] = (),
        limit: str | None = None,
        keep_going: bool = False,
        refresh: bool = False,
        repair: bool = False,
        wait: bool = False,
        approve: Approve | None = None,
        keep: bool = False,
        online: bool = False,
    ) -> Result:
        """Carry the plan out, unless `approve` says no to it. Raises RunError."""
        scope, command = Scope(frozenset(listed(force)), limit), "apply"
        saved = self._saved[0] if self._saved else None
        if saved:
            if scope != Scope() or repair:
                remedy = "leave out --force, --limit and --repair"
                raise InputError("a saved plan is applied as it is", remedy)
            scope, command = saved.scope, "destroy" if saved.destroy else "apply"
        conduct = {"keep_going": keep_going, "refresh": refresh, "repair": repair, "wait": wait}
        with self._session() as session, self._staged(session, scope, keep, online) as files:
            return self._change(session, command, scope, approve, files, saved=saved, **conduct)

    @_connecting
    def destroy(
        self,
        *,
        force: Iterable[str] = (),
        limit: str | None = None,
        keep_going: bool = False,
        wait: bool = False,
        approve: Approve | None = None,
        keep: bool = False,
        online: bool = False,
    ) -> Result:
        """Run every stored teardown, in reverse order. Raises RunError."""
        scope = Scope(frozenset(listed(force)), limit, destroy=True)
        with self._session() as session, self._staged(session, scope, keep, online) as files:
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
        keep_going: bool = False,
        wait: bool = False,
        approve: Approve | None = None,
        keep: bool = False,
        online: bool = False,
    ) -> Result:
        """Apply the last good definition, or the one that held after run `to`. Raises RunError."""
        from formup._stack.rollback import restored

        scope = Scope(frozenset(listed(force)), limit)
        with self._session() as session, restored(session, to) as (earlier, run):
            earlier.masker = session.masker
            self._emit(Notice(None, f"going back to the definition of run {run}"))
            with self._staged(earlier, scope, keep, online) as files:
                return self._change(
                    earlier, "rollback", scope, approve, files, keep_going=keep_going, wait=wait
                )

    def outputs(self, *names: str, show_secrets: bool = False) -> dict[str, Any]:
        """Those of the last apply that ended well: all, or the named ones."""
        with self._session() as session:
            return questions.outputs(session, names, show_secrets=show_secrets)

    def handle(self, resource: str) -> dict[str, str]:
        """The attributes of a WaitConditionHandle, from the moment that an apply has begun."""
        with self._session() as session:
            return questions.handle(session, resource)

    def status(self) -> Status:
        with self._session() as session:
            return questions.status(session)

    def history(self) -> list[RunView]:
        """Newest first."""
        with self._session() as session:
            return questions.history(session)

    def attempts(self, run: int) -> list[AttemptView]:
        with self._session() as session:
            return questions.attempts(session, run)

    def logs(
        self, task: str | None = None, node: str | None = None, *, run: int | None = None
    ) -> Iterator[UnitView]:
        """Yield units with their output. `task` and `node` may be globs."""
        with self._session() as session:
            yield from questions.logs(session, task, node, run)

    def follow(self, task: str | None = None, node: str | None = None) -> Iterator[UnitOutput]:
        """Yield the output of the run that is under way, as it comes, until that run ends."""
        with self._session() as session:
            yield from questions.follow(session, task, node)

    def why(self, task: str, node: str | None = None) -> "Explanation":
        """Why a task, or a group's tasks, will run or will not, and what they wait for."""
        from formup._stack import explaining

        with self._session() as session:
            return explaining.why(session, task, node)

    def graph(self, *, destroy: bool = False) -> "list[GraphTask]":
        """The tasks, each after those that it waits for."""
        from formup._stack import explaining

        with self._session() as session:
            return explaining.graph(session, destroy=destroy)

    def draw(
        self, format: Literal["dot", "mermaid", "svg"] = "dot", *, destroy: bool = False
    ) -> str:
        """The graph, as a picture's text."""
        from formup._pages import graphs

        makers = {"dot": graphs.as_dot, "mermaid": graphs.as_mermaid, "svg": graphs.as_svg}
        return chosen("format", format, makers)(self.graph(destroy=destroy))

    def tasks(self) -> list[str]:
        """The names of the tasks, as far as the file can be read. It raises no mistake in it."""
        with self._session() as session:
            return session.task_names()

    def timeline(self, run: int | None = None) -> "Timeline":
        """By default of the latest run in which anything happened."""
        from formup._stack.timeline import timeline

        with self._session() as session:
            return timeline(session.name, session.views(), run)

    def report(self, run: int | None = None, *, format: Literal["html", "junit"] = "html") -> str:
        """A run's timeline and logs, as one file's text."""
        from formup._pages import reports

        make = chosen("format", format, {"html": reports.as_html, "junit": reports.as_junit})
        timeline = self.timeline(run)
        with self._session() as session:
            return make(timeline, session.views().log)

    def nodes(self, target: str = "*") -> list[NodeView]:
        with self._session() as session:
            return questions.nodes(session, target)

    @_connecting
    def refresh(self, target: str = "*") -> bool:
        """Gather facts anew. Return whether every node has answered."""
        from formup._stack import changes

        with self._session() as session:
            members, selection = session.select(target, {})
            asked = [member.node for name, member in members.items() if name in selection.possible]
            conduct = changes.Conduct(listener=self._emit, brake=self._brake)
            return changes.refresh(session, asked, conduct)

    @_connecting
    def drift(self, *, limit: str | None = None) -> "Drift":
        """Compare the nodes with the state, and change neither."""
        from formup._stack import inspection

        with self._session() as session:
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
        with self._session() as session:
            return run_command(session, target, job, self._emit, tell)

    def forget(self, node: str, *, wait: bool = False) -> list[str]:
        """Give a dead node up. Return the tasks whose teardown is still owed, on a survivor."""
        from formup._stack import changes

        conduct = changes.Conduct(listener=self._emit, brake=self._brake, wait=wait)
        with self._session() as session:
            return changes.forget(session, node, conduct)

    def shell(self, node: str, command: Sequence[str] = ()) -> int:
        """Run a shell or a program on a kept stand-in, on this terminal. Return its exit code."""
        from formup._stack import rehearsal

        if not self._rehearse:
            raise InputError("only a stand-in has a shell", "give the stack rehearse=True")
        with self._session() as session:
            return rehearsal.shell(session, node, listed(command))

    def _staged(
        self, session: Session, scope: Scope, keep: bool, online: bool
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
        scope: Scope,
        approve: Approve | None,
        changed_files: Callable[[], list[FilesChanged]],
        **more: Any,
    ) -> Result:
        from formup._stack import changes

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

        for name in ("on_output", "on_progress"):
            more[name] = getattr(self, name) and functools.partial(
                called, name, getattr(self, name)
            )
        conduct = changes.Conduct(listener=listen, approve=decide, brake=self._brake, **more)
        end = changes.change(session, command, scope, conduct)
        outputs = questions.outputs(session, (), show_secrets=False) if end.status == "done" else {}
        result = Result(**structs.asdict(end), command=command, outputs=outputs, files=tuple(files))
        if end.status in ("failed", "interrupted"):
            raise RunError.of_run(result, causes)
        return result

    @contextlib.contextmanager
    def _session(self) -> Iterator[Session]:
        options = self._options()
        if self._saved:
            options = self._saved[0].options(options, self._saved[1])
        if self._rehearse:
            from formup._stack.rehearsal import options_for

            with self._opened(options) as real:
                options = options_for(real)
        with self._opened(options) as session:
            yield session

    @contextlib.contextmanager
    def _opened(self, options: Options) -> Iterator[Session]:
        """No error leaves it with a secret."""
        with contextlib.closing(Session(options, self._warn)) as session:
            try:
                yield session
            except FormupError as error:
                error.diagnostics = list(map(session.masked, error.diagnostics))
                error.args = ("\n".join(map(str, error.diagnostics)),)
                raise error from None

    def _emit(self, event: Event) -> None:
        if self.on_event:
            called("on_event", self.on_event, event)

    def _warn(self, warning: Diagnostic) -> None:
        if str(warning) in self._warned:
            return
        self._warned.add(str(warning))
        if self.on_warning:
            called("on_warning", self.on_warning, warning)
        else:
            import logging

            logging.getLogger("formup").warning("%s", warning)
