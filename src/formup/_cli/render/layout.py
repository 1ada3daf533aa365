"""Has rich lay text out in a terminal's cells, of which a wide character takes two.

Importing rich takes a tenth of a second, so this module is imported only where it is used. rich
gets `Text` objects and never strings, so it reads no markup or emoji codes and highlights nothing.
What it has drawn comes back as segments, which `terminal` prints like any others.
"""

from collections.abc import Sequence
from typing import TextIO, cast

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from formup._cli.terminal import Line, Segment, Style, encodable, text_of
from formup._model.text import harmless

_UNLIMITED = 1 << 30


def table(rows: Sequence[Sequence[Segment]], stream: TextIO) -> list[Line]:
    """Return a line for each row, with the columns aligned. No cell is wrapped or cut."""
    # rich is five times as fast with one tall cell for each column as with a cell for each value.
    columns = [_text(column, stream, "\n") for column in zip(*rows, strict=True)]
    grid = Table.grid(padding=(0, 2))
    grid.add_row(*columns)
    return _drawn(grid, _UNLIMITED)


def cropped(lines: Sequence[Line], columns: int, stream: TextIO) -> list[Line]:
    """Return the lines, each cut so that it takes at most that many columns."""
    return _drawn(
        Text("\n", no_wrap=True, overflow="crop").join(_text(line, stream) for line in lines),
        columns,
    )


def fitted(name: str, width: int) -> str:
    """Pad or cut a name to the width. It keeps its end, which in a path says most."""
    if cell_len(name) > width:
        name = name[-width:]
        while name and cell_len(name) > width - 2:
            name = name[1:]
        name = f"..{name}"
    return name + " " * (width - cell_len(name))


def _text(segments: Sequence[Segment], stream: TextIO, separator: str = "") -> Text:
    """Join the segments, each as one line of the very characters that the stream will get."""
    text = Text(no_wrap=True)
    for index, segment in enumerate(segments):
        line = " ".join(harmless(text_of(segment)).replace("\t", " ").splitlines())
        text.append(separator if index else "")
        text.append(encodable(stream, line), None if isinstance(segment, str) else segment[1])
    return text


def _drawn(renderable: Table | Text, columns: int) -> list[Line]:
    """Render to lines of segments, without the spaces that pad their ends."""
    lines: list[Line] = []
    # For a console that it takes for a dumb terminal, rich would ignore the width.
    console = Console(width=columns, force_terminal=False)
    for pieces in console.render_lines(renderable, pad=False):
        while pieces and not pieces[-1].text.strip():
            pieces.pop()
        if pieces:
            pieces[-1] = pieces[-1]._replace(text=pieces[-1].text.rstrip())
        lines.append(
            [(text, cast(Style, str(style))) if style else text for text, style, _ in pieces]
        )
    return lines
