"""Keeps a renaming from replacing a generated value, such as a password that the nodes have."""

from collections.abc import Collection, Iterator, Mapping

from formup._clusterfile.params import Params
from formup._model.diagnostics import Command, Diagnostic


def possible_renamings(
    params: Params, stored: Mapping[str, str], reset: Collection[str]
) -> Iterator[Diagnostic]:
    """Yield a refusal for each value that would be made up while a stored one has lost its name."""
    olds = {name: params.stored_name(name, stored) for name in params.declared}
    # A value stays stored under its earlier names too, for a rollback.
    in_use = {stored[old] for old in olds.values() if old}
    settled = {*params.retired, *reset}
    left = [old for old, text in stored.items() if text not in in_use and old not in settled]
    for name in params.to_generate if left else ():
        if olds[name] is None:
            yield Diagnostic(
                f"parameter '{name}' would be generated anew, while the generated"
                f" {', '.join(map(repr, left))} has left the file",
                params.places[name],
                f"if it is renamed, give it 'was: {left[-1]}', which keeps the value",
                commands=(Command("if it is another", Command.each("--reset", left)),),
            )
