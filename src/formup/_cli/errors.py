"""Turns errors into messages and exit statuses, in the same way for every command."""

import contextlib
import sys
from collections.abc import Iterator

from formup import FormupError
from formup._cli import terminal
from formup._cli.render import diagnostics

DIFFERENT = 3
INTERRUPTED = 130


@contextlib.contextmanager
def reporting(as_json: bool) -> Iterator[None]:
    """Turn errors into messages and exit statuses."""
    try:
        yield
    except FormupError as error:
        found = [diagnostics.with_commands(each, error.repeatable) for each in error.diagnostics]
        diagnostics.show_all(found)
        if as_json:
            problems = [diagnostics.as_json(diagnostic) for diagnostic in found]
            terminal.out_json({"ok": False, "diagnostics": problems}, indent=None)
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        terminal.err("Interrupted.")
        sys.exit(INTERRUPTED)
