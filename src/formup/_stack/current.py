"""Brings stand-ins to what the real stack has, so that a rehearsal shows the change."""

import contextlib
import secrets
from collections.abc import Iterator

from msgspec.structs import replace

from formup._model.definition import Definition
from formup._model.errors import InputError
from formup._model.events import Event, Notice, RunFinished
from formup._stack.apply import apply
from formup._stack.callbacks import Callbacks
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._stack.results import ResultCollector
from formup._stack.rollback import blaming_stored_files
from formup._state.definitions import Definitions


@contextlib.contextmanager
def as_deployed(project: Project) -> Iterator[Project]:
    """Give a rehearsal's project as the real stack's last good definition has it.

    The real state is only read. Raises InputError if it has no such definition.
    """
    options = project.workspace.options
    assert options.stand_ins
    with contextlib.closing(project.workspace.derived(options.stand_ins.real)) as real:
        definitions = Definitions(real.database(), real.name, real.vault())
        if not (runs := definitions.runs()):
            raise InputError(
                f"--from-current: the real stack '{real.name}' has no good definition to start at",
                "leave it out, or name the stack's state with --state",
            )
        definition = definitions.get(runs[0])
        with project.as_stored(definition, source=definitions) as earlier:
            definition = _without_secrets(definition, earlier)
        with (
            project.as_stored(definition, runs[0], source=definitions) as earlier,
            blaming_stored_files(runs[0]),
        ):
            yield earlier


def first_request(request: RunRequest) -> RunRequest:
    """Return the request for the real stack's definition. It takes the same nodes, and no more."""
    options = request.options
    return RunRequest().with_options({"limit": options["limit"], "without": options["without"]})


def bring_up(deployed: Project, request: RunRequest, callbacks: Callbacks) -> None:
    """Apply the real stack's definition or else the file, without asking. Raises RunError."""
    what, like = "the file", "the file says"
    if deployed.stored:
        what = f"the real stack's definition, of run {deployed.stored.run}"
        like = "the real stack is"
    then = "the procedure" if request.procedure else "the change"

    def tell(event: Event) -> None:
        """Pass all on but a good end, since the rehearsal goes on."""
        if isinstance(event, RunFinished) and event.status == "done":
            event = Notice(None, f"the stand-ins are as {like}; now for {then}")
        elif isinstance(event, RunFinished):
            callbacks.listener(Notice(None, f"that was {what}, and not yet {then}"))
        callbacks.listener(event)

    callbacks.listener(Notice(None, f"first applying {what}"))
    collector = ResultCollector(tell, list)
    own = Callbacks(listener=collector, on_output=callbacks.on_output, cancel=callbacks.cancel)
    collector.result(apply(deployed, first_request(request), own), "apply", {})


def _without_secrets(definition: Definition, earlier: Project) -> Definition:
    """Return a definition whose secret parameters are the rehearsal's own, or else made up.

    The real nodes' secrets have no business on stand-ins.
    """
    then, now = earlier.params(), earlier.today.params()
    params = dict(definition.params)
    for name in [name for name, value in then.values.items() if value.secrets and name in params]:
        if name in now.values:
            params[name] = now.values[name].data
        elif name in then.generable or not isinstance(params[name], str):
            del params[name]
        else:
            params[name] = secrets.token_hex(16)
    kept = definition.kept
    public = (
        {name: each for name, each in kept.values.items() if not each.is_secret} if kept else {}
    )
    return replace(definition, params=params, kept=kept and replace(kept, values=public))
