"""Finds the line at which a script has failed. Of the shells, only bash tells that reliably.

A trap appends a record to a file of the attempt whenever `-e` ends a shell or a subshell. It
prints nothing, and leaves the script no descriptor or variable.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import List, Optional, Tuple

_FIELDS = (
    b'"$?" "$BASH_SUBSHELL" "$LINENO" "${BASH_COMMAND%%[[:space:]]*}"'
    b' "${BASH_SOURCE-}" "${FUNCNAME-}" "${BASH_LINENO-}"'
)
_FIELD_COUNT = 8  # these, and the number that bash gives the first line: in bash 4 it is 0
# What bash calls the source of text that it was not given as a file, by version.
_NO_FILE = ("", "environment", "main", "sh")
# A longer text is left out. Cutting it could leave half a secret, which no mask would find.
_LONGEST = 400


def trap(source: bytes, records: bytes) -> "List[bytes]":
    """Return the commands that set the trap, or none where the script would notice it."""
    for line in source.split(b"\n"):
        words = line.replace(b";", b" ").split()
        is_verbose = any(w == b"verbose" or (w[:1] == b"-" and b"v" in w) for w in words)
        if (b"set" in words and is_verbose) or b"ERR" in words:
            return []
    before = b"{ case $- in *e*) builtin printf '%s\\0' " + _FIELDS + b" "
    after = b" >>" + _quoted(records) + b" || :;; esac; } 2>/dev/null"
    return [b"set -E", b"trap " + _quoted(before) + b'"$LINENO"' + _quoted(after) + b" ERR"]


def failed(text: str, code: int, records: bytes, path: bytes) -> str:
    """Return the failed line, such as "line 3: make", or "" if that is not known.

    `records` is the trap's file, which is removed. `path` is the script's file, if it has one.
    """
    lines = text.split("\n")
    found = _recorded(lines, code, _take(records), os.fsdecode(path)) or _only_statement(lines)
    if not found:
        return ""
    return "line %d: %s" % found if len(found[1]) <= _LONGEST else "line %d" % found[0]


def _take(path: bytes) -> "List[List[str]]":
    try:
        with open(path, "rb") as file:
            fields = [os.fsdecode(field) for field in file.read().split(b"\0")[:-1]]
        os.unlink(path)
    except OSError:
        return []
    starts = range(0, len(fields) - _FIELD_COUNT + 1, _FIELD_COUNT)
    return [fields[start : start + _FIELD_COUNT] for start in starts]


def _recorded(
    lines: "List[str]", code: int, records: "List[List[str]]", path: str
) -> "Optional[Tuple[int, str]]":
    """Return the number and text of the line that the trap has recorded, if it can be believed.

    bash miscounts in an `eval` or a trap, so a line counts only if it has the failed command.
    """
    for depth, record in enumerate(reversed(records)):
        status, subshell, number, word, source, function, caller, first = record
        if (status, subshell) != (str(code), str(depth)):
            break
        if function == "echo" or source not in (*_NO_FILE, path):
            # It failed in code that is not the script's, so the line that called that is shown.
            number, words = caller, [function or "source", ". "]
        else:
            words = ["" if word == "return" else word]
        first_number = 0 if first == "0" and not path else 1
        index = int(number) - first_number if number.isdecimal() else -1
        if 0 <= index < len(lines):
            found = _statement(lines, index)
            if any(each in found[1] for each in words):
                return found
    return None


def _only_statement(lines: "List[str]") -> "Optional[Tuple[int, str]]":
    """Return the statement of a script that has just one, which needs no help from the shell."""
    indexes = [index for index, line in enumerate(lines) if line.strip()[:1] not in ("", "#")]
    first = _statement(lines, indexes[0]) if indexes else None
    return first if first and first == _statement(lines, indexes[-1]) else None


def _statement(lines: "List[str]", index: int) -> "Tuple[int, str]":
    """Return the number and text of a line, joined with its continuations before and after."""

    def goes_on(line: str) -> bool:
        return line.rstrip().endswith(("\\", "|", "&&")) and not line.lstrip().startswith("#")

    first = last = index
    while first and goes_on(lines[first - 1]):
        first -= 1
    while last + 1 < len(lines) and goes_on(lines[last]):
        last += 1
    parts = [line.rstrip("\\").strip() for line in lines[first : last + 1]]
    return first + 1, " ".join(parts).strip()


def _quoted(word: bytes) -> bytes:
    return b"'" + word.replace(b"'", b"'\\''") + b"'"
