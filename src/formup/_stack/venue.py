"""Where a Stack's calls take place."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from formup._model.diagnostics import Command
from formup._model.errors import InputError
from formup._model.events import FilesChanged
from formup._stack.callbacks import Callbacks
from formup._stack.project import Project
from formup._stack.request import RunRequest

_T = TypeVar("_T")


class Venue:
    """The real nodes and the real state. `Rehearsal` overrides this, so nobody asks which it is."""

    def project_for(self, given: Project) -> Project:
        """Return the project to work on, after making sure that its state fits this venue."""
        given.workspace.options.refuse_rehearsal_state(given.workspace.database)
        return given

    def advising(self, news: _T) -> _T:
        """Return an event or a diagnostic with the commands that it advises made fit for here."""
        return news

    def require_real(self, message: str) -> None:
        """Raise InputError with this message unless these are the real nodes."""

    def require_nodes(self, project: Project, purpose: str) -> None:
        """Raise InputError if there are no nodes to connect to, for a call that starts none."""

    def turn(
        self, project: Project, command: str, callbacks: Callbacks, *, wait: bool
    ) -> contextlib.AbstractContextManager[None]:
        """Have the venue for one command that changes the state."""
        return contextlib.nullcontext()

    def nodes_up(
        self, project: Project, request: RunRequest, callbacks: Callbacks
    ) -> contextlib.AbstractContextManager[Callable[[], list[FilesChanged]]]:
        """Have the nodes up for a run. What it gives tells which files they have changed."""
        for name in ("keep", "online", "image", "from_current"):
            if request.options.get(name) not in (None, False):
                rehearse = Command("to rehearse", ("--rehearse",))
                message = f"--{name.replace('_', '-')} is for rehearsals"
                raise InputError(message, commands=[rehearse])
        return contextlib.nullcontext(list)

    def shell(self, project: Project, node: str, command: Sequence[str]) -> int:
        """Run a shell or a command on a node, on this terminal. Return its exit code."""
        raise InputError("only a stand-in has a shell", "give the stack rehearse=True")
