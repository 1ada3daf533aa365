"""The routes of Heat's API. There is one tenant, under any name."""

import asyncio
import re
import uuid
from collections import defaultdict
from urllib.parse import quote

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from formup._model.graph import is_within
from formup._server.documents import Document, StackDocuments
from formup._server.filters import filtered, number, page
from formup._server.http import MIB, HttpError, decoded, json_response
from formup._server.requests import StackBody, request_of
from formup._server.state import ServerState
from formup._server.workers import StackWorkers
from formup._state.submissions import UNHEALTHY, StackRequest, Submission

_MAX_BODY = 16 * MIB
_NAME = r"[A-Za-z][\w.-]{0,99}"
_UNSUPPORTED = ("abandon", "actions", "environment", "export", "files", "snapshots", "template")
_ANY = ["GET", "POST", "PUT", "PATCH", "DELETE"]


class _MarkBody(Struct, frozen=True):
    """The body of a request to mark a resource as unhealthy, or as healthy again."""

    mark_unhealthy: bool
    resource_status_reason: str | None = None


class StackRoutes:
    """Answers Heat's clients from the state, and leaves checking and running to the workers.

    The requests that change one stack take turns.
    """

    def __init__(self, state: ServerState, workers: StackWorkers) -> None:
        self._state = state
        self._submissions = state.submissions
        self._workers = workers
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def routes(self) -> list[Route]:
        """Return the routes. A stack is named as `NAME`, as `ID` or as `NAME/ID`."""
        routes = [
            Route("/v1/{tenant}/validate", self._validate, methods=["POST"]),
            Route("/v1/{tenant}/stacks", self._list),
            Route("/v1/{tenant}/stacks", self._create, methods=["POST"]),
            Route("/v1/{tenant}/stacks/{stack}", self._look_up),
        ]
        for stack in ("/v1/{tenant}/stacks/{stack}", "/v1/{tenant}/stacks/{name}/{stack}"):
            routes += [
                *(Route(f"{stack}/{word}", _unsupported, methods=_ANY) for word in _UNSUPPORTED),
                Route(f"{stack}/outputs", self._outputs),
                Route(f"{stack}/outputs/{{key:path}}", self._outputs),
                Route(f"{stack}/events", self._events),
                Route(f"{stack}/resources", self._resources),
                Route(f"{stack}/resources/{{path:path}}/events", self._events),
                Route(f"{stack}/resources/{{path:path}}/events/{{event}}", self._events),
                Route(f"{stack}/resources/{{path:path}}", self._resources),
                Route(f"{stack}/resources/{{path:path}}", self._mark, methods=["PATCH"]),
                Route(stack, self._show),
                Route(stack, self._update, methods=["PUT", "PATCH"]),
                Route(stack, self._delete, methods=["DELETE"]),
            ]
        return routes

    async def _validate(self, request: Request) -> Response:
        sent = await decoded(request, StackBody, _MAX_BODY)
        outline = await self._workers.check("validate", "validated", request_of(sent))
        description = outline.description or "No description"
        return json_response({"Description": description, "Parameters": outline.parameters})

    async def _create(self, request: Request) -> Response:
        sent = await decoded(request, StackBody, _MAX_BODY)
        name = sent.stack_name
        if not re.fullmatch(_NAME, name, re.ASCII):
            message = "a stack's name is a letter, and up to 99 more letters, digits, _, . and -"
            raise HttpError(400, message)
        async with self._locks[name]:
            if self._submissions.is_taken(name):
                raise HttpError(409, f"The Stack ({name}) already exists.", "StackExists")
            identity = str(uuid.uuid4())
            await self._begin(name, identity, "CREATE", request_of(sent))
        links = [{"rel": "self", "href": f"{_base(request)}/stacks/{name}/{identity}"}]
        return json_response({"stack": {"id": identity, "links": links}}, 201)

    async def _update(self, request: Request) -> Response:
        sent = await decoded(request, StackBody, _MAX_BODY)
        async with self._locks[self._find(request).stack]:
            found = self._find_idle(request)
            name = found.stack
            earlier = self._submissions.request(name) if request.method == "PATCH" else None
            given = request_of(sent, earlier)
            if earlier and sent.template:
                declared = (await self._workers.check("validate", name, given)).parameters
                given = request_of(sent, earlier, declared)
            await self._begin(name, found.id, "UPDATE", given)
        return json_response({}, 202)

    async def _begin(self, name: str, identity: str, action: str, given: StackRequest) -> None:
        """Check a request, store it as the stack's, and start the run. Raises HttpError."""
        outline = await self._workers.check("check", name, given)
        self._submissions.begin(name, identity, action, outline, given)
        await self._workers.run(name)

    async def _delete(self, request: Request) -> Response:
        name = self._find(request).stack
        async with self._locks[name]:
            await self._workers.stop(name)
            if self._submissions.find(name):
                self._submissions.set_status(name, "DELETE", "IN_PROGRESS", "Stack DELETE started")
                await self._workers.run(name)
        return Response(status_code=204)

    async def _mark(self, request: Request) -> Response:
        """Mark the deployments in a resource. The next update forces the unhealthy ones."""
        sent, path = await decoded(request, _MarkBody, MIB), request.path_params["path"]
        name = self._find_idle(request).stack
        _one(self._documents(request).resources(), "resource_name", path)
        status = UNHEALTHY if sent.mark_unhealthy else "CHECK_COMPLETE"
        reason = sent.resource_status_reason or "it was marked so"
        for task in self._documents(request).tasks():
            if is_within(task, path):
                self._submissions.add_event(name, task, status, reason)
        return json_response({})

    async def _list(self, request: Request) -> Response:
        stacks, base = self._submissions.all(), _base(request)
        found = [StackDocuments(self._state, each, base).summary() for each in stacks]
        return json_response({"stacks": page(filtered(found, request, "stack"), request)})

    async def _look_up(self, request: Request) -> Response:
        query = f"?{request.url.query}" if request.url.query else ""
        return RedirectResponse(self._documents(request).url + query, 302)

    async def _show(self, request: Request) -> Response:
        return json_response({"stack": self._documents(request).stack()})

    async def _outputs(self, request: Request) -> Response:
        found = self._documents(request).outputs()
        if "key" in request.path_params:
            return json_response({"output": _one(found, "output_key", request.path_params["key"])})
        return json_response({"outputs": found})

    async def _resources(self, request: Request) -> Response:
        found = self._documents(request).resources()
        if "path" in request.path_params:
            path = request.path_params["path"]
            attributes = {"attributes": self._documents(request).attributes(path)}
            return json_response({"resource": _one(found, "resource_name", path) | attributes})
        depth = number(request, "nested_depth") or 0
        found = [each for each in found if each["resource_name"].count("/") <= depth]
        return json_response({"resources": filtered(found, request, "resource")})

    async def _events(self, request: Request) -> Response:
        found = self._documents(request).events(request.path_params.get("path"))
        if "event" in request.path_params:
            return json_response({"event": _one(found, "id", request.path_params["event"])})
        if request.query_params.get("sort_dir") != "asc":
            found.reverse()
        return json_response({"events": page(filtered(found, request, "resource"), request)})

    def _find(self, request: Request) -> Submission:
        word = request.path_params["stack"]
        if found := self._submissions.find(word):
            return found
        raise HttpError(404, f"The Stack ({word}) could not be found.", "EntityNotFound")

    def _find_idle(self, request: Request) -> Submission:
        if (found := self._find(request)).status == "IN_PROGRESS":
            message = f"Stack {found.stack} already has an action ({found.action}) in progress."
            raise HttpError(409, message, "ActionInProgress")
        return found

    def _documents(self, request: Request) -> StackDocuments:
        return StackDocuments(self._state, self._find(request), _base(request))


def _base(request: Request) -> str:
    return f"{request.base_url}v1/{quote(request.path_params['tenant'], safe='')}"


def _one(documents: list[Document], field: str, wanted: str) -> Document:
    for document in documents:
        if document[field] == wanted:
            return document
    raise HttpError(404, f"the stack has nothing with the {field} '{wanted}'", "EntityNotFound")


async def _unsupported(request: Request) -> Response:
    raise HttpError(501, f"formup does not serve a stack's '{request.url.path.rpartition('/')[2]}'")
