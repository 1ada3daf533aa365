"""Traces each line of a rendered file back to the Jinja source that it came from.

The file is rendered a second time, with a mark at the start of every line of the sources.
"""

import re

from jinja2 import nodes

from formup._model.diagnostics import Place, Source

_MARK = re.compile("\U0010fffe(\\d+):(\\d+)\U0010ffff")


class RenderedSource(Source):
    """A rendered file, whose places are those of the Jinja sources."""

    def __init__(self, name: str, text: str, marked: str, sources: list[Source]) -> None:
        super().__init__(name, text)
        self._origins: list[Place] = []
        # A filter may have treated the marks as text. Then the rendered lines have to do.
        if _MARK.sub("", marked) == text:
            self._trace(marked, sources)

    def place(self, line: int, column: int = 0) -> Place:
        """Return the source line that a rendered line came from, if that could be traced."""
        if 1 <= line <= len(self._origins):
            return self._origins[line - 1]
        return super().place(line, column)

    def _trace(self, marked: str, sources: list[Source]) -> None:
        """Find the origin of each line, which is the last mark before its first word."""
        latest = Place(sources[0], 1)
        for line in marked.split("\n"):
            origin, position = None, 0
            for match in _MARK.finditer(line):
                if origin is None and line[position : match.start()].strip():
                    origin = latest
                latest, position = Place(sources[int(match[1])], int(match[2])), match.end()
            self._origins.append(origin or latest)


def mark(tree: nodes.Template, source: int) -> nodes.Template:
    """Put a mark with the numbers of the source and the line before each line of a tree's text."""
    for data in tree.find_all(nodes.TemplateData):
        lines = enumerate(data.data.split("\n"), data.lineno)
        data.data = "\n".join(f"\U0010fffe{source}:{n}\U0010ffff{line}" for n, line in lines)
    return tree
