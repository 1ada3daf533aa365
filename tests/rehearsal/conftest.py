"""The fixtures that give a rehearsal's tests a project, for one of three kinds of user."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.support.needs import need, need_programs, need_root
from tests.support.project import ROOT, Project, until
from tests.support.rehearsal import cgroup

# The checkout and its Python may be closed to other users, so they get the system's, and a view.
AS_NOBODY = """
mount --bind "$1" "$0/source"; mount --bind "$2" "$0/packages"
mount --bind "$0/subordinates" /etc/subuid; mount --bind "$0/subordinates" /etc/subgid
shift 2
export PYTHONPATH="$0/source:$0/packages" PYTHONDONTWRITEBYTECODE=1 PATH=/usr/bin:/bin
exec setpriv --reuid nobody --regid nogroup --clear-groups /usr/bin/python3 -m formup "$@"
"""


@pytest.fixture
def project(request):
    """As the user of the tests, or by its parameter as nobody, with or without subordinate ids."""
    need_programs("ip", "nsenter", "unshare")
    probe = subprocess.run(["unshare", "-Urnm", "true"], capture_output=True, check=False)
    need(probe.returncode == 0, "user namespaces")
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"))
        project.env["XDG_RUNTIME_DIR"] = folder
        if (user := getattr(request, "param", "own")) != "own":
            become_nobody(project, Path(folder), user == "nobody with ids")
        yield project
        project.close()
        project.run("destroy", "--rehearse", status=(0, 1, 2))


def become_nobody(project, folder, has_ids):
    """Have the project's commands run as nobody, who may have subordinate ids."""
    need_root()
    need_programs("setpriv", "newuidmap", "python{}.{}".format(*sys.version_info))
    for name in ("source", "packages"):
        (folder / name).mkdir()
    (folder / "subordinates").write_text("nobody:400000:65536\n" * has_ids)
    for path in (folder, project.path):
        shutil.chown(path, "nobody", "nogroup")
    views = (ROOT / "src", sysconfig.get_path("purelib"))
    project.command = ["unshare", "--mount", "sh", "-ec", AS_NOBODY, folder, *views]


@pytest.fixture
def delegated():
    """A cgroup that is handed over to nobody."""
    need_root()
    folder = cgroup() / f"delegated-{os.getpid()}"
    folder.mkdir()
    for path in (folder, folder / "cgroup.procs"):
        shutil.chown(path, "nobody")
    yield folder
    until(lambda: "populated 0" in (folder / "cgroup.events").read_text())
    for each, _, _ in os.walk(folder, topdown=False):
        os.rmdir(each)
