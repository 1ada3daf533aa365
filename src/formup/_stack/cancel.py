"""Ends a run early, on a signal or from another thread."""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator

from formup._model.events import Listener, Notice
from formup._process import forks
from formup._state.stalls import given_up_when


class CancelToken:
    """Lets any thread stop a run, also one that has yet to begin or that waits for the lock."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._lock = threading.RLock()  # A signal's handler may cancel, too.
        self._stop: Callable[[bool], object] | None = None
        self._has_signal = False

    def cancel(self, *, at_once: bool) -> None:
        """Stop the run once its running units have ended, or `at_once`, leaving them to run on."""
        with self._lock:
            self.is_cancelled = True
            if self._stop:
                self._stop(at_once)

    def note_signal(self, *_: object) -> None:
        """Handle a signal, which works even while a call to the state blocks the event loop."""
        self._has_signal = True

    def ending_stalls(self) -> contextlib.AbstractContextManager[None]:
        """Inside, give a stalled database up once the run is cancelled or a signal has come."""
        self._has_signal = False
        return given_up_when(lambda: self.is_cancelled or self._has_signal)

    def lock_waiter(self, wait: bool, listener: Listener) -> Callable[[str], bool]:
        """Return the function that tells a lock whether to go on waiting for its holder."""
        tell_once = functools.cache(lambda holder: listener(Notice(None, f"{holder}; waiting")))

        def keep_waiting(holder: str) -> bool:
            if not wait or self.is_cancelled:
                return False
            tell_once(holder)
            return True

        return keep_waiting

    @contextlib.contextmanager
    def calling(self, stop: Callable[[bool], object]) -> Iterator[None]:
        """Inside, have `cancel` call `stop`. If it has been called already, stop at once."""
        with self._lock:
            self._stop = stop
            if self.is_cancelled:
                stop(True)
        try:
            yield
        finally:
            with self._lock:
                self._stop = None


@contextlib.contextmanager
def borrowed_signals() -> Iterator[list[signal.Signals]]:
    """Give the signals that a run may handle. A program that has its own handler keeps it."""
    usual = (signal.SIG_DFL, signal.SIG_IGN, signal.default_int_handler)
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if is_main}
    borrowed = [number for number, handler in handlers.items() if handler in usual]
    # An event loop that handles a signal takes this descriptor's place.
    wakeup = signal.set_wakeup_fd(-1) if borrowed else None

    def give_back() -> None:
        for number in borrowed:
            signal.signal(number, handlers[number])
        if wakeup is not None:
            signal.set_wakeup_fd(wakeup)

    # Otherwise a signal to a forked child would not end that, and would stop the parent's run.
    forks.release_in_child(give_back, lambda call: call())
    try:
        yield borrowed
    finally:
        give_back()
        borrowed.clear()
        wakeup = None
