"""What a wait condition's handle tells those who are to signal it."""

import shlex

from formup._model.signals import handles_url

# A signal is to outlast a restart of the server.
_CURL = "curl -i -X POST --retry 30 --retry-delay 2 --retry-connrefused"


def handle_attributes(server: str, handle: str, token: str) -> dict[str, str]:
    """Return a handle's attributes, under the names that Heat has for them."""
    endpoint = handles_url(server) + handle
    headers = (f"X-Auth-Token: {token}", "Content-Type: application/json")
    words = [word for header in headers for word in ("-H", header)]
    return {
        "token": token,
        "endpoint": endpoint,
        "curl_cli": f"{_CURL} {shlex.join([*words, endpoint])}",
        "signal": f'{{"alarm_url": "{endpoint}/{token}"}}',
    }
