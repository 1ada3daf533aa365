"""Timeouts, rollbacks, marks and previews of submitted stacks, without the real client."""

import contextlib
import sqlite3

import pytest

from tests.support.project import until

STACKS = "/v1/t/stacks"
STACK = f"{STACKS}/s"
HANDLE = {"h": {"type": "OS::Heat::WaitConditionHandle"}}
WAITING = HANDLE | {
    "w": {
        "type": "OS::Heat::WaitCondition",
        "properties": {"handle": {"get_resource": "h"}, "timeout": 3600},
    }
}
PASSWORD = {"pw": {"type": "OS::Heat::RandomString"}}


def template(resources):
    return {"heat_template_version": "wallaby", "resources": resources}


def value(data):
    return {"type": "OS::Heat::Value", "properties": {"value": data}}


def create(server, resources, **more):
    body = {"stack_name": "s", "template": template(resources), **more}
    status, said = server.ask("POST", STACKS, body)
    assert status == 201, said


def update(server, resources):
    status, said = server.ask("PUT", STACK, {"template": template(resources)})
    assert status == 202, said


def get(server, path=""):
    (found,) = server.ask("GET", STACK + path)[1].values()
    return found


def reach(server, status):
    until(lambda: "IN_PROGRESS" not in get(server)["stack_status"])
    assert get(server)["stack_status"] == status, get(server)["stack_status_reason"]


def listed(server, field):
    return {each["resource_name"]: each[field] for each in get(server, "/resources?nested_depth=9")}


def is_waiting(server):
    return listed(server, "resource_status")["w"] == "CREATE_IN_PROGRESS"


def test_a_timeout_outlasts_the_server_and_rolls_a_creation_back(project, server):
    if project.names_its_stack:
        pytest.skip("it turns the clock forward in SQLite")
    create(server.start(), WAITING, timeout_mins=1, disable_rollback=False)
    until(lambda: is_waiting(server))
    server.kill()
    with contextlib.closing(sqlite3.connect(project.path / ".formup/state.db")) as state, state:
        state.execute("UPDATE events SET time = time - 58")
    reach(server.start(), "ROLLBACK_COMPLETE")
    events = get(server, "/events?resource_name=s&resource_status=FAILED")
    assert [event["resource_status_reason"] for event in events] == ["Timed out"]
    assert get(server, "/resources") == []


def test_a_mark_renews_once_and_holds_until_an_update_succeeds(server):
    def password():
        return get(server, "/resources/pw")["attributes"]["value"]

    create(server.start(), PASSWORD)
    reach(server, "CREATE_COMPLETE")
    first = password()
    assert server.ask("PATCH", f"{STACK}/resources/pw", {"mark_unhealthy": True})[0] == 200
    assert server.ask("PATCH", f"{STACK}/preview", {})[1]["resource_changes"]["replaced"]
    update(server, PASSWORD | WAITING)
    until(lambda: is_waiting(server))
    second = password()
    assert server.ask("POST", f"{STACK}/actions", {"cancel_update": None})[0] == 200
    reach(server, "ROLLBACK_COMPLETE")
    assert listed(server, "resource_status") == {"pw": "CHECK_FAILED"}
    assert not server.ask("PATCH", f"{STACK}/preview", {})[1]["resource_changes"]["replaced"]
    update(server, PASSWORD)
    reach(server, "UPDATE_COMPLETE")
    assert listed(server, "resource_status") == {"pw": "CREATE_COMPLETE"}
    assert first != second == password()


