"""Downloads the `url` of an entry, and keeps it only if it has the entry's checksum."""

import base64
import contextlib
import http.client
import os
import urllib.error
import urllib.parse
import urllib.request

from formup._runner import disk
from formup._runner.context import Context, Failure
from formup._runner.uploads import Upload

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from formup._runner.hooks.file_entries import Entry

_SILENCE = 60.0
_AS_THEY_ARE = "%/:?#[]@!$&'()*+,;=~"


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Follows the status 308 too, which Python does by itself only from 3.11 on."""

    def http_error_308(self, request: "Any", body: "Any", code: int, *rest: "Any") -> "Any":
        """Follow it as 307, which differs only in not being permanent."""
        return self.http_error_307(request, body, 307, *rest)


def download(context: Context, entry: "Entry") -> None:
    """Put the content among the attempt's files, where an upload would be. Raises Failure."""
    if os.path.exists(context.file(entry["sha256"])):
        return
    upload, name = Upload(context.file(entry["sha256"])), "the URL of " + entry["path"]
    try:
        parts = urllib.parse.urlsplit(entry["url"])
        parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        # A login or a query may be a secret, in a spelling that no mask knows.
        name = parts._replace(query="", fragment="").geturl()
        context.log(("downloading %s\n" % name).encode())
        with _task_environment(context):
            _receive(context, _request(parts.geturl(), entry["url"]), upload)
    except BaseException as error:
        upload.close()
        if isinstance(error, (OSError, ValueError, http.client.HTTPException)):
            raise Failure("cannot download %s: %s" % (name, _cause(error))) from None
        raise
    if not upload.finish(entry["sha256"]):
        raise Failure(
            "%s has the SHA-256 %s, and not %s; if you trust what it gives now, correct 'sha256'"
            % (name, upload.sha256, entry["sha256"])
        )


def _request(url: str, with_login: str) -> urllib.request.Request:
    request = urllib.request.Request(urllib.parse.quote(url, _AS_THEY_ARE))
    request.add_header("User-Agent", "formup")  # Some servers turn Python's own away.
    given = urllib.parse.urlsplit(with_login)
    if given.username is not None:
        login = urllib.parse.unquote_to_bytes("%s:%s" % (given.username, given.password or ""))
        # A redirect may lead to another host, which must not learn of it.
        request.add_unredirected_header(
            "Authorization", "Basic " + base64.b64encode(login).decode()
        )
    return request


def _receive(context: Context, request: urllib.request.Request, upload: Upload) -> None:
    opener = urllib.request.build_opener(_Redirects)
    with opener.open(request, timeout=max(0.1, min(_SILENCE, context.time_left))) as response:
        received = 0
        for block in iter(lambda: response.read1(1 << 20), b""):
            upload.write(block)
            received += len(block)
            context.check_deadline()
        length = response.headers.get("Content-Length", "")
        if length.isdigit() and received < int(length):
            raise OSError("the server stopped after %d of %s bytes" % (received, length))


@contextlib.contextmanager
def _task_environment(context: Context) -> "Iterator[None]":
    """Put the task's `env` where the standard library looks for proxies and certificates."""
    before = dict(os.environb)
    for name, value in context.env.items():
        if name.upper().endswith("_PROXY") or name.startswith("SSL_CERT_"):
            os.environb[name.encode()] = value.encode()
            if name.lower() not in context.env:
                os.environb.pop(name.lower().encode(), None)  # The node's own would win.
    try:
        yield
    finally:
        os.environb.clear()
        os.environb.update(before)


def _cause(error: Exception) -> str:
    if isinstance(error, urllib.error.HTTPError):
        return "the server answers %d %s" % (error.code, error.reason)
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    text = disk.describe(cause) if isinstance(cause, OSError) else str(cause)
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return text + "; install its CA on the node, or name that with SSL_CERT_FILE in 'env'"
    return text
