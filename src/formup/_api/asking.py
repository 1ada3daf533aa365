"""The methods of a Stack that connect to nobody and change nothing."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from formup._api.arguments import PathName, chosen, listed, scope_of
from formup._api.opening import Opening
from formup._api.results import Checked
from formup._model.errors import InputError
from formup._model.events import UnitOutput
from formup._model.graph import Unit
from formup._reports.plan import PlanReport
from formup._stack import queries
from formup._stack.queries import NodeView, Status, UnitView
from formup._state.views import AttemptView, RunView

if TYPE_CHECKING:
    from formup._reports.folding import GraphTask
    from formup._reports.timeline import Timeline
    from formup._stack.why import Explanation
    from formup._state.stacks import StackView


class Asking(Opening):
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
        without: Iterable[str] = (),
        task: Iterable[str] = (),
        remove: Iterable[str] = (),
        remove_node: Iterable[str] = (),
        destroy: bool = False,
        out: PathName | None = None,
    ) -> PlanReport:
        """What would run, where and why. With `out`, save it for `Stack(saved_plan=...)`."""
        from formup._stack.saved_plan import save

        if out is not None and self._rehearse:
            raise InputError("a saved plan is for the real nodes", "leave out --out or --rehearse")
        remove = [*listed(remove), *self._removed]
        scope = scope_of(
            force, limit, remove, remove_node, without=without, task=task, destroy=destroy
        )
        with self._session() as session:
            return session.plan(scope) if out is None else save(session, scope, Path(out))

    def outputs(self, *names: str, show_secrets: bool = False) -> dict[str, Any]:
        """Those of the last apply that ended well: all, or the named ones."""
        with self._session() as session:
            return queries.outputs(session, names, show_secrets=show_secrets)

    def handle(self, resource: str) -> dict[str, str]:
        """The attributes of a WaitConditionHandle, from the moment that an apply has begun."""
        with self._session() as session:
            return queries.handle(session, resource)

    def status(self) -> Status:
        with self._session() as session:
            return queries.status(session)

    def stacks(self) -> "list[StackView]":
        """All that the state has, whichever files they come from."""
        from formup._state.stacks import list_stacks

        with self._session(is_of_one_stack=False) as session:
            return list_stacks(session.database(), session.store)

    def history(self) -> list[RunView]:
        """Newest first."""
        with self._session() as session:
            return queries.history(session)

    def attempts(self, run: int) -> list[AttemptView]:
        with self._session() as session:
            return queries.attempts(session, run)

    def logs(
        self, task: str | None = None, node: str | None = None, *, run: int | None = None
    ) -> Iterator[UnitView]:
        """Yield units with their output. `task` and `node` may be globs."""
        with self._session() as session:
            yield from queries.logs(session, task, node, run)

    def follow(self, task: str | None = None, node: str | None = None) -> Iterator[UnitOutput]:
        """Yield the output of the run that is under way, as it comes, until that run ends."""
        with self._session() as session:
            yield from queries.follow(session, task, node)

    def why(
        self,
        task: str,
        node: str | None = None,
        *,
        force: Iterable[str] = (),
        limit: str | None = None,
    ) -> "Explanation":
        """Why a task, or a group's tasks, will run or will not, and what they wait for."""
        from formup._stack import why

        with self._session() as session:
            return why.why(session, task, node, scope_of(force, limit))

    def graph(self, *, destroy: bool = False) -> "list[GraphTask]":
        """The tasks, each after those that it waits for."""
        from formup._stack import why

        with self._session() as session:
            return why.graph(session, destroy=destroy)

    def draw(
        self, format: Literal["dot", "mermaid", "svg"] = "dot", *, destroy: bool = False
    ) -> str:
        """The graph, as a picture's text."""
        from formup._reports import graphs

        makers = {"dot": graphs.as_dot, "mermaid": graphs.as_mermaid, "svg": graphs.as_svg}
        return chosen("format", format, makers)(self.graph(destroy=destroy))

    def tasks(self) -> list[str]:
        """The names of the tasks, as far as the file can be read. It raises no mistake in it."""
        with self._session() as session:
            return session.task_names()

    def timeline(self, run: int | None = None) -> "Timeline":
        """By default of the latest run in which anything happened."""
        from formup._reports.timeline import timeline

        with self._session() as session:
            return timeline(session.name, session.views(), run, rehearsal=self._rehearse)

    def report(self, run: int | None = None, *, format: Literal["html", "junit"] = "html") -> str:
        """A run's timeline and logs, as one file's text."""
        from formup._reports import reports

        make = chosen("format", format, {"html": reports.as_html, "junit": reports.as_junit})
        timeline = self.timeline(run)
        with self._session() as session:
            return make(timeline, session.views().log)

    def nodes(self, target: str = "*") -> list[NodeView]:
        with self._session() as session:
            return queries.nodes(session, target)
