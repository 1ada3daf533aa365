"""A pull request's pipeline has the state and the files, and neither the key nor any secret."""

import pytest

from tests.support.project import LOCAL
from tests.support.stored import restore

HEAD = """
params:
  password: {secret: true, env: THE_PASSWORD}
  made: {generate: 12}
  version: "1"
"""
TASKS = """
config:
  files: {conf: {content: "port = 80\\npassword = {{ params.password }}\\n"}}
token:
  inputs: {made: "{{ params.made }}"}
  outputs: {token: {secret: true}}
  run: echo some-token > "$FORMUP_OUTPUTS/token"
join: {inputs: {token: "{{ tasks.token.here.token }}"}, run: "true"}
guarded: {when: params.password | length > 5, run: "true"}
plain: {inputs: {version: "{{ params.version }}"}, run: echo plain}
"""
SECRETS = {"FORMUP_KEY": "the key", "THE_PASSWORD": "made-up-password"}


@pytest.fixture
def pipeline(project):
    """Apply with the secrets, and go on without them."""
    project.tasks(TASKS, LOCAL.replace("local: 2", "local: 1") + HEAD)
    bare = project.env
    project.env = bare | SECRETS
    project.apply("-P", "version=2")
    project.env = bare


def test_what_cannot_be_compared_is_maybe_and_the_rest_is_exact(project, pipeline):
    project.edit("port = 80", "port = 81")
    project.edit("echo some-token", "echo other-token")
    units = {unit["task"]: unit for unit in project.json("plan")["units"]}
    actions = {task: unit["action"] for task, unit in units.items()}
    assert actions == {"config": "maybe", "token": "update", "join": "maybe", "guarded": "maybe"}
    assert units["config"]["changes"][0]["new"] == "port = 81\npassword = ***\n"
    assert units["token"]["reason"] == "script changed"
    assert "no key" in project.run("why", "guarded").stdout
    assert "is missing" in project.apply(status=2).stderr
    assert not (project.path / ".formup/state.key").exists()


def test_a_plan_that_is_saved_so_approves_only_what_it_has_shown(project, pipeline):
    project.edit("echo plain", "echo other")
    project.edit("port = 80", "port = 81")
    project.run("plan", "--out", "plan.json")
    project.env |= SECRETS
    refused = project.run("apply", "--plan", "plan.json", "-P", "made=another-one", status=2)
    assert "could not see why token runs on app1" in refused.stderr
    project.run("apply", "--plan", "plan.json")
    assert project.plan() == {}


@pytest.mark.state_file
@pytest.mark.parametrize("case", ["local", "tools", "heat"])
def test_a_released_state_is_planned_too(project, case):
    arguments = restore(project, f"format-3/{case}")
    del project.env["FORMUP_KEY"]
    assert set(project.plan(*arguments).values()) == {"maybe"}
