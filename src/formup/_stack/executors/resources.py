"""The executor of providers' resources."""

from collections.abc import Callable

from formup._model.events import Listener
from formup._model.hosts import provider_at
from formup._model.ports import LogSink
from formup._model.work import Job, Node, Outcome
from formup._stack.executors.base import RunnerlessExecutor
from formup._stack.project import Project


class ResourceExecutor(RunnerlessExecutor):
    """Runs a resource's job on the controller, with the provider that its host names."""

    def __init__(self, project: Project, listener: Listener) -> None:
        self._providers = project.providers
        self._listener = listener

    async def run(
        self,
        node: Node,
        journal: str,
        token: str,
        job: Job,
        log: LogSink,
        may_start: Callable[[], bool],
    ) -> Outcome:
        if not may_start():
            return Outcome("void")
        return await self._providers.act(provider_at(node.name) or "", job, log, self._listener)
