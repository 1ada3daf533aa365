"""The machines themselves, on which the other tests of this folder rely."""

import subprocess
import sys
from pathlib import Path

from rig.machines import own_cgroups
from tests.support.project import ROOT, is_running, until

ABANDON = """
import os
from tests.support.machines import Machines
fleet = Machines(1)
fleet.boot("node1")
print(fleet.shared.parent, fleet.hosts["node1"].init(), flush=True)
os.kill(os.getpid(), 9)
"""


def test_a_reboot_keeps_the_disk_and_a_rebuild_does_not(project, machines):
    fleet = machines(2)
    project.write("served", "public/text")
    url = fleet.serve(project.path / "public")
    project.tasks(f"get: {{run: curl -sf {url}/text | tee /srv/text >> RECORD}}", fleet.head)
    project.apply()
    assert project.record() == ["servedserved"]
    ids = {fleet.file(name, "/etc/machine-id").read_text() for name in fleet.hosts}
    assert len(ids) == 2

    boot = fleet.boot_id("node1")
    fleet.reboot("node1")
    assert fleet.boot_id("node1") != boot
    assert fleet.file("node1", "/etc/machine-id").read_text() in ids
    assert fleet.file("node1", "/srv/text").read_text() == "served"

    fleet.rebuild("node1")
    assert fleet.file("node1", "/etc/machine-id").read_text() not in ids
    assert not fleet.file("node1", "/srv/text").exists()


def test_nothing_is_left_when_the_tests_are_killed(machines):
    machines(0)
    killed = subprocess.run(
        [sys.executable, "-c", ABANDON], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False
    )
    folder, init = killed.stdout.split()
    until(lambda: not Path(folder).exists())
    assert not is_running(init)
    assert not [group for top in own_cgroups() for group in top.glob(f"{Path(folder).name}*")]
