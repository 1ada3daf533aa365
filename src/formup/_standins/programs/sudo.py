"""Lets root become another user, where the real sudo would refuse files that root does not own."""

import getopt
import os
import pwd
import sys


def main() -> None:
    long = ["user=", "login", "preserve-env", "set-home", "non-interactive", "shell"]
    pairs, command = getopt.getopt(sys.argv[1:], "u:p:EHiknSs", long)
    options = dict(pairs)
    name = options.get("-u") or options.get("--user") or "root"
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        sys.exit(f"sudo: unknown user {name}")
    if user.pw_uid != os.geteuid():
        try:
            os.initgroups(name, user.pw_gid)
            os.setgid(user.pw_gid)
            os.setuid(user.pw_uid)
        except OSError:
            sys.exit(
                f"sudo: a rehearsal without root has '{name}' only with uidmap and /etc/subuid"
            )
    os.environ.update(HOME=user.pw_dir, USER=name, LOGNAME=name, SUDO_USER="root")
    if options.keys() & {"-i", "--login"}:
        os.chdir(user.pw_dir)
    os.execvp("env", ["env", *(command or [user.pw_shell])])


if __name__ == "__main__":
    try:
        main()
    except (getopt.GetoptError, OSError) as error:
        sys.exit(f"sudo: {error}")
