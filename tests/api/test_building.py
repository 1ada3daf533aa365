"""Clusters and templates that are built in code."""

import datetime
import inspect
import json
from pathlib import Path

import pytest
import yaml

import formup


def here():
    return inspect.currentframe().f_back.f_lineno


@pytest.fixture
def cluster():
    built = formup.Cluster("test", folder=".")
    built.role("app", nodes={"local": 2})
    return built


def test_mistakes_are_found_together_at_the_lines_of_their_calls(cluster):
    first = here() + 1
    cluster.task("a", role="ap", run="true")
    group = cluster.task("g")
    group.task("b", run="true", retires=2)
    cluster.output("o", "{{ params.none }}")
    with pytest.raises(formup.InputError) as refused:
        formup.Stack(cluster).plan()
    found = refused.value.diagnostics
    assert {Path(each.file).name for each in found} == {"test_building.py"}
    assert [each.line - first for each in found] == [0, 2, 3]
    assert "did you mean 'retries'?" in str(refused.value)


def test_a_program_includes_files_and_has_vars_and_loops(cluster):
    Path("part.yaml").write_text("params: {names: [a, b]}")
    cluster.include(Path("part.yaml"))
    cluster.var("names", "{{ params.names + ['c'] }}")
    cluster.task("t", for_each="{{ vars.names }}", run="true")
    assert formup.Stack(cluster).tasks() == ["t/a", "t/b", "t/c"]


def test_what_no_file_could_hold_is_refused_at_once(cluster):
    cluster.task("a", run="true")
    with pytest.raises(formup.InputError, match=f"given before, at .*:{here() - 1}"):
        cluster.task("a", run="false")
    with pytest.raises(formup.InputError, match="cannot take this set") as refused:
        cluster.task("b", needs={"a"})
    assert refused.value.diagnostics[0].line == here() - 1
    assert formup.Stack(cluster).check().tasks == 1


def test_pythons_values_mean_what_they_say_and_the_export_is_the_same_stack(project, cluster):
    text = 'no\n"heat_template_version": \t\N{ROCKET}\x85\u2028\\'
    project.write("cat f > g", "copy.sh")
    cluster.task("write", files={"f": {"content": text, "mode": 0o640}})
    cluster.task("copy", script=Path("copy.sh"), timeout=datetime.timedelta(minutes=1))
    cluster.output("all", {"text": "1.10", "numbers": [1, 2.5], "no": None})
    outputs = formup.Stack(cluster).apply().outputs
    assert outputs == {"all": {"text": "1.10", "numbers": [1, 2.5], "no": None}}
    assert (project.work("app2") / "g").read_text() == text
    assert (project.work("app2") / "f").stat().st_mode & 0o777 == 0o640

    (project.path / "formup.yaml").write_text(cluster.export())
    assert project.plan() == {}
    project.apply()
    assert project.json("outputs") == outputs


def test_the_command_line_rolls_a_built_cluster_back_without_its_program(project):
    def built(script):
        cluster = formup.Cluster("test", folder=".")
        cluster.role("app", nodes={"local": 1})
        cluster.task("t", run=f"echo {script} >> {project.record_file}; {script}")
        return formup.Stack(cluster)

    built("true").apply()
    with pytest.raises(formup.RunError):
        built("false").apply()
    project.run("rollback", "--yes", "--name", "test")
    assert project.record() == ["true", "false", "true"]


@pytest.fixture
def template():
    return formup.Template("test", folder=".")


@pytest.fixture
def stack(template):
    nodes = formup.Cluster()
    nodes.role("app", nodes={"local": 2})
    return formup.Stack(template, nodes=nodes)


