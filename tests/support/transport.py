"""The real transport without the engine, for what no command does on its own."""

import contextlib

from formup._model.masking import Masker
from formup._transport.pins import PinnedHostKeys
from formup._transport.runners import RunnerTransport
from formup._transport.settings import Settings


@contextlib.asynccontextmanager
async def runners(project, fleet, listener=lambda _: None, patience=0.2):
    """Give a transport to these hosts, which tries a lost one again for `patience` seconds."""
    settings = Settings(
        stack="test",
        local_home=project.path,
        env=project.env,
        cwd=project.path,
        ssh_config=fleet.ssh_config,
        links={"link_timeout": 30, "reconnect_timeout": patience},
        sudo_password=None,
        ask=None,
        relay=str,
        pins=PinnedHostKeys(project.path / "known_hosts"),
    )
    made = RunnerTransport(settings, Masker(), listener, lambda _: False)
    try:
        yield made
    finally:
        await made.close()
