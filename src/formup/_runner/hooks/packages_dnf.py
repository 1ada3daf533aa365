"""dnf and rpm, as on Fedora, Red Hat Enterprise Linux and their relatives."""

from formup._runner.context import Failure
from formup._runner.hooks.package_manager import PackageManager, matches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Set

    from formup._runner.hooks.system import Answer

    Map = Dict[str, Any]

_DNF = ("dnf", "--assumeyes", "--setopt=exit_on_lock=False")
# The holds are on the node, so no repository has to be within reach.
_VERSIONLOCK = (*_DNF, "--quiet", "--disablerepo=*", "versionlock")


class Dnf(PackageManager):
    """dnf, with rpm's database. It waits for its lock by itself."""

    REPOSITORIES = "/etc/yum.repos.d"
    SUFFIX = ".repo"
    KEYS = "/etc/pki/rpm-gpg"

    def _survey(self) -> "Dict[str, List[str]]":
        form = r"--queryformat=%{NAME} %{ARCH} %{EPOCHNUM}:%{VERSION}-%{RELEASE}\n"
        answer = self._system.ask("rpm", "--query", "--all", form)
        if answer.code:
            raise answer.failure("list the installed packages")
        found: "Dict[str, List[str]]" = {}
        for package, architecture, version in map(str.split, sorted(answer.output.splitlines())):
            for name in (package, package + "." + architecture):
                found.setdefault(name, []).append(version)
        return found

    def _providers(self, name: str) -> "List[str]":
        answer = self._system.ask("rpm", "-q", r"--queryformat=%{NAME}\n", "--whatprovides", name)
        return [] if answer.code else answer.output.split()

    def change(self, packages: "Dict[str, str]") -> None:
        """Remove, and then install. Nothing is removed before the rest is known to be there."""
        leaving = [name for name, wanted in packages.items() if wanted == "absent"]
        coming = {name: wanted for name, wanted in packages.items() if wanted != "absent"}
        if leaving:
            self._refuse_removals(leaving)
        held = sorted(self.held() & set(packages)) if self._may_lift_holds() else []
        if held:
            self.hold(held, False)
        try:
            if leaving and coming:
                self._install(coming, "--downloadonly", "--allowerasing")
            if leaving:
                options = ("--setopt=clean_requirements_on_remove=False", "--disablerepo=*")
                self._system.run("remove the packages", *_DNF, *options, "remove", *leaving)
            if coming:
                self._install(coming)
        except Failure:
            if held:
                self._system.try_run(*_VERSIONLOCK, "add", *held)
            raise

    def _may_lift_holds(self) -> bool:
        """Return whether the task has `hold`. The plug-in for that may be yet to be installed."""
        return "hold" in self._settings and not self._system.ask(*_VERSIONLOCK, "list").code

    def _refuse_removals(self, leaving: "List[str]") -> None:
        """Raise Failure if a package that stays needs one of these, since dnf would remove it."""
        answer = self._system.ask("rpm", "--erase", "--test", "--allmatches", *leaving)
        if answer.code:
            remedy = "; if those are to go too, list each as absent"
            raise Failure(str(answer.failure("remove " + ", ".join(leaving))) + remedy)

    def _install(self, packages: "Dict[str, str]", *options: str) -> None:
        """Install with the index that dnf has, and if that fails with a new one."""
        try:
            self._try_install(packages, [], list(options))
        except Failure as failure:
            self._system.context.check_deadline()
            self._system.log("%s; trying again with a new index" % failure)
            self._try_install(packages, ["--refresh"], list(options))

    def _try_install(self, packages: "Map", refresh: "List[str]", options: "List[str]") -> None:
        names = [self._spelled(name, wanted, refresh) for name, wanted in packages.items()]
        if "recommends" in self._settings:
            options.append("--setopt=install_weak_deps=%s" % self._settings["recommends"])
        # With this variable, systemctl in a package's scripts starts and restarts nothing.
        env = {} if self._settings.get("start", True) else {"SYSTEMD_OFFLINE": "1"}
        answer = self._system.try_run(*_DNF, *refresh, "install", *options, *names, env=env)
        if answer.code:
            raise answer.failure("install the packages")

    def _spelled(self, name: str, wanted: str, refresh: "List[str]") -> str:
        """Return the word with which `dnf install` brings a package to what is wanted."""
        if wanted == "present":
            return name
        form = r"--queryformat=%{name} %{epoch}:%{version}-%{release} %{arch}\n"
        answer = self._system.ask(*_DNF, *refresh, "--quiet", "repoquery", form, name)
        if answer.code:
            raise answer.failure("look for " + name)
        rows = [line.split() for line in answer.output.splitlines() if len(line.split()) == 3]
        fitting = [row for row in rows if matches(row[1], wanted)]
        if not fitting:
            versions = ", ".join(sorted({row[1] for row in rows})[-8:])
            found = "it has " + versions if rows else "it knows no such package"
            raise Failure("dnf has no version %s of %s: %s" % (wanted, name, found))
        # A pattern may fit several versions, of which dnf takes the newest.
        package, version, architecture = fitting[0]
        epoch = "" if ":" in wanted else version.partition(":")[0] + ":"
        suffix = "" if name == package else "." + architecture
        return "%s-%s%s%s%s" % (package, epoch, wanted, "" if "-" in wanted else "-*", suffix)

    def held(self) -> "Set[str]":
        """Return the packages on versionlock's list, in the form of dnf 4 or of dnf 5."""
        found = set()
        for line in self._versionlock("list").output.splitlines():
            if line.startswith("Package name: "):
                found.add(line.split()[-1])
            elif line.endswith(".*") and " " not in line:
                found.add(line.rsplit("-", 2)[0])
        return found

    def hold(self, names: "List[str]", is_held: bool) -> None:
        """Add the packages to versionlock's list, or take them off it."""
        self._versionlock("add" if is_held else "delete", *names)

    def _versionlock(self, verb: str, *names: str) -> "Answer":
        run = self._system.try_run if names else self._system.ask
        answer = run(*_VERSIONLOCK, verb, *names)
        if "No such command" in answer.errors:
            raise Failure("'hold' needs a plug-in; add python3-dnf-plugin-versionlock to the list")
        if answer.code:
            raise answer.failure("%s the holds" % verb)
        return answer

    def repository(self, name: str, given: "Map", key: str) -> str:
        """Return a section as dnf.conf(5) has it."""
        if not (key or given.get("trusted")):
            remedy = "give it its 'key', or 'trusted: true' if its packages are not signed"
            raise Failure(
                "dnf cannot check the repository %s; %s" % (name.partition("-")[2], remedy)
            )
        fields = [("name", name), ("baseurl", given["url"]), ("gpgkey", key and "file://" + key)]
        fields += [("gpgcheck", "0" if given.get("trusted") else "1")]
        return "[%s]\n" % name + "".join("%s=%s\n" % field for field in fields if field[1])

    def read_repository(self, name: str) -> None:
        """Fetch one index anew."""
        options = ("--refresh", "--repo=" + name, "--setopt=%s.skip_if_unavailable=False" % name)
        purpose = "read the repository " + name.partition("-")[2]
        self._system.run(purpose, *_DNF, *options, "makecache")
