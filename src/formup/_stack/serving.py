"""What `Server.serve` and `Worker.serve` have in common: how they come to an end."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from formup._stack.cancel import CancelToken, borrowed_signals

if TYPE_CHECKING:
    import asyncio


class Serving:
    """Runs a service in an event loop, until SIGINT or SIGTERM comes or any thread stops it."""

    def __init__(self) -> None:
        self._cancel = CancelToken()

    def stop(self) -> None:
        """Have the service end. If none runs, that holds for the next one."""
        self._cancel.cancel(at_once=False)

    def run(self, service: "Callable[[asyncio.Event], Awaitable[None]]") -> None:
        """Run a service, which is to end in good order once its event is set."""
        import asyncio

        from formup._process import loops

        async def supervise() -> None:
            loop, stop = asyncio.get_running_loop(), asyncio.Event()
            for number in signals:
                loop.add_signal_handler(number, stop.set)
            with self._cancel.calling(lambda _: loop.call_soon_threadsafe(stop.set)):
                await service(stop)

        try:
            with borrowed_signals() as signals:
                loops.run(supervise())
        finally:
            self._cancel = CancelToken()