def test_what_a_run_has_added_is_listed_and_previewed(server):
    count = {"yaql": {"expression": "len($.data)", "data": {"get_attr": ["w", "data"]}}}
    group = {"count": count, "resource_def": value("%index%")}
    resources = WAITING | {"g": {"type": "OS::Heat::ResourceGroup", "properties": group}}
    create(server.start(), resources | PASSWORD | {"v": value(1), "gone": value(1)})
    until(lambda: is_waiting(server))
    assert server.ask("POST", f"{STACK}/resources/h/signal", {})[0] == 200
    reach(server, "CREATE_COMPLETE")
    assert listed(server, "resource_type")["g/1"] == "OS::Heat::Value"
    nested = f"{STACKS}/{listed(server, 'physical_resource_id')['g']}"
    assert server.ask("GET", f"{nested}/resources/1")[1]["resource"]["attributes"] == {"value": "1"}
    assert "a nested stack" in server.ask("DELETE", nested)[1]["error"]["message"]

    shorter = {"pw": PASSWORD["pw"] | {"properties": {"length": 9}}}
    body = {"template": template(resources | shorter | {"v": value(2), "new": value(1)})}
    changes = server.ask("PUT", f"{STACK}/preview", body)[1]["resource_changes"]
    assert {word: {each["resource_name"] for each in changes[word]} for word in changes} == {
        "added": {"new"},
        "deleted": {"gone"},
        "replaced": {"pw"},
        "unchanged": {"g", "h", "w"},
        "updated": {"v"},
    }


def test_a_node_that_cannot_be_reached_fails_its_server(project, server):
    project.write("nodes: {far1: {}}", "nodes.yaml")
    project.write("ProxyCommand false", "ssh_config")
    server.start("--nodes", "nodes.yaml", "--ssh-config", "ssh_config", "--link-timeout", "1")
    on_it = {"server": {"get_resource": "far1"}, "config": {"get_resource": "c"}}
    resources = {
        "far1": {"type": "OS::Heat::DeployedServer"},
        "c": {"type": "OS::Heat::SoftwareConfig", "properties": {"group": "script", "config": ":"}},
        "d": {"type": "OS::Heat::SoftwareDeployment", "properties": on_it},
    }
    create(server, resources)
    reach(server, "CREATE_FAILED")
    assert listed(server, "resource_status")["far1"] == "CREATE_FAILED"
    assert "far1 cannot be used" in listed(server, "resource_status_reason")["far1"]


def test_an_operator_can_reply_in_place_of_a_collector(project, server):
    project.write("nodes: {far1: {transport: pull}}", "nodes.yaml")
    server.start("--nodes", "nodes.yaml")
    project.run("enroll", "--collector", "far1")
    on_it = {"server": "far1", "config": {"get_resource": "c"}}
    resources = {
        "c": {"type": "OS::Heat::SoftwareConfig", "properties": {"group": "script", "config": ":"}},
        "d": {"type": "OS::Heat::SoftwareDeployment", "properties": on_it},
    }
    create(server, resources)
    reply = {"deploy_stdout": "by hand"}
    until(lambda: server.ask("POST", f"{STACK}/resources/d/signal", reply)[0] == 200)
    reach(server, "CREATE_COMPLETE")
    assert get(server, "/resources/d")["attributes"]["deploy_stdout"] == "by hand"


def test_what_formup_does_not_do_is_refused_by_name(server):
    create(server.start(), PASSWORD)
    reach(server, "CREATE_COMPLETE")
    for method, path, body, words in (
        ("PATCH", "", {"colour": 1}, "colour"),
        ("PATCH", "", {"timeout_mins": -1}, "timeout_mins"),
        ("PATCH", "", {"disable_rollback": "maybe"}, "disable_rollback"),
        ("PATCH", "", {"environment": {"event_sinks": [{"type": "zaqar-queue"}]}}, "event_sinks"),
        ("DELETE", "?dry_run=true", None, "dry_run"),
        ("GET", "/colours", None, "colours"),
        ("GET", "/events?sort_keys=colour", None, "colour"),
        ("POST", "/actions", {"cancel_update": None}, "this is CREATE_COMPLETE"),
        ("POST", "/resources/pw/signal", {}, "pw takes no signal"),
    ):
        status, said = server.ask(method, STACK + path, body)
        assert status in (400, 501)
        assert words in said["error"]["message"]
    assert get(server)["stack_status"] == "CREATE_COMPLETE"
