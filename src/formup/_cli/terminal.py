"""All printing goes through here, so that no text from a node or a file can drive the terminal."""

import contextlib
import functools
import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from typing import Literal, TextIO, TypeAlias

import msgspec

Style: TypeAlias = Literal["bold", "dim", "red", "green", "yellow", "cyan"]
Segment: TypeAlias = str | tuple[str, Style]

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
# Colours and cursor movements are dropped. Any other control character is spelled out.
_SEQUENCE = re.compile(r"\x1b\[[0-?]{0,40}[ -/]?[@-~]|\r(?=\n|\Z)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], _SEQUENCE.sub("", text))


def out(*segments: Segment) -> None:
    _write(sys.stdout, segments)


def err(*segments: Segment) -> None:
    _write(sys.stderr, segments)


def out_json(value: object, *, indent: int | None = 2) -> None:
    out(json.dumps(msgspec.to_builtins(value), indent=indent))


@functools.cache
def _is_coloured(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _write(stream: TextIO, segments: tuple[Segment, ...]) -> None:
    coloured = _is_coloured(stream)
    line = ""
    for segment in segments:
        text = harmless(segment if isinstance(segment, str) else segment[0])
        styled = coloured and not isinstance(segment, str)
        line += f"\x1b[{_CODES[segment[1]]}m{text}\x1b[0m" if styled else text
    try:
        stream.write(
            line.encode(stream.encoding, "backslashreplace").decode(stream.encoding) + "\n"
        )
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


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
