"""What front ends, transports and the server agree on about signals."""

from typing import Any

from msgspec import Struct

from formup._model.work import Node

# Where the units run that only wait for signals. No real node can have this name.
SIGNALS = Node("(signals)", "", "signals")


class Signal(Struct, frozen=True):
    """To a wait condition's handle."""

    id: str
    status: str
    reason: str
    data: Any


def handle_token_subject(handle: str) -> str:
    """A handle's token is the keyed digest of this."""
    return f"credential handle {handle}"
