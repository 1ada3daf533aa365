"""Adds the program that enrols an instance to its user data, in a form that cloud-init reads."""

import gzip
from pathlib import Path

from formup import _runner

MOST_USER_DATA = 16384
# cloud-init takes user data for a MIME message if it has this header within so many bytes.
_MIME_MARK, _MIME_WITHIN = b"mime-version:", 4096


def with_joining(text: str, join: tuple[str, str] | None) -> bytes:
    """Return an instance's user data. If it pulls, `join` has the server's URL and CA."""
    given = text.encode()
    if not join:
        return given
    program = (Path(_runner.__file__).parent / "pull/joining.py").read_text()
    script = f"#!/usr/bin/env python3\n{program}\njoin(*{join!a})\n".encode()
    whole = _multipart(given, script) if given else script
    return whole if len(whole) <= MOST_USER_DATA else gzip.compress(whole, mtime=0)


def _multipart(*documents: bytes) -> bytes:
    """Return a MIME message with the parts of all these.

    Each part is in base64, since cloud-init garbles any other that is not ASCII.
    """
    from email import encoders, message_from_bytes
    from email.mime.multipart import MIMEMultipart
    from email.mime.nonmultipart import MIMENonMultipart

    whole = MIMEMultipart(boundary="formup-user-data")
    for document in documents:
        if _MIME_MARK in document[:_MIME_WITHIN].lower():
            parts = [
                each for each in message_from_bytes(document).walk() if not each.is_multipart()
            ]
        else:
            # cloud-init tells the kind of a plain part by its first line.
            parts = [MIMENonMultipart("text", "plain", charset="utf-8")]
            parts[0].set_payload(document)
        for part in parts:
            encoders.encode_base64(part)
            del part["Content-Transfer-Encoding"]  # It may have had one already.
            part["Content-Transfer-Encoding"] = "base64"
            whole.attach(part)
    return whole.as_bytes()
