"""What the hooks that change the operating system have in common."""

import os

from formup._runner.context import Context, Failure
from formup._runner.hooks import tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Dict, List, Optional, Sequence

_SBIN = ":/usr/local/sbin:/usr/sbin:/sbin"
_MOST_QUOTED = 3


class Answer:
    """What a program has said: its exit code, its output and its errors."""

    def __init__(self, code: int, output: str, errors: str) -> None:
        self.code = code
        self.output = output
        self.errors = errors

    def failure(self, purpose: str) -> Failure:
        """Return the Failure that tells what could not be done, in the program's own last words."""
        lines = [line.strip() for line in (self.errors or self.output).splitlines() if line.strip()]
        marked = [n for n, line in enumerate(lines) if line.startswith(("E: ", "Error:"))]
        quoted = lines[marked[0] :][:_MOST_QUOTED] if marked else lines[-_MOST_QUOTED:]
        why = tool.one_line(" ".join(quoted)) or "exit code %d" % self.code
        return Failure("cannot %s: %s" % (purpose, why), self.code or None)


class System:
    """The node's own programs, and the differences that a hook has found with them."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._differences: "List[str]" = []
        # Hooks read what the programs say, so that has to be in English.
        path = (context.variable("PATH") or os.defpath) + _SBIN
        self.env = {"PATH": path, "LC_ALL": "C.UTF-8", "LANGUAGE": ""}

    @property
    def is_stand_in(self) -> bool:
        """Whether the node is a rehearsal's, which shares its kernel with the controller."""
        return bool(os.environb.get(b"FORMUP_REHEARSAL"))

    def has(self, program: str) -> bool:
        """Return whether a program is installed."""
        return bool(tool.locate(self.context, program, _SBIN))

    def ask(self, *words: str) -> Answer:
        """Run a program that only looks, and keep what it says out of the log."""
        return self._execute(words, None, is_shown=False)

    def try_run(self, *words: str, env: "Optional[Dict[str, str]]" = None) -> Answer:
        """Run a program with its command line and its output in the log."""
        self.log("$ " + " ".join(words))
        return self._execute(words, env, is_shown=True)

    def run(self, purpose: str, *words: str) -> None:
        """Run a program as `try_run` does. Raises Failure, which names the `purpose`."""
        answer = self.try_run(*words)
        if answer.code:
            raise answer.failure(purpose)

    def log(self, line: str) -> None:
        """Write a line to the unit's log."""
        self.context.log(line.encode("utf-8", "replace") + b"\n")

    def must_mend(self, *ways: str) -> bool:
        """Note how the node differs, and return whether to mend that, which a dry run does not.

        From a yes on, the unit counts as changed. Raises Failure if mending it takes root.
        """
        self._differences += ways
        if self.context.dry or not ways:
            return False
        if os.geteuid():
            raise Failure("%s, and only root can change that; give the task 'sudo: true'" % ways[0])
        self.log("\n".join(ways))
        self.context.changed = True
        return True

    def remark(self, *lines: str) -> None:
        """Tell the user something, in the log and with the unit's result."""
        self.log("\n".join(lines))
        self.context.remark = "; ".join(filter(None, [self.context.remark, *lines]))

    def all_or_nothing(self, *undo: "Callable[[], object]") -> "_AllOrNothing":
        """Return a block that does not count as a change if it fails, since it is then undone."""
        return _AllOrNothing(self.context, undo)

    def conclude(self) -> None:
        """Raise Failure if a dry run has found differences, since those are drift."""
        if self.context.dry and self._differences:
            raise Failure(tool.listed(self._differences))

    def _execute(
        self, words: "Sequence[str]", env: "Optional[Dict[str, str]]", is_shown: bool
    ) -> Answer:
        program = tool.locate(self.context, words[0], _SBIN)
        if not program:
            raise tool.missing(self.context, words[0], "it")
        streams = {False: bytearray(), True: bytearray()}

        def keep(data: bytes, is_error: bool) -> None:
            streams[is_error] += data
            if is_shown:
                self.context.show(data, is_error)

        more = {k.encode(): v.encode() for k, v in dict(self.env, **(env or {})).items()}
        argv = [program] + [word.encode() for word in words[1:]]
        with UsualUmask():
            code = self.context.execute(argv, more, keep, apart=True)
        output, errors = (streams[key].decode("utf-8", "replace") for key in (False, True))
        return Answer(code, output, errors)


class _AllOrNothing:
    def __init__(self, context: Context, undo: "Sequence[Callable[[], object]]") -> None:
        self._context = context
        self._undo = undo
        self._was_changed = context.changed

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: object, traceback: object) -> None:
        # A program that has run out of time may have been ended halfway.
        if isinstance(error, (Failure, OSError)) and self._context.time_left > 0:
            for step in self._undo:
                step()
            self._context.changed = self._was_changed


class UsualUmask:
    """Keeps a login's strict umask from closing the system's files to its services."""

    def __enter__(self) -> None:
        self._own = os.umask(0o022)

    def __exit__(self, *_: object) -> None:
        os.umask(self._own)


def make_parents(path: str) -> None:
    """Make the directories above a path."""
    with UsualUmask():
        os.makedirs(os.path.dirname(path.encode()), exist_ok=True)
