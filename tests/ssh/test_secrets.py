import base64
import stat

import pytest

from tests.support.project import until

PASSWORD = "correct-horse-battery"
HEAD = """
params:
  password: {secret: true, env: THE_PASSWORD}
  made: {secret: true, generate: 20}
outputs:
  url: "db://me:{{ params.password }}@host"
  made: "{{ params.made }}"
  token: "{{ tasks.token.primary.token }}"
"""
TASKS = """
token:
  outputs: {token: {secret: true}}
  run: |
    token=$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')
    echo "made $token"; sleep 0.5
    echo $token | tee RECORD.token > $FORMUP_OUTPUTS/token
config:
  files: {/srv/conf: {content: "a\\npassword={{ params.password | reverse }}\\n"}}
use:
  inputs:
    password: "{{ params.password }}"
    more: "{{ params.made }} {{ tasks.token.here.token }}"
  run: |
    printf 'denied for %.7s' "$password"; sleep 0.5; echo "${password#???????} and $more"
    printf %s "$password" | base64
    echo started >> RECORD; GATE
    test -e RECORD.ok
  teardown: echo "$password" >> RECORD
"""


def everything_in(*folders):
    return b"".join(p.read_bytes() for folder in folders for p in folder.rglob("*") if p.is_file())


@pytest.fixture
def fleet(project, hosts):
    fleet = hosts(1)
    project.env["THE_PASSWORD"] = PASSWORD
    project.tasks(TASKS, fleet.head + HEAD)
    return fleet


def succeed(project):
    project.open_gate()
    project.record_file.with_suffix(".ok").touch()
    return project.apply()


def test_a_failure_is_legible_and_no_secret_is_anywhere(project, fleet):
    controller = project.start()
    until(project.record)
    seen = fleet.processes("node1") + project.run("status").stdout
    project.open_gate()
    assert controller.wait() == 1
    assert "denied for *** and *** ***" in controller.output()
    seen += controller.output() + project.run("logs").stdout
    result = succeed(project)
    project.env["THE_PASSWORD"] = changed = "another-long-password"
    plan = project.run("plan").stdout
    assert "file /srv/conf: changed in a way that is not shown" in plan
    seen += result.stdout + result.stderr + plan + project.run("plan", "--json").stdout
    seen += project.run("run", "*", "--", "rev /srv/conf").stdout

    shown = project.json("outputs", "--show-secrets")
    assert shown["url"] == f"db://me:{PASSWORD}@host"
    assert shown["token"] == project.record_file.with_suffix(".token").read_text().strip()
    assert project.json("outputs") == {"url": "db://me:***@host", "made": "***", "token": "***"}
    stored = everything_in(project.path / ".formup", fleet.file("node1", "root")) + seen.encode()
    encoded = base64.b64encode(PASSWORD.encode()).decode()
    for secret in (PASSWORD, PASSWORD[::-1], encoded, changed, shown["made"], shown["token"]):
        assert secret.encode() not in stored
    assert stat.S_IMODE(fleet.file("node1", "srv/conf").stat().st_mode) == 0o600
    assert stat.S_IMODE((project.path / ".formup/state.key").stat().st_mode) == 0o600


def test_a_teardown_gets_the_secret_that_it_was_stored_with(project, fleet):
    succeed(project)
    made = project.json("outputs", "made", "--show-secrets")
    project.apply()
    assert project.json("outputs", "made", "--show-secrets") == made
    del project.env["THE_PASSWORD"]
    project.run("destroy", "--yes")
    assert project.record()[-1] == PASSWORD


def test_a_secret_is_masked_when_it_is_collected_after_a_rotation(project, fleet):
    controller = project.start()
    until(project.record)
    controller.kill()
    project.env["THE_PASSWORD"] = "another-long-password"
    succeed(project)
    assert PASSWORD.encode() not in everything_in(
        project.path / ".formup", fleet.file("node1", "root")
    )


def test_a_lost_or_wrong_key_is_a_clear_error_and_nothing_is_lost(project, fleet):
    succeed(project)
    key_file = project.path / ".formup/state.key"
    key = key_file.read_text()
    key_file.unlink()
    assert "state.key is missing" in project.apply(status=2).stderr
    assert project.status()["use", "node1"]["status"] == "done"
    project.env["FORMUP_KEY"] = "some other key"
    assert "FORMUP_KEY is not the key" in project.run("plan", status=2).stderr
    project.env["FORMUP_KEY"] = key
    assert (project.plan(), key_file.exists()) == ({}, False)
