"""Draws the graph of tasks. An arrow is dashed where each node waits only for itself."""

import html
import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from formup._model.names import fold
from formup._model.text import harmless
from formup._reports.folding import GraphTask

_ROW, _LANE, _LETTER, _MARGIN = 26, 16, 7.9, 16
_COLOURS = ("#3b76d1", "#d9822b", "#2e9e6b", "#a05cc4", "#c9506f", "#2a9bb0", "#8a8f2a")
_STYLE = """
text { font: 13px ui-monospace, 'DejaVu Sans Mono', Menlo, monospace; fill: #1b2230 }
.note { fill: #667085 } .step { font-style: italic } .paper { fill: #fff } .band { fill: #f4f6f9 }
path { fill: none; stroke-width: 1.6 } .follows { stroke-dasharray: 4 3 }
@media (prefers-color-scheme: dark) {
  text { fill: #e4e8f0 } .note { fill: #98a2b3 } .paper { fill: #12161d } .band { fill: #1a202a }
}
"""


def as_dot(tasks: Sequence[GraphTask]) -> str:
    """Return the graph in Graphviz's language."""

    def quoted(lines: list[str]) -> str:
        """Return lines as one string of that language."""
        escaped = (re.sub(r'["\\]', r"\\\g<0>", line).replace("&", "&amp;") for line in lines)
        return '"' + "\\n".join(escaped) + '"'

    lines = ["digraph formup {", '  node [shape=box, style=rounded, fontname="sans-serif"];']
    for index, task in enumerate(tasks):
        shape = "" if task.nodes else ", shape=hexagon, style=solid"
        lines.append(f"  t{index} [label={quoted(_label(task))}{shape}];")
    lines += [f"  t{a} -> t{b}{' [style=dashed]' if own else ''};" for a, b, own in _edges(tasks)]
    return "\n".join([*lines, "}\n"])


def as_mermaid(tasks: Sequence[GraphTask]) -> str:
    """Return the graph as a Mermaid flowchart."""
    lines = ["flowchart TD"]
    for index, task in enumerate(tasks):
        escaped = (re.sub(r"[^\w ./,-]|_", lambda m: f"#{ord(m[0])};", x) for x in _label(task))
        label = '"' + "<br>".join(escaped) + '"'
        lines.append(f"  t{index}({label})" if task.nodes else f"  t{index}{{{{{label}}}}}")
    lines += [f"  t{a} {'-.->' if own else '-->'} t{b}" for a, b, own in _edges(tasks)]
    return "\n".join([*lines, ""])


def as_svg(tasks: Sequence[GraphTask]) -> str:
    """Return the graph as a picture, with a row for each task and a lane for those that wait for
    it.

    So a large graph grows downwards, and not across.
    """
    edges = list(_edges(tasks))
    lanes = _lanes(len(tasks), edges)
    labels = [_label(task) for task in tasks]
    left = _MARGIN + _LANE * (max(lanes, default=0) + 1)
    notes = left + _LETTER * (max((cell_len(label[0]) for label in labels), default=0) + 3)
    longest = max((cell_len(" · ".join(label[1:])) for label in labels), default=0)
    width, height = round(notes + _LETTER * longest + _MARGIN), _ROW * len(tasks) + 2 * _MARGIN

    def at(row: int) -> tuple[int, int]:
        """Return the centre of a task's dot."""
        return _MARGIN + _LANE * lanes[row], _MARGIN + _ROW * row + _ROW // 2

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}">',
        f'<style>{_STYLE}</style><rect class="paper" width="100%" height="100%"/>',
    ]
    for row in range(0, len(tasks), 2):
        parts.append(
            f'<rect class="band" y="{_MARGIN + _ROW * row}" width="100%" height="{_ROW}"/>'
        )
    for source, target, own in edges:
        (x, y), (to_x, to_y) = at(source), at(target)
        bend = f"V{to_y - 8}Q{x} {to_y} {x + (8 if to_x > x else -8)} {to_y}H{to_x}"
        parts.append(
            f'<path class="{"follows" if own else "needs"}" stroke="{_colour(lanes[source])}"'
            f' d="M{x} {y}{f"V{to_y}" if x == to_x else bend}"/>'
        )
    for row, (task, (name, *rest)) in enumerate(zip(tasks, labels, strict=True)):
        (x, y), colour = at(row), _colour(lanes[row])
        parts += [
            f'<circle cx="{x}" cy="{y}" r="5" fill="{colour}"/>'
            if task.nodes
            else f'<rect x="{x - 7}" y="{y - 2}" width="14" height="4" fill="{colour}"/>',
            f'<text class="{"task" if task.nodes else "step"}" x="{left}" y="{y + 4}">'
            f"{html.escape(name)}</text>",
            f'<text class="note" x="{notes:.0f}" y="{y + 4}">'
            f"{html.escape(' · '.join(rest))}</text>",
        ]
    return "\n".join([*parts, "</svg>\n"])


def _lanes(count: int, edges: list[tuple[int, int, bool]]) -> list[int]:
    """Return each task's lane.

    A task keeps its lane down to the last one that waits for it, which may take it over.
    """
    last = list(range(count))
    for source, target, _ in edges:
        last[source] = max(last[source], target)
    lanes: list[int] = []
    busy_until: list[int] = []
    for row in range(count):
        free = [lane for lane, until in enumerate(busy_until) if until <= row]
        lane = min(free, key=lambda lane: (busy_until[lane] != row, lane), default=len(busy_until))
        busy_until[lane : lane + 1] = [last[row]]
        lanes.append(lane)
    return lanes


def _colour(lane: int) -> str:
    return _COLOURS[lane % len(_COLOURS)]


def _label(task: GraphTask) -> list[str]:
    lines = (
        task.name,
        fold(task.nodes, 3),
        f"at {fold(task.at, 3)}" if task.at else "",
        task.rollout,
    )
    return [harmless(line).replace("\n", " ") for line in lines if line]


def _edges(tasks: Sequence[GraphTask]) -> Iterator[tuple[int, int, bool]]:
    """Yield each arrow: its two tasks' indexes, and whether a node waits only for itself."""
    rows = {task.name: index for index, task in enumerate(tasks)}
    for index, task in enumerate(tasks):
        yield from ((rows[other], index, False) for other in task.needs)
        yield from ((rows[other], index, True) for other in task.follows)
