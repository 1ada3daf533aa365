"""A stack, its resources and its events, as Heat's API shows them."""

import functools
import time
from collections import defaultdict
from typing import Any

from formup._heat.description import ListedResource, Outline
from formup._heat.handles import handle_attributes
from formup._model.graph import is_within
from formup._model.values import as_text
from formup._server.state import ServerState
from formup._state.submissions import UNHEALTHY, Submission
from formup._state.views import AttemptView, Views

Document = dict[str, Any]
_STACK = ListedResource("OS::Heat::Stack", "", ())


class StackDocuments:
    """Makes the API's documents for one submitted stack, from the state. It lasts for a request."""

    def __init__(self, state: ServerState, submission: Submission, base: str) -> None:
        """`base` is the URL of the tenant."""
        self._submissions = state.submissions
        self._access = state.access
        self.submission = submission
        self._name = submission.stack
        self._views = Views(state.database, self._name, live=submission.status == "IN_PROGRESS")
        self.url = f"{base}/stacks/{self._name}/{submission.id}"

    def summary(self) -> Document:
        """Return the stack as a list of stacks shows it."""
        submission = self.submission
        return {
            "id": submission.id,
            "stack_name": self._name,
            "stack_status": f"{submission.action}_{submission.status}",
            "stack_status_reason": submission.reason,
            "creation_time": _timestamp(submission.created),
            "updated_time": submission.updated and _timestamp(submission.updated),
            "tags": self._submissions.request(self._name).tags,
            "links": [{"rel": "self", "href": self.url}],
        }

    def stack(self) -> Document:
        """Return the stack in full, with its parameters and outputs."""
        values = {name: as_text(each["Value"]) for name, each in self._outline.parameters.items()}
        return self.summary() | {
            "description": self._outline.description or "No description",
            "parameters": values | {"OS::stack_name": self._name},
            "outputs": self.outputs(),
            "disable_rollback": True,
        }

    def outputs(self) -> list[Document]:
        """Return the declared outputs, with the masked values of the last successful run."""
        values = self._views.entries("shown outputs")
        return [
            {
                "output_key": name,
                "output_value": values.get(name),
                "description": description or "No description given",
            }
            for name, description in self._outline.outputs.items()
        ]

    def tasks(self) -> list[str]:
        """Return the paths of the resources that have a unit."""
        return list(dict.fromkeys(unit.task for unit in self._views.units()))

    def attributes(self, path: str) -> dict[str, str]:
        """Return the attributes of a wait condition's handle. Any other resource shows none."""
        handles = self._access.handles(self._views.entries("metadata"))
        return handle_attributes(*handles[path]) if path in handles else {}

    def resources(self) -> list[Document]:
        """Return all resources, each under its path, with the status of the deployments in it."""
        units = {unit.task: unit for unit in self._views.units()}
        # What an expansion has added during the run is known only by its unit.
        deployment = ListedResource("OS::Heat::SoftwareDeployment", "", ())
        listed = dict.fromkeys(units, deployment) | self._outline.resources
        inside: defaultdict[str, list[AttemptView | None]] = defaultdict(list)
        for task in {*self._outline.tasks, *units}:
            path = task
            while path:
                inside[path].append(units.get(task))
                path = path.rpartition("/")[0]
        required_by = defaultdict(list)
        for path, resource in listed.items():
            for name in resource.needs:
                required_by[path[: path.rfind("/") + 1] + name].append(path)
        documents = []
        for path, resource in listed.items():
            status, reason, moment = self._status(inside[path])
            own = {"resource_type": resource.type, "required_by": required_by[path]}
            own["updated_time"] = _timestamp(moment)
            documents.append(self._about(path, resource.id, status, reason) | own)
        return documents

    def events(self, resource: str | None = None) -> list[Document]:
        """Return the stack's events, oldest first, or only those within one resource."""
        documents = []
        for event in self._submissions.events(self._name):
            name = event.resource or self._name
            listed = self._outline.resources.get(event.resource, _STACK)
            identity = listed.id if event.resource else self.submission.id
            if resource is None or is_within(name, resource):
                own = {"id": str(event.number), "resource_type": listed.type}
                own["event_time"] = _timestamp(event.time)
                documents.append(self._about(name, identity, event.status, event.reason) | own)
        return documents

    @functools.cached_property
    def _outline(self) -> Outline:
        return self._submissions.outline(self._name, Outline)

    @functools.cached_property
    def _unhealthy(self) -> dict[str, str]:
        return self._submissions.unhealthy(self._name)

    def _status(self, deployments: list[AttemptView | None]) -> tuple[str, str, float]:
        """Return a resource's status, the reason for it, and the time of its last change.

        `deployments` has the latest attempt of each one inside it, or None for one yet to start.
        """
        started = [unit for unit in deployments if unit]
        latest = max(started, key=lambda unit: unit.attempt, default=None)
        moment = (latest.ended or latest.started) if latest else self.submission.created
        if marked := [unit for unit in started if unit.task in self._unhealthy]:
            return UNHEALTHY, self._unhealthy[marked[0].task], moment
        if failed := [unit for unit in started if unit.status in ("failed", "unknown", "detached")]:
            return f"{failed[0].action.upper()}_FAILED", failed[0].message, moment
        if any(unit.status == "running" for unit in started):
            return f"{self.submission.action}_IN_PROGRESS", "", moment
        if None in deployments and self.submission.status != "COMPLETE":
            return "INIT_COMPLETE", "", moment
        return f"{latest.action.upper() if latest else 'CREATE'}_COMPLETE", "", moment

    def _about(self, name: str, identity: str, status: str, reason: str) -> Document:
        return {
            "resource_name": name,
            "logical_resource_id": name,
            "physical_resource_id": identity,
            "resource_status": status,
            "resource_status_reason": reason,
            "links": [{"rel": rel, "href": self.url} for rel in ("self", "stack", "root_stack")],
        }


def _timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
