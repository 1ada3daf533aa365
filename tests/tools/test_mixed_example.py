import shutil

from tests.support.project import ROOT
from tests.support.tools import IMAGE


def test_four_tools_go_through_tripleos_steps(project, equipped):
    fleet = equipped(3, "ansible", "puppet", "salt", "podman")
    shutil.copytree(ROOT / "examples/mixed", project.path, dirs_exist_ok=True)
    mixed = ["--nodes", "hosts.ini", "-P", f"image={IMAGE}"]
    project.apply(*mixed)

    def cloud(node, path):
        return fleet.file(node, f"var/lib/cloud/{path}")

    def started(node, container):
        moment = f"podman inspect --format '{{{{.State.StartedAt.UnixNano}}}}' {container}"
        return int(fleet.sh(node, moment))

    assert cloud("node1", "etc/identity").read_text() == "node1 is a controller in north\n"
    assert "nofile 65536" in fleet.file("node3", "etc/security/limits.d/cloud.conf").read_text()
    assert cloud("node2", "run/peers").read_text() == "node2\nnode3\n"
    assert project.json("outputs") == {"computes": "2"}
    first, second = (
        [cloud(node, name).stat().st_mtime_ns for node in fleet.hosts]
        for name in ("etc/computes", "etc/agent.conf")
    )
    agents = [started(node, "project-agent-1") for node in ("node2", "node3")]
    assert max(first) < started("node1", "api") < min(second) <= max(second) < min(agents)
    units = project.status()
    for puppet, containers in (("puppet1", "containers1"), ("puppet2", "containers2")):
        ends = [unit["ended"] for (task, _), unit in units.items() if task == puppet]
        starts = [unit["started"] for (task, _), unit in units.items() if task == containers]
        assert max(ends) <= min(starts)

    assert project.plan(*mixed) == {}
    project.edit("5", "1", "hieradata/common.yaml")
    assert {task for task, _ in project.plan(*mixed)} == {"data", "puppet1", "puppet2"}

    project.run("destroy", "--yes")
    for node in fleet.hosts:
        assert fleet.sh(node, "podman ps --all --quiet") == ""
