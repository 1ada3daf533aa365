"""The dashboard's page, and what that reads. It reads the state, and nothing that is sealed."""

import contextlib
from collections import Counter
from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from formup._model.errors import InputError
from formup._model.names import natural
from formup._reports.html import page
from formup._reports.timeline import timeline
from formup._server.http import HttpError, json_response
from formup._stack.options import Options
from formup._stack.workspace import Workspace
from formup._state.stacks import stacks_with_runs

_HEADERS = {
    "Cache-Control": "no-store",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
}
_LARGEST_NUMBER = 1 << 62


class Dashboard:
    """Its handlers run on threads, each with its own connection, so no relay waits for them."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def routes(self) -> list[Route]:
        readers: dict[str, Callable[..., object]] = {
            "timeline": lambda stack: timeline(stack.name, stack.views(), None),
            "runs/{number:int}": lambda stack, number: timeline(stack.name, stack.views(), number),
            "nodes": _nodes,
            "history": lambda stack: stack.views().runs(),
            "logs": lambda stack: stack.views().latest(),
            "attempts/{number:int}": _attempt,
        }
        return [
            Route("/", lambda _: HTMLResponse(page("dashboard", may_fetch=True), headers=_HEADERS)),
            Route("/dashboard/", self._stacks),
            *(
                Route(f"/dashboard/{{name}}/{p}", self._reading(read))
                for p, read in readers.items()
            ),
        ]

    def _stacks(self, request: Request) -> Response:
        with self._opened(None) as stack:
            names = stacks_with_runs(stack.database())
        found = []
        for name in names:
            with self._opened(name) as stack:
                views = stack.views()
                found.append(
                    {"name": name, "nodes": len(views.entries("nodes")), "run": views.runs()[0]}
                )
        return _answer(found)

    def _reading(self, read: Callable[..., object]) -> Callable[[Request], Response]:
        def handle(request: Request) -> Response:
            given = dict(request.path_params)
            if given.get("number", 0) > _LARGEST_NUMBER:
                raise HttpError(404, "there is nothing of that number")
            with self._opened(given.pop("name")) as stack:
                try:
                    return _answer(read(stack, **given))
                except InputError as error:
                    raise HttpError(404, str(error)) from None

        return handle

    def _opened(self, name: str | None) -> contextlib.closing[Workspace]:
        options = Options(
            name=name, state=self._options.state_path, state_url=self._options.state_url
        )
        return contextlib.closing(Workspace(options, lambda warning: None))


def _answer(data: object) -> Response:
    response = json_response(data)
    response.headers.update(_HEADERS)
    return response


def _nodes(stack: Workspace) -> list[dict[str, Any]]:
    views = stack.views()
    records, facts = views.entries("nodes"), views.entries("facts")
    units = {name: Counter[str]() for name in records}
    for unit in views.units():
        units.get(unit.node, Counter())[unit.status] += 1
    return [
        {
            "name": name,
            "address": records[name].node.address,
            "transport": records[name].node.transport,
            "facts": facts.get(name, {}),
            "units": dict(units[name]),
        }
        for name in sorted(records, key=natural)
    ]


def _attempt(stack: Workspace, number: int) -> object:
    views = stack.views()
    for attempt in views.since(_LARGEST_NUMBER, [number]):
        return attempt, views.log(number)
    raise InputError("this log is no longer kept")
