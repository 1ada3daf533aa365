"""Reads a cluster's procedures, and refuses what makes no sense in one."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from formup._clusterfile.params import Params
from formup._clusterfile.services import Service
from formup._clusterfile.spec import ClusterSpec, ProcedureScope
from formup._clusterfile.task_expressions import TaskExpressions
from formup._clusterfile.tasks import TaskReader, TaskSpec
from formup._model.diagnostics import Diagnostics, Place
from formup._model.procedures import group_of
from formup._source.shapes import Fields
from formup._source.tree import Scalar

_NOT_IN_A_TASK = {
    "teardown": "a procedure tears nothing down; make that a last task, or another procedure",
    "protect": "nothing of a procedure lasts, so there is nothing to protect",
    "was": "each call runs anew, so there is nothing to take over",
    "always": "every task runs in each call",
}
_NOT_IN_A_PARAM = {
    "generate": "a procedure keeps no value; declare it among the stack's 'params'",
    "keep": "a procedure keeps no value",
    "was": "a procedure keeps no value, so there is nothing to take over",
}


class Procedure(Struct, frozen=True):
    """A procedure as a file declares it. That of a service is called `SERVICE.NAME`."""

    name: str
    service: str | None
    place: Place
    fields: Fields
    formers: tuple[str, ...] = ()  # its earlier names, by its service's `was`

    @property
    def params(self) -> list[tuple[Scalar, object]]:
        """The declarations of its own parameters."""
        return list(self.fields.get("params", ()))


def declared_procedures(
    cluster: Fields, services: Mapping[str, Service], diagnostics: Diagnostics
) -> dict[str, Procedure]:
    """Return the procedures of the cluster file, and then those of its services."""
    found: dict[str, Procedure] = {}
    owners = [(None, cluster), *((name, each.fields) for name, each in services.items())]
    for service, owner in owners:
        for key, fields in owner.get("procedures", ()) if owner else ():
            name = f"{service}.{key.text}" if service else key.text
            if fields is None:
                fields = Fields.of(key.place)
                fields.flawed = True
            was = services[service].was if service else ()
            formers = tuple(f"{old.text}.{key.text}" for old in was)
            first = found.setdefault(name, Procedure(name, service, key.place, fields, formers))
            if first.place is not key.place:
                message = f"procedure '{name}' is defined twice, first at {first.place}"
                diagnostics.error(message, key.place, "rename one of the two")
    return found


def with_own_params(
    procedure: Procedure, stack: Params, own: Params, diagnostics: Diagnostics
) -> Params:
    """Return the stack's parameters together with a procedure's own."""
    visible = stack.visible(procedure.service)
    for key, entry in procedure.params:
        if key.text in visible:
            first = stack.places[visible[key.text]]
            message = f"parameter '{key.text}' is defined twice, first at {first}"
            remedy = "rename this one, or remove it: a procedure sees the stack's parameters"
            diagnostics.error(message, key.place, remedy)
        if isinstance(entry, Fields):
            _refuse_keys(entry, _NOT_IN_A_PARAM, diagnostics)
    return replace(
        stack,
        declared=stack.declared | own.declared,
        values=own.values | stack.values,
        secrecy=own.secrecy | stack.secrecy,
        formers=own.formers | stack.formers,
        unasked=own.unasked | stack.unasked,
    )


def with_procedure(
    procedure: Procedure, stack: ClusterSpec, expressions: TaskExpressions, diagnostics: Diagnostics
) -> ClusterSpec:
    """Return a cluster with a procedure's tasks behind its own, and with that one's outputs."""
    entries, group = procedure.fields.get("tasks", []), group_of(procedure.name)
    if not (entries or procedure.fields.flawed):
        message = f"procedure '{procedure.name}' is empty"
        diagnostics.error(message, procedure.place, "give it 'tasks'")
    for fields in _all_fields(entries):
        _refuse_keys(fields, _NOT_IN_A_TASK, diagnostics)
    roots = TaskReader(procedure.service, expressions, diagnostics, within=group).read(entries)
    seen: dict[str, TaskSpec] = {}
    for task in (task for root in roots for task in root.with_members()):
        if seen.setdefault(task.name, task) is not task:
            message = f"the task at {seen[task.name].place} is named '{task.name}' too"
            diagnostics.error(message, task.place, "rename one of the two")
        _check_action(task, diagnostics)
    outputs = procedure.fields.get("outputs", ())
    return replace(
        stack,
        roots=[*stack.roots, *roots],
        tasks=stack.tasks | {task.name: task for root in roots for task in root.runnable()},
        outputs={key.text: expressions.value(tree) for key, tree in outputs},
        procedure=ProcedureScope(group, procedure.service, frozenset(seen)),
    )


def _all_fields(entries: list[tuple[Scalar, Fields | None]]) -> Iterator[Fields]:
    for _, fields in entries:
        if fields is not None:
            yield fields
            yield from _all_fields(fields.get("tasks", []))


def _refuse_keys(fields: Fields, reasons: Mapping[str, str], diagnostics: Diagnostics) -> None:
    for word in reasons.keys() & fields.keys():
        message = f"'{word}' means nothing in a procedure"
        diagnostics.error(message, fields.place(word), f"remove it: {reasons[word]}")


def _check_action(task: TaskSpec, diagnostics: Diagnostics) -> None:
    action = task.action
    if action.removal():
        what = action.leftovers or "files"
        message = f"this '{action.hook}' task makes {what} that nothing would ever remove"
        remedy = "define them among the stack's 'tasks'; a procedure may start and stop them"
        diagnostics.error(message, task.place, remedy)
    if task.watch and action.always_changes:
        message = "in a procedure a script runs in each call, whatever it watches"
        remedy = "remove 'watch'; to skip it, use 'unless', or 'when' with another task's output"
        diagnostics.error(message, task.watch[0].name.place, remedy)
