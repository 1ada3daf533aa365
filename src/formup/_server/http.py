"""What all routes share: credentials, limits, and errors in Heat's form."""

import base64
import http
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

_T = TypeVar("_T")
MIB = 1 << 20


class HttpError(Exception):
    def __init__(self, status: int, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind


def json_response(data: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(data), status, media_type="application/json")


def error_response(refusal: HttpError) -> Response:
    title = http.HTTPStatus(refusal.status).phrase
    message = str(refusal).encode(errors="replace").decode()
    error = {"type": refusal.kind or title.replace(" ", ""), "message": message, "traceback": None}
    fields = {"code": refusal.status, "title": title, "explanation": message, "error": error}
    return json_response(fields, refusal.status)


def unauthorized() -> HttpError:
    return HttpError(401, "this needs a valid credential")


def token_of(request: Request) -> str:
    bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
    return request.headers.get("x-auth-token", bearer)


def password_of(request: Request) -> str:
    """That of HTTP's Basic scheme, under any user name."""
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(encoded).decode().partition(":")[2] if scheme == "Basic" else ""
    except ValueError:
        return ""


async def body(request: Request, limit: int) -> bytes:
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
    """An empty body counts as an empty object."""
    data = (await body(request, limit)).strip()
    try:
        return msgspec.json.decode(b"{}" if data in (b"", b"null") else data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HttpError(400, f"the body is not what this route takes: {error}") from None
