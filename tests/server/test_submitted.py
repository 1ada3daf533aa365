"""What a submitted template may not do. `tests/tools` has the real client."""

import http.client

import pytest

from tests.support.project import until
from tests.support.server import TOKEN

STACKS = "/v1/t/stacks"


def create(server, value=1, resources=None, **more):
    template = {
        "heat_template_version": "wallaby",
        "resources": resources or {},
        "outputs": {"o": {"value": value}},
    }
    return server.ask("POST", STACKS, {"stack_name": "s", "template": template, **more})


def settled(server):
    def stack():
        shown = server.ask("GET", f"{STACKS}/s")[1]["stack"]
        return "IN_PROGRESS" not in shown["stack_status"] and shown

    return until(stack)


def test_it_reads_its_own_files_and_none_of_the_servers(project, server):
    server.start()
    project.write("heat_template_version: wallaby\ndescription: private", "own.yaml")
    path = project.path / "own.yaml"
    for name in (str(path), path.as_uri(), "own.yaml", f"{server.url}/own.yaml"):
        registry = {"resource_registry": {"A::B": name}}
        for status, said in (
            create(server, {"get_file": name}),
            create(server, resources={"r": {"type": name}}),
            create(server, resources={"r": {"type": "A::B"}}, environment=registry),
        ):
            assert status == 400
            assert "is not among the files" in said["error"]["message"]
    assert create(server, environment_files=[str(path)])[0] == 400
    assert server.ask("POST", STACKS, {"stack_name": "s", "template_url": server.url})[0] == 400
    assert create(server, {"get_file": str(path)}, files={str(path): "sent"})[0] == 201
    assert settled(server)["outputs"][0]["output_value"] == "sent"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"[" * 100_000, 400, "not what this route takes"),
        (b'{"template": ' + b'{"a":' * 100_000, 400, "nested too deeply"),
        (b'{"stack_name": "s", "template": ' + b'{"a":' * 99 + b"1" + b"}" * 100, 400, "64 levels"),
        (b'{"stack_name": "../s"}', 400, "a stack's name"),
        (b'{"stack_name": "s", "parameters": []}', 400, "$.parameters"),
        (b'{"stack_name": "\xff"}', 400, "not what this route takes"),
    ],
    ids=range(6),
)
def test_a_bad_request_is_refused(server, body, status, words):
    refused = server.start().ask("POST", STACKS, body)
    assert refused[0] == status
    assert words in refused[1]["error"]["message"]


def test_a_large_body_is_refused_before_it_is_read(server):
    connection = http.client.HTTPConnection(server.start().address)
    connection.request("POST", STACKS, headers={"X-Auth-Token": TOKEN, "Content-Length": 17 << 20})
    assert connection.getresponse().status == 413
    connection.close()


def test_endless_yaql_is_refused(server):
    endless = {"yaql": {"expression": "range(99999).select(range(99999).sum()).sum()"}}
    status, said = create(server.start(), endless)
    assert status == 400
    assert "the limit of 2s" in said["error"]["message"]


def test_a_stack_from_a_file_cannot_be_taken_over(project, server):
    project.tasks("t: {run: 'true'}")
    project.apply("--name", "s")
    assert create(server.start())[0] == 409
    assert server.ask("DELETE", f"{STACKS}/s")[0] == 404


def test_a_short_secret_is_masked_in_values_and_leaves_the_answer_whole(server):
    declared = {"pw": {"type": "string", "hidden": True}, "p": {"type": "string", "default": "bar"}}
    template = {"heat_template_version": "wallaby", "parameters": declared}
    assert create(server.start(), template=template, parameters={"pw": "a"})[0] == 201
    assert settled(server)["parameters"] == {"pw": "******", "p": "b***r", "OS::stack_name": "s"}


def test_a_stack_that_waits_for_a_signal_can_be_deleted(server):
    waiting = {"handle": {"get_resource": "h"}, "timeout": 3600, "count": 2}
    resources = {
        "h": {"type": "OS::Heat::WaitConditionHandle"},
        "w": {"type": "OS::Heat::WaitCondition", "properties": waiting},
    }
    create(server.start(), resources=resources)
    until(lambda: server.ask("GET", f"{STACKS}/s/resources/w/events")[1]["events"])
    told = server.ask("GET", f"{STACKS}/s/resources/h")[1]["resource"]["attributes"]
    assert server.ask("POST", told["endpoint"], {}, told["token"])[0] == 200
    assert server.ask("DELETE", f"{STACKS}/s")[0] == 204
    until(lambda: server.ask("GET", f"{STACKS}/s")[0] == 404)
    assert create(server)[0] == 201


@pytest.mark.parametrize(
    "given", ['{"parameters": {"a": "A", "b": "B"}}', "parameters: {a: A, b: B}"]
)
def test_a_partial_update_drops_what_is_cleared_or_no_longer_declared(server, given):
    def template(names):
        declared = {name: {"type": "string", "default": "-"} for name in names}
        return {"heat_template_version": "wallaby", "parameters": declared}

    def after(**body):
        assert server.ask("PATCH", f"{STACKS}/s", body)[0] == 202
        return "".join(settled(server)["parameters"].values())

    create(server.start(), template=template("abcd"), environment=given, parameters={"c": "C"})
    settled(server)
    assert after(clear_parameters=["a"]) == "-BC-s"
    assert after(template=template("ad")) == "--s"
    assert after(template=template("abcd")) == "----s"
    assert server.ask("PATCH", f"{STACKS}/s", {"parameters": {"e": 1}})[0] == 400


def test_a_filter_is_applied_or_refused(server):
    def listed(path, query, field):
        (found,) = server.ask("GET", f"{STACKS}{path}?{query}")[1].values()
        return [each[field] for each in found]

    kinds = {"a": {"type": "OS::Heat::None"}, "b": {"type": "OS::Heat::RandomString"}}
    create(server.start(), resources=kinds, tags="x,y")
    settled(server)
    for query in ("status=COMPLETE", "action=CREATE&name=s", "tags=x,y", "not_tags=x,z"):
        assert listed("", query, "stack_name") == ["s"]
    for query in ("status=FAILED", "stack_name=t", "tags=x,z", "not_tags_any=x,z", "tags_any=z"):
        assert listed("", query, "stack_name") == []
    assert listed("/s/resources", "type=OS::Heat::None", "resource_name") == ["a"]
    assert listed("/s/events", "resource_status=COMPLETE", "resource_status") == ["CREATE_COMPLETE"]
    assert server.ask("GET", f"{STACKS}?colour=red")[0] == 400


def test_the_command_line_can_destroy_a_submitted_stack_but_not_replace_it(project, server):
    create(server.start())
    settled(server)
    project.tasks("t: {run: 'true'}")
    assert "came through Heat's API" in project.apply("--name", "s", status=2).stderr
    project.run("destroy", "--yes", "--name", "s")
    assert server.ask("GET", f"{STACKS}/s")[0] == 404
