"""Stand-ins that are made from images."""

import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from rig import machines
from tests.support.needs import need_programs, need_root
from tests.support.rehearsal import HEAD, printed, shell

ONE = HEAD.replace("far[1:2]", "far1")


def entry(name, kind=tarfile.REGTYPE, link="", data=b""):
    """Return an entry of a tar file, with its content."""
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.size, info.mode = kind, link, len(data), 0o755
    return info, io.BytesIO(data)


def busybox(path, *more, mode="w"):
    """Write a tiny image as a tar file. It has a shell, but no Python."""
    need_programs("busybox")
    with tarfile.open(path, mode) as tar:
        tar.add(shutil.which("busybox"), "bin/busybox")
        links = [entry(f"bin/{name}", tarfile.SYMTYPE, "busybox") for name in ("sh", "cat", "ls")]
        for each in (*links, *more):
            tar.addfile(*each)


def stand_up(project, *flags):
    """Leave stand-ins up that have no Python, and so can run no task."""
    said = project.run("apply", "--rehearse", "--keep", *flags, status=1).stderr
    assert "no Python 3.6 or later" in said
    return said


@pytest.fixture(autouse=True)
def _no_engines(project):
    """Keep the container engines to a store of the test's own."""
    store = project.path.parent / "store"
    settings = f'[storage]\ndriver = "vfs"\ngraphroot = "{store}"\nrunroot = "{store}/run"\n'
    (project.path.parent / "storage.conf").write_text(settings)
    project.env["CONTAINERS_STORAGE_CONF"] = str(project.path.parent / "storage.conf")
    project.env["DOCKER_HOST"] = f"unix://{store}/none"


@pytest.mark.slow
def test_a_debian_image_boots_installs_offline_and_reboots(project):
    need_root()
    need_programs("mmdebstrap")
    image = machines.image()
    head = ONE.replace(
        "]}", "], ssh: {python: /opt/py}, bootstrap: ln -s /usr/bin/python3 /opt/py}"
    )
    project.tasks(
        f"""
        base: {{packages: [redis-server]}}
        conf: {{files: {{/etc/redis/own.conf: {{content: x}}}}}}
        tune: {{sysctl: {{vm.swappiness: 1}}}}
        restart: {{reboot: systemctl reboot}}
        ask: {{sudo: redis, run: "redis-cli ping; systemctl is-system-running; test ! -e {image}"}}
        """,
        f"{head}rehearsal: {{image: {image}}}\n",
    )
    ended = project.run("apply", "--rehearse")
    assert printed(project, "ask") == {"far1": ["PONG", "running"]}
    assert "  + /etc/redis/own.conf\n" in ended.stdout
    assert "journal" not in ended.stdout
    assert "Not rehearsed:\n  tune on far1: setting vm.swappiness\n" in ended.stderr
    assert not (image / "etc/redis").exists()


@pytest.mark.parametrize("project", ["own", "nobody"], indirect=True)
def test_each_role_has_its_image_and_kept_stand_ins_keep_theirs(project):
    busybox(project.path / "a.tar", entry("which", data=b"a"))
    busybox(project.path / "b.tgz", entry("which", data=b"b"), mode="w:gz")
    head = ONE + "  db: {nodes: [db1], rehearsal: {image: b.tgz}}\nrehearsal: {image: a.tar}\n"
    project.tasks("t: {run: 'true'}", head)
    stand_up(project)
    assert [shell(project, node, "cat /which") for node in ("far1", "db1")] == ["a", "b"]
    refused = project.run("apply", "--rehearse", "--keep", "--image", "a.tar", status=2)
    assert f"stand-ins of db1 are made from {project.path}/b.tgz" in refused.stderr
    assert "formup destroy --rehearse\n" in refused.stderr
    project.run("destroy", "--rehearse")
    stand_up(project, "--image", "a.tar")
    project.edit("[db1]", "[db1, db2]")
    stand_up(project)
    assert shell(project, "db2", "cat /which") == "a"


def test_a_package_that_cannot_be_had_offline_leads_to_the_option(project):
    project.tasks("t: {packages: [no-such-package], timeout: 1s}", ONE)
    said = project.run("apply", "--rehearse", status=1).stderr
    assert "formup apply --rehearse --online\n" in said


