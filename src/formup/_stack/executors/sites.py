"""The executor of nodes that only a worker inside their site can reach."""

import contextlib
import importlib.util
from collections.abc import Callable

from formup._model.errors import FormupError, NodeError
from formup._model.events import Listener
from formup._model.ports import Transport
from formup._model.version import __version__
from formup._stack.options import Options
from formup._state.lock import who
from formup._transport.settings import Settings


def open_sites(
    options: Options,
    settings: Settings,
    listener: Listener,
    is_stale: Callable[[str], bool],
    opened: contextlib.AsyncExitStack,
) -> Transport:
    """Return the Transport to all sites, which is closed along with `opened`."""
    require_temporal(NodeError)
    from formup._transport.sites.frames import Open
    from formup._transport.sites.transport import SiteTransport

    opening = Open(settings.stack, who(), settings.links)
    sites = SiteTransport(opening, version(), dict(options.env), settings.pins, listener, is_stale)
    opened.push_async_callback(sites.close)
    return sites


def require_temporal(error: type[FormupError]) -> None:
    """Raise this kind of error unless Temporal's client is installed."""
    if not importlib.util.find_spec("temporalio"):
        raise error("sites need temporalio", "pip install 'formup[temporal]'")


def version() -> str:
    """Return what a run and a worker must agree on."""
    from formup._transport.sites.calls import PROTOCOL

    return f"{__version__}/{PROTOCOL}"