def test_configs_get_muranos_names(template):
    web = template.instance("web", image="debian", flavor="small")
    web.add_software_config("a", "text", {"x": 1}, "script", "NO_SIGNAL")
    web.add_structured_config("b", {"k": "v"})
    exported = yaml.safe_load(template.export())
    resources = exported["resources"]
    assert {name: each["type"] for name, each in resources.items()} == {
        "web": "OS::Nova::Server",
        "web-a": "OS::Heat::SoftwareConfig",
        "web-a-deployment": "OS::Heat::SoftwareDeployment",
        "web-b": "OS::Heat::StructuredConfig",
        "web-b-deployment": "OS::Heat::StructuredDeployment",
    }
    assert resources["web-b"]["properties"] == {
        "group": "Heat::Ungrouped",
        "config": {"k": "v", "completion-signal": {"get_input": "deploy_signal_id"}},
    }
    assert resources["web-a-deployment"]["properties"]["signal_transport"] == "NO_SIGNAL"
    assert list(exported["outputs"])[:3] == [
        f"web-a-deployment-{word}" for word in ("stdout", "stderr", "status")
    ]
    assert [(node.name, node.transport) for node in formup.Stack(template).nodes()] == [
        ("web", "ssh")
    ]


def test_configs_run_in_order_and_one_that_is_removed_goes(project, template, stack):
    one, two = template.instance("app1"), template.instance("app2")
    record = f"echo $deploy_resource_name >> {project.record_file}"
    first = two.add_software_config("z", f"sleep 0.2; {record}; echo no >&2", group="script")
    one.add_software_config("a", record, group="script", after=first)
    data = {"get_file": "/etc/passwd"}
    one.add_structured_config("m", {"data": data, "said": [first.stderr]})
    outputs = stack.apply().outputs
    assert project.record() == ["app2-z-deployment", "app1-a-deployment"]
    assert outputs["app2-z-deployment-status"] == 0
    metadata = project.work("app1") / "metadata.json"
    assert json.loads(metadata.read_text()).items() >= {"data": data, "said": ["no\n"]}.items()

    with pytest.raises(formup.InputError, match="app1-a comes after app2-z"):
        two.remove_config("z")
    one.remove_config("m")
    assert outputs.keys() - stack.apply().outputs.keys() == {
        f"app1-m-deployment-{word}" for word in ("stdout", "stderr", "status")
    }
    assert json.loads(metadata.read_text()) == {}


def test_names_that_would_blend_are_refused_and_leave_nothing_behind(template):
    a, ab = template.instance("a"), template.instance("a-b")
    ab.add_software_config("c", "")
    a.add_software_config("d-deployment", "")
    before = template.export()
    for instance, name in ((ab, "c"), (a, "b-c"), (a, "d")):
        with pytest.raises(formup.InputError, match="has been given before"):
            instance.add_software_config(name, "other")
    assert template.export() == before


def test_a_mistake_in_a_template_has_the_line_of_its_call(template, stack):
    template.instance("app1").add_software_config("a", "", signal_transport="NO_TRANSPORT")
    with pytest.raises(formup.InputError, match="NO_TRANSPORT") as refused:
        stack.check()
    assert refused.value.diagnostics[0].line == here() - 3


@pytest.mark.parametrize("mode", [400, 440, 600, 640, 644, 700, 750, 755, 777, 1777, 2775])
def test_a_mode_that_lacks_its_0o_is_refused(cluster, mode):
    with pytest.raises(formup.InputError, match=f"write 0o{mode}"):
        cluster.task("t", files={"f": {"content": "", "mode": mode}})
    cluster.task("t", files={"f": {"content": "", "mode": int(str(mode), 8)}})
    assert f"'{mode:04}'" in cluster.export()


def test_a_reference_is_neither_text_nor_a_config():
    node = formup.Template("t").instance("a")
    first = node.add_software_config("first", "true")
    with pytest.raises(formup.InputError, match="has no text"):
        node.add_software_config("second", f"echo {first.stdout}")
    with pytest.raises(formup.InputError, match="not a config"):
        node.add_software_config("second", "true", after=first.stdout)
