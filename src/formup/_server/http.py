"""What all routes share: credentials, limits, and errors in Heat's form."""

import base64
import http
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

_T = TypeVar("_T")
MIB = 1 << 20


class HttpError(Exception):
    """A request is refused with this status. `kind` is the type by which Heat's client knows it."""

    def __init__(self, status: int, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind


def json_response(data: Any, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    """Return a response with the data as JSON. It may hold structs."""
    return Response(msgspec.json.encode(data), status, headers, "application/json")


def error_response(refusal: HttpError) -> Response:
    """Return a refusal in the form that Heat's client reads."""
    title = http.HTTPStatus(refusal.status).phrase
    message = str(refusal).encode(errors="replace").decode()
    error = {"type": refusal.kind or title.replace(" ", ""), "message": message, "traceback": None}
    fields = {"code": refusal.status, "title": title, "explanation": message, "error": error}
    return json_response(fields, refusal.status)


def unauthorized() -> HttpError:
    """Return the error for a missing or wrong credential, which does not say which it was."""
    return HttpError(401, "this needs a valid credential")


def token_of(request: Request) -> str:
    """Return a request's `X-Auth-Token`, or else its bearer token, or ""."""
    bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
    return request.headers.get("x-auth-token", bearer)


def password_of(request: Request) -> str:
    """Return a request's password by HTTP's Basic scheme, under any user name, or ""."""
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(encoded).decode().partition(":")[2] if scheme == "Basic" else ""
    except ValueError:
        return ""


async def body(request: Request, limit: int) -> bytes:
    """Read a request's body. Raises HttpError as soon as it is larger than the limit."""
    too_large = HttpError(413, f"the body is larger than the limit of {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    data = bytearray()
    async for piece in request.stream():
        data += piece
        if len(data) > limit:
            raise too_large
    return bytes(data)


async def decoded(request: Request, kind: type[_T], limit: int) -> _T:
    """Read a body as JSON of this type. An empty one counts as an empty object."""
    data = (await body(request, limit)).strip()
    try:
        return msgspec.json.decode(b"{}" if data in (b"", b"null") else data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HttpError(400, f"the body is not what this route takes: {error}") from None
