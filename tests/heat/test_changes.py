"""Updates that fail halfway, and those that must not disturb what is there."""

import json

import pytest

from tests.support.heat import ALL, MARK, V, applied, config, deployment

HEAD = "heat_template_version: wallaby\n"
FRAGILE = config(
    "c", f"{MARK}; test ! -e fail-$deploy_action", "inputs: [{name: v, replace_on_change: true}]"
)


@pytest.fixture
def failing(project):
    """Call it with an action that is to fail on app1 from now on, or with none."""

    def let(action=None):
        for path in project.work("app1", "project").glob("fail-*"):
            path.unlink()
        (project.work("app1", "project") / f"fail-{action}").touch()

    return let


def test_what_is_replaced_goes_first_and_is_owed_until_it_has(project, heat, failing):
    heat(
        FRAGILE
        + deployment("d", f"{V}, {ALL}", config="c")
        + deployment("e", V, "app2", beside="depends_on: d,")
    )
    applied(project, "-P", "v=a")
    failing("DELETE")
    for _ in range(2):
        assert applied(project, "-P", "v=b", status=1) == ["DELETE d app1a"]
    failing()
    assert applied(project) == ["DELETE d app1a", "CREATE d app1b", "UPDATE e app2b"]
    failing("CREATE")
    assert applied(project, "-P", "v=c", status=1) == ["DELETE d app1b", "CREATE d app1c"]
    project.run("destroy", "--yes")
    assert project.record() == ["DELETE d app1c"]


def test_the_retry_after_a_failed_update_keeps_its_work(project, heat, failing):
    heat(
        config("c", f"{MARK}; test ! -e fail-$deploy_action")
        + deployment("d", f"{V}, {ALL}", config="c")
    )
    applied(project, "-P", "v=a")
    failing("UPDATE")
    assert applied(project, "-P", "v=b", status=1) == ["UPDATE d app1b"]
    deletion, creation = project.json("plan")["units"]
    assert (deletion["action"], creation["action"]) == ("delete", "create")
    assert "test ! -e fail-" in deletion["teardown"]
    assert applied(project) == ["DELETE d app1b", "CREATE d app1b"]


def test_a_delete_that_can_never_succeed_is_given_up_with_the_action(project, heat, failing):
    heat(FRAGILE + deployment("d", f"{V}, {ALL}", config="c"))
    applied(project, "-P", "v=a")
    failing("DELETE")
    assert (
        "applying d once without the action delete" in project.apply("-P", "v=b", status=1).stderr
    )
    project.take_record()
    project.edit(", DELETE]", "]")
    assert applied(project) == ["CREATE d app1b"]
    assert project.plan() == {}


def test_a_mended_script_gets_past_the_failed_delete_of_a_failed_create(project, heat):
    heat(config("c", f"{MARK}; false") + deployment("d", ALL, config="c"))
    applied(project, status=1)
    project.edit("; false", "; true")
    assert applied(project, status=1) == ["DELETE d app1"]
    assert applied(project) == ["DELETE d app1", "CREATE d app1"]


def test_a_delete_comes_before_another_deployments_replacement(project, heat):
    heat(FRAGILE + deployment("d", f"{V}, {ALL}", config="c") + deployment("e", ALL))
    applied(project, "-P", "v=a")
    heat(FRAGILE + deployment("d", f"{V}, {ALL}", config="c"))
    ran = applied(project, "-P", "v=b", "--remove", "e")
    assert ran == ["DELETE e app1", "DELETE d app1a", "CREATE d app1b"]


def test_a_delete_follows_the_updates_on_its_node(project, heat):
    heat(deployment("d", f"{V}, {ALL}") + deployment("e", V))
    applied(project, "-P", "v=a")
    heat(deployment("e", V))
    assert applied(project, "-P", "v=b", "--remove", "d") == ["UPDATE e app1b", "DELETE d app1a"]


def test_going_back_from_a_failed_replacement_ends_with_the_old_one(project, heat, failing):
    heat(FRAGILE + deployment("d", f"{V}, {ALL}", config="c"))
    applied(project, "-P", "v=a")
    failing("CREATE")
    applied(project, "-P", "v=b", status=1)
    failing()
    project.run("rollback", "--yes")
    assert project.record() == ["DELETE d app1b", "CREATE d app1a"]


def test_inside_an_expansion_a_deployment_reads_this_runs_outputs(project, heat):
    inner = (
        config("say", "printf $v")
        + config("mark", MARK)
        + deployment("a", V, config="say")
        + deployment("b", "", "{get_attr: [a, deploy_stdout]}")
        + deployment("c", "input_values: {v: {get_attr: [a, deploy_stdout]}}", "app3")
    )
    inner = inner.replace("\n", "\n  ")
    project.write(f"{HEAD}parameters: {{v: {{type: string}}}}\nresources:\n  {inner}", "in.yaml")
    heat(
        config("one", "printf 1")
        + deployment("count", config="one")
        + "g: {type: OS::Heat::ResourceGroup, properties: {count: {get_attr: [count,"
        " deploy_stdout]}, resource_def: {type: in.yaml, properties: {v: {get_param: v}}}}}"
    )
    assert sorted(applied(project, "-P", "v=app1")) == ["CREATE b app1", "CREATE c app3app1"]
    assert sorted(applied(project, "-P", "v=app2")) == ["CREATE b app2", "UPDATE c app3app2"]
    assert applied(project, "-P", "v=app2") == []


