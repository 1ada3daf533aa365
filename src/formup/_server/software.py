"""The routes of Heat's API that show the software configs and deployments of all stacks."""

from collections.abc import Iterator

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from formup._server.documents import Document, timestamp
from formup._server.filters import page
from formup._server.http import HttpError, json_response
from formup._server.state import ServerState
from formup._server.stored import StoredStack, derived_id
from formup._server.unsupported import route
from formup._server.workers import StackWorkers


class SoftwareRoutes:
    """Shows configs and deployments, under the ids of their resources.

    As in Heat, each deployment also has a config of its own, derived with the values of its inputs.
    """

    def __init__(self, state: ServerState, workers: StackWorkers) -> None:
        self._state = state
        self._workers = workers

    def routes(self) -> list[Route]:
        """Return the routes."""
        paging = ("limit", "marker", "global_tenant")
        return [
            route("software_configs", self._list_configs, query=paging),
            route("software_configs/{id}", self._show_config),
            route("software_deployments", self._list_deployments, query=("server_id",)),
            route("software_deployments/{id}", self._show_deployment),
        ]

    async def _list_configs(self, request: Request) -> Response:
        found = [config for stack in self._stacks() for _, config in _configs(stack)]
        return json_response({"software_configs": page(found, request)})

    async def _show_config(self, request: Request) -> Response:
        wanted = request.path_params["id"]
        for stack in self._stacks():
            for path, summary in _configs(stack):
                config = stack.resources[path].config
                if wanted in (summary["id"], config and config.reference):
                    action = stack.units[path].action.upper() if path in stack.units else ""
                    details = await self._workers.details(stack.submission, path, action=action)
                    if not details.config:
                        why = "it waits for a deployment, or has left the template"
                        raise HttpError(409, f"the config of {path} is not known: {why}")
                    return json_response({"software_config": summary | details.config})
        raise HttpError(404, f"Software config with id {wanted} not found", "NotFound")

    async def _list_deployments(self, request: Request) -> Response:
        """List the deployments of all nodes, or of one, which its server's id may stand for."""
        server, found = request.query_params.get("server_id"), []
        for stack in self._stacks():
            nodes = {server, *(each.node for each in stack.resources.values() if each.id == server)}
            paths = (
                path for path, node in stack.deployments.items() if not server or node in nodes
            )
            found += [_deployment(stack, path) for path in paths]
        return json_response({"software_deployments": found})

    async def _show_deployment(self, request: Request) -> Response:
        wanted = request.path_params["id"]
        for stack in self._stacks():
            for path in stack.deployments:
                if stack.resources[path].id == wanted:
                    return json_response({"software_deployment": _deployment(stack, path)})
        raise HttpError(404, f"Deployment with id {wanted} not found", "NotFound")

    def _stacks(self) -> Iterator[StoredStack]:
        """Yield the submitted stacks, oldest first."""
        return (StoredStack(self._state, each) for each in reversed(self._state.submissions.all()))


def _configs(stack: StoredStack) -> Iterator[tuple[str, Document]]:
    """Yield each of a stack's configs without its content, with the path of its resource."""
    created = timestamp(stack.submission.created)
    for path, listed in stack.resources.items():
        is_derived = listed.inputs is not None
        if listed.config and (path in stack.deployments or not is_derived):
            identity = derived_id(listed.id, "config") if is_derived else listed.id
            name, group = listed.config.name, listed.config.group
            yield path, {"id": identity, "name": name, "group": group, "creation_time": created}


def _deployment(stack: StoredStack, path: str) -> Document:
    listed, status, unit = stack.resources[path], stack.progress(path), stack.units.get(path)
    action, _, progress = status.state.partition("_")
    usual = "Outputs received" if progress == "COMPLETE" else "Deploy data available"
    return {
        "id": listed.id,
        "server_id": stack.deployments[path],
        "config_id": derived_id(listed.id, "config"),
        "action": action,
        "status": progress,
        "status_reason": status.reason or usual,
        "input_values": stack.outline.inputs.get(listed.inputs or ""),
        "output_values": stack.reply(path),
        "creation_time": timestamp(unit.started if unit else stack.submission.created),
        "updated_time": timestamp(status.time),
    }
