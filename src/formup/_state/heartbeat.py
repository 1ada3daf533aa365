"""Keeps a database session from falling silent for as long as its process lives."""

import threading
from collections.abc import Callable

# After this many seconds without a word, a session counts as that of a dead machine.
SILENCE = 30
_BEATS = 6  # in that time


class Heartbeat:
    """A thread that calls `beat` again and again, whatever the other threads are blocked by.

    It leaves a beat out while another thread has `turn`, since the session is in use then.
    """

    def __init__(self, beat: Callable[[], object], turn: "threading.RLock") -> None:
        self._beat = beat
        self._turn = turn
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._run, name="formup-heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """End the thread, and wait for a beat that is under way."""
        self._is_over.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._is_over.wait(SILENCE / _BEATS):
            if self._turn.acquire(blocking=False):
                try:
                    self._beat()
                finally:
                    self._turn.release()
