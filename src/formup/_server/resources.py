"""The routes of Heat's API for a stack's resources and events."""

from typing import Any

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from formup._heat.handles import handle_attributes
from formup._server.documents import STACK_PATHS, Document, StackDocuments, find_stack, one
from formup._server.filters import filtered, number, page
from formup._server.http import MIB, HttpError, decoded, json_response
from formup._server.signals import SignalRoutes
from formup._server.state import ServerState
from formup._server.stored import StoredStack
from formup._server.unsupported import route, unsupported
from formup._server.workers import StackWorkers
from formup._state.submissions import HEALTHY, UNHEALTHY


class _MarkBody(Struct, frozen=True, forbid_unknown_fields=True):
    """The body of a request to mark a resource as unhealthy, or as healthy again."""

    mark_unhealthy: bool
    resource_status_reason: str | None = None


class ResourceRoutes:
    """Lists resources and events from the state, and has a worker evaluate a resource's values."""

    def __init__(self, state: ServerState, workers: StackWorkers, signals: SignalRoutes) -> None:
        self._state = state
        self._workers = workers
        self._signals = signals

    def routes(self) -> list[Route]:
        """Return the routes. A resource is named by its path or by its id."""
        routes = []
        for stack in STACK_PATHS:
            resource = f"{stack}/resources/{{path:path}}"
            routes += [
                route(f"{stack}/events", self._events, query=None),
                route(f"{stack}/resources", self._list, query=None),
                route(f"{resource}/events", self._events, query=None),
                route(f"{resource}/events/{{event}}", self._events),
                route(f"{resource}/metadata", self._metadata),
                route(f"{resource}/signal", self._signal, "POST"),
                route(resource, self._show, query=("with_attr",)),
                route(resource, self._mark, "PATCH"),
            ]
        return routes

    async def _list(self, request: Request) -> Response:
        for name in request.query_params.keys() & {"limit", "marker", "sort_dir", "sort_keys"}:
            raise unsupported(name, 400, f"the parameter '{name}' here")
        found = find_stack(self._state, request).resources(number(request, "nested_depth") or 0)
        return json_response({"resources": filtered(found, request, "resource")})

    async def _events(self, request: Request) -> Response:
        found = find_stack(self._state, request).events(request.path_params.get("path"))
        if "event" in request.path_params:
            return json_response({"event": one(found, "id", request.path_params["event"])})
        return json_response({"events": page(filtered(found, request, "resource"), request)})

    async def _show(self, request: Request) -> Response:
        stack, path = self._find(request)
        document, wanted = stack.resource(path), request.query_params.getlist("with_attr")
        try:
            document["attributes"] = await self._attributes(stack.stored, path, wanted)
        except HttpError as error:
            # Its status matters most just when the stack can no longer be planned.
            document |= {"attributes": {}, "attributes_error": str(error)}
        return json_response({"resource": document})

    async def _attributes(self, stored: StoredStack, path: str, wanted: list[str]) -> Document:
        """Return a resource's attributes. One that is `wanted` and does not exist is None."""
        if path in stored.handles:
            return dict.fromkeys(wanted) | handle_attributes(*stored.handles[path])
        if path in stored.deployments:
            reply = stored.reply(path) or {}
            names = ("deploy_stdout", "deploy_stderr", "deploy_status_code", *wanted)
            return {name: reply.get(name) for name in names}
        return (await self._workers.details(stored.submission, path, wanted)).attributes

    async def _metadata(self, request: Request) -> Response:
        stack, path = self._find(request)
        if path in stack.stored.handles:
            signals = self._state.signals.signals(stack.stored.handles[path][1])
            found = {
                s.id: {"status": s.status, "reason": s.reason, "data": s.data} for s in signals
            }
            return json_response({"metadata": found})
        details = await self._workers.details(stack.stored.submission, path)
        return json_response({"metadata": details.metadata or {}})

    async def _signal(self, request: Request) -> Response:
        """Signal a handle, or reply for a deployment in place of its node's os-collect-config."""
        stack, path = self._find(request)
        if path in stack.stored.handles:
            return await self._signals.to_handle(stack.stored.handles[path][1], request)
        sent = await decoded(request, dict[str, Any], MIB)
        if "unset_hook" in sent:
            raise unsupported("hooks", 400)
        for (task, _), attempt in stack.stored.snapshot.open_attempts.items():
            if task == path and self._state.signals.delivery(attempt.token):
                self._state.signals.reply(attempt.token, sent)
                return json_response({})
        takers = "a handle that has been created, or a deployment that waits for os-collect-config"
        raise HttpError(400, f"{path} takes no signal: that is for {takers}", "NotSupported")

    async def _mark(self, request: Request) -> Response:
        """Mark a resource for the next update to renew, or take its mark off."""
        sent = await decoded(request, _MarkBody, MIB)
        async with self._workers.turns[find_stack(self._state, request).stored.name]:
            stack, path = self._find(request)
            stack.require_idle()
            status = UNHEALTHY if sent.mark_unhealthy else HEALTHY
            reason = sent.resource_status_reason or "it was marked so"
            self._state.submissions.add_event(stack.stored.name, path, status, reason)
        return json_response({})

    def _find(self, request: Request) -> tuple[StackDocuments, str]:
        stack = find_stack(self._state, request)
        return stack, stack.path_of(request.path_params["path"])
