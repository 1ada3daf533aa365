"""`formup rotate`, and what plans and runs say of a rotation."""

from collections.abc import Iterable

from msgspec.structs import replace

from formup._clusterfile.generated import lineage, made_up
from formup._clusterfile.params import Params
from formup._engine.run_state import RunState
from formup._model.diagnostics import Command, suggest
from formup._model.errors import InputError, RefusedError
from formup._model.kept import predecessor
from formup._model.rotation import Rotation
from formup._model.values import as_text
from formup._stack.callbacks import Callbacks
from formup._stack.project import Project
from formup._stack.session import locked
from formup._state.ledger import SqlLedger


def rotate(project: Project, names: Iterable[str], callbacks: Callbacks, *, wait: bool) -> None:
    """Give these parameters new values for the next apply: all of them, or none."""
    project.workspace.commands.are_off = True
    names = list(dict.fromkeys(names))
    if not names:
        raise InputError("no parameter is named", suggest("", project.params().generable, ""))
    for name in names:
        _check(project, name)
    command = f"rotate {' '.join(names)}"
    with locked(project, command, callbacks, wait=wait) as ledger:
        ledger.vault.require_key()
        ledger.open_run(command)
        params, kept = project.params(), project.kept.values()
        for name in names:
            _check(project, name)  # Another run may have kept something since.
            _rotate(name, params, ledger)
        # A value that was given once, as to `adopt`, must no longer win over the new one.
        held = {predecessor(n, kept.values, params.formers) for n in names if n in params.held}
        if held:
            values = {name: each for name, each in kept.values.items() if name not in held}
            ledger.keep_options(replace(kept, values=values))
        ledger.close_run(RunState(callbacks.listener, keep_going=False).summary(0, 0))
    _warn_of_once_tasks(project, names)
    uses = (use for task in project.tasks() for use in task.references())
    if not (project.has_mistakes() or any("previous" in (use.root, *use.path) for use in uses)):
        message = "no task reads 'previous', so the old value stops working before all have the new"
        project.workspace.warn(message, f"have its server accept previous.{names[0]} too")


def _check(project: Project, name: str) -> None:
    """Raise InputError unless a parameter's value is formup's to make up."""
    params = project.params()
    if name in params.to_generate or (name in params.generable and name in params.held):
        return
    if name in params.aliases:
        source = params.aliases[name]
        instead = Command("to rotate that, for all who read it", (source,), "rotate")
        raise InputError(f"parameter '{name}' is set by '{source}'", commands=[instead])
    if name in params.derived:
        remedy = "rotate the parameter that this expression reads"
        raise InputError(f"parameter '{name}' is given here", remedy, params.derived[name][0].place)
    if name in params.generable and name in params.values:
        message = f"parameter '{name}' is given a value, which would win over a new one"
        raise InputError(message, "take it out of -P, -e and the environment")
    if name in params.declared and name not in params.generable:
        remedy = "give it 'generate: LENGTH', or change its value where that comes from"
        raise InputError(f"parameter '{name}' is not generated", remedy, params.places[name])
    project.report_mistakes(project.diagnostics)
    ends = [known for known in params.generable if known.endswith(f".{name}")]
    remedy = f"did you mean '{ends[0]}'?" if ends else suggest(name, params.generable)
    raise InputError(f"there is no generated parameter '{name}'", remedy)


def _rotate(name: str, params: Params, ledger: SqlLedger) -> None:
    snapshot, apply = ledger.snapshot, Command("to apply", verb="apply")
    stored = params.stored_name(name, snapshot.generated)
    if name in params.held:
        old = as_text(params.values[name].data)
    elif stored:
        old = snapshot.generated[stored]
    else:
        message = f"parameter '{name}' has no value yet: the first apply makes one up"
        raise InputError(message, commands=[apply])
    last = snapshot.rotations.get(stored or name)
    if last and last.is_open:
        raise RefusedError(
            f"parameter '{name}' is still being rotated, since run {last.run}, and the nodes may"
            " need both of its values",
            commands=[
                replace(apply, purpose="to finish that, with a whole apply"),
                Command("or, to take it back", verb="rollback"),
            ],
        )
    new = made_up(params.generable[name], unlike=old)
    for each in lineage(name, params, snapshot.generated):
        ledger.put("generated", each, new)
        ledger.put("previous", each, old)
        ledger.put(
            "rotations", each, Rotation("pending", last.count + 1 if last else 1, snapshot.run)
        )


def _warn_of_once_tasks(project: Project, names: list[str]) -> None:
    """Warn of the `once` tasks that read a parameter, since those never get the new value."""
    for task in project.tasks():
        if task.once and project.front_end:
            for name in sorted(set(names).intersection(project.front_end.params_read_by(task))):
                message = f"{task.name} has run once, and will not get the new '{name}'"
                project.workspace.warn(message, "have a task without 'once' set it")
