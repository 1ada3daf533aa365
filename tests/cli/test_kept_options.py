"""Values and files that stay when their option is left out."""

import pytest

from tests.support import stored
from tests.support.project import LOCAL

PARAMS = """
params:
  version: "1"
  size: {default: small, env: SIZE}
  password: {secret: true, default: a-default-secret}
  ticket: {default: none, keep: false}
outputs: {all: "{{ params.version }} {{ params.size }} {{ params.ticket }}"}
"""
USE = "use: {inputs: {p: '{{ params.password }}'}, run: echo $p >> RECORD}"


@pytest.fixture
def stack(project):
    project.tasks(USE, LOCAL + PARAMS)
    return project


def values(project, *args):
    project.apply(*args)
    return project.json("outputs")["all"]


def test_a_value_is_kept_whichever_way_it_came_until_it_is_reset(stack):
    stack.write("password: correct-horse", "secrets.yaml")
    stack.env["SIZE"] = "large"
    assert values(stack, "-P", "version=2", "-P", "ticket=7", "-e", "secrets.yaml") == "2 large 7"
    del stack.env["SIZE"]
    kept = (
        "Kept from earlier: -P version=2, size=large from $SIZE, password=*** from secrets.yaml\n"
    )
    assert kept in stack.run("plan").stdout
    assert values(stack) == "2 large none"
    assert stack.record() == ["correct-horse"] * 2
    assert b"correct-horse" not in stack.stored()
    assert values(stack, "--reset", "version") == "1 large none"
    assert values(stack) == "1 large none"
    assert "did you mean 'size'" in stack.apply("--reset", "sise", status=2).stderr


def test_a_value_of_a_run_that_failed_is_kept_and_one_of_a_plan_is_not(stack):
    stack.edit("echo $p", "test -e ready; echo $p")
    stack.apply("-P", "version=2", status=1)
    stack.run("plan", "-P", "version=3")
    stack.run("run", "*", "--", "touch ready")
    assert values(stack) == "2 small none"


@pytest.mark.parametrize(("choice", "version"), [("go on with", "2"), ("forget", "3")])
def test_a_default_that_changes_beneath_a_kept_value_is_refused(stack, choice, version):
    stack.apply("-P", "version=2")
    stack.edit('version: "1"', 'version: "3"')
    refused = stack.apply(status=2)
    assert "'version' is kept as '2', and its default has changed since" in refused.stderr
    stack.follow(refused, f"to {choice} the kept value")
    assert values(stack) == f"{version} small none"


def test_a_default_that_catches_up_with_a_kept_value_is_no_conflict(stack):
    stack.apply("-P", "version=2")
    stack.edit('version: "1"', 'version: "2"')
    stack.apply()
    stack.edit('version: "2"', 'version: "3"')
    assert values(stack) == "3 small none"


def test_a_value_that_was_given_as_its_default_does_not_follow_that_default(stack):
    stack.apply("-P", "version=1")
    stack.apply()
    stack.edit('version: "1"', 'version: "3"')
    assert "its default has changed since" in stack.apply(status=2).stderr


def test_a_file_that_comes_back_does_not_undo_a_later_assignment(stack):
    stack.write("version: '3'", "v.yaml")
    stack.apply("-e", "v.yaml")
    stack.apply("-P", "version=4")
    stack.apply("-P", "version=5")
    assert stack.json("plan", "-e", "v.yaml")["kept"] == ["-P version=5"]
    stack.edit("3", "6", "v.yaml")
    refused = stack.apply("-e", "v.yaml", status=2)
    assert "kept as '5', and its value in -e v.yaml has changed" in refused.stderr
    stack.follow(refused, "to forget the kept value")
    assert stack.json("outputs")["all"] == "6 small none"


@pytest.mark.parametrize("stronger", [("-P", "size=large"), ("-e", "prod.yaml")])
def test_a_weaker_source_that_gains_a_value_is_refused(stack, stronger):
    stack.write("version: '2'", "common.yaml")
    stack.write("size: large", "prod.yaml")
    stack.apply("-e", "common.yaml", *stronger)
    stack.env["SIZE"] = "tiny"
    assert "$SIZE has come to give another value" in stack.apply(status=2).stderr
    stack.write("version: '2'\nsize: medium", "common.yaml")
    refused = stack.apply("-e", "common.yaml", status=2)
    assert "-e common.yaml has come to give another value" in refused.stderr
    stack.follow(refused, "to go on with the kept value")
    assert values(stack, "-e", "common.yaml") == "2 large none"