def test_a_download_that_cannot_be_had_offline_leads_to_the_option(project):
    project.tasks(f"t: {{files: {{a: {{url: 'http://192.0.2.1/a', sha256: {'a' * 64}}}}}}}", ONE)
    said = project.run("apply", "--rehearse", status=1).stderr
    assert "formup apply --rehearse --online\n" in said


def test_no_entry_of_a_tar_file_leads_outside(project):
    project.tasks("t: {run: 'true'}", ONE)
    project.write("mine", "victim")
    busybox(project.path / "dots.tar", entry("../" * 9 + f"{project.path}/victim", data=b"x"))
    said = project.run("apply", "--rehearse", "--image", "dots.tar", status=2).stderr
    assert "leads outside it" in said
    busybox(
        project.path / "links.tar",
        entry(f"{project.path}/victim", data=b"absolute"),
        entry("out", tarfile.SYMTYPE, str(project.path)),
        entry("out/victim", data=b"through a link"),
        entry("run", tarfile.SYMTYPE, str(project.path)),
    )
    stand_up(project, "--image", "links.tar")
    assert shell(project, "far1", f"cat {project.path}/victim") == "through a link"
    assert (project.path / "victim").read_text() == "mine"


def test_what_is_no_image_is_refused_at_its_place(project):
    project.tasks("t: {run: 'true'}", f"{ONE}rehearsal: {{image: nowhere}}\n")
    said = project.run("apply", "--rehearse", status=2).stderr
    assert "formup.yaml:4" in said
    assert "formup image nowhere\n" in said
    busybox(project.path / "cut.tar")
    os.truncate(project.path / "cut.tar", 9999)
    for name, why in {"cut.tar": "no whole tar file", ".": "it has no /bin/sh"}.items():
        assert why in project.run("apply", "--rehearse", "--image", name, status=2).stderr
    roles = "  a: {nodes: [x], rehearsal: {image: a}}\n  b: {nodes: [x], rehearsal: {image: b}}\n"
    project.tasks("t: {run: 'true'}", ONE + roles)
    assert "another role of x has the image 'a'" in project.run("check", status=2).stderr


def test_the_layers_of_podmans_image_are_laid_over_each_other(project):
    need_root()
    need_programs("podman")

    def podman(*words):
        said = subprocess.check_output(["podman", *words], cwd=project.path, env=project.env)
        return said.decode().strip()

    old = [entry(name, data=b"old") for name in ("d/gone", "d/edited", "d/same")]
    busybox(project.path / "base.tar", *old)
    podman("import", "base.tar", "localhost/base")
    podman("create", "--name", "c", "--network=none", "localhost/base", "sh")
    edited = Path(podman("mount", "c"), "d")
    (edited / "gone").unlink()
    (edited / "edited").write_text("new")
    podman("commit", "--quiet", "c", "localhost/shop:2")
    podman("rm", "c")
    project.tasks("t: {run: 'true'}", ONE)
    stand_up(project, "--image", "shop:2")
    assert shell(project, "far1", "cd /d; ls -A; cat edited").split() == ["edited", "same", "new"]


def test_an_image_gains_the_stacks_packages_and_replaces_nothing_else(project):
    need_root()
    project.tasks(
        """
        a: {packages: ["{{ 'jq' }}", "redis=5:7.*", {telnet: absent}]}
        b: {packages: ["linux-headers-{{ node.facts.kernel }}"]}
        """,
        HEAD,
    )
    project.write("mine", "folder/file")
    assert "no image that formup has made" in project.run("image", "folder", status=2).stderr
    # Making one takes a minute, and the machines of the tests are made so. This one only has apt.
    apt = entry("bin/apt-get", data=b'#!/bin/sh\necho "$@" >> /asked\n')
    busybox(project.path / "made.tar", entry("etc/formup-image"), apt)
    subprocess.run(["tar", "-xf", "made.tar", "--one-top-level"], cwd=project.path, check=True)
    assert "not a Debian package" in project.run("image", "made", "--package=-y", status=2).stderr
    ended = project.run("image", "made", "--package", "tree")
    assert "the image lacks the packages of 'b'" in ended.stderr
    asked = (project.path / "made/asked").read_text().splitlines()
    assert [line.partition("only ")[2] for line in asked] == ["", "jq redis=5:7.*", "tree"]
