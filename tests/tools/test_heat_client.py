"""Heat's API, with the real `openstack stack`."""

import json
import subprocess

import pytest

from tests.support.project import until
from tests.support.server import TOKEN
from tests.support.upstream import of_heat

SITE = """
heat_template_version: wallaby
description: A site
parameters:
  word: {type: string}
  other: {type: string, default: none}
  password: {type: string, hidden: true, default: hunter2}
resources:
  server: {type: OS::Heat::DeployedServer}
  inner:
    type: My::Step
    properties:
      server: {get_resource: server}
      text: {list_join: [" ", [{get_param: word}, {get_param: other}, {get_param: password}]]}
outputs:
  said: {description: What it said, value: {get_attr: [inner, said]}}
"""
STEP = """
heat_template_version: wallaby
parameters: {server: {type: string}, text: {type: string}}
resources:
  config:
    type: OS::Heat::SoftwareConfig
    properties: {group: script, config: {get_file: run.sh}}
  step:
    type: OS::Heat::SoftwareDeployment
    properties:
      config: {get_resource: config}
      server: {get_param: server}
      actions: [CREATE, UPDATE, DELETE]
      input_values: {text: {get_param: text}}
outputs: {said: {value: {get_attr: [step, deploy_stdout]}}}
"""
FILES = ("-t", "site.yaml", "-e", "env.yaml")


@pytest.fixture
def openstack(project, server):
    project.write(SITE, "site.yaml")
    project.write(STEP, "parts/step.yaml")
    script = 'echo $deploy_action $text >> RECORD; GATE; printf "$text"\n'
    script += 'test "$deploy_action ${text%% *}" != "UPDATE bad"'
    project.write(script, "parts/run.sh")
    project.write(
        "{resource_registry: {My::Step: parts/step.yaml}, parameters: {other: b}}", "env.yaml"
    )
    project.write("nodes: {far1: {transport: pull, sudo: false}}", "nodes.yaml")
    server.start("--nodes", "nodes.yaml").enroll("far1")

    def run(*args, status=0):
        env = {
            "OS_AUTH_TYPE": "admin_token",
            "OS_TOKEN": TOKEN,
            "OS_ENDPOINT": f"{server.url}/v1/t",
        }
        command = [of_heat("openstack"), *args]
        ran = subprocess.run(
            command, cwd=project.path, env=env, capture_output=True, text=True, check=False
        )
        assert ran.returncode == status, ran.stdout + ran.stderr
        return json.loads(ran.stdout) if "json" in args else ran.stdout + ran.stderr

    return run


def test_a_stack_lives_its_whole_life_through_the_client(project, openstack):
    def asked(*args):
        return openstack("stack", *args, "-f", "json")

    project.open_gate()
    validated = openstack("orchestration", "template", "validate", *FILES, "-f", "json")
    assert validated["Parameters"]["password"]["NoEcho"] == "true"
    assert "'word' has no value" in openstack("stack", "create", *FILES, "s", status=1)
    created = openstack("stack", "create", "--wait", *FILES, "--parameter", "word=a", "s")
    assert "[s.inner/step]: CREATE_COMPLETE" in created
    assert [(s["Stack Name"], s["Stack Status"]) for s in asked("list")] == [
        ("s", "CREATE_COMPLETE")
    ]
    shown = asked("show", "s")
    assert (shown["description"], shown["parameters"]["word"]) == ("A site", "a")
    assert asked("output", "show", "s", "said")["output_value"] == "a b hunter2"
    assert asked("output", "list", "s") == [{"output_key": "said", "description": "What it said"}]
    assert [r["resource_name"] for r in asked("resource", "list", "s")] == ["server", "inner"]
    assert asked("resource", "show", "s", "server")["required_by"] == ["inner"]

    again = ("stack", "update", "--wait", "--existing", "--parameter")
    assert "inner/step on far1: failed: exit code 1" in openstack(*again, "word=bad", "s", status=1)
    nested = asked("resource", "list", "--nested-depth", "2", "s")
    assert {r["resource_name"]: r["resource_status"] for r in nested}[
        "inner/step"
    ] == "UPDATE_FAILED"
    openstack("stack", "update", "--wait", *FILES, "--parameter", "word=c", "s")
    openstack("stack", "resource", "mark", "unhealthy", "s", "inner", "in doubt")
    sick = asked("resource", "list", "--filter", "status=FAILED", "s")
    assert [(r["resource_name"], r["resource_status"]) for r in sick] == [("inner", "CHECK_FAILED")]
    for _ in range(2):
        openstack("stack", "update", "--wait", "--existing", "s")
    events = asked("event", "list", "s")
    assert events[-1]["resource_status"] == "UPDATE_COMPLETE"
    assert "hunter2" not in json.dumps([validated, shown["parameters"], events, nested])
    assert "inner/step" in project.run("status", "--name", "s").stdout

    openstack("stack", "delete", "--yes", "--wait", "s")
    assert asked("list") == []
    assert [line.removesuffix(" b hunter2") for line in project.record()] == [
        *("CREATE a", "UPDATE bad", "CREATE c", "DELETE bad", "UPDATE c", "DELETE c")
    ]


def test_a_killed_server_carries_on(project, server, openstack):
    openstack("stack", "create", *FILES, "--parameter", "word=a", "s")
    until(project.record)
    assert "in progress" in openstack("stack", "update", "--existing", "s", status=1)
    server.kill()
    project.open_gate()
    server.start("--nodes", "nodes.yaml")
    until(
        lambda: server.ask("GET", "/v1/t/stacks/s")[1]["stack"]["stack_status"] == "CREATE_COMPLETE"
    )
    assert project.record() == ["CREATE a b hunter2"]
