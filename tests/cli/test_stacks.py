"""The entries of `stacks`, and what happens when a live stack's name would change."""

import shutil

import pytest

from tests.support.project import LOCAL

FOUND = "found: {once: true, run: echo found >> RECORD, teardown: echo gone >> RECORD}"
PROD = "stacks: {prod: {}}\n"


class TestEntries:
    @pytest.fixture(autouse=True)
    def entries(self, project):
        project.write(
            """
            name: shop
            stacks:
              prod: {nodes: prod/nodes.yaml, params_file: [common.yaml, prod/values.yaml]}
              old: {name: legacy, state: elsewhere/state.db}
              "pr-*": {}
            params: {size: small, region: none}
            roles: {app: {nodes: {local: 1}}}
            tasks: {a: {run: "true"}}
            outputs: {all: "{{ params.size }} {{ params.region }}"}
            """
        )
        project.write("roles: {app: {nodes: {local: 2}}}", "prod/nodes.yaml")
        project.write("size: medium\nregion: north", "common.yaml")
        project.write("size: large", "prod/values.yaml")

    @pytest.mark.state_file
    def test_each_entry_is_a_stack_of_its_own(self, project):
        project.apply("--name", "prod")
        project.apply("--name", "old")
        project.env["FORMUP_STACK"] = "pr-7"
        project.apply()
        assert project.json("outputs") == {"all": "small none"}
        assert project.json("outputs", "--name", "shop-prod") == {"all": "large north"}
        del project.env["FORMUP_STACK"]
        listed = [(each["name"], each["nodes"]) for each in project.json("stacks")]
        assert listed == [("shop-pr-7", 1), ("shop-prod", 2)]
        assert "legacy" in project.run("stacks", "--name", "old").stdout

    @pytest.mark.parametrize("command", ["apply", "destroy"])
    @pytest.mark.state_file
    def test_one_must_be_picked(self, project, command):
        assert "one of: prod, old, pr-*" in project.run(command, "--yes", status=2).stderr
        assert "did you mean 'prod'" in project.run(command, "-y", "--name=prd", status=2).stderr

    def test_an_entry_wins_over_a_kept_file(self, project):
        project.write("roles: {app: {nodes: {local: 3}}}", "more.yaml")
        project.apply("--name", "prod", "--nodes", "more.yaml")
        assert project.plan("--name", "prod") == {("a", "app3"): "delete"}

    @pytest.mark.parametrize("is_applied", [False, True])
    def test_another_stacks_nodes_are_refused(self, project, is_applied):
        project.apply("--name", "prod")
        if is_applied:
            project.apply("--name", "pr-1")
        refused = project.apply("--name", "pr-1", "--nodes", "prod/nodes.yaml", status=2)
        assert "stack 'shop-prod' has run a on app" in refused.stderr
        assert "Nothing to do" in project.follow(refused, "if that one is meant").stdout

    @pytest.mark.parametrize("nodes", ["roles: {app: {nodes: {local: 3}}}", None])
    def test_destroy_needs_none_of_the_entrys_files(self, project, nodes):
        project.edit("prod: {", "prod: {ssh_config: prod/ssh, ")
        project.write("", "prod/ssh")
        project.apply("--name", "prod")
        shutil.rmtree(project.path / "prod")
        if nodes:
            project.write(nodes, "prod/nodes.yaml")
        assert project.plan("--name", "prod", "--destroy")
        project.run("destroy", "-y", "--name", "prod")
        assert project.json("status", "--name", "prod")["units"] == []


@pytest.mark.parametrize(
    ("before", "old", "edit", "key"),
    [
        ("", "test", ("roles:", f"{PROD}roles:"), "prod"),
        (PROD, "test-prod", ("prod", "live"), "live"),
        (PROD, "test-prod", ("name: test", "name: shop"), "prod"),
    ],
    ids=["stacks are added", "a key is renamed", "the name changes"],
)
def test_a_live_stack_is_not_founded_again_under_an_entry(project, before, old, edit, key):
    project.tasks(FOUND, LOCAL + before)
    project.apply("--name", old) if before else project.apply()
    project.edit(*edit)
    refused = project.apply("--name", key, status=2)
    assert f"write 'name: {old}' in the entry '{key}'" in refused.stderr
    assert len(project.json("status", "--name", old)["units"]) == 1
    assert "no entry of 'stacks' names" in project.apply("--name", old, status=2).stderr
    project.edit(f"{key}: {{}}", f"{key}: {{name: {old}}}")
    assert "Nothing to do" in project.apply("--name", key).stdout
    assert project.record() == ["found"]


def test_a_stack_that_had_the_entrys_key_as_its_name_can_be_destroyed(project):
    project.tasks(FOUND)
    project.apply("--name", "prod")
    project.edit("roles:", f"{PROD}roles:")
    assert "write 'name: prod'" in project.apply("--name", "prod", status=2).stderr
    project.run("destroy", "-y", "--name", "prod")
    project.apply("--name", "prod")
    assert project.record() == ["found", "gone", "found"]


def test_a_stack_that_has_lost_its_entry_can_be_destroyed_or_given_another(project):
    project.tasks(FOUND, LOCAL + PROD)
    project.apply("--name", "prod")
    project.edit("prod: {}", "new: {}, old: {name: test-prod}")
    project.apply("--name", "new")
    project.edit(", old: {name: test-prod}", "")
    project.run("destroy", "-y", "--name", "test-prod")
    assert project.record() == ["found", "found", "gone"]


@pytest.mark.state_file
def test_an_entry_with_a_new_state_does_not_hide_the_live_stack(project):
    project.tasks(FOUND)
    project.apply()
    project.edit("roles:", "stacks: {prod: {state: prod/state.db}}\nroles:")
    assert "write 'name: test'" in project.apply("--name", "prod", status=2).stderr


@pytest.mark.state_file
def test_another_files_stack_is_no_obstacle(project):
    project.tasks(FOUND, LOCAL + PROD)
    project.write((project.path / "formup.yaml").read_text().replace("e: test", "e: b"), "b.yaml")
    project.apply("--name", "prod")
    project.apply("--name", "prod", "-f", "b.yaml")


def test_taking_stacks_out_does_not_found_the_stack_again(project):
    project.tasks(FOUND, LOCAL + PROD)
    project.apply("--name", "prod")
    project.edit(PROD, "")
    project.follow(project.apply("--name", "prod", status=2), "if that one is meant")
    project.apply("--name", "other")
    assert project.record() == ["found", "found"]


@pytest.mark.state_file
def test_a_changed_name_does_not_found_the_stack_again(project):
    project.tasks(FOUND)
    project.apply()
    project.edit("name: test", "name: shop")
    project.follow(project.apply(status=2), "if that one is meant")
    assert project.record() == ["found"]


@pytest.mark.state_file
def test_a_new_project_keeps_its_name_in_a_folder_of_another(project):
    project.run("init", "1.0")
    (project.path / "1.0").rename(project.path / "clone")
    assert project.json("status", "-f", "clone/formup.yaml")["stack"] == "1.0"
