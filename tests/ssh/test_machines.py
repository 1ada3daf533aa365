"""Hosts under other names, and hosts that change: new ids, old snapshots and other login users."""

import shutil

import pytest

from tests.support.needs import need_programs

DATA = """
data:
  run: echo create $(hostname) >> RECORD; touch precious
  teardown: echo erase $(hostname) >> RECORD; rm precious
"""
NEW_ID = "tr -d - < /proc/sys/kernel/random/uuid > /etc/machine-id"


def nodes(**hosts):
    """The head of a file in which each of these names leads to that host."""
    entries = ", ".join(f"{name}: {{ssh: {{host: {host}}}}}" for name, host in hosts.items())
    return f"name: test\nnodes: {{{entries}}}\n"


def clone(fleet):
    """Give the second host the first one's disk. Both have one machine id already."""
    shutil.copytree(fleet.file("node1", "root/.formup"), fleet.file("node2", "root/.formup"))


@pytest.fixture
def fleet(project, hosts):
    """Two hosts. The stack is on the first, as `db`."""
    fleet = hosts(2)
    project.tasks(DATA, nodes(db="node1"))
    project.apply()
    project.take_record()
    return fleet


def test_a_node_under_a_new_name_is_recognised_by_its_machine(project, fleet):
    project.tasks(DATA, nodes(sql="node1"))
    assert "this is the machine that was db" in project.apply().stderr
    assert (project.record(), project.plan()) == ([], {})
    for name in ("db", "sql"):
        assert fleet.file("node1", f"root/.formup/stacks/test/{name}/work/precious").exists()
    project.run("destroy", "--yes")
    assert project.record() == ["erase node1"]


def test_a_renamed_node_is_recognised_when_its_old_name_leads_nowhere(project, hosts):
    fleet = hosts(1)
    plain = fleet.ssh_config.read_text()
    project.tasks(DATA, fleet.head)
    project.apply()
    dead_end = "Host node1\n  ProxyCommand false\n"
    fleet.ssh_config.write_text(dead_end + plain.replace("Host node1", "Host db"))
    project.edit("node[1:1]", "db")
    project.apply("--link-timeout", "5")
    assert (project.record(), list(project.status())) == (["create node1"], [("data", "db")])


def test_a_machine_that_may_be_a_clone_of_a_silent_node_is_not_guessed_at(project, fleet):
    clone(fleet)
    fleet.stop("node1")
    project.tasks(DATA, nodes(copy="node2"))
    refused = project.apply(status=2)
    assert "write 'nodes: {copy: {was: db}}'" in refused.stderr
    project.follow(refused, "if it is not")
    project.apply()
    assert project.record() == ["create node2"]


def test_a_clone_beside_its_original_is_another_machine(project, fleet):
    clone(fleet)
    project.tasks(DATA, nodes(db="node1", copy="node2"))
    project.apply()
    assert project.record() == ["create node2"]


def test_two_names_for_one_machine_are_refused(project, fleet):
    fleet.configure_ssh(f"Host again\n{fleet.ssh_settings('node1')}")
    project.tasks(DATA, nodes(db="node1", twin="again"))
    assert "db and twin are one machine and one login user" in project.apply(status=2).stderr
    assert project.record() == []


def test_the_other_environments_machines_under_the_same_names_need_consent(project, fleet):
    project.tasks(DATA, nodes(db="node2"))
    refused = project.apply(status=2)
    assert "their names lead to other machines" in refused.stderr
    assert (project.record(), project.status()["data", "db"]["status"]) == ([], "done")
    project.follow(refused, "if that is meant")
    assert project.take_record() == ["create node2"]

    project.tasks(DATA, nodes(db="node1"))
    returned = project.apply(status=2)
    assert "was set up on this machine before another took its place" in returned.stderr
    project.follow(returned, "to set db up anew")
    project.apply()
    assert project.record() == ["create node1"]


def test_destroy_does_not_go_to_the_other_environments_machines(project, fleet):
    project.write(f"Host node1\n{fleet.ssh_settings('node2')}", "other_config")
    refused = project.run("destroy", "--yes", "--ssh-config", "other_config", status=2)
    assert "other machines answer" in refused.stderr
    project.follow(refused, "if the old db is gone")
    assert (project.record(), project.status()) == ([], {})


def test_a_task_that_renews_the_machine_id_is_no_rebuild(project, hosts):
    fleet = hosts(1)
    fleet.sh("node1", NEW_ID)
    project.tasks(f"disk: {{run: echo format >> RECORD}}\nid: {{run: {NEW_ID}}}", fleet.head)
    project.apply()
    project.apply("--refresh")
    assert project.take_record() == ["format"]
    fleet.sh("node1", NEW_ID)
    assert "not the machine that formup set up" in project.apply("--refresh").stderr
    assert project.record() == ["format"]


@pytest.mark.parametrize("sudo", ["false", "true"])
def test_what_a_snapshot_has_taken_from_a_node_runs_again(project, hosts, sudo):
    need_programs("sudo")
    fleet = hosts(1)
    fleet.add_user("node1", "deploy")
    fleet.sh("node1", "echo 'deploy ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/deploy")
    head = f"{fleet.head}ssh: {{user: deploy}}\n"
    before = "before: {run: echo before >> RECORD}\n"
    project.tasks(before, head)
    project.apply()
    fleet.sh("node1", "tar -C / -cf /etc/snapshot.tar root srv var/tmp")
    project.tasks(f"{before}after: {{sudo: {sudo}, run: echo after >> RECORD}}", head)
    project.apply()
    project.apply("--refresh")
    assert project.take_record() == ["before", "after"]

    fleet.rebuild("node1")
    fleet.sh("node1", "tar -C / -xf /etc/snapshot.tar")
    assert "put back" in project.drift()["after"]
    assert "put back to an earlier time, and has lost after" in project.apply("--refresh").stderr
    project.apply("--refresh")
    assert project.record() == ["after"]


def test_drift_and_repair_notice_a_rebuilt_machine_that_has_only_scripts(project, fleet):
    fleet.rebuild("node1")
    assert list(project.drift()) == ["data"]
    project.apply("--repair")
    assert (project.record(), project.drift()) == (["create node1"], {})


def test_another_login_user_gets_the_files_of_the_work_directory(project, hosts):
    fleet = hosts(1)
    fleet.add_user("node1", "deploy")
    tasks = """
    conf: {files: {conf: {content: text}}}
    found: {once: true, run: echo found >> RECORD}
    use: {always: true, run: echo $(id -un) $(cat conf) >> RECORD}
    """
    project.tasks(tasks, fleet.head)
    project.apply()
    project.tasks(tasks, f"{fleet.head}ssh: {{user: deploy}}\n")
    project.apply()
    assert project.record() == ["found", "root text", "deploy text"]
