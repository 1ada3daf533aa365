"""A submitted stack as the state has it: its resources, and the status of each."""

import functools
import json
import uuid
from collections import defaultdict
from typing import Any

from msgspec import Struct

from formup._heat.description import ListedResource, Outline
from formup._heat.resources.deployments import REPLY
from formup._model.hosts import SIGNALS_HOST
from formup._model.records import Snapshot
from formup._server.paths import parent_of, with_parents
from formup._server.state import ServerState
from formup._state.snapshot import load_snapshot
from formup._state.stacks import key_id
from formup._state.submissions import HEALTHY, UNHEALTHY, StackEvent, StackRequest, Submission
from formup._state.vault import Vault
from formup._state.views import AttemptView, Views

STACK_TYPE = "OS::Heat::Stack"
_LEFT_RUNNING = "it was left running, and the next update or delete collects its result"
_ONE_LOG = "(see deploy_stdout, which has both streams unless a deployment has succeeded)"


class Status(Struct, frozen=True):
    """A resource's status, such as CREATE_FAILED, with its reason and the time of its change."""

    state: str
    reason: str
    time: float


class StoredStack:
    """Reads one submitted stack from the state, each part when needed. It lasts for a request."""

    def __init__(self, state: ServerState, submission: Submission) -> None:
        self.submission = submission
        self.name = submission.stack
        self._state = state
        self._views = Views(state.database, self.name, live=submission.status == "IN_PROGRESS")

    @functools.cached_property
    def request(self) -> StackRequest:
        """What the client has sent for it."""
        return self._state.submissions.request(self.name)

    @functools.cached_property
    def outline(self) -> Outline:
        """Its outline, as of the check of its request or the end of its latest run."""
        return self._state.submissions.outline(self.name, Outline)

    @functools.cached_property
    def events(self) -> list[StackEvent]:
        """Its events, oldest first."""
        return self._state.submissions.events(self.name)

    @functools.cached_property
    def marks(self) -> dict[str, StackEvent]:
        """The event that has marked each unhealthy resource, by its path."""
        return self._state.submissions.unhealthy(self.name)

    @functools.cached_property
    def snapshot(self) -> Snapshot:
        """Its units with their outputs, and its open attempts."""
        return load_snapshot(self._state.database, self.name, self._vault)

    @functools.cached_property
    def handles(self) -> dict[str, tuple[str, str, str]]:
        """The server's URL, the id and the token of each wait condition handle, by its path."""
        return self._state.access.handles(self._views.entries("metadata"))

    @functools.cached_property
    def units(self) -> dict[str, AttemptView]:
        """The latest attempt of each resource that has a unit, by its path."""
        return {unit.task: unit for unit in sorted(self._views.units(), key=lambda u: u.attempt)}

    @functools.cached_property
    def resources(self) -> dict[str, ListedResource]:
        """All its resources, by path. Until a run ends, what it adds is known only by its unit."""
        listed = dict(self.outline.resources)
        for task, unit in self.units.items():
            own_type = "WaitCondition" if unit.node == SIGNALS_HOST else "SoftwareDeployment"
            for path in with_parents(task):
                if path not in listed:
                    kind = f"OS::Heat::{own_type}" if path == task else STACK_TYPE
                    listed[path] = ListedResource(kind, derived_id(self.submission.id, path), ())
        return listed

    @functools.cached_property
    def nested(self) -> dict[str, str]:
        """The paths of its nested stacks and groups, by their ids."""
        parents = set(map(parent_of, self.resources))
        return {each.id: path for path, each in self.resources.items() if path in parents}

    @functools.cached_property
    def deployments(self) -> dict[str, str]:
        """The node of each deployment that has been created, by its path."""
        listed = self.resources.items() if self.submission.status == "COMPLETE" else ()
        started = {path: u.node for path, u in self.units.items() if u.node != SIGNALS_HOST}
        return {path: each.node for path, each in listed if each.inputs is not None} | started

    def outputs(self) -> dict[str, Any]:
        """Return the values of its outputs, secrets included, as of its last successful run."""
        return self._views.entries("outputs", self._vault)

    def reply(self, path: str) -> dict[str, Any] | None:
        """Return what a deployment has reported, or None if it has not run.

        Of one that has not succeeded, the state has only the masked log.
        """
        if not (unit := self.units.get(path)):
            return None
        if unit.status != "done":
            streams = {"deploy_stdout": self._views.log(unit.attempt), "deploy_stderr": _ONE_LOG}
            return streams | {"deploy_status_code": unit.exit_code}
        record = self.snapshot.units.get((path, unit.node))
        reply = record.outputs.get(REPLY) if record else None
        return dict(json.loads(reply.data)) if reply and reply.data else {}

    def status(self, path: str) -> Status:
        """Return a resource's status. That of a nested stack or a group comes from its members."""
        mark, event = self.marks.get(path), self._latest_events.get(path)
        if mark and mark == event:
            return Status(UNHEALTHY, mark.reason, mark.time)
        status = self.progress(path)
        if mark and status.state.endswith("_COMPLETE"):
            return Status(UNHEALTHY, mark.reason, mark.time)
        if event and event.status == HEALTHY and status.state.endswith("_COMPLETE"):
            is_latest = event.time > (self.submission.updated or 0)
            return Status(HEALTHY, event.reason, event.time) if is_latest else status
        return status

    def progress(self, path: str) -> Status:
        """Return how far the runs have got with a resource, whatever it has been marked as."""
        inside = self._units_inside.get(path, [])
        started = [unit for unit in inside if unit]
        latest = max(started, key=lambda unit: unit.attempt, default=None)
        moment = (latest.ended or latest.started) if latest else self.submission.created
        if failed := [unit for unit in started if unit.status in ("failed", "unknown", "detached")]:
            reason = _LEFT_RUNNING if failed[0].status == "detached" else failed[0].message
            return Status(f"{failed[0].action.upper()}_FAILED", reason, moment)
        if running := [unit for unit in started if unit.status == "running"]:
            return Status(f"{running[0].action.upper()}_IN_PROGRESS", "", moment)
        if event := self._failures_inside.get(path):
            return Status(event.status, event.reason, event.time)
        if None in inside and self.submission.status != "COMPLETE":
            return Status("INIT_COMPLETE", "", moment)
        return Status(f"{latest.action.upper() if latest else 'CREATE'}_COMPLETE", "", moment)

    @property
    def _vault(self) -> Vault:
        return self._state.options.vault(key_id(self._state.database, self.name))

    @functools.cached_property
    def _latest_events(self) -> dict[str, StackEvent]:
        return {event.resource: event for event in self.events}

    @functools.cached_property
    def _units_inside(self) -> dict[str, list[AttemptView | None]]:
        """For each resource, the latest attempt of each unit in it, or None if it has none."""
        inside = defaultdict(list)
        for task in dict.fromkeys([*self.units, *self.outline.tasks]):
            for path in with_parents(task):
                inside[path].append(self.units.get(task))
        return inside

    @functools.cached_property
    def _failures_inside(self) -> dict[str, StackEvent]:
        """For each resource, a failure in it during the stack's action, if that has failed.

        Some leave no attempt, such as that of a server whose node cannot be reached.
        """
        failures: dict[str, StackEvent] = {}
        for event in self.events if self.submission.status == "FAILED" else ():
            if not event.resource and event.status.endswith("_IN_PROGRESS"):
                failures = {}
            elif event.status.endswith("_FAILED") and event.status != UNHEALTHY:
                failures |= dict.fromkeys(with_parents(event.resource), event)
        return failures


def derived_id(identity: str, word: str) -> str:
    """Return an id for something that has none of its own, from the id of what it belongs to."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{identity} {word}"))
