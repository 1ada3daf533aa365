"""The base class of apt and dnf."""

from fnmatch import fnmatchcase

from formup._runner.hooks.system import System

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional, Set

    Map = Dict[str, Any]
    Versions = Dict[str, List[str]]  # those that are installed, by the package's name


def matches(version: str, pattern: str) -> bool:
    """Return whether a version fits a pattern, which may leave out the epoch and the release."""
    if ":" not in pattern:
        version = version.rpartition(":")[2]
    return fnmatchcase(version, pattern) or fnmatchcase(version.rpartition("-")[0], pattern)


class PackageManager:
    """A package manager, with the task's settings.

    Each package is wanted "absent", "present", or in a version that fits a pattern.
    """

    REPOSITORIES = ""  # the directory with a file for each
    SUFFIX = ""  # of those files
    KEYS = ""  # the directory of their keys

    def __init__(self, system: System, settings: "Map") -> None:
        self._system = system
        self._settings = settings
        self._installed: "Optional[Versions]" = None

    def installed(self, anew: bool = False) -> "Versions":
        """Return the versions of all packages. One that is only half installed has none."""
        if anew or self._installed is None:
            self._installed = self._survey()
        return self._installed

    def providers(self, name: str) -> "List[str]":
        """Return the installed packages that a name stands for: its own, or its providers."""
        return [name] if self.installed().get(name) else self._providers(name)

    def differing(self, packages: "Dict[str, str]") -> "Dict[str, str]":
        """Return how each package is, if that is not as it is wanted."""
        found = {}
        for name, wanted in packages.items():
            versions = self.installed().get(name)
            if wanted == "absent":
                if versions is not None:
                    found[name] = "%s is installed" % name
            elif not (versions or (wanted == "present" and self.providers(name))):
                found[name] = "%s is %s installed" % (name, "not" if versions is None else "half")
            elif wanted != "present" and not any(matches(v, wanted) for v in versions or ()):
                found[name] = "%s is at %s" % (name, " and ".join(versions or ()))
        return found

    def _survey(self) -> "Versions":
        raise NotImplementedError

    def _providers(self, name: str) -> "List[str]":
        raise NotImplementedError

    def await_lock(self) -> None:
        """Wait until no other program is changing packages, unless the manager does so itself."""

    def change(self, packages: "Dict[str, str]") -> None:
        """Install and remove these packages, and remove no others. Raises Failure."""
        raise NotImplementedError

    def held(self) -> "Set[str]":
        """Return the packages that are kept from upgrades."""
        raise NotImplementedError

    def hold(self, names: "List[str]", is_held: bool) -> None:
        """Keep packages from upgrades, or let those in again."""
        raise NotImplementedError

    def repository(self, name: str, given: "Map", key: str) -> str:
        """Return the text of a repository's file. `key` is a path, or empty."""
        raise NotImplementedError

    def read_repository(self, name: str) -> None:
        """Fetch the index of one repository. Raises Failure."""
        raise NotImplementedError
