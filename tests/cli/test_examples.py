"""Every example, as `formup init --example` copies it."""

import re
import shlex

import pytest

from tests.support.project import ROOT

EXAMPLES = sorted(path.parent.name for path in ROOT.glob("examples/*/formup.yaml"))
RELEASE = ("-P", "version=1.34.3", "-P", "sha256=" + 64 * "a")
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + 43 * "A"
IN_AWS = ("admin=192.0.2.0/24", "master_image=ami-0123456789abcdef0", f"public_key={KEY}")
OPTIONS = {
    "aws": [word for each in IN_AWS for word in ("-P", each)],
    "kubernetes": RELEASE,
    "mixed": ("--nodes", "hosts.ini"),
}


def lines(folder):
    """Count the lines of an example's copy, but for its README and the schema."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return sum(len(p.read_text().splitlines()) for p in files if p.suffix not in (".md", ".json"))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_copy_needs_nothing_outside_its_folder(project, name):
    project.run("init", "--example", name)
    assert "warning" not in project.run("check", *OPTIONS.get(name, ())).stderr
    assert "name another folder" in project.run("init", "--example", name, status=2).stderr


def test_kubernetes_is_small_and_its_workers_follow_its_control_plane(project):
    project.run("init", "--example", "kubernetes")
    assert lines(project.path) <= 800
    plan = project.plan(*RELEASE)
    assert plan["etcd.found", "node1"] == plan["kubelet.upgrade.restart", "node5"] == "create"
    chain = project.json("why", "kubelet.upgrade.restart", "node4", *RELEASE)["chain"]
    assert "apiserver.upgrade.restart" in [task["name"] for task in chain]


def test_the_kubernetes_readme_has_a_valid_renewal_and_no_dead_link(project):
    project.run("init", "--example", "kubernetes")
    readme = (project.path / "README.md").read_text()
    assert "../../" not in readme
    words = shlex.split(re.search(r"`formup apply (--force .*?)`", readme)[1])
    assert project.plan(*RELEASE, *words)
