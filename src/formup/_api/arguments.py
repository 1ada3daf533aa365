"""Turns what a program gives a Stack into the options of the layer below."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from formup._api.drafts import Built, plain
from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._model.values import as_seconds
from formup._stack.options import Options, PlanScope, state_of

PathName: TypeAlias = str | os.PathLike[str]
_T = TypeVar("_T")


def listed(given: Iterable[_T]) -> list[_T]:
    """A lone name is not a list of letters."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)  # type: ignore[list-item]


def called(name: str, callback: Callable[..., _T], *args: object) -> _T:
    """Raises InputError if the answer is an awaitable, which would pass for a yes."""
    answer = callback(*args)
    if hasattr(answer, "__await__"):
        getattr(answer, "close", lambda: None)()
        remedy = "give a plain function; 'stack.background' streams events to asyncio"
        raise InputError(f"{name} is async, and formup awaits no callback", remedy)
    return answer


def chosen(name: str, given: str, choices: Mapping[str, _T]) -> _T:
    if given not in choices:
        raise InputError(f"{name} cannot be {given!r}", suggest(str(given), choices))
    return choices[given]


def seconds(name: str, given: object) -> float:
    """A duration, as a number, a timedelta, or text such as 90s."""
    data = plain(given, None)
    found = as_seconds(data) if isinstance(data, str) else data
    if not isinstance(found, int | float) or isinstance(found, bool) or found <= 0:
        raise InputError(f"{name} cannot be {given!r}", "give a number of seconds above 0")
    return float(found)


def scope_of(
    force: Iterable[str],
    limit: str | None,
    remove: Iterable[str] = (),
    remove_node: Iterable[str] = (),
    *,
    without: Iterable[str] = (),
    task: Iterable[str] = (),
    destroy: bool = False,
) -> PlanScope:
    if destroy and (tasks := listed(task)):
        message = f"--task {tasks[0]}: a run with --task tears nothing down"
        raise InputError(message, "take the task out of the file, and apply")
    consent = tuple(listed(remove)), tuple(listed(remove_node))
    part = tuple(listed(without)), tuple(listed(task))
    return PlanScope(frozenset(listed(force)), limit, destroy, *consent, *part)


def options_of(
    source: PathName | Built,
    nodes: PathName | Built | None,
    name: str | None,
    params: Mapping[str, Any],
    param_files: list[PathName],
    state: PathName | None,
    paths: Mapping[str, PathName | None],
    **others: Any,
) -> Options:
    """What is built in code stands in for a file that does not exist, as it is at this moment."""
    documents, is_name_stated = {}, False
    if isinstance(source, Built):
        documents[source._path] = source._draft.source()
        has_stacks = "stacks" in source._draft.entries
        is_name_stated = not (name or has_stacks) and "name" in source._draft.entries
        name = name or (os.environ.get("FORMUP_STACK") if has_stacks else source.name)
        nodes = nodes or source._default_nodes()
        source = source._path
    elif name is None:
        name = os.environ.get("FORMUP_STACK") or None
    if isinstance(nodes, Built):
        path = nodes._path.with_suffix(".nodes")
        documents[path], nodes = nodes._draft.source(), path
    paths = {**paths, "nodes": nodes}
    return Options(
        file=Path(source),
        name=name,
        is_name_stated=is_name_stated,
        params={key: plain(value, None) for key, value in params.items() if value is not None},
        param_files=list(map(Path, param_files)),
        **state_of(os.fspath(state or "")),
        documents=documents,
        **{key: Path(path) for key, path in paths.items() if path},  # type: ignore[arg-type]
        **others,
    )
