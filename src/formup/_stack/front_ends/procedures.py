"""Shares the values that `formup do` is given between the stack and the procedure."""

from msgspec.structs import replace

from formup._clusterfile.cluster import ClusterFile
from formup._clusterfile.params import ParamInputs, Params
from formup._clusterfile.procedures import Procedure
from formup._model.diagnostics import Command, Diagnostic, Diagnostics, suggest
from formup._model.errors import InputError
from formup._model.kept import Kept
from formup._source.shapes import Fields
from formup._stack.front_ends.base import Asked, ProcedureView


def view_of(procedure: Procedure) -> ProcedureView:
    """Return a procedure as it is listed."""

    def described(entry: object) -> str:
        text = entry.text("description") if isinstance(entry, Fields) else None
        return " ".join((text or "").split())

    params = {key.text: described(entry) for key, entry in procedure.params}
    return ProcedureView(procedure.name, described(procedure.fields), params)


def unknown_procedure(name: str, known: list[str]) -> InputError:
    """Return the error for a name that no procedure has."""
    ends = [each for each in known if each.endswith(f".{name}")]
    remedy = suggest(name, ends or known, "" if known else "write it under 'procedures'")
    return InputError(f"there is no procedure '{name}'", remedy)


def params_of_call(
    file: ClusterFile, asked: Asked, given: ParamInputs, diagnostics: Diagnostics
) -> tuple[Params, Params]:
    """Return the stack's parameters, and the procedure's own. Raises InputError."""
    procedure = file.procedures[asked.procedure]
    if asked.resumed:
        stored = asked.resumed.params
        # Only -P and -e count as meant for this very command.
        plain = ParamInputs(given.assignments, given.files)
        for params in _both(file, procedure, plain, Diagnostics()):
            for name in sorted(params.given & params.values.keys() & stored.keys()):
                if params.values[name].data != stored[name]:
                    message = f"the call that is resumed has another value for '{name}'"
                    anew = Command("or, to call it anew", (procedure.name,), "do")
                    diagnostics.add(Diagnostic(message, None, "leave it out", commands=(anew,)))
        given = replace(given, settled=stored)
    return _both(file, procedure, given, diagnostics)


def _both(
    file: ClusterFile, procedure: Procedure, given: ParamInputs, diagnostics: Diagnostics
) -> tuple[Params, Params]:
    names = {key.text for key, _ in procedure.params}
    stack = file.params(replace(given, foreign=names), diagnostics)
    own = replace(given, ignores_unknown=True, kept=Kept(), reset=())
    return stack, file.params_of(procedure, own, diagnostics)
