"""The host keys that providers have vouched for, as a known_hosts file beside the state."""

import contextlib
import functools
import os
from collections.abc import Collection
from pathlib import Path

from formup._model.errors import StateError


class PinnedHostKeys:
    """Reads and adds to the known_hosts file at `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def keys(self, node: str) -> list[str]:
        """Return the keys that are pinned for a node, if any."""
        return self._known.get(node, [])

    def add(self, node: str, keys: Collection[str]) -> None:
        """Pin a node's keys, durably. Raises StateError."""
        if not keys:
            return
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with self.path.open("a") as file:
                # The newline in front ends a line that a crash has torn.
                file.write("\n" + "".join(f"{node} {key}\n" for key in keys))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise StateError(f"cannot write {self.path}: {error.strerror}") from None
        self._known[node] = list(keys)

    @functools.cached_property
    def _known(self) -> dict[str, list[str]]:
        known: dict[str, list[str]] = {}
        with contextlib.suppress(OSError):
            for line in self.path.read_text(errors="replace").splitlines():
                node, _, key = line.partition(" ")
                known.setdefault(node, []).append(key)
        return known
