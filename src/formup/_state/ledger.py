"""Writes a stack's state. Only the holder of the stack's lock may commit."""

import functools
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import get_args

import msgspec
from msgspec.structs import replace

from formup._model.blueprint import Blueprint, Tentative
from formup._model.definition import Definition
from formup._model.events import RunFinished
from formup._model.graph import UnitKey
from formup._model.kept import Kept
from formup._model.logs import HEAD, TAIL
from formup._model.moves import Move
from formup._model.procedures import Call
from formup._model.records import (
    Attempt,
    EntryKind,
    NodeRecord,
    RolloutSlot,
    Snapshot,
    Spec,
    UnitRecord,
    Waited,
)
from formup._model.rollout import Probe
from formup._model.secrecy import evident_secrets
from formup._model.sequence import in_one_order
from formup._model.values import Value
from formup._model.work import Action, Fingerprint, Job, Outcome
from formup._state import host_keys, pieces
from formup._state.blobs import BlobWriter
from formup._state.database import PUT_ENTRY, Database, Statement, upsert
from formup._state.definitions import Definitions
from formup._state.details import DetailsWriter
from formup._state.kept import keep_statements
from formup._state.lock import who
from formup._state.prune import prune_attempts, prune_runs
from formup._state.scrubber import Scrubber
from formup._state.snapshot import load_snapshot, stored_kind
from formup._state.vault import Vault

KEPT_RUNS = 50

_SEALED = ("generated", "previous")
_encode = msgspec.json.encode
_LASTING: tuple[EntryKind, ...] = (
    "moves",
    "unproven",
    "generated",
    "rotations",
    "previous",
    "calls",
)
_PUT_STACK = (
    "INSERT INTO stacks VALUES (?1, ?2, ?3, NULL)"
    " ON CONFLICT (stack) DO UPDATE SET file = ?3 WHERE ?3 != ''"
)
_PUT_LOG = upsert("logs", "stack attempt start", "stop data")
_PUT_UNIT = upsert(
    "units", "stack task node", "status action spec outputs attempt succeeded changed"
)


