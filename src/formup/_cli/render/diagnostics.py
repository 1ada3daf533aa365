"""Shows errors and warnings."""

from collections.abc import Collection, Iterable, Sequence

from formup._cli.advice import offered
from formup._cli.terminal import Style, count, err
from formup._model.diagnostics import MAX_DIAGNOSTICS, Command, Diagnostic, Place
from formup._model.text import harmless

_WIDTH = 120


def show(diagnostic: Diagnostic, repeatable: Collection[str] = ()) -> None:
    """Print an error or a warning: its place and message, the line in question, and the remedy."""
    style: Style = "red" if diagnostic.severity == "error" else "yellow"
    where = f"{diagnostic.place}: " if diagnostic.place else ""
    err((where, "bold"), (f"{diagnostic.severity}: ", style), diagnostic.message[:2000])
    if diagnostic.place:
        _quote(diagnostic.place, style)
    for note in diagnostic.notes:
        err(f"    {note}")
    if remedy := remedy_of(diagnostic.remedy, diagnostic.commands, repeatable):
        err(("  remedy: ", "cyan"), remedy)


def remedy_of(remedy: str, commands: Iterable[Command], repeatable: Collection[str] = ()) -> str:
    """Return a remedy, followed by each of its commands in a form to paste into a shell."""
    return "\n  ".join(filter(None, [remedy, offered(*commands, repeatable=repeatable)]))


def show_all(diagnostics: Sequence[Diagnostic], repeatable: Collection[str]) -> None:
    """Print the diagnostics of an error and, if there are several, how many are errors."""
    for diagnostic in diagnostics:
        show(diagnostic, repeatable)
        if len(diagnostics) > 1:
            err("")
    if len(diagnostics) > 1:
        errors = sum(diagnostic.severity == "error" for diagnostic in diagnostics)
        more = "; there may be more" if len(diagnostics) >= MAX_DIAGNOSTICS else ""
        err((f"{count(errors, 'error')}{more}", "red"))


def _quote(place: Place, style: Style) -> None:
    """Print the source line, or the part of a long one around the column, with a caret below."""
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


def as_json(diagnostic: Diagnostic, repeatable: Collection[str] = ()) -> dict[str, object]:
    """Return the fields that `--json` prints of a diagnostic. Its commands are in the remedy."""
    fields = ("severity", "file", "line", "column", "message", "notes")
    remedy = remedy_of(diagnostic.remedy, diagnostic.commands, repeatable)
    return {name: getattr(diagnostic, name) for name in fields} | {"remedy": remedy}
