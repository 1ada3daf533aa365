"""Which node a server gets, through a stack's life and beside other stacks."""

import concurrent.futures
import json
import re

import pytest

import formup
from formup._model.pool import Standing
from formup._state.pool import SqlPool
from tests.support.heat import ALL, applied, config, deployment

SERVER = "{type: OS::Nova::Server}"
RETAIN = "deletion_policy: Retain,"
SITE = f"""
heat_template_version: wallaby
parameters:
  count: {{type: number, default: 2}}
  remove: {{type: comma_delimited_list, default: []}}
  mode: {{type: string, default: append}}
resources:
  group:
    type: OS::Heat::ResourceGroup
    properties:
      count: {{get_param: count}}
      removal_policies: [{{resource_list: {{get_param: remove}}}}]
      removal_policies_mode: {{get_param: mode}}
      resource_def: {SERVER}
outputs:
  nodes: {{value: {{get_attr: [group, refs_map]}}}}
"""


@pytest.fixture
def site(project):
    """Apply a group of servers without deployments, so that no node is dialled. Give its nodes."""
    project.write(SITE)
    project.write("roles: {pool: {nodes: ['m[1:4]']}}", "nodes.yaml")

    def apply(*params, name="blue", status=0):
        words = [word for each in params for word in ("-P", each)]
        done = project.apply("--nodes", "nodes.yaml", "--name", name, *words, status=status)
        return done if status else project.json("outputs", "--name", name)["nodes"]

    return apply


def servers(project, nodes, resources, status=0):
    project.write(nodes, "nodes.yaml")
    outputs = {name: {"value": {"get_resource": name}} for name in resources}
    resources = {n: {"type": "OS::Nova::Server", "properties": p} for n, p in resources.items()}
    template = {"heat_template_version": "wallaby", "resources": resources, "outputs": outputs}
    project.write(json.dumps(template))
    done = project.apply("--nodes", "nodes.yaml", status=status)
    return done.stderr if status else project.json("outputs")


def test_a_node_that_another_stack_has_is_not_free_until_that_is_destroyed(project, site):
    assert site() == {"0": "m1", "1": "m2"}
    assert site("count=1", name="green") == {"0": "m3"}
    refused = site("count=3", name="green", status=2).stderr
    assert "m1: in stack blue, it is the server group/0" in refused
    project.run("destroy", "--yes", "--name", "blue")
    assert site("count=3", name="green") == {"0": "m3", "1": "m4", "2": "m1"}


def test_a_machine_is_known_under_another_name_and_a_name_on_another_machine(project, site):
    site("count=1")
    project.write("nodes: {alias: {address: m1}, m1: {address: 192.0.2.9}}", "nodes.yaml")
    assert site("count=1", name="green") == {"0": "m1"}
    assert "alias: in stack blue" in site("count=2", name="green", status=2).stderr


def test_a_node_is_taken_while_its_plan_waits_for_a_yes_and_free_after_a_no(project, site):
    def stack(name):
        state, params = project.env.get("FORMUP_STATE"), {"count": 1}
        file, nodes = project.path / "formup.yaml", project.path / "nodes.yaml"
        return formup.Stack(file, name=name, nodes=nodes, params=params, state=state)

    def race(plan):
        with concurrent.futures.ThreadPoolExecutor() as threads:
            assert threads.submit(stack("green").apply).result().outputs["nodes"] == {"0": "m2"}
        return False

    assert stack("blue").apply(approve=race).status == "declined"
    assert site("count=1", name="red") == {"0": "m1"}


def test_nodes_that_were_never_used_go_first(site):
    site("count=3")
    site("count=1")
    assert site("count=3") == {"0": "m1", "1": "m4", "2": "m2"}


@pytest.mark.parametrize("entry", ["1", "m2"])
def test_no_stack_gets_a_node_that_a_removal_policy_names(site, entry):
    site("count=3")
    assert site(f"remove={entry}") == {"0": "m1", "2": "m3", "3": "m4"}
    assert re.search("m2: .*removal policy", site("count=4", status=2).stderr)
    assert re.search("m2: in stack blue, .*policy", site("count=1", name="green", status=2).stderr)
    assert site("count=4", "remove=", "mode=update")["1"] == "m2"


