"""Ends a run early, on a signal or from another thread."""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator

from formup._model.events import Listener, Notice
from formup._state.stalls import given_up_when


class CancelToken:
    """Pulled softly, it lets running units finish. Pulled hard, it leaves them to run on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._act: Callable[[bool], object] | None = None
        self.is_pulled = False
        self._has_signal = False

    def pull(self, *, hard: bool) -> None:
        with self._lock:
            self.is_pulled = True
            if self._act:
                self._act(hard)

    def note_signal(self, *_: object) -> None:
        """A signal's handler, which also runs while a call to the state blocks the event loop."""
        self._has_signal = True

    def heeded_by_state(self) -> contextlib.AbstractContextManager[None]:
        """Inside, a stalled database is given up once the brake is pulled or a signal has come."""
        self._has_signal = False
        return given_up_when(lambda: self.is_pulled or self._has_signal)

    def patience(self, wait: bool, listener: Listener) -> Callable[[str], bool]:
        """Whether to go on waiting for a lock. Each holder is told of once."""
        tell = functools.cache(lambda message: listener(Notice(None, f"{message}; waiting")))

        def keep_waiting(message: str) -> bool:
            if waits := wait and not self.is_pulled:
                tell(message)
            return waits

        return keep_waiting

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
