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

_Entry = tuple[str, str]  # a path, and how it has changed


def show_files(events: Sequence[FilesChanged], *, verbose: bool) -> None:
    """Print the changed files under the nodes that share them, the most nodes first."""
    where: dict[_Entry, list[str]] = {}
    for event in events:
        for how in _MARKS:
            for path in getattr(event, how):
                where.setdefault((path, how), []).append(event.node)
    groups: dict[tuple[str, ...], list[_Entry]] = {}
    for entry, nodes in sorted(where.items()):
        groups.setdefault(tuple(nodes), []).append(entry)
    for names, entries in sorted(groups.items(), key=lambda pair: -len(pair[0])):
        out((f"Files on {fold(names)}:", "bold"))
        lines = entries if verbose else _summarised(entries)
        for path, how in lines:
            mark, style = _MARKS[how]
            out((f"  {mark} ", style), path.replace("\n", "\\n"))
        if len(lines) < len(entries):
            out((f"  ({count(len(entries), 'file')}; -v lists them all)", "dim"))
    idle = [event.node for event in events if not (event.added or event.changed or event.removed)]
    if idle:
        out((f"No file has changed on {fold(idle)}.", "dim"))


def _summarised(entries: list[_Entry]) -> list[_Entry]:
    """Fold ever shallower directories into one line each, until the lines are few enough."""
    deepest = max(path.count("/") for path, _ in entries) + 1
    for depth in range(deepest, 0, -1):
        lines = list(_folded(entries, depth))
        if len(lines) <= _MOST_LINES:
            break
    return lines[:_MOST_LINES]


def _folded(entries: list[_Entry], depth: int) -> Iterator[_Entry]:
    """Yield one entry for each directory at that depth. A file that is alone there stays itself."""
    folders: dict[str, list[_Entry]] = {}
    for path, how in entries:
        parts = depth + 1 if path.startswith("/") else depth
        folders.setdefault("/".join(path.split("/")[:parts]), []).append((path, how))
    for folder, files in folders.items():
        hows = {how for _, how in files}
        how = hows.pop() if len(hows) == 1 else "changed"
        yield files[0] if len(files) == 1 else (f"{folder}/ ({count(len(files), 'file')})", how)
