"""Tells what a saved plan was made with, in the terms of the command line."""

import os
from pathlib import Path

from msgspec import Struct

from formup._model.values import as_text
from formup._source.text import shown_path
from formup._stack.saved_plan import load


class SavedCommand(Struct, frozen=True):
    """The command that would do what a saved plan does, if it planned anew."""

    verb: str
    options: dict[str, tuple[str, ...]]  # by the name of the argument. None of them is secret.


def saved_command(path: Path) -> SavedCommand:
    """Read a saved plan, and return the command that it stands for."""
    saved, folder = load(path), path.resolve().parent

    def paths(*names: str | None) -> list[str]:
        return [shown_path(Path(os.path.normpath(folder / name))) for name in names if name]

    options = {
        "file": paths(saved.file),
        "params": [f"{name}={as_text(data)}" for name, data in saved.params.items()],
        "param_files": paths(*saved.param_files),
        "nodes": paths(saved.nodes),
        "roles": paths(saved.roles),
        "networks": paths(saved.networks),
        "reset": saved.reset,
        "name": [saved.stack],
        "state": [saved.state_url] if saved.state_url else paths(saved.state),
        "ssh_config": list(filter(os.path.exists, paths(saved.ssh_config))),
        "force": saved.forced,
        "limit": [saved.limit] if saved.limit else [],
        "without": saved.without,
        "task": saved.tasks,
        "remove": saved.remove,
        "remove_node": saved.remove_node,
        "newest": saved.newest,
    }
    # The variable wins over the plan, and only it may have the password.
    if os.environ.get("FORMUP_STATE"):
        del options["state"]
    given = {name: tuple(words) for name, words in options.items() if words}
    return SavedCommand("destroy" if saved.destroy else "apply", given)
