"""What the API gives back, beyond the values of the layers below."""

from typing import Any, TypeAlias

from msgspec import Struct

from formup._model import events
from formup._model.diagnostics import Diagnostic
from formup._model.errors import FormupError
from formup._model.events import FilesChanged, RunFinished
from formup._reports.plan import PlanReport

Event: TypeAlias = events.Event | PlanReport


class Checked(Struct, frozen=True):
    nodes: int
    tasks: int
    units: int
    warnings: list[Diagnostic]


class Result(RunFinished, frozen=True):
    """How a run ended. Secrets are masked in `outputs`, which is empty unless it is done."""

    command: str  # that resumes it
    outputs: dict[str, Any]
    files: tuple[FilesChanged, ...] = ()  # of a rehearsal


class RunError(FormupError):
    """A run has failed, or was interrupted. It has a diagnostic for each cause."""

    result: Result

    @classmethod
    def of_run(cls, result: Result, causes: list[Diagnostic]) -> "RunError":
        ending = "was interrupted" if result.status == "interrupted" else "has failed"
        summary = Diagnostic(f"the {result.command} {ending}", None, f"{result.command} again")
        error = cls.of([*causes, summary])
        error.result = result
        return error
