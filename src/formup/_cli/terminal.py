"""All printing goes through here, so that no text from a node or a file can drive the terminal."""

import contextlib
import functools
import json
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TextIO, TypeAlias

import msgspec

from formup._model.text import harmless

Style: TypeAlias = Literal["bold", "dim", "red", "green", "yellow", "cyan"]
Segment: TypeAlias = str | tuple[str, Style]

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_pinned = ""  # what stays below all else, as it is drawn


def out(*segments: Segment) -> None:
    _write(sys.stdout, segments)


def err(*segments: Segment) -> None:
    _write(sys.stderr, segments)


def out_json(value: object, *, indent: int | None = 2) -> None:
    out(json.dumps(msgspec.to_builtins(value), indent=indent))


def out_document(text: str) -> None:
    """A file's text. Anywhere but in a terminal it is left as it is, in UTF-8."""
    if sys.stdout.isatty():
        out(text.removesuffix("\n"))
    else:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        _send(sys.stdout, text)


def can_pin() -> bool:
    return _is_terminal(sys.stderr)


def has_unicode() -> bool:
    return sys.stderr.encoding.lower().startswith("utf")


def size() -> tuple[int, int]:
    """The columns and rows of standard error."""
    with contextlib.suppress(OSError):
        columns, rows = os.get_terminal_size(sys.stderr.fileno())
        return columns or 80, rows or 24
    return 80, 24


def pin(lines: Sequence[Sequence[Segment]]) -> None:
    """Keep these below all else, in place of the last such.

    The cursor rests at their beginning. From their end nobody could tell the way back, since some
    terminals wrap old lines when they are narrowed, and others cut them.
    """
    global _pinned
    if lines or _pinned:
        room = size()[0] - 1
        drawn = "".join(f"{_styled(sys.stderr, _fitted(line, room))}\x1b[K\n" for line in lines)
        _pinned = f"{drawn}\x1b[J\x1b[{len(lines)}A" if lines else ""
        _send(sys.stderr, "\r" + (_pinned or "\x1b[J"))


def _fitted(line: Sequence[Segment], room: int) -> Iterator[Segment]:
    """A line that wrapped would put the count of lines out."""
    import unicodedata

    for segment in line:
        text = harmless(segment if isinstance(segment, str) else segment[0])
        text = _encodable(sys.stderr, " ".join(text.replace("\t", " ").splitlines()))[:room]
        widths = [1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text]
        while sum(widths) > room:
            widths.pop()
        text, room = text[: len(widths)], room - sum(widths)
        if text:
            yield text if isinstance(segment, str) else (text, segment[1])


@functools.cache
def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _styled(stream: TextIO, segments: Iterable[Segment]) -> str:
    coloured = _is_terminal(stream) and not os.environ.get("NO_COLOR")
    line = ""
    for segment in segments:
        text = harmless(segment if isinstance(segment, str) else segment[0])
        styled = coloured and not isinstance(segment, str)
        line += f"\x1b[{_CODES[segment[1]]}m{text}\x1b[0m" if styled else text
    return line


def _encodable(stream: TextIO, text: str) -> str:
    return text.encode(stream.encoding, "backslashreplace").decode(stream.encoding)


def _write(stream: TextIO, segments: tuple[Segment, ...]) -> None:
    line = _styled(stream, segments) + "\n"
    _send(stream, f"\r\x1b[J{line}{_pinned}" if _pinned and _is_terminal(stream) else line)


def _send(stream: TextIO, text: str) -> None:
    try:
        stream.write(_encodable(stream, text))
        stream.flush()
    except OSError:
        # Whoever was reading has gone, which is no reason to abandon a run.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def ask(prompt: str, hidden: bool) -> str | None:
    """Return None on Ctrl-C or at the end of input. A running event loop still sees the Ctrl-C."""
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
    return (ask(f"{question} [y/N]", False) or "").strip().lower() in ("y", "yes")


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
