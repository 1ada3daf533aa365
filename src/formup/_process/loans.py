"""Changes a setting of the whole process for no longer than formup needs it."""

import threading
from collections.abc import Callable


class Loan:
    """A block in which a setting is changed. It is put back when the last thread has left.

    `take` changes the setting, and returns the function that puts it back.
    """

    def __init__(self, take: Callable[[], Callable[[], object]]) -> None:
        self._take = take
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._give_back = self._take()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._give_back()
