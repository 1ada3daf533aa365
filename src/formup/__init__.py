"""Bring a cluster up in the right order over plain SSH, and resume after anything.

Only the names in `__all__` are public, and docs/python.md describes them. Packages that start with
an underscore change freely.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from formup._clusterfile.json_schema import schema
    from formup._engine.adoption import AdoptedUnit
    from formup._engine.drift import Drift, Finding
    from formup._engine.removal.endings import Ending
    from formup._heat.render import render
    from formup._model.diagnostics import Command, Diagnostic
    from formup._model.errors import FormupError, InputError, LockedError, RefusedError, StateError
    from formup._model.events import (
        FilesChanged,
        NodeFailed,
        Notice,
        RunFinished,
        Stopped,
        UnitFinished,
        UnitOutput,
        UnitStarted,
    )
    from formup._reports.differences import Difference
    from formup._reports.folding import GraphTask
    from formup._reports.plan import PlannedUnit, PlanReport
    from formup._reports.progress import Progress, RunningUnit, TaskProgress
    from formup._reports.timeline import Span, Stall, Timeline, Wait
    from formup._server.server import Server
    from formup._stack.adhoc import CommandResult
    from formup._stack.adopt import Adoption
    from formup._stack.builders.cluster import Cluster, Task
    from formup._stack.builders.template import Config, Instance, Reference, Template
    from formup._stack.operation import Operation
    from formup._stack.queries import NodeView, Status, UnitView
    from formup._stack.results import Checked, Event, Result, RunError
    from formup._stack.site_worker import Worker
    from formup._stack.stack import Stack
    from formup._stack.why import Explanation, Unplanned
    from formup._state.stacks import StackView
    from formup._state.views import AttemptView, RunView

__all__ = [
    "AdoptedUnit",
    "Adoption",
    "AttemptView",
    "Checked",
    "Cluster",
    "Command",
    "CommandResult",
    "Config",
    "Diagnostic",
    "Difference",
    "Drift",
    "Ending",
    "Event",
    "Explanation",
    "FilesChanged",
    "Finding",
    "FormupError",
    "GraphTask",
    "InputError",
    "Instance",
    "LockedError",
    "NodeFailed",
    "NodeView",
    "Notice",
    "Operation",
    "PlanReport",
    "PlannedUnit",
    "Progress",
    "Reference",
    "RefusedError",
    "Result",
    "RunError",
    "RunFinished",
    "RunView",
    "RunningUnit",
    "Server",
    "Span",
    "Stack",
    "StackView",
    "Stall",
    "StateError",
    "Status",
    "Stopped",
    "Task",
    "TaskProgress",
    "Template",
    "Timeline",
    "UnitFinished",
    "UnitOutput",
    "UnitStarted",
    "UnitView",
    "Unplanned",
    "Wait",
    "Worker",
    "__version__",
    "render",
    "schema",
]

# Every start of the command pays for what is imported here, so a name is loaded when it is used.
_HOMES = {
    "_stack.builders.cluster": "Cluster Task",
    "_stack.operation": "Operation",
    "_stack.results": "Checked Event Result RunError",
    "_server.server": "Server",
    "_stack.stack": "Stack",
    "_stack.builders.template": "Config Instance Reference Template",
    "_stack.site_worker": "Worker",
    "_engine.drift": "Drift Finding",
    "_engine.adoption": "AdoptedUnit",
    "_engine.removal.endings": "Ending",
    "_model.diagnostics": "Command Diagnostic",
    "_model.errors": "FormupError InputError LockedError RefusedError StateError",
    "_model.events": (
        "FilesChanged NodeFailed Notice RunFinished Stopped UnitFinished UnitOutput UnitStarted"
    ),
    "_stack.adopt": "Adoption",
    "_state.stacks": "StackView",
    "_stack.adhoc": "CommandResult",
    "_reports.differences": "Difference",
    "_reports.plan": "PlannedUnit PlanReport",
    "_stack.queries": "NodeView Status UnitView",
    "_heat.render": "render",
    "_reports.progress": "Progress RunningUnit TaskProgress",
    "_stack.why": "Explanation Unplanned",
    "_reports.folding": "GraphTask",
    "_reports.timeline": "Span Stall Timeline Wait",
    "_clusterfile.json_schema": "schema",
    "_state.views": "AttemptView RunView",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
