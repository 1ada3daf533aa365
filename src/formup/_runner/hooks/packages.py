"""Installs, removes and holds packages, whichever of apt and dnf the node has."""

import os

from formup._runner.context import Context, Failure
from formup._runner.hooks import tool
from formup._runner.hooks.marked_files import MarkedFiles
from formup._runner.hooks.package_manager import PackageManager
from formup._runner.hooks.packages_apt import Apt
from formup._runner.hooks.packages_dnf import Dnf
from formup._runner.hooks.system import System

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

    Map = Dict[str, Any]


def run(context: Context, args: "Map") -> None:
    """Add the repositories, change the packages that differ, and then set the holds."""
    system = System(context)
    manager = _manager(system, args)
    _set_repositories(system, manager, args)
    if manager.differing(args["packages"]):
        _change_packages(system, manager, args["packages"])
    if "hold" in args:
        present = [name for name, wanted in args["packages"].items() if wanted != "absent"]
        names = {found for name in present for found in manager.providers(name)}
        wrong = sorted(names - manager.held() if args["hold"] else names & manager.held())
        state = "not held" if args["hold"] else "held"
        if system.must_mend(*("%s is %s" % (name, state) for name in wrong)):
            manager.hold(wrong, args["hold"])
    system.conclude()


def _manager(system: System, args: "Map") -> PackageManager:
    """Return the manager that the task names, or else the one that the system was set up with."""
    is_debian = system.has("apt-get") and os.path.exists("/etc/debian_version")
    if args.get("manager", "apt" if is_debian else "") == "apt":
        return Apt(system, args)
    if "manager" in args or system.has("dnf"):
        return Dnf(system, args)
    raise Failure("this node has neither apt nor dnf; install its packages in a script")


def _set_repositories(system: System, manager: PackageManager, args: "Map") -> None:
    """Write the repositories' files, and take them back if one that has changed cannot be read."""
    files = MarkedFiles(system, args["owner"], args["is_secret"])
    keys = MarkedFiles(system, args["owner"])  # apt reads these as a user of its own.
    lists, armors, changed = {}, {}, []
    for name, repository in args["repositories"].items():
        name, key = "formup-" + name, repository.get("key", "")
        if key.startswith("-"):
            armors[name + ".asc"] = key + "\n"
            key = "%s/%s.asc" % (manager.KEYS, name)
        lists[name + manager.SUFFIX] = text = manager.repository(name, repository, key)
        has_key = name + ".asc" not in armors or keys.has(key, armors[name + ".asc"])
        if not (has_key and files.has(manager.REPOSITORIES + "/" + name + manager.SUFFIX, text)):
            changed.append(name)
    with system.all_or_nothing(files.undo, keys.undo):
        keys.keep_only(manager.KEYS, armors)
        files.keep_only(manager.REPOSITORIES, lists)
        if not system.context.dry:
            for name in changed:
                manager.read_repository(name)


def _change_packages(system: System, manager: PackageManager, packages: "Dict[str, str]") -> None:
    context, was_changed = system.context, system.context.changed
    if not context.dry:
        # Whoever has the lock may be installing these very packages.
        manager.await_lock()
    before, differing = manager.installed(), manager.differing(packages)
    if not system.must_mend(*differing.values()):
        return
    try:
        manager.change({name: packages[name] for name in differing})
    except Failure:
        if context.time_left > 0 and manager.installed(anew=True) == before:
            context.changed = was_changed
        raise
    manager.installed(anew=True)
    remaining = list(manager.differing(packages).values())
    if remaining:
        raise Failure("the package manager has reported success, but " + tool.listed(remaining))
