"""uvicorn, kept from the logging and the signal handlers of the program that it runs in."""

import asyncio
import contextlib
import socket
from collections.abc import Generator
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from formup._server.app import App

_IDLE_SECONDS = 75  # longer than an agent waits between two requests


class _Config(uvicorn.Config):
    """uvicorn's settings, which leave the process's loggers as they are."""

    def configure_logging(self) -> None:
        """Do nothing. uvicorn would close all of the program's handlers."""


def _unlogged_protocol(**arguments: Any) -> asyncio.Protocol:
    """Return the protocol for a connection, which logs no request: some paths hold a credential."""
    protocol: Any = AutoHTTPProtocol(**arguments)
    protocol.access_log = False
    return protocol  # type: ignore[no-any-return]


class WebServer(uvicorn.Server):
    """The HTTP server, which stops in an orderly way, together with the application."""

    def __init__(self, app: App, backlog: int, cert: Path | None, key: Path | None) -> None:
        config = _Config(
            app,
            http=_unlogged_protocol,  # type: ignore[arg-type]
            lifespan="off",
            ws="none",
            server_header=False,
            backlog=backlog,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=5,
            ssl_certfile=cert,
            ssl_keyfile=key,
        )
        super().__init__(config)
        self._app = app

    async def serve_until(self, stop: asyncio.Event, listener: socket.socket) -> None:
        """Serve on a socket until `stop` is set."""

        async def heed() -> None:
            await stop.wait()
            self.should_exit = True

        heeding = asyncio.create_task(heed())
        await self.serve([listener])
        heeding.cancel()

    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Take no signal. The caller knows which ones the program can spare."""
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stop the workers and end the long polls, which would hold it up, and then shut down."""
        await self._app.workers.close()
        self._app.relay.close()
        await super().shutdown(sockets)
