"""The actions that hand the work to another tool. Each is imported only if a task has it."""

import importlib
from typing import Any

from msgspec.structs import replace

from formup._actions.base import ActionContext, TaskAction, ToolAction
from formup._model.errors import InputError
from formup._source.shapes import Fields

NAMES = ("ansible", "puppet", "hiera", "salt", "containers")


def read(name: str, given: Any, reading: ActionContext) -> TaskAction:
    """A faulty action is reported, and stands for one that does nothing."""
    try:
        if name not in NAMES:
            from formup._actions.plugin import PluginAction

            return PluginAction(name, given, reading)
        if not (isinstance(given, Fields) and given.flawed):
            action: TaskAction = importlib.import_module(
                f"{__name__}.{name}" + (".action" if name in ("ansible", "containers") else "")
            ).read(given, reading)
            return action
    except InputError as error:
        found = (replace(d, place=d.place or reading.place) for d in error.diagnostics)
        reading.diagnostics.add(*found)
    return ToolAction()


def spelled_out(given: Any, key: str, reading: ActionContext) -> Fields:
    """The long form of an action whose short form gives just `key`."""
    return given if isinstance(given, Fields) else Fields.of(reading.place, **{key: given})


def one_of(fields: Fields, keys: tuple[str, ...], reading: ActionContext) -> str:
    present = [key for key in keys if key in fields]
    if len(present) != 1:
        message = f"this has {' and '.join(present) or 'nothing to run'}"
        raise InputError(message, f"give exactly one of: {', '.join(keys)}", reading.place)
    return present[0]
