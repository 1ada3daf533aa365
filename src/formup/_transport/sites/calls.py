"""What travels through Temporal, and the sealing that keeps Temporal from reading or forging it."""

import functools
import hmac
import os
import re
from collections.abc import Mapping
from typing import Literal, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig

from formup._model.errors import InputError, SiteError

WORKFLOW = ACTIVITY = "formup.call"
PROTOCOL = 5
# Temporal refuses a payload of 2 MB, and warns from 512 KiB on.
PIECE = 480 << 10
# How long a worker holds a call for which it has no news.
HOLD = 4.0

_T = TypeVar("_T")
_NONCE = 12
_SHORTEST_KEY = 16
_KEY = "FORMUP_SITE_KEY"


class SiteCall(Struct, frozen=True):
    """One call from a run to a worker.

    Each is safe to repeat: `position` tells how much of the line's stream came before.
    """

    kind: Literal["hello", "push", "pull", "end"]
    time: float
    version: str
    line: str = ""
    position: int = 0
    data: bytes = b""


class SiteReply(Struct, frozen=True):
    """A worker's answer to a call."""

    queue: str = ""  # the worker's own
    data: bytes = b""
    is_ended: bool = False  # the worker has no such line
    refusal: str = ""


def queue_of(site: str) -> str:
    """Return the name of the task queue that all the workers of a site poll."""
    return f"formup-site-{site}"


class Seal:
    """Encrypts and authenticates a site's calls. Raises InputError if the site has no key."""

    def __init__(self, site: str, env: Mapping[str, str]) -> None:
        own = f"{_KEY}_{re.sub('[^A-Z0-9]', '_', site.upper())}"
        self.variable = own if env.get(own) else _KEY
        key = env.get(self.variable, "").strip()
        if len(key) < _SHORTEST_KEY:
            problem = f"{self.variable} is too short" if key else f"site '{site}' has no key"
            remedy = f"give its workers and formup the same {_KEY}, from 'openssl rand -hex 32'"
            raise InputError(problem, remedy)
        self._cipher = AESGCM(hmac.digest(os.fsencode(key), f"site {site}".encode(), "sha256"))

    def close(self, message: SiteCall | SiteReply, answers: bytes = b"") -> bytes:
        """Seal a message. A reply opens only together with the sealed call that it `answers`."""
        nonce = os.urandom(_NONCE)
        plain = msgspec.msgpack.encode(message)
        return nonce + self._cipher.encrypt(nonce, plain, answers[:_NONCE])

    def open(self, sealed: bytes, kind: type[_T], answers: bytes = b"") -> _T | None:
        """Return the message in a sealed one, or None if it has another key or is damaged."""
        try:
            data = self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], answers[:_NONCE])
            return msgspec.msgpack.decode(data, type=kind)
        except (InvalidTag, ValueError):
            return None


async def connect() -> Client:
    """Connect to Temporal as its own tools do: by TEMPORAL_ADDRESS and its like, or a profile."""
    address = ""
    try:
        config = ClientConfig.load_client_connect_config()
        address = config.setdefault("target_host", "localhost:7233")
        return await Client.connect(**config, runtime=_quiet_runtime())
    except (RuntimeError, ValueError, OSError) as error:
        cause = re.findall(r'message: "([^"]+)"', str(error))[-1:] or [str(error)]
        remedy = "check TEMPORAL_ADDRESS, and its other settings"
        if rejected := re.search(r"InvalidCertificate\((\w+)", str(error)):
            cause = [f"its certificate is not trusted ({rejected[1]})"]
            remedy = (
                "give its CA in TEMPORAL_TLS_SERVER_CA_CERT_PATH, and the name in its certificate"
                " in TEMPORAL_ADDRESS or TEMPORAL_TLS_SERVER_NAME"
            )
        where = f" at {address}" if address else ""
        message = f"Temporal cannot be reached{where}: {cause[0][:300]}"
        raise SiteError(message, remedy) from None


@functools.cache
def _quiet_runtime() -> Runtime:
    """Return a runtime that logs nothing. The usual one writes each retry to the terminal."""
    return Runtime(telemetry=TelemetryConfig(logging=None))
