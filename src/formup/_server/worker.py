"""The process that checks or runs one submitted stack.

A stranger's template may spend any amount of time and memory, so it never does so in the server.
The server sends its task and the stack's options as one pickle on the standard input. The end of
that input means that the server has gone, or wants the run to stop.
"""

import contextlib
import functools
import os
import pickle
import resource
import sys
import threading
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from formup._heat.description import Outline
from formup._heat.files.library import FileLibrary, submitted
from formup._heat.language import cpu_limit
from formup._heat.outline import declared
from formup._model.diagnostics import Diagnostics, Source
from formup._model.errors import FormupError, InputError
from formup._model.events import Event, UnitFinished, UnitStarted, failure_in
from formup._server.state import ServerState, open_state
from formup._stack import planner
from formup._stack.apply import apply
from formup._stack.callbacks import Callbacks
from formup._stack.cancel import CancelToken
from formup._stack.options import Options
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._stack.workspace import Workspace
from formup._state.submissions import StackRequest

CHECK_SECONDS = 15  # of processor time
MAX_MEMORY = 2 << 30
_YAQL_SECONDS = 2.0
_TEMPLATE = Path("/submitted/template")


Task = Literal["validate", "check", "run"]


class CheckResult(Struct, frozen=True):
    """What a worker answers to a check: the stack's outline, or else its mistakes."""

    outline: Outline | None = None
    problem: str = ""


def stack_options(server: Options, stack: str, request: StackRequest) -> Options:
    """Return the options of a submitted stack: the server's own, with the request as its files."""
    environments = {
        Path(f"/submitted/environment{index}"): Source(name, text, quotable=False)
        for index, (name, text) in enumerate(request.environments)
    }
    files = {submitted(key): Source(key, text) for key, text in request.files.items()}
    return replace(
        server,
        file=_TEMPLATE,
        name=stack,
        params=request.parameters,
        param_files=list(environments),
        state=server.state_path,
        env={name: text for name, text in server.env.items() if name != "FORMUP_TOKEN"},
        documents={_TEMPLATE: Source("template", request.template), **environments, **files},
        is_submitted=True,
    )


def _validate(workspace: Workspace) -> Outline:
    """Return what a template declares. Its parameters need no value for that."""
    found = Diagnostics()
    library = FileLibrary(workspace.main_file.folder, None, found, is_submitted=True)
    template = library.template(_TEMPLATE, None)
    if found.errors:
        raise InputError.of(found.sorted())
    return declared(template)


def _check(workspace: Workspace) -> Outline:
    """Plan the stack without changing anything, and return its outline."""
    plan, _ = planner.dry_run(Project(workspace), RunRequest())
    outline: Outline = plan.blueprint.conventions.describe()
    return outline


def _run(workspace: Workspace, state: ServerState) -> None:
    """Apply or destroy the stack, as its submission says, and store its events and its status."""
    submission = state.submissions.find(workspace.name)
    assert submission
    cancel, action = CancelToken(), submission.action
    add_event = functools.partial(state.submissions.add_event, workspace.name)
    set_status = functools.partial(state.submissions.set_status, workspace.name, action)
    actions: dict[tuple[str, str], str] = {}
    failures: list[str] = []

    def watch_server() -> None:
        os.read(sys.stdin.fileno(), 1)
        cancel.cancel(at_once=True)

    def listen(event: Event) -> None:
        if failure := failure_in(event):
            failures.append(str(failure).removeprefix("error: "))
        if isinstance(event, UnitStarted):
            actions[event.task, event.node] = event.action.upper()
            add_event(event.task, f"{event.action.upper()}_IN_PROGRESS", event.reason)
        elif isinstance(event, UnitFinished):
            status = "COMPLETE" if event.status == "done" else "FAILED"
            unit_action = actions.get((event.task, event.node), action)
            add_event(event.task, f"{unit_action}_{status}", event.message or "done")

    threading.Thread(target=watch_server, daemon=True).start()
    is_deleted = action == "DELETE"
    try:
        request = RunRequest("destroy" if is_deleted else "apply")
        stored = {unit.task for unit in workspace.views().units()}
        forced = state.submissions.unhealthy(workspace.name).keys() & stored
        request = request.with_options({"force": forced, "wait": True})
        status = apply(
            Project(workspace), request, Callbacks(listener=listen, cancel=cancel)
        ).status
    except FormupError as error:
        status = "failed"
        failures.append(_error_text(workspace, error))
    if status == "done" and not is_deleted:
        set_status("COMPLETE", f"Stack {action} completed successfully")
    elif status != "done" and not cancel.is_cancelled:
        set_status("FAILED", "\n".join(failures[:5]) or status)


def _error_text(workspace: Workspace, error: FormupError) -> str:
    errors = [each for each in error.diagnostics if each.severity == "error"]
    return "\n".join(str(workspace.masked(each)) for each in errors[:50])


def main() -> None:
    """Set the process's limits, and carry out the task. A check writes its result as JSON."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # The server itself has less.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    cpu_limit.limit(_YAQL_SECONDS)
    task, options = pickle.load(sys.stdin.buffer)
    with contextlib.closing(Workspace(options, lambda warning: None)) as workspace:
        if task == "run":
            with open_state(options) as state:
                _run(workspace, state)
            return
        resource.setrlimit(resource.RLIMIT_CPU, (CHECK_SECONDS, CHECK_SECONDS))
        try:
            result = CheckResult((_check if task == "check" else _validate)(workspace))
        except FormupError as error:
            result = CheckResult(problem=_error_text(workspace, error))
        except (MemoryError, RecursionError):
            sys.exit(1)
        sys.stdout.buffer.write(msgspec.json.encode(result))


if __name__ == "__main__":
    main()
