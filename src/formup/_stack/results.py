"""What the Python API gives back, beyond the values of the layers below."""

from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import asdict

from formup._model import events
from formup._model.diagnostics import Diagnostic
from formup._model.errors import FormupError
from formup._model.events import FilesChanged, RunFinished
from formup._model.graph import Unit
from formup._reports.plan import PlanReport
from formup._stack import planner
from formup._stack.project import Project

Event: TypeAlias = events.Event | PlanReport


class Checked(Struct, frozen=True):
    """What `check` has counted in a file that has no error, and its warnings."""

    nodes: int
    tasks: int
    units: int
    warnings: list[Diagnostic]


def checked(project: Project) -> Checked:
    """Check the stack and all of its procedures, and count what the stack has."""
    project.kept.is_optional = True  # `check` needs no state, and so none that can be reached.
    workspace = project.workspace
    workspace.commands.are_off = True
    planner.check_procedures(project, [each.name for each in project.procedures()])
    blueprint = planner.check(project).blueprint
    units = sum(isinstance(vertex, Unit) for vertex in blueprint.graph.vertices)
    warnings = list(map(workspace.masked, workspace.warnings))
    return Checked(len(blueprint.nodes), len(blueprint.tasks), units, warnings)


class Result(RunFinished, frozen=True):
    """How a run ended. Secrets are masked in `outputs`, which is empty unless it is done."""

    command: str  # that resumes it
    outputs: dict[str, Any]
    files: tuple[FilesChanged, ...] = ()  # of a rehearsal


class RunError(FormupError):
    """A run has failed, or was interrupted. It has a diagnostic for each cause."""

    result: Result


class ResultCollector:
    """Passes a run's events on, and keeps what its Result or its RunError is made of."""

    def __init__(
        self, listener: events.Listener, changed_files: Callable[[], list[FilesChanged]]
    ) -> None:
        self._listener = listener
        self._changed_files = changed_files
        self._files: list[FilesChanged] = []
        self._causes: list[Diagnostic] = []

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, RunFinished):
            self._files = self._changed_files()
            for each in self._files:
                self._listener(each)
        if cause := events.failure_in(event):
            self._causes.append(cause)
        self._listener(event)

    def result(self, end: RunFinished, command: str, outputs: dict[str, Any]) -> Result:
        """Return the run's Result. Raises RunError if it has failed or was interrupted."""
        result = Result(**asdict(end), command=command, outputs=outputs, files=tuple(self._files))
        if end.status not in ("failed", "interrupted"):
            return result
        ending = "was interrupted" if end.status == "interrupted" else "has failed"
        summary = Diagnostic(f"the {command} {ending}", None, f"{command} again")
        if command == "do":
            summary = Diagnostic(f"the procedure {ending}", None, "resume it")
        error = RunError.of([*self._causes, summary])
        error.result = result
        raise error