def test_a_removed_node_is_released_by_the_advised_command(project, site):
    site("count=4")
    site("count=3", "remove=1")
    project.follow(site("count=1", name="green", status=2), "if m2 is fit for use")
    assert site() == {"0": "m1", "2": "m3", "3": "m4"}
    assert site("count=1", name="green") == {"0": "m2"}
    assert "keeps no node 'm2'" in project.run("release", "m2", "--name", "blue", status=2).stderr


def test_a_released_node_can_be_named_again_and_then_its_own_member_goes(project, site):
    site("count=3")
    site("count=2", "remove=m1")
    assert "lists m1" in project.run("release", "m1", "--name", "blue", status=2).stderr
    site("remove=")
    project.run("release", "m1", "--name", "blue")
    site("count=4")
    site("count=3", "remove=m2")
    project.edit("m[1:4]", "m[1:5]", "nodes.yaml")
    assert site("count=4") == {"2": "m3", "3": "m4", "4": "m1", "5": "m5"}
    assert site("count=3", "remove=m1") == {"2": "m3", "3": "m4", "5": "m5"}
    assert "so member 5 would go instead" in site("count=2", "remove=1", status=2).stderr


def test_a_node_is_held_until_the_delete_that_is_owed_there_has_run(project, heat, hosts):
    project.env["FORMUP_SSH_CONFIG"] = str(hosts(2).ssh_config)
    project.write("nodes: {node1: {}}", "nodes.yaml")
    script = config("c", "test $deploy_action != DELETE")
    heat(f"s: {SERVER}\n" + script + deployment("d", ALL, "{get_resource: s}", "c"))
    project.apply("--name", "blue")
    project.write("nodes: {node2: {}}", "nodes.yaml")
    project.apply("--name", "blue", "--remove-node", "node1", status=1)
    project.write("nodes: {node1: {}}", "nodes.yaml")
    refused = project.apply("--name", "green", status=2).stderr
    assert "node1: in stack blue, s has yet to finish leaving it" in refused


def test_a_delete_on_a_machine_that_another_stack_has_too_needs_consent(
    project, heat, hosts, monkeypatch
):
    project.env["FORMUP_SSH_CONFIG"] = str(hosts(1).ssh_config)
    project.write("nodes: {node1: {}}", "nodes.yaml")
    heat(f"s: {SERVER}\n" + deployment("d", ALL, "{get_resource: s}"))
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(SqlPool, "standing", lambda *_: Standing())
        for name in ("blue", "green", "red"):
            project.apply("--name", name)
    project.take_record()
    assert project.plan("--name", "blue") == {}

    refused = project.run("destroy", "--yes", "--name", "blue", status=2)
    assert "node1 is also a server of stack red" in refused.stderr
    assert project.record() == []
    project.follow(refused, "if that is meant")
    assert project.take_record() == ["DELETE d node1"]

    heat(f"s: {SERVER}\n")
    refused = project.apply("--name", "green", status=2)
    assert "deletion_policy: Retain" in refused.stderr
    heat(f"s: {SERVER}\n" + deployment("d", ALL, "{get_resource: s}", beside=RETAIN))
    project.apply("--name", "green")
    project.run("destroy", "--yes", "--name", "green")
    assert project.record() == []

    project.run("destroy", "--yes", "--name", "red")
    assert project.record() == ["DELETE d node1"]


def test_a_forgotten_node_stays_its_servers_and_goes_to_no_other(project, site):
    site("count=4")
    project.run("forget", "m4", "--name", "blue")
    assert site()["3"] == "m4"
    site("count=3")
    assert "m4: it was forgotten" in site("count=4", status=2).stderr
    project.follow(site("count=1", name="green", status=2), "if m4 is fit for use")
    assert site("count=1", name="green") == {"0": "m4"}


def test_nodes_tells_which_server_has_each_and_why_one_is_barred(project, site):
    site("count=3")
    site("count=2", "remove=1")
    site("count=1", name="green")
    project.run("forget", "m3", "--name", "blue")
    assert [(n["server"], n["barred"]) for n in project.json("nodes", "--name", "green")] == [
        ("blue/group/0", None),
        (None, "removed"),
        ("blue/group/2", "forgotten"),
        ("green/group/0", None),
    ]
    table = project.run("nodes", "--name", "blue").stdout.splitlines()
    assert table[3].split() == ["m3", "m3", "pool", "blue/group/2", "forgotten"]


