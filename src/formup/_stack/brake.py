"""Ends a run early, on a signal or from another thread."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


class Brake:
    """Pulled softly, it lets running units finish. Pulled hard, it leaves them to run on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._act: Callable[[bool], object] | None = None
        self.is_pulled = False

    def pull(self, *, hard: bool) -> None:
        with self._lock:
            self.is_pulled = True
            if self._act:
                self._act(hard)

    @contextlib.contextmanager
    def acting(self, act: Callable[[bool], object]) -> Iterator[None]:
        with self._lock:
            self._act = act
            if self.is_pulled:
                act(True)
        try:
            yield
        finally:
            with self._lock:
                self._act = None


@contextlib.contextmanager
def borrowed_signals() -> Iterator[list[signal.Signals]]:
    """Those that a run may handle: a program that has a handler of its own keeps it."""
    usual = (signal.SIG_DFL, signal.SIG_IGN, signal.default_int_handler)
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if is_main}
    borrowed = [number for number, handler in handlers.items() if handler in usual]
    try:
        yield borrowed
    finally:
        for number in borrowed:
            signal.signal(number, handlers[number])
