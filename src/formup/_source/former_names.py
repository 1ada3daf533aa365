"""Reads `was`: the names that tasks, roles and nodes had before."""

from collections.abc import Collection, Mapping, Sequence

from formup._model import names
from formup._model.diagnostics import Diagnostic, Diagnostics
from formup._model.errors import InputError
from formup._source.collecting import collecting
from formup._source.tree import Scalar


def still_there(noun: str, old: Scalar) -> Diagnostic:
    """Return the mistake of a `was` that names something which the file still has."""
    message = f"'was' names the {noun} '{old.text}', which is still there"
    return Diagnostic(message, old.place, f"remove 'was', or rename that {noun} too")


def former_task_names(
    key: str, was: Sequence[Scalar], within: str, outer: Sequence[str]
) -> list[str]:
    """Return a task's earlier full names.

    `outer` has those of the group or service that it is `within`. An old name may be written in
    full, or as it was known inside that group.
    """
    name = _joined(within, key)
    olds = [old.text for old in was]
    found = [_joined(prefix, old) for old in olds for prefix in (*outer, within, "")]
    found += [_joined(prefix, key) for prefix in outer]
    return [old for old in dict.fromkeys(found) if old != name]


def former_node_names(
    key: Scalar, listed: Sequence[str], was: Sequence[Scalar], diagnostics: Diagnostics
) -> dict[str, list[Scalar]]:
    """Return the earlier names of each of the nodes that are `listed` by one key.

    Under a range, each old name is a range of the same length, and they pair up in order.
    """
    formers: dict[str, list[Scalar]] = {}
    for old in was:
        with collecting(diagnostics, old.place):
            olds = names.expand(old.text)
            if len(olds) != len(listed) or not all(map(names.is_host, olds)):
                each = f"each of the {len(listed)} in '{key.text}'"
                remedy = "write a name, or a range of the same length"
                raise InputError(f"'was' must name one earlier node for {each}", remedy)
            for name, text in zip(listed, olds, strict=True):
                formers.setdefault(name, []).append(Scalar(text, old.place))
    return formers


def check_former_names(
    noun: str,
    formers: Mapping[str, Sequence[Scalar]],
    present: Collection[str],
    diagnostics: Diagnostics,
) -> dict[str, list[str]]:
    """Report an old name that is still there, or that two have, and return them all as text."""
    heirs: dict[str, str] = {}
    for name, olds in formers.items():
        for old in olds:
            if old.text in present:
                diagnostics.add(still_there(noun, old))
            elif heirs.setdefault(old.text, name) != name:
                message = f"both {heirs[old.text]} and {name} say that they were '{old.text}'"
                diagnostics.error(message, old.place, "keep 'was' on one of the two")
    return {name: [old.text for old in olds] for name, olds in formers.items() if olds}


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
