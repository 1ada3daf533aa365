"""Changes to a stack's state that are not stored unless the run is agreed to."""

from typing import get_args

from formup._model.moves import Move
from formup._model.records import EntryKind, Snapshot
from formup._state.database import Statement

_MAPS = ("units", "open_attempts", *get_args(EntryKind))


class LedgerDraft:
    """The statements that are held back, and the snapshot as it was before them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._before = {name: dict(getattr(snapshot, name)) for name in _MAPS}
        self.statements: list[Statement] = []
        self.move = Move()  # the renamings that the stored attempts have yet to get

    def undo(self) -> None:
        """Put the snapshot back. Others hold its maps, so those are changed in place."""
        for name, before in self._before.items():
            entries = getattr(self._snapshot, name)
            entries.clear()
            entries.update(before)
