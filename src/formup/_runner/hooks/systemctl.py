"""systemd's manager, through `systemctl` and `journalctl`."""

from formup._runner.context import Failure
from formup._runner.hooks.system import Answer, System

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, List

_PROPERTIES = (
    "--property=Id,LoadState,LoadError,ActiveState,NeedDaemonReload,Type,RemainAfterExit,"
    "ConditionResult,InvocationID"
)
_JOURNAL_LINES = "--lines=15"


class Systemctl:
    """Asks and tells the system's manager about its units."""

    def __init__(self, system: System) -> None:
        self._system = system

    def words(self, verb: str, name: str) -> "List[str]":
        """Return the command that does something to a unit."""
        return ["systemctl", "--no-ask-password", verb, "--", name]

    def run(self, verb: str, name: str) -> Answer:
        """Do something to a unit. Raises Failure."""
        answer = self._system.try_run(*self.words(verb, name))
        if answer.code:
            raise answer.failure("%s %s" % (verb, name))
        return answer

    def reload_files(self) -> None:
        """Have systemd read its unit files again."""
        self._system.run("reload systemd", "systemctl", "--no-ask-password", "daemon-reload")

    def retire(self, name: str) -> None:
        """Stop and disable a unit whose file is about to go, or all instances of a template."""
        self.run("stop", name.replace("@.", "@*."))
        self.run("disable", name)
        self.forget_failures(name.replace("@.", "@*."))

    def forget_failures(self, name: str) -> None:
        """Reset a unit's count of starts. One that is not loaded has none."""
        self._system.ask(*self.words("reset-failed", name))

    def show(self, name: str) -> "Dict[str, str]":
        """Return the properties of a unit that the hook goes by. Raises Failure."""
        answer = self._system.ask("systemctl", "show", _PROPERTIES, "--", name)
        found = dict(line.partition("=")[::2] for line in answer.output.splitlines())
        if answer.code or "LoadState" not in found:
            raise answer.failure("ask systemd about " + name)
        # It is given as the name of an error, and then its message in quotes.
        found["LoadError"] = found.get("LoadError", "").partition(" ")[2].strip('"')
        return found

    def enablement(self, name: str) -> str:
        """Return a word such as `enabled` or `static`. This knows SysV scripts too."""
        words = self._system.ask("systemctl", "is-enabled", "--", name).output.split()
        return words[-1] if words else "not enabled"

    def said(self, since: float) -> "List[str]":
        """Return what systemd itself has logged since a time."""
        if not self._system.has("journalctl"):
            return []
        self._system.ask("journalctl", "--sync")
        options = ("--no-pager", "--quiet", "--output=cat", "--since=@%f" % since, "_PID=1")
        return self._system.ask("journalctl", *options).output.splitlines()

    def show_journal(self, name: str) -> None:
        """Put the end of a unit's journal into the log."""
        if self._system.has("journalctl"):
            self._system.ask("journalctl", "--sync")
            options = ("--no-pager", "--quiet", "--boot", "--output=cat", _JOURNAL_LINES)
            self._system.try_run("journalctl", *options, "--unit=" + name)

    def failure(self, name: str, what: str) -> Failure:
        """Return the Failure for what has happened to a unit, and put its journal into the log."""
        self.show_journal(name)
        return Failure("%s %s" % (name, what))
