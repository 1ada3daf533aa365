"""The process that checks or runs one submitted stack.

A stranger's template may spend any amount of time and memory, so it never does so in the server.
The order comes as the first line of the input. The end of the input means that the server has gone.
"""

import contextlib
import os
import resource
import sys
import threading
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from formup._heat.description import Outline
from formup._heat.files.library import FileLibrary, submitted
from formup._heat.language import cpu_limit
from formup._heat.outline import declared
from formup._model.diagnostics import Diagnostics, Source
from formup._model.errors import FormupError, InputError
from formup._model.events import Event, UnitFinished, UnitStarted, failure_in
from formup._model.options import LinkOptions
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


class WorkerRequest(Struct, frozen=True):
    task: Literal["validate", "check", "run"]
    stack: str
    request: StackRequest
    state: str
    nodes: str | None
    ssh_config: str | None
    links: LinkOptions
    state_url: str | None


class CheckResult(Struct, frozen=True):
    outline: Outline | None = None
    problem: str = ""


def _options(order: WorkerRequest) -> Options:
    request = order.request
    environments = {
        Path(f"/submitted/environment{index}"): Source(name, text, quotable=False)
        for index, (name, text) in enumerate(request.environments)
    }
    files = {submitted(key): Source(key, text) for key, text in request.files.items()}
    return Options(
        file=_TEMPLATE,
        name=order.stack,
        nodes=Path(order.nodes) if order.nodes else None,
        params=request.parameters,
        param_files=list(environments),
        state=Path(order.state),
        state_url=order.state_url,
        ssh_config=Path(order.ssh_config) if order.ssh_config else None,
        links=order.links,
        documents={_TEMPLATE: Source("template", request.template), **environments, **files},
        is_submitted=True,
    )


def _validate(stack: Workspace) -> Outline:
    """Parameters need no value for it."""
    found = Diagnostics()
    template = FileLibrary(stack.main_file.folder, None, found, is_submitted=True).template(
        _TEMPLATE, None
    )
    if found.errors:
        raise InputError.of(found.sorted())
    return declared(template)


def _check(stack: Workspace) -> Outline:
    plan, _ = planner.dry_run(Project(stack), RunRequest())
    outline: Outline = plan.blueprint.conventions.describe()
    return outline


def _run(stack: Workspace, state: ServerState) -> None:
    submission = state.submissions.find(stack.name)
    assert submission
    cancel, action = CancelToken(), submission.action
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
            state.submissions.add_event(
                stack.name, event.task, f"{event.action.upper()}_IN_PROGRESS", event.reason
            )
        elif isinstance(event, UnitFinished):
            status = "COMPLETE" if event.status == "done" else "FAILED"
            its = actions.get((event.task, event.node), action)
            state.submissions.add_event(
                stack.name, event.task, f"{its}_{status}", event.message or "done"
            )

    threading.Thread(target=watch_server, daemon=True).start()
    is_deleted = action == "DELETE"
    try:
        request = RunRequest("destroy" if is_deleted else "apply")
        stored = {unit.task for unit in stack.views().units()}
        forced = state.submissions.unhealthy(stack.name).keys() & stored
        request = request.with_options({"force": forced, "wait": True})
        status = apply(Project(stack), request, Callbacks(listener=listen, cancel=cancel)).status
    except FormupError as error:
        status = "failed"
        failures.append(_worded(stack, error))
    if status == "done" and not is_deleted:
        state.submissions.set_status(
            stack.name, action, "COMPLETE", f"Stack {action} completed successfully"
        )
    elif status != "done" and not cancel.is_cancelled:
        state.submissions.set_status(
            stack.name, action, "FAILED", "\n".join(failures[:5]) or status
        )


def _worded(stack: Workspace, error: FormupError) -> str:
    errors = [each for each in error.diagnostics if each.severity == "error"]
    return "\n".join(str(stack.masked(each)) for each in errors[:50])


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # The server itself has less.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    cpu_limit.limit(_YAQL_SECONDS)
    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=WorkerRequest)
    with contextlib.closing(Workspace(_options(order), lambda warning: None)) as stack:
        if order.task == "run":
            with open_state(stack.options) as state:
                _run(stack, state)
            return
        resource.setrlimit(resource.RLIMIT_CPU, (CHECK_SECONDS, CHECK_SECONDS))
        try:
            verdict = CheckResult((_check if order.task == "check" else _validate)(stack))
        except FormupError as error:
            verdict = CheckResult(problem=_worded(stack, error))
        except (MemoryError, RecursionError):
            sys.exit(1)
        sys.stdout.buffer.write(msgspec.json.encode(verdict))


if __name__ == "__main__":
    main()
