"""Prints and asks.

All printing goes through here, so that no text from a node or a file can drive the terminal.
"""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TextIO, TypeAlias, TypeVar

import msgspec

from formup._model.text import harmless

Style: TypeAlias = Literal["bold", "dim", "red", "green", "yellow", "cyan"]
Segment: TypeAlias = str | tuple[str, Style]
Line: TypeAlias = Sequence[Segment]
Printer: TypeAlias = Callable[..., None]  # `out`, `err`, or another that takes a line's segments

_T = TypeVar("_T")
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
# The pinned lines, as they are sent. It mirrors the screen, of which a process has only one.
_pinned = ""


def out(*segments: Segment) -> None:
    """Print a line of a command's result, on standard output."""
    _write(sys.stdout, segments)


def err(*segments: Segment) -> None:
    """Print a line of progress or trouble, on standard error."""
    _write(sys.stderr, segments)


def text_of(segment: Segment) -> str:
    """Return a segment's text, without its style."""
    return segment if isinstance(segment, str) else segment[0]


def out_json(value: object, *, indent: int | None = 2) -> None:
    """Print a value as JSON, on standard output. Without `indent` it takes one line."""
    out(json.dumps(msgspec.to_builtins(value), indent=indent))


def out_result(result: _T, as_json: bool, show: Callable[[_T], None]) -> None:
    """Print a command's result as JSON, or else have `show` print it as text."""
    if as_json:
        out_json(result)
    else:
        show(result)


def out_document(text: str) -> None:
    """Print the text of a file. Anywhere but in a terminal it is left as it is, in UTF-8."""
    if sys.stdout.isatty():
        out(text.removesuffix("\n"))
    else:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        _send(sys.stdout, text)


def can_pin() -> bool:
    """Return whether standard error is a terminal in which lines can be drawn again."""
    return _is_terminal(sys.stderr)


def has_unicode() -> bool:
    """Return whether standard error can encode every character."""
    return sys.stderr.encoding.lower().startswith("utf")


def size() -> tuple[int, int]:
    """Return the columns and rows of standard error's terminal, or else 80 and 24."""
    with contextlib.suppress(OSError):
        columns, rows = os.get_terminal_size(sys.stderr.fileno())
        return columns or 80, rows or 24
    return 80, 24


def pin(lines: Sequence[Line]) -> None:
    """Keep these lines below all other output, in place of those that were pinned before.

    Each must be narrower than the terminal, since one that wrapped would put the count of lines
    out. The cursor rests at their beginning. From their end nobody could tell the way back, since
    some terminals wrap old lines when they are narrowed, and others cut them. That is also why
    rich's `Live`, which goes back from the end, is not used.
    """
    global _pinned
    if lines or _pinned:
        drawn = "".join(f"{_styled(sys.stderr, line)}\x1b[K\n" for line in lines)
        _pinned = f"{drawn}\x1b[J\x1b[{len(lines)}A" if lines else ""
        _send(sys.stderr, "\r" + (_pinned or "\x1b[J"))


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _styled(stream: TextIO, segments: Line) -> str:
    """Join the segments, made harmless, and in colour if the stream takes that."""
    is_coloured = _is_terminal(stream) and not os.environ.get("NO_COLOR")
    line = ""
    for segment in segments:
        text = harmless(text_of(segment))
        if is_coloured and not isinstance(segment, str):
            text = f"\x1b[{_CODES[segment[1]]}m{text}\x1b[0m"
        line += text
    return line


def encodable(stream: TextIO, text: str) -> str:
    """Return the text with an escape in place of each character that the stream cannot encode."""
    return text.encode(stream.encoding, "backslashreplace").decode(stream.encoding)


def _write(stream: TextIO, segments: Line) -> None:
    line = _styled(stream, segments) + "\n"
    if _pinned and _is_terminal(stream):
        line = f"\r\x1b[J{line}{_pinned}"
    _send(stream, line)


def _send(stream: TextIO, text: str) -> None:
    try:
        stream.write(encodable(stream, text))
        stream.flush()
    except OSError:
        # Whoever was reading has gone, which is no reason to abandon a run.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def count(number: int, noun: str) -> str:
    """Return a number with its noun, as in `1 node` or `1,000 nodes`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """Return a length of time as in `4.2s`, `3m07s` or `1h05m`."""
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"


def is_interactive() -> bool:
    """Return whether standard input is a terminal, so that somebody can be asked."""
    return sys.stdin is not None and sys.stdin.isatty()


def ask(prompt: str, hidden: bool) -> str | None:
    """Ask for a line of text, which with `hidden` is not echoed.

    Returns None on Ctrl-C or at the end of input. A running event loop still sees the Ctrl-C.
    """
    pin(())
    prompt = harmless(prompt).rstrip() + " "
    with _interruptible(), contextlib.suppress(KeyboardInterrupt, EOFError):
        if hidden:
            import getpass

            return getpass.getpass(prompt)
        sys.stderr.write(prompt)
        sys.stderr.flush()
        return input()
    err("")
    return None


def confirm(question: str) -> bool:
    """Ask a question, and return whether the answer is yes."""
    return (ask(f"{question} [y/N]", False) or "").strip().lower() in ("y", "yes")


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Let Ctrl-C raise KeyboardInterrupt inside, though a run has its own handler for it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
