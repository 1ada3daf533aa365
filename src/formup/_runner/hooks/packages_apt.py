"""Debian's apt and dpkg."""

import os
import time

from formup._runner.context import Failure
from formup._runner.hooks import service_policy
from formup._runner.hooks.package_manager import PackageManager, matches
from formup._runner.hooks.system import Answer, System

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Set

    Map = Dict[str, Any]

_FORMAT = r"--showformat=${Package}\t${Architecture}\t${Version}\t${Status}\t${Provides}\n"
_GONE = ("not-installed", "config-files")
_WHOLE = ("installed", "triggers-pending", "triggers-awaited")
_LOCKS = (
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/apt/lists/lock",
    "/var/cache/apt/archives/lock",
)
_LOST_THE_LOCK = ("Could not get lock", "locked by another process")
_LOCK_PATIENCE = 900.0
_QUIET = {
    "DEBIAN_FRONTEND": "noninteractive",
    "APT_LISTCHANGES_FRONTEND": "none",
    "APT_LISTBUGS_FRONTEND": "none",
    "UCF_FORCE_CONFFOLD": "1",
    # needrestart would restart whatever uses an upgraded library, and outside any rollout.
    "NEEDRESTART_MODE": "l",
}
_KEEP_EDITS = ("--force-confdef", "--force-confold")
_APT_GET = (
    *("apt-get", "--quiet", "--yes", "-oDpkg::Use-Pty=0"),
    *("-oDpkg::Options::=" + option for option in _KEEP_EDITS),
    # Without this, an unknown name with a dot in it is a regular expression for many packages.
    "-oAPT::Cmd::Pattern-Only=true",
    "-oAPT::Get::AutomaticRemove=false",
    "-oAPT::Get::Purge=false",
)


class _Unavailable(Failure):
    """apt has given up before it changed anything, and a newer index may help."""


