"""Shows the files that a rehearsal has changed, with equal lines folded over their nodes."""

import itertools
from collections.abc import Sequence

from formup import FilesChanged
from formup._cli.terminal import Style, count, out
from formup._model.names import fold

_MARKS: dict[str, tuple[str, Style]] = {
    "added": ("+", "green"),
    "changed": ("~", "yellow"),
    "removed": ("-", "red"),
}
_MOST_LINES = 40
_OF_PACKAGES = ("/usr/", "/var/", "/etc/rc", "/etc/alternatives/")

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
    """Start with one line for each top directory, and open directories while there is room.

    Small ones go first, and those that packages fill go last, so that a stack's own files show.
    """
    shown = _split(entries)
    closed = [group for group in shown if len(group) > 1]
    while closed:
        group = min(closed, key=lambda each: (each[0][0].startswith(_OF_PACKAGES), len(each)))
        closed.remove(group)
        parts = _split(group)
        if len(shown) + len(parts) - 1 <= _MOST_LINES:
            at = shown.index(group)
            shown[at : at + 1] = parts
            closed += (part for part in parts if 1 < len(part) < len(group))
    return list(map(_line, shown[:_MOST_LINES]))


def _folder(entries: list[_Entry]) -> list[str]:
    """Return the names that all these paths begin with."""
    levels = zip(*(path.split("/")[:-1] for path, _ in entries), strict=False)
    return [names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels)]


def _split(entries: list[_Entry]) -> list[list[_Entry]]:
    """Group entries by what they are under in the directory that they share."""
    depth = len(_folder(entries))
    groups: dict[tuple[str, ...], list[_Entry]] = {}
    for path, how in entries:
        kept = max(depth, path.startswith("/")) + 1
        groups.setdefault(tuple(path.split("/")[:kept]), []).append((path, how))
    return list(groups.values())


def _line(files: list[_Entry]) -> _Entry:
    """Return one entry for a directory's files. A file that is alone stays itself."""
    if len(files) == 1:
        return files[0]
    hows = {how for _, how in files}
    how = hows.pop() if len(hows) == 1 else "changed"
    return f"{'/'.join(_folder(files))}/ ({count(len(files), 'file')})", how
