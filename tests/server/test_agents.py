"""What `formup nodes` shows of agents, and whose a credential is."""

import time

from tests.server.test_submitted import create, settled

NODES = """
name: test
roles:
  far: {nodes: ["far[1:3]"], transport: pull}
  near: {nodes: {local: 1}}
"""
WHERE = "t: {target: far1, run: echo $HOME >> RECORD}"


def agents(project, *args):
    return {node["name"]: node["agent"] for node in project.json("nodes", *args)}


def test_nodes_shows_how_each_agent_stands(project, server):
    project.tasks(WHERE, NODES)
    began = time.time()
    server.start().enroll("far1")
    server.enroll("far2")
    project.run("revoke", "far2")
    shown = agents(project)
    assert shown.pop("near1") is None
    assert [each["status"] for each in shown.values()] == ["enrolled", "revoked", "not enrolled"]
    assert began < shown["far1"]["last_poll"] < shown["far2"]["last_poll"]
    project.run("enroll", "far2")
    heading, *rows = project.run("nodes").stdout.splitlines()
    assert heading.split() == ["NAME", "ADDRESS", "ROLES", "AGENT", "LAST", "POLL"]
    assert rows[1].split()[-2:] == ["enrolled", "never"]

    project.apply("--limit", "far1")
    assert agents(project)["far1"] == shown["far1"]  # No poll is stored by itself.
    server.process.terminate()
    server.process.wait()
    assert agents(project)["far1"]["last_poll"] > shown["far2"]["last_poll"]


def test_nodes_lists_a_stack_of_heats_api_from_the_state(project, server):
    project.write('roles: {far: {nodes: ["far[1:2]"], transport: pull}}', "nodes.yaml")
    server.start("--nodes", "nodes.yaml")
    project.run("enroll", "--collector", "far1")
    resources = {
        "far1": {"type": "OS::Heat::DeployedServer", "properties": {"name": "far1"}},
        "c": {"type": "OS::Heat::SoftwareConfig", "properties": {"group": "script"}},
        "d": {
            "type": "OS::Heat::SoftwareDeployment",
            "properties": {
                "server": {"get_resource": "far1"},
                "config": {"get_resource": "c"},
                "signal_transport": "NO_SIGNAL",
            },
        },
    }
    project.names_its_stack = False
    create(server, resources=resources)
    assert settled(server)["stack_status"] == "CREATE_COMPLETE"
    node, _ = project.json("nodes", "--name", "s", "N@far")
    assert (node["name"], node["roles"], node["agent"]["kind"]) == ("far1", ["far"], "collector")
    assert "far1" in project.follow(project.run("nodes", status=2), "for the stack s").stdout
    assert "--state" in project.run("nodes", "--name", "other", status=2).stderr
    project.tasks(WHERE, NODES)
    assert list(agents(project, "--name", "s")) == ["far1", "far2"]
