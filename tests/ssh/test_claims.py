"""Hosts remember the state that set them up, and turn another one away."""

import pytest

from tests.support.project import Project

pytestmark = pytest.mark.state_file

FOUND = "found: {once: true, run: echo found >> RECORD; touch /srv/data}"


@pytest.fixture
def fleet(project, hosts):
    fleet = hosts(1)
    project.tasks(FOUND, fleet.head)
    project.apply()
    project.take_record()
    return fleet


def test_a_fresh_clone_is_refused_and_each_way_on_works(project, fleet):
    project.run("state", "export", "--out", "backup")
    project.lose_state()
    refused = project.apply(status=2)
    assert "another state has set up a stack of this name on node1" in refused.stderr
    assert "claimed by root@" in refused.stderr
    project.run("run", "node1", "--", f"echo ran >> {project.record_file}", status=1)

    project.run("state", "import", "backup", "--replace")
    assert "Nothing to do" in project.apply("--refresh").stdout

    project.lose_state()
    project.follow(refused, "if that state is lost")
    unproven = project.apply(status=2)
    project.follow(unproven, "if it has run")
    project.apply()
    assert project.record() == []

    project.lose_state()
    project.follow(refused, "if that state is lost")
    project.follow(unproven, "to run it now")
    assert project.take_record() == ["found"]

    project.lose_state()
    project.follow(refused, "to start over there")
    project.apply()
    assert project.take_record() == ["found"]

    project.lose_state()
    project.apply("--name", "another")
    assert project.record() == ["found"]


def test_the_state_that_has_been_taken_over_is_refused_in_its_turn(project, fleet):
    project.run("adopt", "--yes", "--assume", "found", "--state", "new/")
    project.apply("--force", "found", status=2)
    assert project.record() == []


def test_another_project_in_a_folder_of_the_same_name_shares_no_work_directory(project, hosts):
    head = hosts(1).head.replace("name: test\n", "")
    other = Project(project.path.parent / "elsewhere" / project.path.name)
    other.env = project.env
    project.tasks("a: {files: {conf: {content: mine}}}", head)
    other.tasks("b: {files: {conf: {content: theirs}}}", head)
    project.apply()
    assert "give this one another 'name'" in other.apply(status=2).stderr
    assert project.drift() == {}


def test_another_login_user_sees_the_claim(project, fleet):
    fleet.add_user("node1", "deploy")
    project.edit("tasks:", "ssh: {user: deploy}\ntasks:")
    assert "another state" in project.apply("--state", "other/", status=2).stderr
    assert project.record() == []


def test_leaving_the_stack_and_a_finished_destroy_end_the_claim(project, hosts):
    project.tasks("a: {run: echo $FORMUP_NODE >> RECORD}", hosts(2).head)
    project.apply()
    project.edit("node[1:2]", "node1")
    project.apply()
    project.take_record()
    project.write("roles: {app: {nodes: [node2]}}", "second.yaml")
    project.apply("--state", "second/", "--nodes", "second.yaml")
    project.apply("--state", "third/", status=2)
    project.run("destroy", "--yes")
    project.apply("--state", "third/")
    assert project.record() == ["node2", "node1"]


def test_an_old_copy_of_the_state_is_refused(project, hosts):
    project.tasks("a: {run: 'true'}", hosts(1).head)
    project.apply()
    project.run("state", "export", "--out", "old")
    project.edit("tasks:", f"tasks:\n  {FOUND[:-1]}, check: test -e /srv/data}}")
    project.apply()
    project.run("state", "import", "old", "--replace")
    refused = project.apply(status=2)
    assert "an old copy of the state" in refused.stderr
    project.follow(refused, "to take over")
    project.apply("--force", "a")
    assert project.record() == ["found"]


def test_a_forgotten_name_option_does_not_make_a_second_stack(project, hosts):
    project.tasks(FOUND, hosts(1).head)
    project.apply("--name", "prod")
    refused = project.apply(status=2)
    assert "Nothing to do" in project.follow(refused, "if that one is meant").stdout
    project.follow(refused, "to have a second one")
    assert project.record() == ["found", "found"]


def test_the_ssh_config_is_kept(project, hosts):
    project.tasks("a: {run: hostname >> RECORD}", hosts(1).head)
    project.apply("--ssh-config", project.env.pop("FORMUP_SSH_CONFIG"))
    assert "Kept from earlier: --ssh-config" in project.apply("--force", "a").stdout
    assert project.record() == ["node1", "node1"]
