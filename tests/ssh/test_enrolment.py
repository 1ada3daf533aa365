"""One credential and several real machines."""

import shutil
import subprocess

import pytest

from tests.support.project import until

AGENT = "/root/.formup/agent/far1"
START = f"setsid python3 -I {AGENT}/agent.py < /dev/null >> {AGENT}/log 2>&1 &"


@pytest.mark.slow
def test_a_credential_stays_with_its_machine_through_a_clone_and_a_reboot(project, hosts, server):
    def on(name, script):
        argv = ["ssh", "-F", fleet.ssh_config, name, "sh"]
        return subprocess.run(argv, input=script, text=True, capture_output=True, check=False)

    def where():
        project.apply("--force", "t")
        return project.take_record()

    fleet = hosts(2)
    project.tasks("t: {run: hostname >> RECORD}", "name: test\nnodes: {far1: {transport: pull}}")
    server.start()
    command = project.run("enroll", "--no-service", "far1").stdout
    assert [on("node1", command).returncode for _ in range(2)] == [0, 0]
    refused = on("node2", command)
    assert refused.returncode == 1
    assert "used it first, node1 at" in refused.stderr
    assert "formup enroll far1" in refused.stderr

    shutil.copytree(fleet.file("node1", AGENT), fleet.file("node2", AGENT), dirs_exist_ok=True)
    fleet.sh("node2", f"echo {fleet.sh('node1', 'cat /etc/machine-id').strip()} > /etc/machine-id")
    on("node2", START)
    until(lambda: "used it first" in fleet.file("node2", f"{AGENT}/log").read_text())
    assert where() == ["node1"]
    listed = project.run("nodes")
    assert "enrolled, clash" in listed.stdout
    assert "node2 at" in listed.stderr

    fleet.boot("node1")
    on("node1", START)
    assert where() == ["node1"]

    fleet.stop("node1")
    failed = project.apply("--force", "t", "--link-timeout", "1s", status=1)
    assert "was refused" in failed.stderr
    anew = project.follow(failed, "if that is the node now").stdout
    assert on("node2", anew).returncode == 0
    until(lambda: project.json("nodes")[0]["agent"]["hostname"] == "node2")
    assert not project.json("nodes")[0]["agent"]["clashes"]
