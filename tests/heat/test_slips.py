"""Forgotten options, removed deployments and a lost state, for a template given with -f."""

import pytest

from tests.support.heat import ALL, V, applied, deployment


def test_parameters_and_the_list_of_environments_are_kept(project, heat):
    heat(deployment("d", V))
    project.write("parameter_defaults: {v: first}", "first.yaml")
    project.write("parameter_defaults: {v: second}", "second.yaml")
    project.apply("-e", "first.yaml", "-e", "second.yaml")
    project.edit("v: second", "v: edited", "second.yaml")
    assert applied(project) == ["CREATE d app1second", "UPDATE d app1edited"]

    refused = project.apply("-e", "first.yaml", status=2)
    assert "these environments lack second.yaml" in refused.stderr
    project.follow(refused, "to go on without it")
    project.apply("-P", "v=given")
    assert applied(project) == ["UPDATE d app1first", "UPDATE d app1given"]
    assert applied(project, "--reset", "v") == ["UPDATE d app1first"]


def test_a_deployment_that_leaves_is_deleted_only_with_consent(project, heat):
    heat(deployment("d", ALL))
    applied(project)
    heat(deployment("e", f"{V}, {ALL}"))
    refused = project.apply(status=2)
    assert project.record() == []
    project.follow(refused, "if that is meant")
    assert project.record() == ["DELETE d app1", "CREATE e app1"]


@pytest.mark.state_file
def test_a_template_without_its_state_is_refused_and_adopted(project, heat):
    heat(deployment("d", ALL))
    applied(project)
    project.lose_state()
    assert "another state" in project.apply(status=2).stderr
    project.run("adopt", "--yes", "--assume", "d")
    assert applied(project) == []
    project.run("destroy", "--yes")
    assert project.record() == ["DELETE d app1"]


@pytest.mark.state_file
def test_a_random_string_is_adopted_with_the_value_that_the_nodes_have(project, heat):
    heat(
        "pw: {type: OS::Heat::RandomString}\n"
        "more: {type: OS::Heat::ResourceGroup,"
        " properties: {count: 1, resource_def: {type: OS::Heat::RandomString}}}\n"
        + deployment("d", "input_values: {v: {get_attr: [pw, value]}}")
    )
    [created] = applied(project)
    password = created.removeprefix("CREATE d app1")
    project.lose_state()
    adopt = ("adopt", "--yes", "--assume", "d")
    assert "no value for pw.value, more/0.value" in project.run(*adopt, status=2).stderr
    assert "did you mean 'pw.value'" in project.run(*adopt, "-P", "pv.value=x", status=2).stderr
    refused = project.run(*adopt, "-P", f"pw.value={password}", status=2)
    assert password not in refused.stderr
    project.env["GIVEN_PW_VALUE"] = password
    project.follow(refused, "to make one up")
    assert applied(project) == []
    assert applied(project, "--force", "d")[0].endswith(password)
    assert password.encode() not in project.stored()

    project.edit("RandomString}\n", "RandomString, properties: {salt: new}}\n")
    assert not applied(project)[0].endswith(password)
    project.write("parameters: {pw.value: from-a-file}", "values.yaml")
    assert applied(project, "-e", "values.yaml") == ["UPDATE d app1from-a-file"]
    assert b"from-a-file" not in project.stored()


def test_the_members_of_a_renamed_group_move_and_a_member_under_a_new_name_does_not(project, heat):
    heat(
        "g: {type: OS::Heat::SoftwareDeploymentGroup, properties:"
        f" {{config: {{get_resource: mark}}, servers: {{one: app1}}, {ALL}}}}}\n"
    )
    applied(project)
    project.edit("g: {type", "h: {type")
    assert applied(project) == []
    project.edit("one: app1", "two: app1")
    assert set(project.plan().values()) == {"create", "delete"}
