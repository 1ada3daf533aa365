"""Lets root become another user, where the real sudo would refuse files that root does not own."""

import getopt
import os
import pwd
import sys


def main() -> None:
    """Become the user that sudo's options name, and run the command in place of this process."""
    long = ["user=", "login", "preserve-env", "set-home", "non-interactive", "shell"]
    long += ["prompt=", "reset-timestamp", "stdin"]
    # All variables stay in any case, and getopt knows no value that may be left out.
    words = ["-E" if word.startswith("--preserve-env=") else word for word in sys.argv[1:]]
    pairs, rest = getopt.getopt(words, "u:p:EHiknSs", long)
    command = sys.argv[len(sys.argv) - len(rest) :]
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
