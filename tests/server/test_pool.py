"""The servers of submitted stacks: their nodes, their ids, and marking them unhealthy."""

import concurrent.futures

import pytest

from tests.support.project import until

STACKS = "/v1/t/stacks"
SERVER = {"type": "OS::Nova::Server"}
GROUP = {
    "type": "OS::Heat::ResourceGroup",
    "properties": {
        "count": {"get_param": "count"},
        "removal_policies": [{"resource_list": {"get_param": "remove"}}],
        "resource_def": SERVER,
    },
}
TEMPLATE = {
    "heat_template_version": "wallaby",
    "parameters": {
        "count": {"type": "number", "default": 2},
        "remove": {"type": "comma_delimited_list", "default": []},
    },
    "resources": {
        "group": GROUP,
        "password": {"type": "OS::Heat::RandomString"},
        "other": {"type": "OS::Heat::RandomString"},
    },
    "outputs": {
        "nodes": {"value": {"get_attr": ["group", "refs_map"]}},
        "password": {"value": {"get_resource": "password"}},
        "other": {"value": {"get_resource": "other"}},
        "id": {"value": {"get_param": "OS::stack_id"}},
    },
}


class Api:
    def __init__(self, server):
        self._server = server

    def create(self, name, **parameters):
        body = {"stack_name": name, "template": TEMPLATE, "parameters": parameters}
        assert self._server.ask("POST", STACKS, body)[0] == 201
        return self.outputs(name)

    def update(self, name, **parameters):
        """Give the outputs, or the message of a refusal."""
        status, said = self._server.ask("PATCH", f"{STACKS}/{name}", {"parameters": parameters})
        return self.outputs(name) if status == 202 else said["error"]["message"]

    def delete(self, name):
        self._server.ask("DELETE", f"{STACKS}/{name}")
        until(lambda: self._server.ask("GET", f"{STACKS}/{name}")[0] == 404)

    def mark(self, name, path, unhealthy=True):
        body = {"mark_unhealthy": unhealthy}
        assert self._server.ask("PATCH", f"{STACKS}/{name}/resources/{path}", body)[0] == 200

    def shown(self, name):
        return self._server.ask("GET", f"{STACKS}/{name}")[1]["stack"]

    def outputs(self, name):
        until(lambda: "IN_PROGRESS" not in self.shown(name)["stack_status"])
        stack = self.shown(name)
        assert stack["stack_status"].endswith("_COMPLETE"), stack["stack_status_reason"]
        return {each["output_key"]: each["output_value"] for each in stack["outputs"]}

    def ids(self, name):
        listed = self._server.ask("GET", f"{STACKS}/{name}/resources?nested_depth=2")[1]
        return {each["resource_name"]: each["physical_resource_id"] for each in listed["resources"]}


@pytest.fixture
def api(project, server):
    """No template here has a deployment, so no node is dialled."""
    project.write("roles: {pool: {nodes: ['m[1:6]']}}", "nodes.yaml")
    return Api(server.start("--nodes", "nodes.yaml"))


def test_stacks_that_are_created_at_once_share_no_node(api):
    with concurrent.futures.ThreadPoolExecutor() as threads:
        stacks = list(threads.map(api.create, ["a", "b", "c"]))
    assert len({node for stack in stacks for node in stack["nodes"].values()}) == 6
    assert len({each for name in "abc" for each in api.ids(name).values()}) == 15


def test_a_listed_id_outlasts_updates_and_removes_its_own_member(api):
    assert api.create("s", count=3)["id"] == api.shown("s")["id"]
    before = api.ids("s")
    assert "so member 2 would go instead" in api.update("s", count=2, remove=before["password"])
    assert api.update("s", count=2, remove=before.pop("group/1"))["nodes"] == {"0": "m1", "2": "m3"}
    assert api.ids("s") == before


def test_what_is_marked_unhealthy_is_renewed_once(api):
    before = api.create("s")
    api.mark("s", "other")
    api.mark("s", "other", unhealthy=False)
    api.mark("s", "password")
    api.mark("s", "group/0")
    after = api.update("s")
    assert after["password"] != before["password"]
    assert (after["other"], after["nodes"]) == (before["other"], {"0": "m3", "1": "m2"})
    assert api.update("s") == after
    assert "m1: group/0 was marked unhealthy there" in api.update("s", count=6)
    api.delete("s")
    assert "m1" not in api.create("t", count=5)["nodes"].values()


def test_a_member_that_is_marked_unhealthy_can_be_removed_by_its_id(api):
    api.create("s")
    identity = api.ids("s")["group/0"]
    api.mark("s", "group/0")
    assert api.update("s", count=1, remove=identity)["nodes"] == {"1": "m2"}