class Apt(PackageManager):
    """apt, with dpkg's database."""

    REPOSITORIES = "/etc/apt/sources.list.d"
    SUFFIX = ".sources"
    KEYS = "/etc/apt/keyrings"

    def __init__(self, system: System, settings: "Map") -> None:
        super().__init__(system, settings)
        system.env.update(_QUIET)
        self._held: "Set[str]" = set()
        self._provided: "Dict[str, List[str]]" = {}

    def _survey(self) -> "Dict[str, List[str]]":
        answer = self._system.ask("dpkg-query", "--show", _FORMAT)
        if answer.code:
            raise answer.failure("list the installed packages")
        rows = [line.split("\t") for line in answer.output.splitlines()]
        native = ["all"] + [row[1] for row in rows if row[0] == "dpkg"]
        found: "Dict[str, List[str]]" = {}
        self._held, self._provided = set(), {}
        for package, architecture, version, status, provides in rows:
            selection, error, state = status.split()
            if state in _GONE:
                continue
            is_whole = state in _WHOLE and error == "ok"
            qualified = package + ":" + architecture
            names = [package, qualified] if architecture in native else [qualified]
            found.update(dict.fromkeys(names, [version] if is_whole else []))
            if selection == "hold":
                self._held.update(names)
            if provides and is_whole:
                for virtual in provides.split(", "):
                    self._provided.setdefault(virtual.split()[0], []).append(names[0])
        return found

    def _providers(self, name: str) -> "List[str]":
        """Return those of a virtual package. A real one is wanted itself, whatever provides it."""
        found = self._provided.get(name, [])
        return [] if found and self._available(name) else found

    def _available(self, name: str) -> "List[str]":
        """Return the versions of a package in the index, the newest first."""
        listing = self._system.ask("apt-cache", "-oAPT::Cmd::Pattern-Only=true", "madison", name)
        rows = [[cell.strip() for cell in line.split("|")] for line in listing.output.splitlines()]
        bare = name.partition(":")[0]
        ours = (row for row in rows if row[0] in (name, bare) and row[-1].endswith("Packages"))
        return list(dict.fromkeys(row[1] for row in ours))

    def await_lock(self) -> None:
        """Wait for all of apt's and dpkg's locks. apt's own option knows only one of them."""
        context, began = self._system.context, time.monotonic()
        taken = next(filter(_is_locked, _LOCKS), None)
        if not taken:
            return
        self._system.log("waiting for another program to let go of " + taken)
        while any(map(_is_locked, _LOCKS)):
            is_unbounded = context.time_left == float("inf")
            if context.time_left <= 0 or (
                is_unbounded and time.monotonic() > began + _LOCK_PATIENCE
            ):
                remedy = "let it finish, or give the task a longer 'timeout'"
                raise Failure("another program keeps %s locked; %s" % (taken, remedy))
            time.sleep(0.2)
        self.installed(anew=True)

    def _run(self, *words: str) -> Answer:
        """Run a command that takes a lock, again if another program has got it in between."""
        while True:
            self.await_lock()
            answer = self._system.try_run(*words)
            if not (answer.code and any(text in answer.errors for text in _LOST_THE_LOCK)):
                return answer
            self._system.context.check_deadline()
            time.sleep(0.2)

    def change(self, packages: "Dict[str, str]") -> None:
        """Make all changes in one transaction, with a new index if the old one does not do."""
        leaving = [name for name, wanted in packages.items() if wanted == "absent"]
        with service_policy.Policy(self._system, self._settings.get("start", True), leaving):
            self._finish_interrupted()
            try:
                self._transact(packages, leaving)
            except _Unavailable as failure:
                self._system.log("%s; trying again with a new index" % failure)
                # A repository that is out of reach matters only if the packages are in it.
                self._run(*_APT_GET, "update")
                self._transact(packages, leaving)

    def _finish_interrupted(self) -> None:
        """Complete what a killed dpkg has left, since apt does nothing else until then.

        Where that fails too, the change at hand may well be the cure.
        """
        if os.listdir("/var/lib/dpkg/updates") or not all(self.installed().values()):
            self._run("dpkg", *_KEEP_EDITS, "--configure", "--pending")
            if not all(self.installed(anew=True).values()):
                self._run(*_APT_GET, "--no-remove", "--fix-broken", "install")

    def _transact(self, packages: "Dict[str, str]", leaving: "List[str]") -> None:
        words = [*_APT_GET, "install"]
        if any(wanted not in ("present", "absent") for wanted in packages.values()):
            words.append("--allow-downgrades")
        if "hold" in self._settings:
            words.append("--allow-change-held-packages")
        if "recommends" in self._settings:
            words.append("--%sinstall-recommends" % ("" if self._settings["recommends"] else "no-"))
        names = ["--"] + [self._spelled(name, wanted) for name, wanted in packages.items()]
        if leaving:
            self._refuse_removals(words + names, leaving)
            answer = self._run(*words, *names)
        else:
            answer = self._run(*words, "--no-remove", *names)
        if "remove is disabled" in answer.errors:
            self._refuse_removals(words + names, leaving)
        if answer.code:
            failure = answer.failure(_purpose(packages))
            has_begun = "Sub-process" in answer.errors
            if has_begun or "Held packages" in answer.errors:
                advice = "" if has_begun else "; to change them, give the task 'hold'"
                raise Failure(str(failure) + advice, answer.code)
            raise _Unavailable(str(failure), answer.code)

    def _spelled(self, name: str, wanted: str) -> str:
        """Return the word with which `apt-get install` brings a package to what is wanted."""
        if wanted in ("present", "absent"):
            return name + "-" if wanted == "absent" else name
        versions = self._available(name)
        for version in versions:
            if matches(version, wanted):
                return "%s=%s" % (name, version)
        found = "it has " + ", ".join(versions[:8]) if versions else "it knows no such package"
        raise _Unavailable("apt has no version %s of %s: %s" % (wanted, name, found))

    def _refuse_removals(self, words: "List[str]", leaving: "List[str]") -> None:
        """Raise Failure if a command would remove a package that the task does not list."""
        lines = self._system.ask(words[0], "--simulate", *words[1:]).output.splitlines()
        listed = {name.partition(":")[0] for name in leaving}
        removed = [line.split()[1] for line in lines if line.startswith(("Remv ", "Purg "))]
        others = [name for name in removed if name.partition(":")[0] not in listed]
        if others:
            remedy = "if that is meant, list each as absent, as in {%s: absent}" % others[0]
            raise Failure("apt would also remove %s; %s" % (", ".join(others), remedy))

    def held(self) -> "Set[str]":
        """Return the packages that dpkg has on hold."""
        self.installed()
        return self._held

    def hold(self, names: "List[str]", is_held: bool) -> None:
        """Set or lift the holds with apt-mark."""
        verb = "hold" if is_held else "unhold"
        answer = self._run("apt-mark", verb, "--", *names)
        if answer.code:
            raise answer.failure("%s %s" % (verb, ", ".join(names)))

    def repository(self, name: str, given: "Map", key: str) -> str:
        """Return a paragraph in the deb822 form of sources.list(5)."""
        suite = given.get("suite", "./")
        components = given.get("components", [] if suite.endswith("/") else ["main"])
        fields = [("Types", "deb"), ("URIs", given["url"]), ("Suites", suite)]
        fields += [("Components", " ".join(components)), ("Signed-By", key)]
        fields += [("Trusted", "yes" if given.get("trusted") else "")]
        return "".join("%s: %s\n" % field for field in fields if field[1])

    def read_repository(self, name: str) -> None:
        """Fetch one index, and keep the others as they are."""
        answer = self._run(
            *("apt-get", "--quiet", "update", "-oAPT::Get::List-Cleanup=false"),
            "-oDir::Etc::SourceList=%s/%s%s" % (self.REPOSITORIES, name, self.SUFFIX),
            "-oDir::Etc::SourceParts=/dev/null",
        )
        # For a host that is down or a bad signature, apt only warns.
        if answer.code or "Failed to fetch" in answer.errors:
            raise answer.failure("read the repository " + name.partition("-")[2])


def _purpose(packages: "Dict[str, str]") -> str:
    installs = any(wanted != "absent" for wanted in packages.values())
    return "install the packages" if installs else "remove the packages"


def _is_locked(path: str) -> bool:
    """Return whether another process has a lock on a file, without taking it even briefly."""
    try:
        fd = os.open(path, os.O_RDWR)
    except OSError:
        return False
    try:
        os.lockf(fd, os.F_TEST, 0)
    except OSError:
        return True
    finally:
        os.close(fd)
    return False
