"""Node names: which are valid, how they sort, and how ranges stand for many."""

import functools
import itertools
import math
import re
from collections.abc import Iterable
from pathlib import Path

from formup._model.errors import InputError

MAX_NODES = 100_000

# The first character keeps a name from reading as an option or a relative path.
_HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,252}")
_RANGE = re.compile(
    r"\[((?:\d{1,18}:\d{1,18}|[a-z]:[a-z]|[A-Z]:[A-Z])(?::[1-9]\d{0,8})?)\]", re.ASCII
)
_DIGITS = re.compile(r"([0-9]+)")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]+)([^0-9]*)")


def is_host(name: str) -> bool:
    """Return whether a node may have this name."""
    return _HOST.fullmatch(name) is not None


def natural(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts db2 before db10, whatever their case."""
    pieces = _DIGITS.split(name.lower())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def has_range(pattern: str) -> bool:
    """Return whether a pattern has a range, such as `[1:3]`."""
    return _RANGE.search(pattern) is not None


def expand(pattern: str) -> list[str]:
    """Turn `db[01:12]`, `db[1:9:2]` or `rack[a:c]` into names. Both ends are included."""
    pieces = _RANGE.split(pattern)
    bounds = [piece.split(":") for piece in pieces[1::2]]
    spans = [_span(*bound) for bound in bounds]
    if not all(spans):
        raise InputError(f"a range in '{pattern}' runs backwards", "put the lower end first")
    if math.prod(map(len, spans)) > MAX_NODES:
        raise InputError(
            f"'{pattern}' stands for more nodes than the limit of {MAX_NODES:,}",
            "narrow the range",
        )
    choices = [[piece] for piece in pieces]
    choices[1::2] = [
        [str(n).zfill(len(first)) if first.isdigit() else chr(n) for n in span]
        for (first, *_), span in zip(bounds, spans, strict=True)
    ]
    return ["".join(parts) for parts in itertools.product(*choices)]


def _span(first: str, last: str, stride: str = "1") -> range:
    number = int if first.isdigit() else ord
    return range(number(first), number(last) + 1, int(stride))


def target_of(names: Iterable[str]) -> str:
    """Return a target that selects just these nodes."""
    listed = sorted(names, key=natural)
    return listed[0] if len(listed) == 1 else f"L@{','.join(listed)}"


def fold(names: Iterable[str], most: int = 8) -> str:
    """Write names briefly, as `db1, web[1:40]`, with at most `most` items."""
    return _folded(tuple(names), most)


@functools.lru_cache(maxsize=8)  # Task after task has the same nodes.
def _folded(names: tuple[str, ...], most: int) -> str:
    runs: list[list[str]] = []
    for name in sorted(names, key=natural):
        if runs and _successor(runs[-1][-1]) == name:
            runs[-1].append(name)
        else:
            runs.append([name])
    items: list[tuple[str, int]] = []
    for run in runs:
        first, last = _LAST_NUMBER.fullmatch(run[0]), _LAST_NUMBER.fullmatch(run[-1])
        if first and last and len(run) > 2:
            items.append((f"{first[1]}[{first[2]}:{last[2]}]{first[3]}", len(run)))
        else:
            items.extend((name, 1) for name in run)
    rest = sum(count for _, count in items[most:])
    return ", ".join(text for text, _ in items[:most]) + (f" and {rest} more" if rest else "")


def _successor(name: str) -> str | None:
    """Return the name with its last number raised by one, or None if it has no number."""
    match = _LAST_NUMBER.fullmatch(name)
    return match and f"{match[1]}{str(int(match[2]) + 1).zfill(len(match[2]))}{match[3]}"


def name_after(file: Path) -> str:
    """Return the name for a stack whose file gives none: that of the file, or of its folder."""
    file = file.absolute()
    word = file.parent.name if file.stem == "formup" else file.stem.removesuffix(".j2")
    return re.sub(r"[^\w.-]+", "-", word, flags=re.ASCII).strip("-.")[:100] or "stack"
