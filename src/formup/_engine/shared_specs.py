"""Makes a spec once for all the nodes that share a work."""

from formup._model.records import Spec
from formup._model.work import Work


class SharedSpecs:
    """The spec of each task's latest work. Sharing it saves memory, and the ledger's encoding."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[Work, Spec]] = {}

    def of(self, task: str, work: Work) -> Spec:
        """Return what is to be stored of a unit of the task."""
        latest = self._latest.get(task)
        if latest is None or latest[0] is not work:
            latest = self._latest[task] = work, Spec.of(work)
        return latest[1]
