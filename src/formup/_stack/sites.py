"""Sets up both ends of the transport to sites."""

import asyncio
import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING

from formup import __version__
from formup._model.errors import FormupError, InputError, NodeError
from formup._model.events import Listener
from formup._stack.cancel import borrowed_signals
from formup._stack.options import Options
from formup._state.lock import who
from formup._transport.settings import Settings

if TYPE_CHECKING:
    from formup._transport.sites.transport import SiteTransport


def transport(
    options: Options, settings: Settings, listener: Listener, is_stale: Callable[[str], bool]
) -> "SiteTransport":
    _require(NodeError)
    from formup._transport.sites.frames import Open
    from formup._transport.sites.transport import SiteTransport

    opening = Open(settings.stack, who(), settings.link_timeout, settings.reconnect_timeout)
    return SiteTransport(opening, _version(), dict(options.env), settings.pins, listener, is_stale)


def serve(
    site: str, options: Options, on_ready: Callable[[], object], tell: Callable[[str], object]
) -> None:
    _require(InputError)
    from formup._transport.sites.calls import Seal
    from formup._transport.sites.session import Session
    from formup._transport.sites.worker import SiteWorker

    options.require_ssh_config()

    def new_session() -> Session:
        return Session(
            options.ssh_config,
            options.inherited_env,
            options.env.get("FORMUP_SUDO_PASSWORD"),
            lambda opened: tell(f"working on stack {opened.stack} for {opened.who}"),
        )

    worker = SiteWorker(site, Seal(site, options.env), _version(), new_session, tell)
    with borrowed_signals() as signals:
        asyncio.run(worker.serve(signals, on_ready))


def _require(error: type[FormupError]) -> None:
    if not importlib.util.find_spec("temporalio"):
        raise error("sites need temporalio", "pip install 'formup[temporal]'")


def _version() -> str:
    from formup._transport.sites.calls import PROTOCOL

    return f"{__version__}/{PROTOCOL}"
