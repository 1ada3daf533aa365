"""The pinned host keys of the machines that one command dials, as a known_hosts file for ssh."""

from collections.abc import Collection
from pathlib import Path

from formup._model.errors import NodeError


class PinnedHostKeys:
    """Fills the temporary file at `path`, which is made along with its folder at the first key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._known: dict[str, list[str]] = {}

    def keys(self, node: str) -> list[str]:
        """Return the keys that are pinned for a node, if any."""
        return self._known.get(node, [])

    def add(self, node: str, keys: Collection[str]) -> None:
        """Have ssh take only these keys from a node. Raises NodeError."""
        if not keys:
            return
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with self.path.open("a") as file:
                file.writelines(f"{node} {key}\n" for key in keys)
        except OSError as error:
            message = f"cannot write {self.path}: {error.strerror}"
            raise NodeError(message, "make room there, or set TMPDIR") from None
        self._known[node] = list(keys)
