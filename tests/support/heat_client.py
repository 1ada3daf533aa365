"""Runs Heat's real client many times, and pays for its imports once.

This is a script for the Python that has the client. Each line of its input is the JSON of a command
line. It forks for each, and answers with a line of the exit status and both streams.
"""

import importlib.metadata
import json
import os
import sys
import tempfile
import time

GROUP = "openstack.orchestration.v1"


def main():
    from openstackclient import shell

    commands = importlib.metadata.entry_points(group=GROUP)
    for entry in (*commands, *importlib.metadata.entry_points(group="openstack.cli.base")):
        entry.load()
    sleep = time.sleep
    time.sleep = lambda seconds: sleep(min(seconds, 0.2))  # `--wait` polls every 5 s.
    print(json.dumps([entry.name.replace("_", " ") for entry in commands]), flush=True)
    for line in sys.stdin:
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            if not (child := os.fork()):
                os.dup2(out.fileno(), 1)
                os.dup2(err.fileno(), 2)
                status = 2
                try:
                    status = shell.main(json.loads(line))
                finally:
                    sys.stdout.flush()
                    os._exit(status)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            out.seek(0)
            err.seek(0)
            print(json.dumps([status, out.read(), err.read()]), flush=True)


if __name__ == "__main__":
    main()
