"""The routes of Heat's API. There is one tenant, under any name."""

import asyncio
import re
import uuid
from collections import defaultdict
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from formup._server.documents import Document, Shown
from formup._server.http import MIB, Refusal, answer, decoded
from formup._server.requests import Sent, request_of
from formup._server.site import Site
from formup._server.workers import Workers
from formup._state.submissions import Submission

_MAX_BODY = 16 * MIB
_NAME = r"[A-Za-z][\w.-]{0,99}"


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
                Route(f"{stack}/outputs", self._outputs),
                Route(f"{stack}/outputs/{{key:path}}", self._outputs),
                Route(f"{stack}/events", self._events),
                Route(f"{stack}/resources", self._resources),
                Route(f"{stack}/resources/{{path:path}}/events", self._events),
                Route(f"{stack}/resources/{{path:path}}/events/{{event}}", self._events),
                Route(f"{stack}/resources/{{path:path}}", self._resources),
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
            found = self._find(request)
            name = found.stack
            if found.status == "IN_PROGRESS":
                message = f"Stack {name} already has an action ({found.action}) in progress."
                raise Refusal(409, message, "ActionInProgress")
            earlier = self._submissions.request(name) if request.method == "PATCH" else None
            given = request_of(sent, earlier)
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

    async def _list(self, request: Request) -> Response:
        found = [
            Shown(self._site, each, _base(request)).summary() for each in self._submissions.all()
        ]
        for word, field in (("name", "stack_name"), ("id", "id")):
            wanted = request.query_params.getlist(word)
            found = [each for each in found if not wanted or each[field] in wanted]
        return answer({"stacks": _page(found, request)})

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
            return answer({"resource": _one(found, "resource_name", request.path_params["path"])})
        depth = _number(request, "nested_depth") or 0
        return answer(
            {"resources": [each for each in found if each["resource_name"].count("/") <= depth]}
        )

    async def _events(self, request: Request) -> Response:
        found = self._shown(request).events(request.path_params.get("path"))
        if "event" in request.path_params:
            return answer({"event": _one(found, "id", request.path_params["event"])})
        if request.query_params.get("sort_dir") != "asc":
            found.reverse()
        return answer({"events": _page(found, request)})

    def _find(self, request: Request) -> Submission:
        word = request.path_params["stack"]
        if found := self._submissions.find(word):
            return found
        raise Refusal(404, f"The Stack ({word}) could not be found.", "EntityNotFound")

    def _shown(self, request: Request) -> Shown:
        return Shown(self._site, self._find(request), _base(request))


def _base(request: Request) -> str:
    return f"{request.base_url}v1/{quote(request.path_params['tenant'], safe='')}"


def _one(documents: list[Document], field: str, wanted: str) -> Document:
    for document in documents:
        if document[field] == wanted:
            return document
    raise Refusal(404, f"the stack has nothing with the {field} '{wanted}'", "EntityNotFound")


def _number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name)
    if text is not None and not re.fullmatch(r"[0-9]{1,9}", text):
        raise Refusal(400, f"'{name}' is not a whole number")
    return int(text) if text else None


def _page(documents: list[Document], request: Request) -> list[Document]:
    identities = [document["id"] for document in documents]
    marker = request.query_params.get("marker")
    start = identities.index(marker) + 1 if marker in identities else 0
    return documents[start:][: _number(request, "limit") or None]