def test_a_retained_stack_keeps_all_that_is_in_it(project, heat):
    inner = (config("mark", MARK) + deployment("d", ALL)).replace("\n", "\n  ")
    project.write(f"{HEAD}resources:\n  {inner}", "in.yaml")
    heat(
        """
        kept: {type: in.yaml, deletion_policy: Retain}
        group:
          type: OS::Heat::ResourceGroup
          deletion_policy: Retain
          properties: {resource_def: {type: in.yaml}}
        other: {type: in.yaml}
        """
    )
    assert len(applied(project)) == 3
    project.run("destroy", "--yes")
    assert project.record() == ["DELETE d app1"]


def test_a_rollback_keeps_the_member_whose_removal_never_began(project, heat, failing):
    inner = (config("mark", MARK) + deployment("d", ALL, "app2")).replace("\n", "\n  ")
    project.write(f"{HEAD}resources:\n  {inner}", "in.yaml")
    heat(
        config("c", "test ! -e fail-$deploy_action")
        + deployment("first", V, config="c")
        + "g: {type: OS::Heat::ResourceGroup, depends_on: first, properties: {count: 2,"
        " removal_policies: [], resource_def: {type: in.yaml}}}"
    )
    applied(project)
    failing("UPDATE")
    project.edit("2, removal_policies: []", "1, removal_policies: [{resource_list: ['0']}]")
    applied(project, "-P", "v=new", status=1)
    failing()
    project.run("rollback", "--yes")
    assert project.record() == []
    assert project.plan()[("g/0/d", "app2")] == "delete"


def test_force_runs_a_deployment_that_is_only_for_creation(project, heat):
    heat(deployment("d", f"{V}, actions: [CREATE]"))
    applied(project)
    assert applied(project, "-P", "v=b") == []
    assert applied(project, "-P", "v=b", "--force", "d") == ["CREATE d app1b"]


def test_a_config_that_changes_its_group_leaves_nothing_behind(project, heat):
    heat(
        "c: {type: OS::Heat::StructuredConfig,"
        " properties: {group: {get_param: v}, config: {a: 1}}}\n" + deployment("d", config="c")
    )
    metadata = project.work("app1", "project") / "metadata.json"
    project.apply("-P", "v=os-apply-config")
    assert json.loads(metadata.read_text()) == {"a": 1}
    project.apply("-P", "v=json-file")
    assert json.loads(metadata.read_text()) == {}


def test_a_secret_that_happens_to_equal_an_input_is_no_change(project, heat):
    heat(deployment("d", "input_values: {v: postgres}"))
    project.edit("default: ''", "hidden: true")
    for first, *later in (("postgres", "other", "third"), ("other", "postgres", "third")):
        assert len(applied(project, "-P", f"v={first}")) == 1
        assert [applied(project, "-P", f"v={each}") for each in later] == [[], []]
        project.run("destroy", "--yes")


def test_a_script_with_a_byte_order_mark_runs(project, heat):
    project.write(f"\N{BYTE ORDER MARK}#!/bin/sh\n{MARK}\n", "run.sh")
    heat(
        "c: {type: OS::Heat::SoftwareConfig,"
        " properties: {group: script, config: {get_file: run.sh}}}"
        "\n" + deployment("d", config="c")
    )
    assert applied(project) == ["CREATE d app1"]


def test_hidden_values_show_in_no_form(project, heat):
    secrets = {"pin": 90817263, "both": "Lo\"qq'er", "short": 'Zy"x'}
    project.write(json.dumps({"parameter_defaults": {"v": secrets, "later": "unread"}}), "e.yaml")
    heat(
        config("c", 'echo "$v $pin"')
        + deployment(
            "d", "input_values: {v: {get_param: v}, pin: {get_param: [v, pin]}}", config="c"
        )
        + "s: {type: OS::Heat::StructuredConfig,"
        " properties: {config: {a: {get_param: [v, short]}}}}\n" + deployment("e", config="s")
    )
    project.edit("type: string, default: ''", "type: json, hidden: true")
    project.apply("-e", "e.yaml")
    project.edit("config: {a:", "config: {b:")
    shown = project.run("plan", "-v", "-e", "e.yaml").stdout + project.run("logs").stdout
    query = "{yaql: {expression: int($.data.both.toUpper()), data: {get_param: v}}}"
    project.edit("resources:", f"outputs: {{o: {{value: {query}}}}}\nresources:")
    shown += project.run("check", "-e", "e.yaml", status=2).stderr
    assert shown.count("***") > 2
    assert [word for word in ("90817263", "qq", "QQ", "Zy") if word in shown] == []
    assert b"unread" not in project.stored()


def test_a_stored_deletion_writes_files(project, heat):
    heat(
        "c: {type: OS::Heat::StructuredConfig,"
        " properties: {group: json-file, config: {last.json: {get_input: deploy_action}}}}\n"
        + deployment("d", ALL, config="c").replace("Software", "Structured")
    )
    project.apply()
    project.run("destroy", "--yes")
    assert (project.work("app1", "project") / "last.json").read_text() == '"DELETE"'
