"""Says what cannot work as an environment variable of a task."""

import functools
import re

from formup._model.diagnostics import Diagnostic, Place
from formup._model.work import MAX_VARIABLE_BYTES

_SHELL_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
TOO_LARGE_REMEDY = "write it to the node with 'files', and read it there"


def variable_mistakes(
    name: str, text: str, place: Place, *, allows_slips: bool
) -> list[Diagnostic]:
    """Return the reasons why a text cannot be the value of an environment variable."""
    if not _fits(name, text):
        message = f"'{name}' holds a NUL or more than 128 KiB, which no variable can"
        return [Diagnostic(message, place, TOO_LARGE_REMEDY)]
    return [] if allows_slips else unexpanded(name, text, place)


def unexpanded(name: str, text: str, place: Place) -> list[Diagnostic]:
    """Refuse a search path that counts on a shell: any `$NAME` in PATH, and its own in others."""
    used = _SHELL_VARIABLE.findall(text) if name.endswith("PATH") else []
    if not (name in used or (used and name == "PATH")):
        return []
    # Any other name is part of the value, which may be a secret.
    what = f"${name}" if name in used else "a shell variable"
    message = f"{what} in '{name}' would stay as it is, since no shell reads this value"
    remedy = f'list every directory in full, or start the script with: export {name}="DIR:${name}"'
    return [Diagnostic(message, place, remedy)]


@functools.lru_cache(maxsize=64)
def _fits(name: str, text: str) -> bool:
    return "\0" not in text and len(f"{name}={text}".encode()) <= MAX_VARIABLE_BYTES
