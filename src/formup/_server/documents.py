"""A stack, its resources and its events, as Heat's API shows them."""

import time
from typing import Any

from formup._heat.description import ListedResource, Outline
from formup._heat.handles import handle_attributes
from formup._model.graph import is_within
from formup._model.values import as_text
from formup._server.state import ServerState
from formup._state.submissions import UNHEALTHY, Submission
from formup._state.views import Views

Document = dict[str, Any]


class StackDocuments:
    def __init__(self, state: ServerState, submission: Submission, base: str) -> None:
        """`base` is the URL of the tenant."""
        self._submissions = state.submissions
        self._access = state.access
        self.submission = submission
        self._name = submission.stack
        self._views = Views(state.database, self._name, live=submission.status == "IN_PROGRESS")
        self.url = f"{base}/stacks/{self._name}/{submission.id}"

    def summary(self) -> Document:
        submission = self.submission
        return {
            "id": submission.id,
            "stack_name": self._name,
            "stack_status": f"{submission.action}_{submission.status}",
            "stack_status_reason": submission.reason,
            "creation_time": _moment(submission.created),
            "updated_time": submission.updated and _moment(submission.updated),
            "tags": self._submissions.request(self._name).tags,
            "links": [{"rel": "self", "href": self.url}],
        }

    def stack(self) -> Document:
        outline = self._submissions.outline(self._name, Outline)
        values = {name: as_text(each["Value"]) for name, each in outline.parameters.items()}
        return self.summary() | {
            "description": outline.description or "No description",
            "parameters": values | {"OS::stack_name": self._name},
            "outputs": self.outputs(),
            "disable_rollback": True,
        }

    def outputs(self) -> list[Document]:
        values = self._views.entries("shown outputs")
        return [
            {
                "output_key": name,
                "output_value": values.get(name),
                "description": description or "No description given",
            }
            for name, description in self._submissions.outline(self._name, Outline).outputs.items()
        ]

    def tasks(self) -> list[str]:
        return list(dict.fromkeys(unit.task for unit in self._views.units()))

    def attributes(self, path: str) -> dict[str, str]:
        """Only a handle's are told."""
        handles = self._access.handles(self._views.entries("metadata"))
        return handle_attributes(*handles[path]) if path in handles else {}

    def resources(self) -> list[Document]:
        """Each is named by its path. Its status is that of the deployments in it."""
        outline, action = self._submissions.outline(self._name, Outline), self.submission.action
        units = {unit.task: unit for unit in self._views.units()}
        # What an expansion has added during the run is known only by its unit.
        listed = (
            dict.fromkeys(units, ListedResource("OS::Heat::SoftwareDeployment", "", ()))
            | outline.resources
        )
        inside: dict[str, list[str]] = {}
        for task in {*outline.tasks, *units}:
            path = task
            while path:
                inside.setdefault(path, []).append(task)
                path = path.rpartition("/")[0]
        required: dict[str, list[str]] = {}
        for path, resource in listed.items():
            for name in resource.needs:
                required.setdefault(path[: path.rfind("/") + 1] + name, []).append(path)
        unhealthy = self._submissions.unhealthy(self._name)
        documents = []
        for path, resource in listed.items():
            its = [units[task] for task in inside.get(path, ()) if task in units]
            failed = [unit for unit in its if unit.status in ("failed", "unknown", "detached")]
            is_whole = len(its) == len(inside.get(path, ())) or self.submission.status == "COMPLETE"
            latest = max(its, key=lambda unit: unit.attempt, default=None)
            marked = [unhealthy[unit.task] for unit in its if unit.task in unhealthy]
            reason = next(iter([*marked, *(unit.message for unit in failed)]), "")
            if marked or failed:
                status = UNHEALTHY if marked else f"{failed[0].action.upper()}_FAILED"
            elif any(unit.status == "running" for unit in its):
                status = f"{action}_IN_PROGRESS"
            else:
                status = (
                    f"{latest.action.upper() if latest else 'CREATE'}_COMPLETE"
                    if is_whole
                    else "INIT_COMPLETE"
                )
            documents.append(
                self._about(path, resource.id, status, reason)
                | {
                    "resource_type": resource.type,
                    "required_by": required.get(path, []),
                    "updated_time": _moment(
                        latest.ended or latest.started if latest else self.submission.created
                    ),
                }
            )
        return documents

    def events(self, resource: str | None = None) -> list[Document]:
        listed = self._submissions.outline(self._name, Outline).resources
        documents = []
        for event in self._submissions.events(self._name):
            name, identity = (
                event.resource,
                listed[event.resource].id if event.resource in listed else "",
            )
            if not name:
                name, identity = self._name, self.submission.id
            if resource is None or is_within(name, resource):
                own = {
                    "id": str(event.number),
                    "event_time": _moment(event.time),
                    "resource_type": listed[name].type if name in listed else "OS::Heat::Stack",
                }
                documents.append(self._about(name, identity, event.status, event.reason) | own)
        return documents

    def _about(self, name: str, identity: str, status: str, reason: str) -> Document:
        return {
            "resource_name": name,
            "logical_resource_id": name,
            "physical_resource_id": identity,
            "resource_status": status,
            "resource_status_reason": reason,
            "links": [{"rel": rel, "href": self.url} for rel in ("self", "stack", "root_stack")],
        }


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
