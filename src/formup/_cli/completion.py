"""Completes tasks, nodes and outputs for shells.

It reads the file and the state, and never connects or complains.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

import click

from formup import FormupError, Stack

VARIABLE = "_FORMUP_COMPLETE"  # by which a shell asks click for completions
_ABOUT_THE_STACK = ("name", "nodes", "roles", "networks", "state")

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _completer(*sources: Callable[[Stack], Iterable[str]]) -> Completer:
    """Return a `shell_complete` function for the names that these functions find in the stack."""

    def complete(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
        """Return the names that start with what has been typed."""
        given = context.params
        names: set[str] = set()
        about: dict[str, Any] = {key: given.get(key) for key in _ABOUT_THE_STACK}
        for source in sources:
            with contextlib.suppress(FormupError):
                stack = Stack(
                    given.get("file") or "formup.yaml",
                    param_files=given.get("param_files") or (),
                    rehearse=bool(given.get("rehearse")),
                    on_warning=lambda warning: None,
                    **about,
                )
                names.update(source(stack))
        fitting = sorted(name for name in names if name.startswith(begun) and name.isprintable())
        # Only bash puts a word on the line as it gets it, and its script eats one backslash.
        if os.environ.get(VARIABLE, "").startswith("bash"):
            return [re.sub(r"[^\w./:@%+,=-]", r"\\\\\g<0>", name) for name in fitting]
        return fitting

    return complete


tasks = _completer(Stack.tasks, lambda stack: (unit.task for unit in stack.status().units))
nodes = _completer(
    lambda stack: (node.name for node in stack.nodes()),
    lambda stack: (unit.node for unit in stack.status().units),
)
procedures = _completer(lambda stack: (each.name for each in stack.procedures()))
generated = _completer(Stack._generated)
outputs = _completer(Stack.outputs)
BY_METAVAR: dict[str | None, Completer] = {"TASK": tasks, "NODE": nodes, "TARGET": nodes}
