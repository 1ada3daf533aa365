"""The host keys that providers have vouched for, as a known_hosts file beside the state."""

import functools
import os
from collections.abc import Collection
from pathlib import Path

from formup._model.errors import StateError


class Pins:
    def __init__(self, path: Path) -> None:
        self.path = path

    def has(self, node: str) -> bool:
        return node in self._names

    def add(self, node: str, keys: Collection[str]) -> None:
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
        self._names.add(node)

    @functools.cached_property
    def _names(self) -> set[str]:
        try:
            lines = self.path.read_text(errors="replace").splitlines()
        except OSError:
            return set()
        return {line.partition(" ")[0] for line in lines}
