"""The routes for os-collect-config and for signals.

Their callers can send no header of ours, so the credential is in the path.
"""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from formup._model.values import as_text, with_replaced
from formup._server.admission import Admission, Claimant
from formup._server.http import MIB, HttpError, decoded, json_response, token_of, unauthorized
from formup._server.state import ServerState
from formup._state.signals import MAX_SIGNALS

_MAX_TO_HANDLE = 64 << 10
_SIGNAL_KEYS = {"status", "reason", "data", "id"}


class SignalRoutes:
    """Serves deliveries to collectors, and stores their replies and the signals to handles."""

    def __init__(self, state: ServerState, admission: Admission) -> None:
        self._admission = admission
        self._state = state
        self.received = 0

    def routes(self) -> list[Route]:
        """Return the routes. Each checks its own credential."""
        sending = ["POST", "PUT"]
        return [
            Route("/collect/{credential}", self._collect),
            Route("/signals/{credential}", self._reply, methods=sending),
            Route("/handles/{handle}", self._signal, methods=sending),
            Route("/handles/{handle}/{token}", self._signal, methods=sending),
        ]

    async def _collect(self, request: Request) -> Response:
        access, credential = self._state.access, request.path_params["credential"]
        node = self._admission.admit(credential, "collector", Claimant.of(request))
        # The stock templates write the collector's own settings from this.
        url = access.collector_url(credential)
        own = {"collectors": ["request"], "request": {"metadata_url": url}}
        documents = [
            _with_signal(document, access.signal_url(node, attempt))
            for attempt, document in self._state.signals.fetch(node).items()
        ]
        return json_response({"deployments": documents, "os-collect-config": own})

    async def _reply(self, request: Request) -> Response:
        if not (attempt := self._state.access.attempt_of(request.path_params["credential"])):
            raise unauthorized()
        self._state.signals.reply(attempt, await decoded(request, dict[str, Any], MIB))
        self.received += 1
        return json_response({})

    async def _signal(self, request: Request) -> Response:
        handle = request.path_params["handle"]
        token = request.path_params.get("token") or token_of(request)
        if not self._state.access.opens_handle(handle, token):
            raise unauthorized()
        return await self.to_handle(handle, request)

    async def to_handle(self, handle: str, request: Request) -> Response:
        """Store the signal in a request, whose credential has been checked. Raises HttpError."""
        sent = await decoded(request, dict[str, Any], _MAX_TO_HANDLE)
        # CloudFormation's spellings too.
        given = {key.lower().removeprefix("unique"): value for key, value in sent.items()}
        status = given.get("status") or "SUCCESS"
        if status not in ("SUCCESS", "FAILURE") or given.keys() - _SIGNAL_KEYS:
            message = "a signal may have an id, data, a reason, and the status SUCCESS or FAILURE"
            raise HttpError(400, message)
        identity = None if given.get("id") is None else as_text(given["id"])
        reason = as_text(given.get("reason") or "no reason was given")
        if not self._state.signals.signal(handle, identity, status, reason, given.get("data")):
            raise HttpError(409, f"the handle has reached the limit of {MAX_SIGNALS:,} signals")
        self.received += 1
        return json_response({})


def _with_signal(document: dict[str, Any], url: str) -> Any:
    """Return a document with the current URL for its signal.

    The stored one is void if the node has been enrolled again, or the server has moved.
    """
    stored = [given["value"] for given in document["inputs"] if given["name"] == "deploy_signal_id"]
    return with_replaced(document, stored[-1], url) if stored else document
