"""A stack, its resources and its events, as Heat's API shows them."""

import functools
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from starlette.requests import Request

from formup._heat.description import Outline
from formup._model.graph import is_within
from formup._model.values import as_text
from formup._server.http import HttpError
from formup._server.paths import parent_of
from formup._server.state import ServerState
from formup._server.stored import STACK_TYPE, StoredStack
from formup._state.submissions import StackRequest, Submission

Document = dict[str, Any]
# The forms in which a route names a stack: as NAME, as ID, or as NAME/ID.
STACK_PATHS = ("stacks/{stack}", "stacks/{name}/{stack:uuid}")


class StackDocuments:
    """Makes the API's documents for a submitted stack, or for a stack or a group nested in it.

    It names each resource by its path from there.
    """

    def __init__(self, stored: StoredStack, base: str, path: str = "") -> None:
        """`base` is the URL of the tenant, and `path` that of the nested stack."""
        self.stored = stored
        self.path = path
        self.id = stored.resources[path].id if path else stored.submission.id
        self.name = f"{stored.name}-{path.replace('/', '-')}" if path else stored.name
        self.url = f"{base}/stacks/{quote(self.name, safe='')}/{self.id}"
        self._base = base
        self._prefix = path and f"{path}/"

    def summary(self) -> Document:
        """Return the stack as a list of stacks shows it."""
        submission = self.stored.submission
        state, reason, parent = submission.state, submission.reason, None
        if self.path:
            status = self.stored.progress(self.path)
            state, reason, parent = status.state, status.reason, self._at(parent_of(self.path)).id
        return {
            "id": self.id,
            "stack_name": self.name,
            "stack_status": state,
            "stack_status_reason": reason,
            "creation_time": timestamp(submission.created),
            "updated_time": submission.updated and timestamp(submission.updated),
            "parent": parent,
            "tags": self.stored.request.tags,
            "links": [{"rel": "self", "href": self.url}],
        }

    def nested(self) -> Iterator[Document]:
        """Yield the summaries of the stacks and groups in the submitted stack, at any depth."""
        return (self._at(path).summary() for path in self.stored.nested.values())

    def stack(self, *, with_outputs: bool) -> Document:
        """Return the stack in full. A nested one has no more than its summary."""
        if self.path:
            return self.summary()
        stack = self.summary() | settings(self.name, self.stored.outline, self.stored.request)
        return stack | {"outputs": self.outputs()} if with_outputs else stack

    def outputs(self) -> list[Document]:
        """Return the declared outputs, with the values of the last successful run."""
        values = self.stored.outputs()
        return [
            {
                "output_key": name,
                "output_value": values.get(name),
                "description": description or "No description given",
            }
            for name, description in self.stored.outline.outputs.items()
        ]

    def resources(self, depth: int) -> list[Document]:
        """Return the stack's resources, and those that are nested in them up to this depth."""
        inside = (path for path in self.stored.resources if path.startswith(self._prefix))
        return [self.resource(path) for path in inside if self._name_of(path).count("/") <= depth]

    def resource(self, path: str) -> Document:
        """Return the resource with this path from the submitted stack, without its attributes."""
        listed, status = self.stored.resources[path], self.stored.status(path)
        document = self._about(self._name_of(path), listed.id, status.state, status.reason)
        document |= {
            "resource_type": listed.type,
            "required_by": self._required_by[path],
            "creation_time": timestamp(self.stored.submission.created),
            "updated_time": timestamp(status.time),
        }
        if listed.id in self.stored.nested:
            document["links"].append({"rel": "nested", "href": self._at(path).url})
        if parent := parent_of(path):
            document["parent_resource"] = parent.rpartition("/")[2]
        return document

    def path_of(self, word: str) -> str:
        """Return the whole path of the resource with this name or id. Raises HttpError."""
        if self._prefix + word in self.stored.resources:
            return self._prefix + word
        for path, listed in self.stored.resources.items():
            if listed.id == word and path.startswith(self._prefix):
                return path
        message = f"The Resource ({word}) could not be found in Stack {self.name}."
        raise HttpError(404, message, "ResourceNotFound")

    def events(self, resource: str | None = None) -> list[Document]:
        """Return the stack's events, oldest first, or only those within one resource."""
        documents = []
        for event in self.stored.events:
            name = self._name_of(event.resource) or self.name
            listed = self.stored.outline.resources.get(event.resource)
            is_wanted = resource is None or is_within(name, resource)
            if is_wanted and event.resource.startswith(self._prefix):
                identity = listed.id if listed else "" if event.resource else self.id
                own = {"id": str(event.number), "event_time": timestamp(event.time)}
                own["resource_type"] = listed.type if listed else STACK_TYPE
                documents.append(self._about(name, identity, event.status, event.reason) | own)
        return documents

    def require_top(self, subject: str) -> None:
        """Raise HttpError if the stack is a nested one, for which formup does not do this."""
        if self.path:
            where = f"this is the resource {self.path} of the stack {self.stored.name}"
            message = f"formup does not support {subject} of a nested stack: {where}"
            raise HttpError(400, message, "NotSupported")

    def require_idle(self) -> None:
        """Raise HttpError if the submitted stack is in progress."""
        if (found := self.stored.submission).status == "IN_PROGRESS":
            message = f"Stack {found.stack} already has an action ({found.action}) in progress."
            raise HttpError(409, message, "ActionInProgress")

    @functools.cached_property
    def _required_by(self) -> defaultdict[str, list[str]]:
        required_by = defaultdict(list)
        for path, resource in self.stored.resources.items():
            for name in resource.needs:
                required_by[path[: path.rfind("/") + 1] + name].append(self._name_of(path))
        return required_by

    def _at(self, path: str) -> "StackDocuments":
        return StackDocuments(self.stored, self._base, path)

    def _name_of(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def _about(self, name: str, identity: str, status: str, reason: str) -> Document:
        root = self._at("").url if self.path else self.url
        links = {"self": self.url, "stack": self.url, "root_stack": root}
        return {
            "resource_name": name,
            "logical_resource_id": name,
            "physical_resource_id": identity,
            "resource_status": status,
            "resource_status_reason": reason,
            "links": [{"rel": rel, "href": href} for rel, href in links.items()],
        }


def find_stack(state: ServerState, request: Request) -> StackDocuments:
    """Return the stack that a request's path names. A nested one needs its id. Raises HttpError."""
    word = str(request.path_params["stack"])
    if found := state.submissions.find(word):
        return documents_of(state, found, request)
    for submission in state.submissions.all() if word.count("-") == 4 else ():
        stored = StoredStack(state, submission)
        if word in stored.nested:
            return StackDocuments(stored, tenant_url(request), stored.nested[word])
    raise HttpError(404, f"The Stack ({word}) could not be found.", "EntityNotFound")


def documents_of(state: ServerState, submission: Submission, request: Request) -> StackDocuments:
    """Return the maker of a submitted stack's documents, with links for this request."""
    return StackDocuments(StoredStack(state, submission), tenant_url(request))


def tenant_url(request: Request) -> str:
    """Return the URL that all of a request's links begin with."""
    return f"{request.base_url}v1/{quote(request.path_params['tenant'], safe='')}"


def settings(name: str, outline: Outline, request: StackRequest) -> Document:
    """Return the fields of a stack that come from its request. Hidden parameters are masked."""
    values = {key: as_text(each["Value"]) for key, each in outline.parameters.items()}
    return {
        "description": outline.description or "No description",
        "parameters": values | {"OS::stack_name": name},
        "tags": request.tags,
        "timeout_mins": request.timeout_mins,
        "disable_rollback": not request.rolls_back,
    }


def one(documents: list[Document], field: str, wanted: str) -> Document:
    """Return the document that has this value in a field. Raises HttpError."""
    for document in documents:
        if document[field] == wanted:
            return document
    raise HttpError(404, f"the stack has nothing with the {field} '{wanted}'", "EntityNotFound")


def timestamp(seconds: float) -> str:
    """Return a time as Heat writes it."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
