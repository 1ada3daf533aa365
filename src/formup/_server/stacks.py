"""The routes of Heat's API for whole stacks. There is one tenant, under any name."""

import re
import uuid
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from formup._server import previews, questions
from formup._server.documents import (
    STACK_PATHS,
    StackDocuments,
    documents_of,
    find_stack,
    one,
    tenant_url,
)
from formup._server.filters import filtered, flag, page
from formup._server.http import MIB, HttpError, decoded, json_response
from formup._server.requests import StackBody, request_of, with_policies
from formup._server.state import ServerState
from formup._server.unsupported import route, unsupported
from formup._server.workers import StackWorkers
from formup._state.submissions import StackRequest, Submission

_MAX_BODY = 16 * MIB
_NAME = r"[A-Za-z][\w.-]{0,99}"
# The states from which each way of cancelling is allowed.
_CANCELS = {
    "cancel_update": ("UPDATE_IN_PROGRESS",),
    "cancel_without_rollback": ("CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS"),
}


class StackRoutes:
    """Answers Heat's clients from the state, and leaves checking and running to the workers.

    The requests that change one stack take turns.
    """

    def __init__(self, state: ServerState, workers: StackWorkers) -> None:
        self._state = state
        self._submissions = state.submissions
        self._workers = workers

    def routes(self) -> list[Route]:
        """Return the routes."""
        routes = [
            route("validate", self._validate, "POST"),
            route("stacks", self._list, query=None),
            route("stacks", self._create, "POST"),
            route("stacks/preview", self._preview_creation, "POST"),
            route("stacks/{stack}", self._look_up, query=("resolve_outputs",)),
        ]
        for stack in STACK_PATHS:
            routes += [
                route(f"{stack}/actions", self._act, "POST"),
                route(f"{stack}/environment", self._environment),
                route(f"{stack}/files", self._files),
                route(f"{stack}/outputs", self._outputs),
                route(f"{stack}/outputs/{{key:path}}", self._outputs),
                route(f"{stack}/preview", self._preview_update, "PUT PATCH", ("show_nested",)),
                route(f"{stack}/template", self._template),
                route(stack, self._show, query=("resolve_outputs",)),
                route(stack, self._update, "PUT PATCH"),
                route(stack, self._delete, "DELETE"),
            ]
        return routes

    async def _validate(self, request: Request) -> Response:
        sent = await decoded(request, StackBody, _MAX_BODY)
        outline = await self._workers.validate(request_of(sent))
        description = outline.description or "No description"
        return json_response({"Description": description, "Parameters": outline.parameters})

    async def _create(self, request: Request) -> Response:
        sent = await decoded(request, StackBody, _MAX_BODY)
        name, identity = sent.stack_name, str(uuid.uuid4())
        async with self._workers.turns[name]:
            await self._begin(name, identity, "CREATE", self._creation(sent))
        links = [{"rel": "self", "href": f"{tenant_url(request)}/stacks/{name}/{identity}"}]
        return json_response({"stack": {"id": identity, "links": links}}, 201)

    async def _preview_creation(self, request: Request) -> Response:
        sent = await decoded(request, StackBody, _MAX_BODY)
        name, given = sent.stack_name, self._creation(sent)
        checked = await self._workers.check(name, str(uuid.uuid4()), given)
        return json_response({"stack": previews.creation(name, checked.outline, given)})

    def _creation(self, sent: StackBody) -> StackRequest:
        """Return the request of a new stack, if its name is good and free. Raises HttpError."""
        if not re.fullmatch(_NAME, sent.stack_name, re.ASCII):
            message = "a stack's name is a letter, and up to 99 more letters, digits, _, . and -"
            raise HttpError(400, message)
        if self._submissions.is_taken(sent.stack_name):
            raise HttpError(409, f"The Stack ({sent.stack_name}) already exists.", "StackExists")
        return with_policies(request_of(sent), sent, None)

    async def _update(self, request: Request) -> Response:
        sent = await decoded(request, StackBody, _MAX_BODY)
        async with self._workers.turns[self._top(request, "an update").name]:
            stack = find_stack(self._state, request)
            stack.require_idle()
            given = await self._updated(stack, sent, is_partial=request.method == "PATCH")
            await self._begin(stack.name, stack.id, "UPDATE", given)
        return json_response({}, 202)

    async def _preview_update(self, request: Request) -> Response:
        sent = await decoded(request, StackBody, _MAX_BODY)
        stack = self._top(request, "a preview")
        given = await self._updated(stack, sent, is_partial=request.method == "PATCH")
        checked = await self._workers.check(stack.name, stack.id, given)
        stack = find_stack(self._state, request)
        changes = previews.update(stack, checked, nested=flag(request, "show_nested"))
        return json_response({"resource_changes": changes})

    async def _updated(
        self, stack: StackDocuments, sent: StackBody, *, is_partial: bool
    ) -> StackRequest:
        """Return the request that a stack would have after an update. Raises HttpError."""
        earlier = stack.stored.request
        given = request_of(sent, earlier if is_partial else None)
        if is_partial and sent.template:
            given = request_of(sent, earlier, (await self._workers.validate(given)).parameters)
        return with_policies(given, sent, earlier)

    async def _begin(self, name: str, identity: str, action: str, given: StackRequest) -> None:
        """Check a request, store it as the stack's, and start the run. Raises HttpError."""
        checked = await self._workers.check(name, identity, given)
        await self._workers.stop(name)  # The last one may have yet to exit.
        self._submissions.begin(name, identity, action, checked.outline, given)
        await self._workers.run(name)

    async def _delete(self, request: Request) -> Response:
        name = self._top(request, "the deletion").name
        async with self._workers.turns[name]:
            await self._workers.stop(name)
            if self._submissions.find(name):
                self._submissions.set_status(name, "DELETE", "IN_PROGRESS", "Stack DELETE started")
                await self._workers.run(name)
        return Response(status_code=204)

    async def _act(self, request: Request) -> Response:
        """Cancel a stack's action. What has started on a node runs on."""
        sent = await decoded(request, dict[str, Any], MIB)
        name = self._top(request, "an action").name
        if len(sent) != 1:
            raise HttpError(400, "the body has to name one action")
        if (action := next(iter(sent))) not in _CANCELS:
            raise unsupported(action)
        async with self._workers.turns[name]:
            self._cancellable(request, action)
            await self._workers.stop(name)
            try:
                found = self._cancellable(request, action)  # It may have ended meanwhile.
                if action == "cancel_update":
                    self._submissions.begin_rollback(name)
                else:
                    reason = f"Stack {found.action} cancelled"
                    self._submissions.set_status(name, found.action, "FAILED", reason)
            finally:
                await self._workers.run(name)
        return json_response({})

    def _cancellable(self, request: Request, action: str) -> Submission:
        found = find_stack(self._state, request).stored.submission
        if found.state not in _CANCELS[action]:
            allowed = " or ".join(_CANCELS[action])
            message = f"'{action}' is for a stack that is {allowed}, and this is {found.state}"
            raise HttpError(400, message, "NotSupported")
        return found

    async def _list(self, request: Request) -> Response:
        found = []
        for submission in reversed(self._submissions.all()):
            stack = documents_of(self._state, submission, request)
            found += [stack.summary(), *(stack.nested() if flag(request, "show_nested") else ())]
        return json_response({"stacks": page(filtered(found, request, "stack"), request)})

    async def _look_up(self, request: Request) -> Response:
        query = f"?{request.url.query}" if request.url.query else ""
        return RedirectResponse(find_stack(self._state, request).url + query, 302)

    async def _show(self, request: Request) -> Response:
        with_outputs = flag(request, "resolve_outputs", default=True)
        stack = find_stack(self._state, request).stack(with_outputs=with_outputs)
        return json_response({"stack": stack})

    async def _outputs(self, request: Request) -> Response:
        found = self._top(request, "the outputs").outputs()
        if "key" in request.path_params:
            return json_response({"output": one(found, "output_key", request.path_params["key"])})
        return json_response({"outputs": found})

    async def _template(self, request: Request) -> Response:
        submission = self._top(request, "the template").stored.submission
        return json_response(await self._workers.read(submission, questions.template))

    async def _environment(self, request: Request) -> Response:
        submission = self._top(request, "the environment").stored.submission
        return json_response(await self._workers.read(submission, questions.environment))

    async def _files(self, request: Request) -> Response:
        return json_response(self._top(request, "the files").stored.request.files)

    def _top(self, request: Request, subject: str) -> StackDocuments:
        stack = find_stack(self._state, request)
        stack.require_top(subject)
        return stack
