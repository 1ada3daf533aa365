"""The errors that reach a user. Each carries the exit status of the command line."""

from collections.abc import Sequence
from typing import Self

from formup._model.diagnostics import Command, Diagnostic, Place


class FormupError(Exception):
    """Something went wrong while acting. It is the base of all errors that formup reports."""

    exit_status = 1
    repeatable: frozenset[str] = frozenset()  # the given parameters that a command may spell out

    def __init__(
        self,
        message: str,
        remedy: str = "",
        place: Place | None = None,
        *,
        notes: Sequence[str] = (),
        commands: Sequence[Command] = (),
    ) -> None:
        """A `remedy` names no command of formup's. Those go in `commands`, to be spelled out."""
        super().__init__(message)
        first = Diagnostic(message, place, remedy, tuple(notes), commands=tuple(commands))
        self.diagnostics: Sequence[Diagnostic] = [first]

    @classmethod
    def of(cls, diagnostics: Sequence[Diagnostic]) -> Self:
        """Return an error that reports all these diagnostics. At least one must be an error."""
        error = cls(next(d.message for d in diagnostics if d.severity == "error"))
        error.diagnostics = diagnostics
        return error

    @property
    def remedy(self) -> str:
        """What to do about the first diagnostic, in words."""
        return self.diagnostics[0].remedy

    @property
    def commands(self) -> tuple[Command, ...]:
        """The commands that lead on from the first diagnostic."""
        return self.diagnostics[0].commands


class InputError(FormupError):
    """The input is bad, and nothing has been touched."""

    exit_status = 2


class RefusedError(InputError):
    """Going on could destroy something, and nobody has said that this is meant."""


class LockedError(FormupError):
    """Another run holds the stack's lock."""

    exit_status = 4


class StateError(FormupError):
    """The state cannot be read or written."""


class NodeError(FormupError):
    """A node cannot be reached or used."""


class SudoError(NodeError):
    """The login user cannot become another. It is never retried."""


class NoSuchUser(SudoError):
    """The user to become does not exist. An earlier task may be about to create it."""


class SiteError(NodeError):
    """The way into a node's site has failed, which says nothing about the node."""


class RebuiltError(NodeError):
    """Another machine answers under the node's name than earlier in this run."""
