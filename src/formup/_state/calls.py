"""Stores the calls of procedures, and keeps them from changing what the stack has applied."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from formup._model.blueprint import Blueprint
from formup._model.procedures import Call, procedure_of
from formup._model.records import EntryKind, RolloutSlot
from formup._model.values import Value
from formup._state.database import Database
from formup._state.ledger import SqlLedger
from formup._state.vault import Vault

# Another leader would give the stack's own plan work, which is for an apply to find. What a call
# sees of the leaders lasts in `last_seen`.
_NEVER_STORED = ("tasks", "leaders", "probed")


def last_call(database: Database, stack: str, vault: Vault, procedure: str) -> Call | None:
    """Return the last call of a procedure, if it has had one."""
    query = "SELECT value FROM entries WHERE stack = ? AND kind = 'calls' AND name = ?"
    rows = database.rows(query, stack, procedure)
    return msgspec.json.decode(vault.open(rows[0][0]), type=Call) if rows else None


class CallLedger(SqlLedger):
    """The ledger of a procedure's run. It stores attempts and machines, and nothing of the file."""

    def put(self, kind: EntryKind, name: str, value: object) -> None:
        """Set an entry. Tasks and leaders hold only for this run."""
        if kind not in _NEVER_STORED:
            super().put(kind, name, value)
        elif value is None:
            getattr(self.snapshot, kind).pop(name, None)
        else:
            getattr(self.snapshot, kind)[name] = value

    def remember(self, blueprint: Blueprint, *, is_applied: bool = True) -> None:
        """Store the call, in place of the procedure's last one."""
        call = self.snapshot.call
        assert call
        self.snapshot.tasks.update(blueprint.tasks)
        self.put("calls", call.procedure, call)
        for key in [key for key in self.snapshot.aside if procedure_of(key[0]) == call.procedure]:
            self.drop_unit(key)

    def conclude(self, blueprint: Blueprint, outputs: Mapping[str, Value]) -> None:
        """Store that the call has ended well, and drop all that only served to resume it."""
        call = self.snapshot.call
        assert call
        self.put("calls", call.procedure, replace(call, params={}, is_secret=False, is_done=True))
        for key in [k for k, r in self.snapshot.units.items() if call.has(r.task, r.attempt)]:
            self.drop_unit(key)
        # A rollout that has left the procedure must not keep its nodes half done for ever.
        for name, slot in list(self.snapshot.slots.items()):
            is_own = procedure_of(RolloutSlot.rollout_in(name)) == call.procedure
            if is_own and (call.limit is None or slot.node in call.limit):
                self.put("slots", name, None)
