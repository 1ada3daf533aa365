"""Shows the files that a rehearsal has changed, with equal lines folded over their nodes."""

from collections.abc import Iterator, Sequence

from formup import FilesChanged
from formup._cli.terminal import Style, count, out
from formup._model.names import fold

_MARKS: dict[str, tuple[str, Style]] = {
    "added": ("+", "green"),
    "changed": ("~", "yellow"),
    "removed": ("-", "red"),
}
_MOST_LINES = 30


def show_files(events: Sequence[FilesChanged], *, verbose: bool) -> None:
    where: dict[tuple[str, str], list[str]] = {}
    for event in events:
        for how in _MARKS:
            for path in getattr(event, how):
                where.setdefault((path, how), []).append(event.node)
    groups: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for entry, nodes in sorted(where.items()):
        groups.setdefault(tuple(nodes), []).append(entry)
    for names, entries in sorted(groups.items(), key=lambda pair: -len(pair[0])):
        out((f"Files on {fold(names)}:", "bold"))
        depth = max(path.count("/") for path, _ in entries) + 1
        while (
            len(lines := list(_folded(entries, depth))) > _MOST_LINES and depth > 1 and not verbose
        ):
            depth -= 1
        for path, how in lines[: None if verbose else _MOST_LINES]:
            out((f"  {_MARKS[how][0]} ", _MARKS[how][1]), path.replace("\n", "\\n"))
        if not verbose and min(len(lines), _MOST_LINES) < len(entries):
            out((f"  ({count(len(entries), 'file')}; -v lists them all)", "dim"))
    if idle := [
        event.node for event in events if not (event.added + event.changed + event.removed)
    ]:
        out((f"No file has changed on {fold(idle)}.", "dim"))


def _folded(entries: list[tuple[str, str]], depth: int) -> Iterator[tuple[str, str]]:
    """What is deeper stands under its directory, unless it is alone there."""
    folders: dict[str, list[tuple[str, str]]] = {}
    for path, how in entries:
        folders.setdefault("/".join(path.split("/")[: depth + path.startswith("/")]), []).append(
            (path, how)
        )
    for folder, its in folders.items():
        hows = {how for _, how in its}
        how = hows.pop() if len(hows) == 1 else "changed"
        yield its[0] if len(its) == 1 else (f"{folder}/ ({count(len(its), 'file')})", how)