class _Draft:
    """The statements that are held back, and the snapshot as it was before them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        maps = ("units", "aside", "open_attempts", *get_args(EntryKind))
        self._before = {name: dict(getattr(snapshot, name)) for name in maps}
        self.statements: list[Statement] = []
        self.move = Move()  # the renamings that the stored attempts have yet to get

    def undo(self) -> None:
        """Put the snapshot back. Others hold its maps, so those are changed in place."""
        for name, before in self._before.items():
            entries = getattr(self._snapshot, name)
            entries.clear()
            entries.update(before)


class SqlLedger:
    """The `Ledger` of a stack in a database.

    Each change is made in the snapshot at once, and queued as a statement that `commit` writes.
    """

    def __init__(self, database: Database, stack: str, file: str, vault: Vault) -> None:
        """Load the snapshot. `file` is what has given the stack its name, or "" to keep that."""
        self.snapshot = load_snapshot(database, stack, vault)
        self.snapshot.id = self.snapshot.id or os.urandom(4).hex()
        self._database = database
        self._stack = stack
        self.vault = vault
        self._pending: list[Statement] = []
        self.details = DetailsWriter(stack, self.snapshot, self._queue)
        self._draft: _Draft | None = None
        self._last_on: dict[str, int] | None = None  # the last attempt's number, by host
        self._blobs = BlobWriter(database, stack, vault, self.snapshot, self._write)
        self._has_touched_units = False  # or their attempts. Else there is nothing new to prune.
        self._key_id: str | None = None
        self._applied_secrets: frozenset[str] | None = None  # once a blueprint is remembered
        self._renamed = Move()  # in the snapshot's attempts, and not yet in the stored ones
        # The tokens of the attempts that earlier runs have left open.
        self._inherited = {attempt.token for attempt in self.snapshot.open_attempts.values()}
        self._write(_PUT_STACK, self.snapshot.id, file)

    def was_collected(self, token: str) -> bool:
        """Return whether an earlier run stored an attempt's result, and only did not release it."""
        identity, _, rest = token.partition("-")
        number = rest.partition("-")[0]
        ours = identity == self.snapshot.id and number.isdecimal() and len(number) < 19
        is_earlier = ours and int(number) <= self.snapshot.last_earlier_attempt
        return is_earlier and token not in self._inherited

    def open_run(self, command: str) -> None:
        """Begin a run of this command in the history, under the next number."""
        query = "SELECT coalesce(max(run), 0) + 1 FROM runs WHERE stack = ?"
        self.snapshot.run = self._database.rows(query, self._stack)[0][0]
        values = (self.snapshot.run, command, who(), time.time())
        statement = "INSERT INTO runs (stack, run, command, who, started) VALUES (?, ?, ?, ?, ?)"
        self._write(statement, *values)

    def open_draft(self) -> None:
        """Hold back the changes from now on, until `keep_draft` or `drop_draft`."""
        self._draft = self._draft or _Draft(self.snapshot)

    def keep_draft(self) -> None:
        """Queue the changes that a draft has held back, for the next commit."""
        if self._draft:
            self._pending += self._draft.statements
            self._renamed, self._draft = self._unstored_move, None

    def drop_draft(self) -> None:
        """Take back all that has changed since `open_draft`, unless that has been kept."""
        if self._draft:
            self._draft.undo()
            self._draft = self._last_on = None
            self._blobs.forget()

    def close_run(self, summary: RunFinished) -> None:
        """Drop any draft, store the run's summary, prune and scrub the history, and commit."""
        self.drop_draft()
        statement = "UPDATE runs SET ended = ?2, summary = ?3 WHERE stack = ?1 AND run = ?4"
        self._write(statement, time.time(), _encode(summary), self.snapshot.run)
        if self._has_touched_units or not self._follows_closed_run():
            text_digest = self._blobs.text_digest
            self._pending += prune_attempts(self._stack, self.snapshot, KEPT_RUNS, text_digest)
        self._pending += prune_runs(self._stack, self.snapshot, KEPT_RUNS)
        self._blobs.forget()
        self.commit()
        if self._applied_secrets is not None:
            scrubber = Scrubber(self._database, self._stack, self.vault)
            secrets = self._applied_secrets | self.snapshot.secrets()
            self._pending += scrubber.scrub(secrets, self.snapshot.last_earlier_attempt)
            self.commit()
        self._pending += pieces.prune_pieces(self._database, self._stack)
        self.commit()

    def begin(
        self,
        key: UnitKey,
        host: str,
        journal: str,
        action: Action,
        job: Job,
        spec: Spec,
        fingerprints: Iterable[Fingerprint],
        waited: list[Waited],
    ) -> Attempt:
        """Open an attempt under the next number, with a token that no other attempt has."""
        self.snapshot.last_attempt = number = self.snapshot.last_attempt + 1
        self._last_by_host()[host] = number
        self._has_touched_units = True
        token = f"{self.snapshot.id}-{number}-{os.urandom(4).hex()}"
        # The stored job is only for collecting, which needs to know what to wait for, but never
        # how to start it.
        env = job.env if job.outlives_boot else {}
        job = replace(job, args={}, payloads=(), parcels=(), env=env)
        attempt = Attempt(number, token, *key, host, journal, action, spec, job)
        self.snapshot.open_attempts[key] = attempt
        self.put_fingerprints(fingerprints)
        self._write(
            "INSERT INTO attempts (stack, attempt, run, token, task, node, host, journal, action,"
            " spec, job, started, waited) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(number, self.snapshot.run, token, *key, host, journal, action),
            self._blobs.put_spec(spec),
            self.vault.seal(_encode(job), bool(spec.secrets)),
            time.time(),
            _encode(waited) if waited else None,
        )
        return attempt

    def put_fingerprints(self, fingerprints: Iterable[Fingerprint]) -> None:
        """Store the shown text of each fingerprint under its digest, for later diffs."""
        for fingerprint in fingerprints:
            self._blobs.put_shown(fingerprint)

    def log(self, attempt: Attempt, start: int, end: int, data: bytes) -> None:
        """Store a piece of an attempt's log. Of a long log, only the head and the tail stay."""
        mine = "DELETE FROM logs WHERE stack = ? AND attempt = ?"
        if start == 0 and attempt.token in self._inherited:
            self._write(mine, attempt.number)
        elif end > HEAD + TAIL:
            self._write(f"{mine} AND start >= ? AND stop <= ?", attempt.number, HEAD, end - TAIL)
        self._write(_PUT_LOG, attempt.number, start, end, data)

    def finish(self, attempt: Attempt, outcome: Outcome) -> None:
        """Close an attempt with its outcome, and drop its stored job."""
        self._has_touched_units = True
        del self.snapshot.open_attempts[attempt.key]
        self._write(
            "UPDATE attempts SET job = NULL, ended = ?2, status = ?3, changed = ?4, exit_code = ?5,"
            " message = ?6 WHERE stack = ?1 AND attempt = ?7",
            *(time.time(), outcome.status, outcome.changed, outcome.exit_code, outcome.message),
            attempt.number,
        )

    def reassign(self, attempt: Attempt, node: str) -> None:
        """Change the node in an open attempt's row, and so its key in the snapshot."""
        del self.snapshot.open_attempts[attempt.key]
        self.snapshot.open_attempts[attempt.task, node] = replace(attempt, node=node)
        self._write(
            "UPDATE attempts SET node = ?2 WHERE stack = ?1 AND attempt = ?3", node, attempt.number
        )

    def put_unit(self, record: UnitRecord) -> None:
        """Store a unit's record. Its outputs are sealed if they hold a secret."""
        self._has_touched_units = True
        home = self.snapshot.home_of(record.task, record.attempt)
        if home is self.snapshot.units:
            self.snapshot.aside.pop(record.key, None)
        home[record.key] = record
        values = record.outputs.values()
        # A secret that nobody has declared must not end a run for want of a key.
        secret = any(v.secrets or (evident_secrets(v.data) and self.vault.can_seal) for v in values)
        self._write(
            _PUT_UNIT,
            *(record.task, record.node, record.status, record.action),
            self._blobs.put_spec(record.spec),
            self.vault.seal(_encode(record.outputs), secret) if record.outputs else None,
            *(record.attempt, record.succeeded, record.changed),
        )

    def drop_unit(self, key: UnitKey) -> None:
        """Remove a unit's record. Its attempts stay in the history."""
        self._has_touched_units = True
        del (self.snapshot.units if key in self.snapshot.units else self.snapshot.aside)[key]
        self._write("DELETE FROM units WHERE stack = ? AND task = ? AND node = ?", *key)

    def put(self, kind: EntryKind, name: str, value: object) -> None:
        """Set an entry of the snapshot, or remove it with None. Generated values are sealed."""
        entries = getattr(self.snapshot, kind)
        if entries.get(name) == value:
            return
        if value is None:
            del entries[name]
            statement = "DELETE FROM entries WHERE stack = ? AND kind = ? AND name = ?"
            self._write(statement, stored_kind(kind), name)
            if kind == "nodes":
                self._write(host_keys.UNPIN, name)
        else:
            entries[name] = value
            has_secret = isinstance(value, Call) and value.is_secret
            self._put_entry(kind, name, value, secret=has_secret or kind in _SEALED)

    def rename_attempts(self, move: Move) -> None:
        """Give all attempts the names that a move leads to. The stored ones follow at `commit`."""
        if self._draft:
            self._draft.move = self._draft.move.then(move)
        else:
            self._renamed = self._renamed.then(move)
        self._last_on = None
        attempts = [
            replace(a, task=move.task(a.task), node=move.node(a.node), host=move.node(a.host))
            for a in self.snapshot.open_attempts.values()
        ]
        self.snapshot.open_attempts.clear()
        self.snapshot.open_attempts.update((attempt.key, attempt) for attempt in attempts)

    def created_after(self, node: str, attempt: int) -> set[str]:
        """Return the tasks that have begun to be created on a node since that attempt."""
        query = "SELECT task FROM attempts WHERE stack = ? AND node = ? AND attempt > ?"
        query += " AND action = 'create' AND status != 'void'"
        stored = self._unstored_move.reversed().node(node)
        rows = self._database.rows(query, self._stack, stored, attempt)
        return {self._unstored_move.task(task) for (task,) in rows}

    def last_attempt_on(self, host: str) -> int:
        """Return the number of the latest attempt on a host, or 0 if it has had none."""
        return self._last_by_host().get(host, 0)

    @functools.cached_property
    def last_pruned_attempt(self) -> int:
        """The highest number among the attempts that the history no longer has, or 0."""
        query = (
            "SELECT coalesce(max(attempt), 1) - 1 FROM attempts a WHERE stack = ?1 AND NOT EXISTS ("
            " SELECT 1 FROM attempts b WHERE b.stack = ?1 AND b.attempt = a.attempt - 1)"
        )
        return int(self._database.rows(query, self._stack)[0][0])

    def keep_options(self, kept: Kept | None) -> None:
        """Store the stack's kept options, or remove them with None."""
        self._pending += keep_statements(self._stack, kept, self.vault)

    def remember(self, blueprint: Blueprint, *, is_applied: bool = True) -> None:
        """Add a blueprint's nodes, roles, tasks and values to the state, before its run starts."""
        self._applied_secrets = blueprint.secrets
        for name, node in blueprint.nodes.items():
            known = self.snapshot.nodes.get(name) or NodeRecord(node)
            # Another login is stored once it has been seen to lead to the same machine.
            if not known.machine:
                self.put("nodes", name, replace(known, node=node))
            elif known.node.login == node.login:
                self.put("nodes", name, replace(known, node=node.labelled(known.node.label)))
        for role, nodes in blueprint.roles.items():
            members = dict.fromkeys([*self.snapshot.roles.get(role, ()), *nodes])
            self.put("roles", role, tuple(members))
        # A template's tasks come in part by part, so one that it lacks need not have left.
        stored = {} if blueprint.conventions.has_derived_tasks else self.snapshot.tasks
        # A rollback or an adoption is not the decision to go without a protection.
        may_lift = is_applied and not blueprint.pruning.keeps_protection
        for name, task in in_one_order(stored, blueprint.tasks).items():
            stays = not may_lift and self.snapshot.tasks.get(name, task).protect
            self.put("tasks", name, replace(task, protect=True) if stays else task)
        for scope, probe in blueprint.probes.items():
            self.put("probes", scope, Probe(probe.nodes, probe.job))
        for scope in blueprint.primaries.keys() - blueprint.probes.keys():
            self.put("probes", scope, None)
            self.put("last_seen", scope, None)
        for name, rotation in blueprint.rotations.items():
            self.put("rotations", name, rotation.started())
        for kind in ("primaries", "generated", "previous", "metadata"):
            for name, value in getattr(blueprint, kind).items():
                self.put(kind, name, value.meanwhile if isinstance(value, Tentative) else value)

    def conclude(self, blueprint: Blueprint, outputs: Mapping[str, Value]) -> None:
        """Store the outputs once a blueprint is reached, and drop the entries that it lacks."""
        for name, value in blueprint.metadata.items():
            if isinstance(value, Tentative):
                self.put("metadata", name, value.final)
        snapshot = self.snapshot
        for name, rotation in list(snapshot.rotations.items()):
            self.put("rotations", name, rotation.applied())
        for key in list(snapshot.aside) if blueprint.is_empty else ():
            self.drop_unit(key)
        # A generated value outlives its parameter: data on the nodes may still depend on it.
        lasting: dict[EntryKind, Mapping[str, object]] = {
            **{kind: getattr(snapshot, kind) for kind in _LASTING},
            "slots": {
                key: slot
                for key, slot in snapshot.slots.items()
                if snapshot.is_called(RolloutSlot.rollout_in(key)) and slot.node in blueprint.nodes
            },
        }
        kept: dict[EntryKind, Mapping[str, object]] = {
            "nodes": blueprint.nodes,
            "facts": blueprint.nodes,
            "established_nodes": blueprint.nodes,
            "tasks": blueprint.tasks,
            "roles": blueprint.roles,
            "primaries": blueprint.primaries,
            "leaders": blueprint.probes,
            "last_seen": blueprint.probes,
            "probes": blueprint.probes,
            "probed": blueprint.probes,
            "healthy": {},
            **{kind: {} if blueprint.is_empty else own for kind, own in lasting.items()},
            "metadata": blueprint.metadata,
        }
        for name in blueprint.nodes:
            self.put("established_nodes", name, True)
        for role, nodes in blueprint.roles.items():
            self.put("roles", role, nodes)
        for kind, names in kept.items():
            for name in getattr(self.snapshot, kind).keys() - names.keys():
                self.put(kind, name, None)
        self._write(host_keys.UNPIN_STRAYS)
        self._write("DELETE FROM entries WHERE stack = ? AND kind IN ('outputs', 'shown outputs')")
        for name, value in outputs.items():
            self._put_entry("shown outputs", name, value.shown, secret=False)
            self._put_entry("outputs", name, value.data, secret=bool(value.secrets))
        if blueprint.is_empty:
            self.keep_options(None)
            self._write("UPDATE stacks SET key_id = NULL WHERE stack = ?")
            self._write("DELETE FROM definitions WHERE stack = ?")
            self._write("DELETE FROM files WHERE stack = ?")

    def keep_definition(
        self, definition: Definition, contents: Mapping[str, bytes | Path], *, secret: bool
    ) -> None:
        """Store the definition that this run has applied, for a rollback.

        If the stack has any secret, it is sealed, and so are the earlier ones.
        """
        definitions = Definitions(self._database, self._stack, self.vault)
        secret = secret or any(record.spec.secrets for record in self.snapshot.units.values())
        if secret:
            self._pending += Scrubber(self._database, self._stack, self.vault).seal_definitions()
        self._pending += definitions.keep(self.snapshot.run, definition, contents, secret=secret)

    def commit(self) -> None:
        """Save the key if it is new, and write all queued statements as one transaction."""
        if (key_id := self.vault.save()) != self._key_id:
            statement = "UPDATE stacks SET key_id = ?2 WHERE stack = ?1"
            self._pending.insert(1, (statement, (self._stack, key_id)))
        if self._pending:
            self._database.write([*self._renamings(), *self._pending])
            self._pending, self._renamed = [], Move()
            self._key_id = key_id

    @property
    def _unstored_move(self) -> Move:
        """The move that leads from the names in the stored attempts to those in the snapshot."""
        return self._renamed.then(self._draft.move) if self._draft else self._renamed

    def _follows_closed_run(self) -> bool:
        """Return whether the run before this one has come as far as pruning the history."""
        query = "SELECT 1 FROM runs WHERE stack = ? AND run = ? AND ended IS NOT NULL"
        return bool(self._database.rows(query, self._stack, self.snapshot.run - 1))

    def _last_by_host(self) -> dict[str, int]:
        if self._last_on is None:
            query = "SELECT host, max(attempt) FROM attempts WHERE stack = ? GROUP BY 1 ORDER BY 2"
            move, rows = self._unstored_move, self._database.rows(query, self._stack)
            self._last_on = {move.node(host): number for host, number in rows}
        return self._last_on

    def _renamings(self) -> Iterator[Statement]:
        """Yield the statements that rename stored attempts.

        The stored rows have the names of the last commit, so these come first in the next.
        """
        move = self._renamed
        if not move:
            return
        query = "SELECT attempt, task, node, host FROM attempts WHERE stack = ?"
        where = "WHERE stack = ? AND attempt = ?"
        for number, task, node, host in self._database.rows(query, self._stack):
            names = (move.task(task), move.node(node), move.node(host))
            if names != (task, node, host):
                key = (self._stack, number)
                yield f"UPDATE attempts SET task = ?, node = ?, host = ? {where}", (*names, *key)
                yield f"UPDATE deliveries SET task = ?, node = ? {where}", (*names[:2], *key)

    def _queue(self, statement: Statement) -> None:
        """Queue a statement for the next commit, even if a draft is open."""
        self._pending.append(statement)

    def _write(self, statement: str, *values: object) -> None:
        """Queue a statement, in the draft if one is open. Its first parameter is the stack."""
        statements = self._draft.statements if self._draft else self._pending
        statements.append((statement, (self._stack, *values)))

    def _put_entry(self, kind: str, name: str, value: object, *, secret: bool) -> None:
        stored = self.vault.seal(_encode(value), secret)
        self._write(PUT_ENTRY, stored_kind(kind), name, stored)
