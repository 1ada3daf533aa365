"""What a saved plan was made with also holds for the commands that are advised after it."""

import pytest

from tests.support.project import LOCAL

MADE = ("-f", "deploy/shop.yaml", "--name", "live", "--nodes", "hosts.yaml", "-P", "v=a b")


@pytest.fixture
def stack(project):
    project.write("roles: {app: {nodes: {local: 1}}}", "hosts.yaml")
    project.write(
        """
        params: {v: {keep: false}}
        tasks:
          a:
            inputs: {v: "{{ params.v }}"}
            run: test ! -e RECORD.broken; echo "$v" >> RECORD
            teardown: test ! -e RECORD.broken; echo gone >> RECORD
        """,
        "deploy/shop.yaml",
    )
    return project


@pytest.mark.state_file
def test_the_adoption_that_is_advised_is_of_the_plans_stack(stack):
    stack.apply(*MADE)
    for path in stack.path.glob("deploy/.formup/state.*"):
        path.unlink()
    stack.run("plan", *MADE, "--out", "plan.json")
    refused = stack.run("apply", "--plan", "plan.json", status=2)
    assert "Adopted app1" in stack.follow(refused, "to take over").stderr


@pytest.mark.state_file
@pytest.mark.parametrize("more", [(), ("--destroy",)])
def test_a_saved_plan_that_has_failed_is_resumed_as_advised(stack, more):
    if more:
        stack.apply(*MADE)
    (broken := stack.record_file.with_suffix(".broken")).touch()
    stack.run("plan", *MADE, *more, "--out", "plan.json")
    failed = stack.run("apply", "--plan", "plan.json", status=1)
    broken.unlink()
    stack.follow(failed, "To resume")
    assert stack.record() == ["a b", "gone"][: len(more) + 1]


def test_consent_is_added_to_the_saved_plan(project):
    project.tasks("a: {run: ':', teardown: echo gone >> RECORD}\nb: {run: echo}")
    project.apply()
    project.tasks("b: {run: echo}", LOCAL)
    project.run("plan", "--out", "plan.json")
    refused = project.run("apply", "--plan", "plan.json", status=2)
    assert "--plan plan.json" in refused.stderr
    project.follow(refused, "if that is meant")
    assert project.record() == ["gone", "gone"]


def test_a_saved_plan_has_its_ssh_config(project):
    project.tasks("a: {run: ':'}")
    project.write("", "ssh_config")
    project.run("plan", "--ssh-config", "ssh_config", "--out", "plan.json")
    project.run("apply", "--plan", "plan.json")
    assert project.json("plan")["kept"] == ["--ssh-config ssh_config"]
