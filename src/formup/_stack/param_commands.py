"""Remembers what the parameters' commands have printed, for the length of one command."""

from pathlib import Path

from formup._model.errors import InputError
from formup._stack.options import Options


class ParamCommands:
    """Runs each parameter's `command` at most once, however often the files are read."""

    def __init__(self, options: Options) -> None:
        self.are_off = False  # for a command that needs no such value
        self._options = options
        self._outcomes: dict[tuple[str, Path], str | InputError] = {}

    def __call__(self, script: str, folder: Path, is_secret: bool) -> str | None:
        """Return a command's output, or None if none is to run. Raises InputError."""
        if self._options.is_submitted:
            raise InputError("does not run for a stack that is submitted to the server")
        key = (script, folder)
        if key not in self._outcomes and not self.are_off:
            from formup._stack.scripts import output_of

            env, may_ask = self._options.inherited_env, self._options.ask is not None
            try:
                self._outcomes[key] = output_of(
                    script, folder, env, may_ask=may_ask, is_secret=is_secret
                )
            except InputError as error:
                self._outcomes[key] = error
        if isinstance(outcome := self._outcomes.get(key), InputError):
            raise outcome
        return outcome
