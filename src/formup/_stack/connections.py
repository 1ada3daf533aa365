"""Sets up the transport for a stack."""

import contextlib
from collections.abc import AsyncIterator, Callable

from formup._model.errors import InputError
from formup._model.events import Listener
from formup._stack.stack import Stack
from formup._transport.runners import Runners
from formup._transport.settings import Settings


@contextlib.asynccontextmanager
async def connected(
    stack: Stack, listener: Listener, is_stale: Callable[[str], bool]
) -> AsyncIterator[Runners]:
    options = stack.options
    if options.ssh_config and not options.ssh_config.exists():
        raise InputError(f"--ssh-config: there is no file {options.ssh_config}", "correct the path")
    settings = Settings(
        stack.name,
        options.state_path.parent / "local",
        options.inherited_env,
        options.ssh_config,
        options.link_timeout,
        options.reconnect_timeout,
        options.env.get("FORMUP_SUDO_PASSWORD"),
        options.ask,
    )
    runners = Runners(settings, stack.masker, listener, is_stale)
    try:
        yield runners
    finally:
        await runners.close()
