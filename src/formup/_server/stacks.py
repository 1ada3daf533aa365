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
from formup._state.submissions import UNHEALTHY, Submission

_MAX_BODY = 16 * MIB
_NAME = r"[A-Za-z][\w.-]{0,99}"
_UNSUPPORTED = ("abandon", "actions", "environment", "export", "files", "snapshots", "template")
_ANY = ["GET", "POST", "PUT", "PATCH", "DELETE"]


class _MarkBody(Struct, frozen=True):
    mark_unhealthy: bool
    resource_status_reason: str | None = None


class StackRoutes:
    def __init__(self, state: ServerState, workers: StackWorkers) -> None:
        self._state = state
        self._submissions = state.submissions
        self._workers = workers
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def routes(self) -> list[Route]:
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
        return json_response(
            {
                "Description": outline.description or "No description",
                "Parameters": outline.parameters,
            }
        )

    async def _create(self, request: Request) -> Response:
        sent = await decoded(request, StackBody, _MAX_BODY)
        name = sent.stack_name
        if not re.fullmatch(_NAME, name, re.ASCII):
            raise HttpError(
                400, "a stack's name is a letter, and up to 99 more letters, digits, _, . and -"
            )
        async with self._turns[name]:
            if self._submissions.is_taken(name):
                raise HttpError(409, f"The Stack ({name}) already exists.", "StackExists")
            given, identity = request_of(sent), str(uuid.uuid4())
            outline = await self._workers.check("check", name, given)
            self._submissions.begin(name, identity, "CREATE", outline, given)
            await self._workers.run(name)
        links = [{"rel": "self", "href": f"{_base(request)}/stacks/{name}/{identity}"}]
        return json_response({"stack": {"id": identity, "links": links}}, 201)

    async def _update(self, request: Request) -> Response:
        sent = await decoded(request, StackBody, _MAX_BODY)
        async with self._turns[self._find(request).stack]:
            found = self._idle(request)
            name = found.stack
            earlier = self._submissions.request(name) if request.method == "PATCH" else None
            given = request_of(sent, earlier)
            if earlier and sent.template:
                declared = (await self._workers.check("validate", name, given)).parameters
                given = request_of(sent, earlier, declared)
            outline = await self._workers.check("check", name, given)
            self._submissions.begin(name, found.id, "UPDATE", outline, given)
            await self._workers.run(name)
        return json_response({}, 202)

    async def _delete(self, request: Request) -> Response:
        name = self._find(request).stack
        async with self._turns[name]:
            await self._workers.stop(name)
            if self._submissions.find(name):
                self._submissions.set_status(name, "DELETE", "IN_PROGRESS", "Stack DELETE started")
                await self._workers.run(name)
        return Response(status_code=204)

    async def _mark(self, request: Request) -> Response:
        """As `--force` for the next update."""
        sent, path = await decoded(request, _MarkBody, MIB), request.path_params["path"]
        name = self._idle(request).stack
        _one(self._shown(request).resources(), "resource_name", path)
        status = UNHEALTHY if sent.mark_unhealthy else "CHECK_COMPLETE"
        reason = sent.resource_status_reason or "it was marked so"
        for task in self._shown(request).tasks():
            if is_within(task, path):
                self._submissions.add_event(name, task, status, reason)
        return json_response({})

    async def _list(self, request: Request) -> Response:
        found = [
            StackDocuments(self._state, each, _base(request)).summary()
            for each in self._submissions.all()
        ]
        return json_response({"stacks": page(filtered(found, request, "stack"), request)})

    async def _look_up(self, request: Request) -> Response:
        query = f"?{request.url.query}" * bool(request.url.query)
        return RedirectResponse(self._shown(request).url + query, 302)

    async def _show(self, request: Request) -> Response:
        return json_response({"stack": self._shown(request).stack()})

    async def _outputs(self, request: Request) -> Response:
        found = self._shown(request).outputs()
        if "key" in request.path_params:
            return json_response({"output": _one(found, "output_key", request.path_params["key"])})
        return json_response({"outputs": found})

    async def _resources(self, request: Request) -> Response:
        found = self._shown(request).resources()
        if "path" in request.path_params:
            path = request.path_params["path"]
            attributes = {"attributes": self._shown(request).attributes(path)}
            return json_response({"resource": _one(found, "resource_name", path) | attributes})
        depth = number(request, "nested_depth") or 0
        found = [each for each in found if each["resource_name"].count("/") <= depth]
        return json_response({"resources": filtered(found, request, "resource")})

    async def _events(self, request: Request) -> Response:
        found = self._shown(request).events(request.path_params.get("path"))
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

    def _idle(self, request: Request) -> Submission:
        if (found := self._find(request)).status == "IN_PROGRESS":
            message = f"Stack {found.stack} already has an action ({found.action}) in progress."
            raise HttpError(409, message, "ActionInProgress")
        return found

    def _shown(self, request: Request) -> StackDocuments:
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
