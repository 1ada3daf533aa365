"""The process that checks or runs one submitted stack.

A stranger's template may spend any amount of time and memory, so it never does so in the server.
The server sends the stack's options and its question, or None for a run, as one pickle on the
standard input. The end of that input means that the server has gone, or wants the run to stop.
"""

import contextlib
import functools
import os
import pickle
import resource
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from formup._heat.description import Outline
from formup._heat.files.library import submitted
from formup._heat.language import cpu_limit
from formup._model.diagnostics import Source
from formup._model.errors import FormupError
from formup._model.events import Event, NodeFailed, UnitFinished, UnitStarted, failure_in
from formup._model.graph import UnitKey
from formup._server import questions
from formup._server.state import ServerState, open_state
from formup._stack.apply import apply
from formup._stack.callbacks import Callbacks
from formup._stack.cancel import CancelToken
from formup._stack.options import Options
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._stack.workspace import Workspace
from formup._state.submissions import StackRequest, Submission, Submissions

_T = TypeVar("_T")

CHECK_SECONDS = 15  # of processor time
MAX_MEMORY = 2 << 30
_YAQL_SECONDS = 2.0
_TEMPLATE = Path("/submitted/template")


class Answer(Struct, Generic[_T], frozen=True):
    """What a worker answers to a question: its result, or else the stack's mistakes."""

    result: _T | None = None
    problem: str = ""


def stack_options(
    server: Options, stack: str, identity: str, request: StackRequest, unhealthy: Mapping[str, int]
) -> Options:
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
        stack_id=identity,
        unhealthy=unhealthy,
    )


class _EventRecorder:
    """Stores a run's events as those of the stack's resources, and collects its failures."""

    def __init__(self, submissions: Submissions, submission: Submission) -> None:
        self.failures: list[str] = []
        self._submissions = submissions
        self._submission = submission
        self._add = functools.partial(submissions.add_event, submission.stack)
        self._actions: dict[UnitKey, str] = {}

    def __call__(self, event: Event) -> None:
        if failure := failure_in(event):
            self.failures.append(str(failure).removeprefix("error: "))
        if isinstance(event, UnitStarted):
            self._actions[event.task, event.node] = event.action.upper()
            self._add(event.task, f"{event.action.upper()}_IN_PROGRESS", event.reason)
        elif isinstance(event, UnitFinished):
            status = "COMPLETE" if event.status == "done" else "FAILED"
            action = self._actions.get((event.task, event.node), self._submission.action)
            self._add(event.task, f"{action}_{status}", event.message or "done")
        elif isinstance(event, NodeFailed):
            for path in self._servers.get(event.node, ()):
                self._add(path, f"{self._submission.action}_FAILED", self.failures[-1])

    @functools.cached_property
    def _servers(self) -> dict[str, list[str]]:
        """The resources that stand for each node: its server, or else its deployments."""
        servers: dict[str, list[str]] = defaultdict(list)
        deployments: dict[str, list[str]] = defaultdict(list)
        outline = self._submissions.outline(self._submission.stack, Outline)
        for path, listed in outline.resources.items():
            (servers if listed.inputs is None else deployments)[listed.node].append(path)
        return deployments | servers


def _run(workspace: Workspace, state: ServerState) -> None:
    """Apply or destroy the stack, as its submission says, and store its events and its status."""
    submission = state.submissions.find(workspace.name)
    assert submission
    cancel, action = CancelToken(), submission.action
    recorder = _EventRecorder(state.submissions, submission)
    failures = recorder.failures

    def watch_server() -> None:
        os.read(sys.stdin.fileno(), 1)
        cancel.cancel(at_once=True)

    threading.Thread(target=watch_server, daemon=True).start()
    is_deleted = action == "DELETE"
    try:
        request = RunRequest("destroy" if is_deleted else "apply").with_options({"wait": True})
        if action == "ROLLBACK":
            _renew_outline(workspace, state)
        else:
            request = request.with_options({"force": questions.forced(workspace, state)})
        status = apply(
            Project(workspace), request, Callbacks(listener=recorder, cancel=cancel)
        ).status
    except FormupError as error:
        status = "failed"
        failures.append(_error_text(workspace, error))
    if status != "done" and cancel.is_cancelled:
        return
    if not is_deleted:
        _renew_outline(workspace, state)
    if status != "done":
        state.submissions.fail(workspace.name, action, "\n".join(failures[:5]) or status)
    elif not is_deleted:
        reason = f"Stack {action} completed successfully"
        state.submissions.set_status(workspace.name, action, "COMPLETE", reason)


def _renew_outline(workspace: Workspace, state: ServerState) -> None:
    """Store the outline as it is by now, with what expansions have added, if it can be told."""
    with contextlib.suppress(FormupError, MemoryError, RecursionError):
        state.submissions.put_outline(workspace.name, questions.check(workspace, state).outline)


def _error_text(workspace: Workspace, error: FormupError) -> str:
    errors = [each for each in error.diagnostics if each.severity == "error"]
    return "\n".join(str(workspace.masked(each)) for each in errors[:50])


def main() -> None:
    """Set the process's limits, and run the stack or write the answer to the question as JSON."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # The server itself has less.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    cpu_limit.limit(_YAQL_SECONDS)
    options, question = pickle.load(sys.stdin.buffer)
    workspace = Workspace(options, lambda warning: None)
    with contextlib.closing(workspace), open_state(options) as state:
        if question is None:
            _run(workspace, state)
            return
        resource.setrlimit(resource.RLIMIT_CPU, (CHECK_SECONDS, CHECK_SECONDS))
        try:
            answer = Answer(question(workspace, state))
        except FormupError as error:
            answer = Answer(problem=_error_text(workspace, error))
        except (MemoryError, RecursionError):
            sys.exit(1)
        sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    main()
