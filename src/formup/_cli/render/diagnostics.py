"""Shows errors and warnings."""

from collections.abc import Collection, Sequence
from typing import TypeVar

from msgspec.structs import replace

from formup import NodeFailed, Stopped, UnitFinished
from formup._cli.advice import spelled_out
from formup._cli.terminal import Style, count, err
from formup._model.diagnostics import MAX_DIAGNOSTICS, Diagnostic, Place
from formup._model.text import harmless

_WIDTH = 120
_Advised = TypeVar("_Advised", bound=Diagnostic | NodeFailed | Stopped | UnitFinished)


def show(diagnostic: Diagnostic) -> None:
    diagnostic = with_commands(diagnostic, ())
    style: Style = "red" if diagnostic.severity == "error" else "yellow"
    where = f"{diagnostic.place}: " if diagnostic.place else ""
    err((where, "bold"), (f"{diagnostic.severity}: ", style), diagnostic.message[:2000])
    if diagnostic.place:
        _quote(diagnostic.place, style)
    for note in diagnostic.notes:
        err(f"    {note}")
    if diagnostic.remedy:
        err(("  remedy: ", "cyan"), diagnostic.remedy)


def with_commands(diagnostic: _Advised, repeatable: Collection[str]) -> _Advised:
    """Each way forward becomes a line of the remedy that can be pasted into a shell."""
    lines = [diagnostic.remedy] if diagnostic.remedy else []
    for command in diagnostic.commands:
        lines.append(f"{command.purpose}:\n    {spelled_out(command, repeatable)}")
    return replace(diagnostic, remedy="\n  ".join(lines), commands=())


def show_all(diagnostics: Sequence[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        show(diagnostic)
        if len(diagnostics) > 1:
            err("")
    if len(diagnostics) > 1:
        errors = sum(diagnostic.severity == "error" for diagnostic in diagnostics)
        more = "; there may be more" if len(diagnostics) >= MAX_DIAGNOSTICS else ""
        err((f"{count(errors, 'error')}{more}", "red"))


def _quote(place: Place, style: Style) -> None:
    line = place.source.line(place.line)
    if not line:
        return
    start = max(0, place.column - _WIDTH // 2) if len(line) > _WIDTH else 0
    text = line[start : start + _WIDTH].replace("\t", "\N{RIGHTWARDS ARROW}")
    number = f"{place.line:>5} | "
    err((number, "dim"), text)
    if place.column:
        indent = len(harmless(text[: place.column - 1 - start]))
        err((f"{'| ':>{len(number)}}", "dim"), " " * indent, ("^", style))


def as_json(diagnostic: Diagnostic) -> dict[str, object]:
    fields = ("severity", "file", "line", "column", "message", "notes", "remedy")
    return {name: getattr(diagnostic, name) for name in fields}