def test_a_file_that_is_left_out_is_not_read_and_another_may_take_its_place(stack):
    stack.write("version: '2'", "old.yaml")
    stack.apply("-e", "old.yaml")
    stack.edit("2", "3", "old.yaml")
    assert stack.json("plan")["kept"] == ["version=2 from old.yaml"]
    stack.write("version: '4'", "new.yaml")
    assert values(stack, "-e", "new.yaml") == "4 small none"


def test_a_renamed_parameter_does_not_fall_back_to_its_default(stack):
    stack.apply("-P", "version=2")
    stack.edit("version", "release")
    stack.follow(stack.apply(status=2), "to go on with the kept value")
    assert values(stack) == "2 small none"


def test_a_key_that_is_deleted_from_a_file_that_is_still_given_is_reset(stack):
    stack.write("version: '2'\nsize: large", "values.yaml")
    stack.apply("-e", "values.yaml")
    stack.write("size: large", "values.yaml")
    assert values(stack, "-e", "values.yaml") == "1 large none"


def test_a_rollback_restores_what_its_definition_kept(stack):
    stack.apply("-P", "version=2", "-P", "password=first-secret")
    stack.apply("-P", "version=3", "-P", "size=large", "-P", "password=second-secret")
    stack.run("rollback", "--yes", "--to", "1")
    assert (values(stack), stack.record()[-1]) == ("2 small none", "first-secret")


def test_a_nodes_file_is_kept_and_read_anew_from_any_folder(project):
    project.tasks("a: {run: echo $FORMUP_NODE >> RECORD, teardown: echo gone >> RECORD}", "")
    project.write("roles: {app: {nodes: {local: 1}}}", "env/hosts.yaml")
    project.apply("--nodes", "env/hosts.yaml")
    project.edit("1", "2", "env/hosts.yaml")
    project.path = project.path.parent
    assert "--nodes project/env/hosts.yaml" in project.apply("-f", "project/formup.yaml").stdout
    assert project.record() == ["app1", "app2"]


def test_a_kept_file_that_is_gone_must_be_given_again_or_reset(project):
    project.tasks("a: {run: 'true', teardown: echo $FORMUP_NODE >> RECORD}")
    project.write("roles: {app: {nodes: {local: 3}}}", "hosts.yaml")
    project.apply("--nodes", "hosts.yaml")
    (project.path / "hosts.yaml").unlink()
    refused = project.apply(status=2)
    assert "with --nodes from hosts.yaml, which is not there" in refused.stderr
    assert len(project.plan("--destroy")) == 3
    project.follow(refused, "to go on without it")
    assert (project.record(), project.plan()) == (["app3"], {})


def test_nodes_from_a_pipe_must_be_given_again(project):
    project.tasks("a: {run: 'true'}")
    plain = project.command
    piped = 'echo "roles: {app: {nodes: {local: 3}}}" | "$@" --nodes /dev/stdin'
    project.command = ["sh", "-c", piped, "sh", *plain]
    project.apply()
    project.command = plain
    refused = project.apply(status=2)
    assert "cannot be read again" in refused.stderr
    project.follow(refused, "to go on without it")
    assert len(project.status()) == 2


def test_the_other_environments_nodes_neither_apply_nor_destroy(project):
    project.tasks("a: {run: 'true', teardown: echo gone >> RECORD}", "")
    for name in ("prod", "test"):
        project.write(f"roles: {{db: {{nodes: [{name}1], transport: local}}}}", f"{name}.yaml")
    project.apply("--nodes", "prod.yaml")
    assert "role db would lose prod1" in project.apply("--nodes", "test.yaml", status=2).stderr
    assert "lists test1" in project.run("destroy", "-y", "--nodes", "test.yaml", status=2).stderr
    assert (project.record(), project.plan()) == ([], {})


def test_a_released_state_keeps_what_it_was_last_applied_with(project):
    assert "version=2" in stored.restore(project, "format-3/local")
    assert project.plan() == {}
    assert stored.activity(project) == []
    assert project.json("plan")["kept"] == ["version=2", "--nodes nodes.yaml"]
    project.write("version: '3'", "values.yaml")
    assert project.json("plan", "-e", "values.yaml")["kept"] == ["--nodes nodes.yaml"]


def test_a_destroy_with_other_addresses_says_which(project):
    project.tasks("a: {run: 'true'}")
    project.apply()
    project.write("nodes: {app1: {transport: ssh, address: 127.0.0.9}}", "other.yaml")
    refused = project.run("destroy", "-y", "--nodes", "other.yaml", status=2)
    assert "app1 has the address 127.0.0.9 there, and 127." in refused.stderr
