"""What a Stack is given, and how each of its calls opens the files and the state."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from formup._api.arguments import PathName, called, listed, options_of, seconds
from formup._api.drafts import Built
from formup._api.results import Event
from formup._model.diagnostics import Diagnostic
from formup._model.errors import FormupError, InputError
from formup._model.events import NodeFailed, Stopped, UnitFinished, UnitOutput
from formup._stack.cancel import CancelToken
from formup._stack.entries import with_entry
from formup._stack.options import Options, with_environment
from formup._stack.workspace import Workspace as Session

if TYPE_CHECKING:
    from formup._api.cluster import Cluster
    from formup._api.template import Template
    from formup._reports.progress import Progress

_Trouble = TypeVar("_Trouble", bound=Diagnostic | NodeFailed | UnitFinished | Stopped)


class Opening:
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
        reset: Iterable[PathName] = (),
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
            reset=[os.fspath(word) for word in listed(reset)],
            link_timeout=seconds("link_timeout", link_timeout),
            reconnect_timeout=seconds("reconnect_timeout", reconnect_timeout),
            ask=ask and functools.partial(called, "ask", ask),
        )
        self._removed = source._removed if isinstance(source, Built) else []
        self._rehearse = rehearse
        if rehearse and saved_plan is not None:
            raise InputError("a saved plan is for the real nodes", "rehearse without it")
        self._saved = None
        if saved_plan is not None:
            from formup._stack.saved_plan import load

            self._saved = load(Path(saved_plan)), Path(saved_plan).resolve().parent
        self._warned: set[str] = set()
        self._brake = CancelToken()

    @property
    def name(self) -> str:
        with self._session() as session:
            return session.name

    @contextlib.contextmanager
    def _session(self, *, is_of_one_stack: bool = True) -> Iterator[Session]:
        options = self._options()
        if self._saved:
            options = self._saved[0].options(options, self._saved[1])
        options = with_environment(with_entry(options, needs_one=is_of_one_stack))
        if self._rehearse:
            from formup._stack.rehearsal import options_for, tidy

            with self._opened(options) as real:
                options = options_for(real)
        with self._opened(options) as session:
            if self._rehearse:
                tidy(session)
            else:
                options.refuse_a_rehearsals_state(session.database)
            yield session

    @contextlib.contextmanager
    def _opened(self, options: Options) -> Iterator[Session]:
        """No error leaves it with a secret."""
        with contextlib.closing(Session(options, self._warn)) as session:
            try:
                yield session
            except FormupError as error:
                error.diagnostics = [self._advised(session.masked(d)) for d in error.diagnostics]
                error.args = ("\n".join(map(str, error.diagnostics)),)
                if any(diagnostic.commands for diagnostic in error.diagnostics):
                    error.repeatable = session.plain_params()
                raise error from None

    def _advised(self, trouble: _Trouble) -> _Trouble:
        if not self._rehearse:
            return trouble
        from formup._stack.rehearsal import for_stand_ins, reworded

        return replace(
            trouble,
            remedy=reworded(trouble.remedy),
            commands=tuple(map(for_stand_ins, trouble.commands)),
        )

    def _emit(self, event: Event) -> None:
        if isinstance(event, NodeFailed | UnitFinished | Stopped):
            event = self._advised(event)
        if self.on_event:
            called("on_event", self.on_event, event)

    def _warn(self, warning: Diagnostic) -> None:
        warning = self._advised(warning)
        if str(warning) in self._warned:
            return
        self._warned.add(str(warning))
        if self.on_warning:
            called("on_warning", self.on_warning, warning)
        else:
            import logging

            logging.getLogger("formup").warning("%s", warning)
