"""A stack does not come to another's hosts by a slip in its name or its nodes."""

import pytest

import formup

FOUND = "found: {once: true, run: echo found >> RECORD}"


def test_a_copy_of_another_stacks_nodes_is_refused_until_the_entry_names_it(project, hosts):
    hosts(1)
    project.tasks(FOUND, "name: test\nstacks: {prod: {nodes: prod.yaml}, qa: {nodes: qa.yaml}}")
    for name in ("prod.yaml", "copy.yaml"):
        project.write("roles: {app: {nodes: [node1]}}", name)
    project.apply("--name", "prod")
    refused = project.apply("--name", "qa", "--nodes", "copy.yaml", status=2)
    assert "stack 'test-prod' has run found on node1" in refused.stderr
    project.edit("qa.yaml", "copy.yaml")
    assert project.plan("--name", "qa") == {("found", "node1"): "create"}


@pytest.mark.state_file
def test_a_cluster_in_code_is_not_founded_again_under_another_name(project, hosts):
    ssh_config = hosts(1).ssh_config

    def stack(stated, **options):
        cluster = formup.Cluster(stated, folder=project.path)
        cluster.role("app", nodes=["node1"])
        cluster.task("found", once=True, run="true")
        return formup.Stack(cluster, ssh_config=ssh_config, **options)

    stack("shop").apply()
    with pytest.raises(formup.InputError, match="stack 'shop' has run found on node1"):
        stack("store").apply()
    assert stack("store", name="store").plan().units
