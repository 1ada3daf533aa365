"""The executor of providers' resources."""

from formup._model.events import Listener
from formup._model.hosts import provider_at
from formup._model.ports import Dispatch
from formup._model.work import Node, Outcome
from formup._stack.executors.base import RunnerlessExecutor
from formup._stack.project import Project


class ResourceExecutor(RunnerlessExecutor):
    """Runs a resource's job on the controller, with the provider that its host names."""

    def __init__(self, project: Project, listener: Listener) -> None:
        self._providers = project.providers
        self._workspace = project.workspace
        self._listener = listener

    async def run(self, node: Node, dispatch: Dispatch) -> Outcome:
        """Have the provider make, update or delete the resource."""
        if not dispatch.may_start():
            return Outcome("void")
        provider = provider_at(node.name) or ""
        known = self._workspace.views().attributes(node.name, self._workspace.vault)
        job, log = dispatch.job, dispatch.log
        return await self._providers.act(provider, job, known, log, self._listener)
