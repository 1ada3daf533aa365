"""Checks the server's files for TLS, as the agents will judge them."""

import contextlib
import ipaddress
import itertools
import re
import shlex
import ssl
from pathlib import Path

from formup._model.diagnostics import Command
from formup._model.errors import InputError
from formup._source.text import read_bytes

_FLIGHTS = 4  # more than any handshake takes


def check_certificates(cert: Path, key: Path, ca: Path | None, host: str) -> str:
    """Return the certificates that agents are to trust, or "" for those of their systems.

    Raises InputError for files that are unusable, or that only an old Python would accept.
    `host` is where nodes reach the server.
    """
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        server.load_cert_chain(cert, key, "")
        # Of a CA on the nodes' systems, only what the chain or this system shows can be judged.
        trusted = "\n".join(_certificates(ca) if ca else _certificates(cert)[1:][-1:])
        client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if ca or trusted:
            client.load_verify_locations(cadata=trusted)
        if not ca:
            client.load_default_certs()
    except (OSError, ValueError) as error:
        message = f"cannot use the files for TLS: {error}"
        raise InputError(message, "give PEM files, with no passphrase") from None
    client.check_hostname = False
    client.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # If even this fails, the nodes may be meant to see another certificate: that of a proxy.
    if not _objection(client, server):
        client.verify_flags |= ssl.VERIFY_X509_STRICT
        if objection := _objection(client, server):
            raise _too_lax(objection, cert.parent, host)
    return trusted if ca else ""


def _certificates(path: Path) -> list[str]:
    """Return the certificates in a PEM file. It may hold a key as well, which no node must get."""
    text = read_bytes(path, None).decode(errors="replace")
    return re.findall(r"-+BEGIN CERTIFICATE-+[^-]+-+END CERTIFICATE-+", text)


def _objection(client: ssl.SSLContext, server: ssl.SSLContext) -> str:
    """Shake hands in memory. Return why that fails, or "" if it does not."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up), server.wrap_bio(up, down, server_side=True)
    try:
        for end in ends * _FLIGHTS:
            with contextlib.suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLError as error:
        return str(getattr(error, "verify_message", error))
    return ""


def _too_lax(objection: str, folder: Path, host: str) -> InputError:
    """Return the refusal, with a command that makes a good certificate and overwrites nothing."""
    try:
        name = f"IP:{ipaddress.ip_address(host)}"
    except ValueError:
        name = f"DNS:{host}"
    stems = (f"formup{number or ''}" for number in itertools.count())
    pairs = ((folder / f"{stem}-cert.pem", folder / f"{stem}-key.pem") for stem in stems)
    cert, key = map(str, next(pair for pair in pairs if not any(map(Path.exists, pair))))
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=formup"
        " -addext keyUsage=critical,digitalSignature,keyCertSign "
    ) + shlex.join(["-addext", f"subjectAltName={name}", "-keyout", key, "-out", cert])
    words = ("--tls-cert", cert, "--tls-key", key, "--tls-ca", cert)
    return InputError(
        f"agents on Python 3.13 or later would reject this certificate or its CA: {objection}",
        f"have it issued anew, or make one that is its own CA:\n    {make}",
        notes=["if the CA changes, nodes that are enrolled have to be enrolled again"],
        commands=[Command("to serve with that one", words)],
    )
