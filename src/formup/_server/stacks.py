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
from formup._server.documents import Document, Shown
from formup._server.http import MIB, Refusal, answer, decoded
from formup._server.queries import filtered, number, page
from formup._server.requests import Sent, request_of
from formup._server.site import Site
from formup._server.workers import Workers
from formup._state.submissions import UNHEALTHY, Submission

_MAX_BODY = 16 * MIB
_NAME = r"[A-Za-z][\w.-]{0,99}"
_UNSUPPORTED = ("abandon", "actions", "environment", "export", "files", "snapshots", "template")
_ANY = ["GET", "POST", "PUT", "PATCH", "DELETE"]


class _Mark(Struct, frozen=True):
    mark_unhealthy: bool
    resource_status_reason: str | None = None


class Stacks:
    def __init__(self, site: Site, workers: Workers) -> None:
        self._site = site
        self._submissions = site.submissions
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
        sent = await decoded(request, Sent, _MAX_BODY)
        outline = await self._workers.judge("validate", "validated", request_of(sent))
        return answer(
            {
                "Description": outline.description or "No description",
                "Parameters": outline.parameters,
            }
        )

    async def _create(self, request: Request) -> Response:
        sent = await decoded(request, Sent, _MAX_BODY)
        name = sent.stack_name
        if not re.fullmatch(_NAME, name, re.ASCII):
            raise Refusal(
                400, "a stack's name is a letter, and up to 99 more letters, digits, _, . and -"
            )
        async with self._turns[name]:
            if self._submissions.is_taken(name):
                raise Refusal(409, f"The Stack ({name}) already exists.", "StackExists")
            given, identity = request_of(sent), str(uuid.uuid4())
            outline = await self._workers.judge("check", name, given)
            self._submissions.begin(name, identity, "CREATE", outline, given)
            await self._workers.run(name)
        links = [{"rel": "self", "href": f"{_base(request)}/stacks/{name}/{identity}"}]
        return answer({"stack": {"id": identity, "links": links}}, 201)

    async def _update(self, request: Request) -> Response:
        sent = await decoded(request, Sent, _MAX_BODY)
        async with self._turns[self._find(request).stack]:
            found = self._idle(request)
            name = found.stack
            earlier = self._submissions.request(name) if request.method == "PATCH" else None
            given = request_of(sent, earlier)
            if earlier and sent.template:
                declared = (await self._workers.judge("validate", name, given)).parameters
                given = request_of(sent, earlier, declared)
            outline = await self._workers.judge("check", name, given)
            self._submissions.begin(name, found.id, "UPDATE", outline, given)
            await self._workers.run(name)
        return answer({}, 202)

    async def _delete(self, request: Request) -> Response:
        name = self._find(request).stack
        async with self._turns[name]:
            await self._workers.stop(name)
            if self._submissions.find(name):
                self._submissions.turn(name, "DELETE", "IN_PROGRESS", "Stack DELETE started")
                await self._workers.run(name)
        return Response(status_code=204)

    async def _mark(self, request: Request) -> Response:
        """As `--force` for the next update."""
        sent, path = await decoded(request, _Mark, MIB), request.path_params["path"]
        name = self._idle(request).stack
        _one(self._shown(request).resources(), "resource_name", path)
        status = UNHEALTHY if sent.mark_unhealthy else "CHECK_COMPLETE"
        reason = sent.resource_status_reason or "it was marked so"
        for task in self._shown(request).tasks():
            if is_within(task, path):
                self._submissions.note(name, task, status, reason)
        return answer({})

    async def _list(self, request: Request) -> Response:
        found = [
            Shown(self._site, each, _base(request)).summary() for each in self._submissions.all()
        ]
        return answer({"stacks": page(filtered(found, request, "stack"), request)})

    async def _look_up(self, request: Request) -> Response:
        query = f"?{request.url.query}" * bool(request.url.query)
        return RedirectResponse(self._shown(request).url + query, 302)

    async def _show(self, request: Request) -> Response:
        return answer({"stack": self._shown(request).stack()})

    async def _outputs(self, request: Request) -> Response:
        found = self._shown(request).outputs()
        if "key" in request.path_params:
            return answer({"output": _one(found, "output_key", request.path_params["key"])})
        return answer({"outputs": found})

    async def _resources(self, request: Request) -> Response:
        found = self._shown(request).resources()
        if "path" in request.path_params:
            path = request.path_params["path"]
            attributes = {"attributes": self._shown(request).attributes(path)}
            return answer({"resource": _one(found, "resource_name", path) | attributes})
        depth = number(request, "nested_depth") or 0
        found = [each for each in found if each["resource_name"].count("/") <= depth]
        return answer({"resources": filtered(found, request, "resource")})

    async def _events(self, request: Request) -> Response:
        found = self._shown(request).events(request.path_params.get("path"))
        if "event" in request.path_params:
            return answer({"event": _one(found, "id", request.path_params["event"])})
        if request.query_params.get("sort_dir") != "asc":
            found.reverse()
        return answer({"events": page(filtered(found, request, "resource"), request)})

    def _find(self, request: Request) -> Submission:
        word = request.path_params["stack"]
        if found := self._submissions.find(word):
            return found
        raise Refusal(404, f"The Stack ({word}) could not be found.", "EntityNotFound")

    def _idle(self, request: Request) -> Submission:
        if (found := self._find(request)).status == "IN_PROGRESS":
            message = f"Stack {found.stack} already has an action ({found.action}) in progress."
            raise Refusal(409, message, "ActionInProgress")
        return found

    def _shown(self, request: Request) -> Shown:
        return Shown(self._site, self._find(request), _base(request))


def _base(request: Request) -> str:
    return f"{request.base_url}v1/{quote(request.path_params['tenant'], safe='')}"


def _one(documents: list[Document], field: str, wanted: str) -> Document:
    for document in documents:
        if document[field] == wanted:
            return document
    raise Refusal(404, f"the stack has nothing with the {field} '{wanted}'", "EntityNotFound")


async def _unsupported(request: Request) -> Response:
    raise Refusal(501, f"formup does not serve a stack's '{request.url.path.rpartition('/')[2]}'")
