"""The real transport without the engine, for what no command does on its own."""

import contextlib

from formup._model.masking import Masker
from formup._transport.pins import PinnedHostKeys
from formup._transport.runners import RunnerTransport
from formup._transport.settings import Settings


@contextlib.asynccontextmanager
async def runners(project, fleet, listener=lambda _: None, patience=0.2):
    pins = PinnedHostKeys(project.path / "known_hosts")
    settings = Settings(
        "test", project.path, project.env, fleet.ssh_config, 30, patience, None, None, str, pins
    )
    made = RunnerTransport(settings, Masker(), listener, lambda _: False)
    try:
        yield made
    finally:
        await made.close()