def test_an_entry_that_matches_no_member_is_refused_if_another_would_go(site):
    site("count=3")
    refused = site("count=2", "remove=m9", status=2).stderr
    assert "names 'm9', which is none of its members, so member 2 would go instead" in refused
    assert site("remove=m9") == {"0": "m1", "1": "m2", "2": "m3"}


ROLES = "roles: {Controller: {nodes: [c1]}, Storage: {nodes: [s1, s2]}}"


@pytest.mark.parametrize(
    ("nodes", "resources", "expected"),
    [
        (ROLES, {"storage": {}, "controller": {}}, {"storage": "s1", "controller": "c1"}),
        (ROLES, {"storage": {}, "x": {"name": "s1"}}, {"storage": "s2", "x": "s1"}),
        (
            ROLES,
            {"controller": {"name": "overcloud-0"}, "s2": {}},
            {"controller": "c1", "s2": "s2"},
        ),
        (ROLES, {"box": {}}, "box fits none of the nodes' roles: Controller, Storage"),
        (ROLES, {"controller": {}, "x": {"name": "c1"}}, "no node of the role controller is left"),
        (ROLES, {"a": {"name": "c1"}, "b": {"name": "c1"}}, "cannot have the node c1"),
        ("roles: {pool: {nodes: [m1]}}", {"box": {}}, {"box": "m1"}),
        ("roles: {pool: {nodes: [m1]}}", {"box": {"name": "n1"}}, "is named 'n1', and no node is"),
    ],
)
def test_a_server_lands_only_where_its_name_or_role_says(project, nodes, resources, expected):
    if isinstance(expected, str):
        assert expected in servers(project, nodes, resources, status=2)
    else:
        assert servers(project, nodes, resources) == expected


def test_a_new_server_does_not_take_the_node_of_one_that_stays(project):
    nodes = "roles: {pool: {nodes: [m1, m2]}}"
    assert servers(project, nodes, {"z": {}}) == {"z": "m1"}
    refused = servers(project, nodes, {"a": {"name": "m1"}, "z": {}}, status=2)
    assert "the server a cannot have the node m1" in refused


def test_on_a_node_that_changes_hands_the_old_delete_comes_first(project, heat):
    project.write("roles: {app: {nodes: {local: 1}}}", "nodes.yaml")
    heat(f"old: {SERVER}\n" + deployment("d", ALL, "{get_resource: old}"))
    applied(project)
    # The new deployment's server is known only as the run goes.
    late = "{list_join: ['', [{get_resource: new}, {get_attr: [ask, deploy_stdout]}]]}"
    ask = config("quiet", "true") + deployment("ask", "", "{get_resource: new}", "quiet")
    heat(f"new: {SERVER}\n" + ask + deployment("e", f"name: e, {ALL}", late))
    assert applied(project, "--remove", "d") == ["DELETE d app1", "CREATE e app1"]


def test_a_server_inside_an_expansion_keeps_its_node(project, heat):
    project.write("roles: {app: {nodes: {local: 1}}}", "nodes.yaml")
    count = "count: {get_attr: [ask, deploy_stdout]}"
    group = (
        f"g: {{type: OS::Heat::ResourceGroup, properties: {{{count}, resource_def: {SERVER}}}}}\n"
    )
    resources = config("one", "printf 1") + deployment("ask", config="one") + group
    heat(resources)
    project.apply()
    heat(f"a: {SERVER}\n{resources}")
    assert "app1: it is the server g/0" in project.apply(status=2).stderr


def test_a_member_that_comes_back_has_new_random_values(project):
    project.write(SITE.replace(SERVER, "{type: OS::Heat::RandomString}"))

    def values(count):
        project.apply("-P", f"count={count}")
        return project.json("outputs", "--show-secrets")["nodes"]

    first = values(2)
    assert values(1) == {"0": first["0"]}
    second = values(2)
    assert (second["0"], values(2)) == (first["0"], second)
    values(1)
    assert len({first["1"], second["1"], values(2)["1"]}) == 3
