"""What front ends, transports and the server agree on about signals."""

import shlex
from typing import Any

from msgspec import Struct

# A stack's mark of this name and a handle's path holds that handle.
HANDLE_MARK = "handle "
# A signal is to outlast a restart of the server.
_CURL = "curl -i -X POST --retry 30 --retry-delay 2 --retry-connrefused"


class Signal(Struct, frozen=True):
    """To a wait condition's handle."""

    id: str
    status: str
    reason: str
    data: Any


def handle_token_subject(handle: str) -> str:
    """A handle's token is the keyed digest of this."""
    return f"credential handle {handle}"


def handles_url(server: str) -> str:
    return f"{server}/handles/"


def handle_attributes(server: str, handle: str, token: str) -> dict[str, str]:
    endpoint = handles_url(server) + handle
    headers = (f"X-Auth-Token: {token}", "Content-Type: application/json")
    words = [word for header in headers for word in ("-H", header)]
    return {
        "token": token,
        "endpoint": endpoint,
        "curl_cli": f"{_CURL} {shlex.join([*words, endpoint])}",
        "signal": f'{{"alarm_url": "{endpoint}/{token}"}}',
    }
