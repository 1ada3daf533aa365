"""Makes, changes and removes local users, with the programs of the shadow suite."""

import grp
import os
import pwd

from formup._runner.context import Context, Failure
from formup._runner.hooks import authorized_keys
from formup._runner.hooks.system import System, UsualUmask, make_parents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional

    Map = Dict[str, Any]

_NO_HOME = "/nonexistent"
_NO_SHELLS = ("/usr/sbin/nologin", "/sbin/nologin", "/bin/false")


def run(context: Context, args: "Map") -> None:
    """Make each user as it is declared. What can be foreseen to fail does so before any change."""
    system = System(context)
    if not context.dry:
        for name, wanted in args["users"].items():
            _refuse_mistakes(name, wanted, args["users"])
    # Those who go come first, since a newcomer may take over their number.
    for name, wanted in sorted(args["users"].items(), key=lambda pair: "absent" not in pair[1]):
        if "absent" not in wanted:
            _converge(system, name, wanted, {} if context.dry else _revoked(name, args))
        elif _user(name):
            with system.all_or_nothing():
                if system.must_mend("the user %s exists" % name):
                    system.run("remove " + name, "userdel", "--", name)
    system.conclude()


def _revoked(name: str, args: "Map") -> "Map":
    """Return the groups and keys that have left a user's entry, and that no other task lists."""
    others = [peer.get("users", {}).get(name, {}) for peer in args.get("peers", ())]
    revoked = args["revoked"].get(name, {})
    groups = {group for other in others for group in other.get("groups", ())}
    lines = [line for other in others for line in other.get("authorized_keys", ())]
    return {
        "groups": [group for group in revoked.get("groups", ()) if group not in groups],
        "authorized_keys": authorized_keys.without(revoked.get("authorized_keys", ()), lines),
    }


def _user(name: str) -> "Optional[pwd.struct_passwd]":
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def _group(name: str) -> "Optional[grp.struct_group]":
    try:
        return grp.getgrnam(name)
    except KeyError:
        return None


def _refuse_mistakes(name: str, wanted: "Map", everyone: "Map") -> None:
    old = _user(name)
    if "shell" in wanted and not os.access(wanted["shell"].encode(), os.X_OK):
        message = "the shell %s is not on the node, so %s could not log in; install it first"
        raise Failure(message % (wanted["shell"], name))
    if "uid" in wanted and not (old and old.pw_uid == wanted["uid"]):
        for other in pwd.getpwall():
            if other.pw_uid == wanted["uid"] and "absent" not in everyone.get(other.pw_name, {}):
                raise Failure("%s has the uid %d; give %s another" % (other[0], other[2], name))
    has_home = os.path.isdir(old.pw_dir) if old else not wanted.get("system")
    if "authorized_keys" in wanted and not (has_home or "home" in wanted):
        raise Failure("%s has no home directory for the keys; give it a 'home'" % name)


def _converge(system: System, name: str, wanted: "Map", revoked: "Map") -> None:
    old = _user(name)
    made: "List[str]" = []

    def remove_groups() -> None:
        for group in made:
            system.try_run("groupdel", "--", group)

    primary = [wanted["group"]] if "group" in wanted else []
    # The group of a new user's own name is left to useradd, which gives both one number.
    own = [name] if not old and primary in ([], [name]) and not _group(name) else []
    with system.all_or_nothing(remove_groups):
        for group in [each for each in primary + wanted.get("groups", []) if each not in own]:
            if not _group(group) and system.must_mend("the group %s is missing" % group):
                kind = ["--system"] if wanted.get("system") else []
                system.run("make the group " + group, "groupadd", *kind, "--", group)
                made.append(group)
        if old:
            _change(system, old, wanted)
        elif system.must_mend("the user %s is missing" % name):
            groups = ["--user-group"] if own else ["--gid", wanted.get("group", name)]
            _add(system, name, wanted, groups)
    user = _user(name)
    if user:
        _make_home(system, user, wanted)
        for group in revoked.get("groups", ()):
            found = _group(group)
            if found and name in found.gr_mem and system.must_mend("%s is in %s" % (name, group)):
                system.run("take %s out of %s" % (name, group), "gpasswd", "--delete", name, group)
        keys = wanted.get("authorized_keys", [])
        authorized_keys.converge(system, user, keys, revoked.get("authorized_keys", []))


def _add(system: System, name: str, wanted: "Map", options: "List[str]") -> None:
    # With the usual "!", an sshd without PAM takes the account for locked and refuses keys too.
    options += ["--password", "*"]
    if wanted.get("system"):
        shell = next(filter(os.path.exists, _NO_SHELLS), _NO_SHELLS[-1])
        wanted = dict({"shell": shell, "home": _NO_HOME}, **wanted)
        options += ["--system", "--no-create-home"]
    else:
        # Older versions of useradd make no parent directories.
        make_parents(wanted.get("home", "/home/" + name))
        options += ["--create-home"]
    for key, option in (("uid", "--uid"), ("home", "--home-dir"), ("shell", "--shell")):
        options += [option, str(wanted[key])] if key in wanted else []
    further = [group for group in wanted.get("groups", ()) if _group(group)]
    options += ["--groups", ",".join(further)] if further else []
    system.run("make the user " + name, "useradd", *options, "--", name)


def _change(system: System, old: "pwd.struct_passwd", wanted: "Map") -> None:
    name, options = old.pw_name, []
    actual = {"uid": old.pw_uid, "home": old.pw_dir.rstrip("/") or "/", "shell": old.pw_shell}
    for key, value in actual.items():
        if wanted.get(key, value) != value:
            system.must_mend("the %s of %s is %s" % (key, name, value))
            options += ["--" + key, str(wanted[key])]
    primary = _group(wanted["group"]) if "group" in wanted else None
    if primary and primary.gr_gid != old.pw_gid:
        system.must_mend("the primary group of %s is not %s" % (name, primary.gr_name))
        options += ["--gid", primary.gr_name]
    gid = primary.gr_gid if primary else old.pw_gid
    further = filter(None, map(_group, wanted.get("groups", ())))
    lacking = [each.gr_name for each in further if name not in each.gr_mem and each.gr_gid != gid]
    if lacking:
        system.must_mend("%s is not in %s" % (name, ", ".join(lacking)))
        options += ["--append", "--groups", ",".join(lacking)]
    if options and not system.context.dry:
        system.run("change the user " + name, "usermod", *options, "--", name)


def _make_home(system: System, user: "pwd.struct_passwd", wanted: "Map") -> None:
    """Make a home that is named and missing. One that exists keeps its owner and its mode."""
    home = wanted.get("home", _NO_HOME)
    is_missing = home != _NO_HOME and not os.path.lexists(home.encode())
    if is_missing and system.must_mend("the home %s is missing" % home):
        make_parents(home)
        with UsualUmask():
            os.mkdir(home.encode(), 0o750)
        os.lchown(home.encode(), user.pw_uid, user.pw_gid)
