"""A node gets only its own pillar and Hiera data. Stand-ins for the tools copy what they get."""

import contextlib

import pytest

from formup._actions.hiera.own_files import OwnFiles
from formup._actions.salt.own_pillar import OwnPillar

TASK = "it: {salt: {states: [a], pillar: pillar%s}, env: {PATH: 'BIN:/usr/bin:/bin'}}"
SALT_CALL = """#!/bin/sh
while [ "$1" != --out-file ]; do shift; done
echo '{"local": {}}' > "$2"; cp -r "$(dirname "$2")/own" got
"""


def salted(project, files, more=""):
    project.write(SALT_CALL, "bin/salt-call")
    (project.path / "bin/salt-call").chmod(0o755)
    project.write("", "salt/a.sls")
    for name, text in files.items():
        project.write(text, f"pillar/{name}")
    project.tasks((TASK % more).replace("BIN", f"{project.path}/bin"))


def all_text(folder):
    return "\n".join(p.read_text(errors="replace") for p in folder.rglob("*") if p.is_file())


def secrets_on(project, node):
    return {word for word in all_text(project.work(node).parent).split() if word.startswith("of-")}


def test_a_node_gets_only_its_own_pillar(project):
    files = {
        "top.sls": """
            include: [more]
            base:
              app1: [one]
              'G@kernel:Plan9': [nobody]
              'I@a:b': [nobody]
              '*': [all, 'nodes.{{ grains.id }}']
            """,
        "more.sls": "base: {'E@.*2 and G@kernel:Linux': [two*]}",
        "one/init.sls": "include: [.inner]",
        "one/inner.sls": "a: of-1-included",
        "two.sls": "a: of-2-glob",
        "nodes/app1.sls": "b: of-1-named",
        "nodes/app2.sls": "b: of-2-named",
        "nobody.sls": "a: of-nobody",
        "keys.yaml": "app1: of-1-imported\napp2: of-2-imported",
        "all.sls": """
            {% import_yaml 'keys.yaml' as keys %}
            key: {{ keys[grains.id] }}
            ip: {{ grains['ip4_interfaces'].eth0 | first }}
            {% if salt['match.glob']('*1') %}c: of-1-branch {% endif %}
            """,
    }
    salted(project, files)
    project.apply()
    assert secrets_on(project, "app1") == {
        *("of-1-included", "of-1-named", "of-1-imported", "of-1-branch")
    }
    assert secrets_on(project, "app2") == {"of-2-glob", "of-2-named", "of-2-imported"}
    assert project.plan() == {}

    # An edit runs the task where it changes the pillar, and nowhere else.
    project.edit("of-2-imported", "of-2-new", "pillar/keys.yaml")
    project.edit("base:", "base:\n  app2: [nobody]", "pillar/top.sls")
    assert project.plan() == {("it", "app2"): "update"}
    assert "of-" not in project.run("plan").stdout


def test_a_pillars_passwords_are_masked_also_where_they_are_imported(project):
    files = {
        "top.sls": "base: {'*': [all]}",
        "keys.yaml": "passwords: {app1: correct-horse, app2: battery-staple}",
        "all.sls": "{% import_yaml 'keys.yaml' as keys %}word: {{ keys.passwords[grains.id] }}",
    }
    salted(project, files)
    project.edit("; cp -r", '; cat "$(dirname "$2")/own/all.sls"; cp -r', "bin/salt-call")
    project.apply()
    assert project.run("logs").stdout.count("word: ***") == 2
    assert (b"horse" in project.stored(), project.plan()) == (False, {})


UNDECIDED = [
    (
        {"top.sls": "base:\n  'G@rack:a': [a]", "a.sls": ""},
        "top.sls:2",
        "the grain 'rack'",
        "a.sls",
    ),
    ({"a.sls": "x: 1\n{% if grains.rack %}y: 1{% endif %}"}, "a.sls:2", "grain 'rack'", "a.sls"),
    ({"a.sls": "{% if grains.rack is defined %}y: 1{% endif %}"}, "a.sls:1", "'rack'", "a.sls"),
    ({"a.sls": "x: {{ {'a': 1} | traverse('a') }}"}, "a.sls:1", "filter 'traverse'", "a.sls"),
    ({"a.sls": "x: {{ {'a': 1}[salt['cmd.run']('id')] }}"}, "a.sls:1", "cmd.run", "a.sls"),
    ({"a.sls": "include: ['{{ grains.rack }}']"}, "a.sls:1", "the grain 'rack'", "a.sls"),
    ({"a.sls": "#!py\ndef run(): return {}"}, "a.sls:1", "the renderer 'py'", "a.sls"),
    ({"top.sls": "base: {'*': ['{{ grains.rack }}']}"}, "top.sls:1", "the grain 'rack'", "*"),
]


@pytest.mark.parametrize(("files", "place", "cause", "shared"), UNDECIDED)
def test_what_may_be_another_nodes_is_refused_until_it_is_shared(
    project, files, place, cause, shared
):
    files = {"top.sls": "base: {'*': [a]}"} | files
    salted(project, files)
    shown = project.run("check", status=2).stderr
    assert shown.startswith(f"pillar/{place}: error: formup cannot tell whose pillar")
    assert cause in shown
    assert f"`shared: ['{shared}']`" in shown
    salted(project, files, f", shared: ['{shared}']")
    project.run("check")
    if "rack" in cause:
        salted(project, files, ", config: {grains: {rack: a}}")
        project.run("check")


def test_a_pillar_inside_the_tree_is_refused(project):
    salted(project, {"top.sls": ""}, ", tree: [salt, .]")
    assert project.run("check", status=2).stderr.count("this pillar is inside the tree '.'") == 1
    salted(project, {"top.sls": ""})
    (project.path / "salt/data").symlink_to("../pillar")
    assert "this pillar is inside the tree 'salt'" in project.run("check", status=2).stderr


HIERA = """
version: 5
hierarchy:
  - {name: node, path: "nodes/%{facts.formup_node}.yaml"}
  - {name: more, globs: ["more/%{::formup_node}/**/*.{yaml,yml}"]}
  - {name: kernel, path: "%{facts.kernel}/it.yaml"}
  - {name: role, path: "roles/%{facts.role}.yaml"}
  - {name: common, path: common.yaml}
"""


def test_a_node_gets_only_the_hiera_data_that_its_hierarchy_leads_to(project):
    project.write(HIERA, "hiera.yaml")
    for name in (
        "nodes/app1",
        "more/app2/a/b",
        "Linux/it",
        "SunOS/it",
        "common",
        "unused",
        "linked",
    ):
        project.write(f"a: of-{name}", f"data/{name}.yaml")
    for name in ("app1", "app2"):
        project.write(f"a: of-role-{name}", f"data/roles/{name}.yaml")
    (project.path / "data/nodes/app2.yaml").symlink_to("../linked.yaml")
    project.tasks("it: {hiera: hiera.yaml}")
    shown = project.apply(status=2).stderr
    assert "hiera.yaml:6: error: formup cannot tell whose data" in shown
    assert "`inputs: {role: VALUE}`" in shown
    assert "`shared: ['roles/*.yaml']`" in shown

    project.tasks(
        """
        it: {hiera: hiera.yaml, inputs: {role: "{{ node.name }}"}}
        inline:
          hiera: {hierarchy: ["%{formup_node}"], data: {app1: {a: " of-inline "}}}
        """
    )
    project.apply()
    both = {"of-common", "of-Linux/it"}
    assert secrets_on(project, "app1") == both | {"of-nodes/app1", "of-role-app1", "of-inline"}
    assert secrets_on(project, "app2") == both | {"of-more/app2/a/b", "of-role-app2", "of-linked"}
    assert project.drift() == {}
    project.write("a: of-new", "data/nodes/app1.yaml")
    assert project.plan() == {("it", "app1"): "update"}

    project.tasks("it: {hiera: {config: hiera.yaml, shared: ['roles/*.yaml']}}")
    project.apply("--remove", "inline")
    assert secrets_on(project, "app1") == both | {"of-new", "of-role-app1", "of-role-app2"}


def test_passwords_in_hiera_data_stay_out_of_plans_logs_and_the_state(project):
    project.write("db::password: horse-one\nalias_password: '%{alias(\"a\")}'", "data/common.yaml")
    project.write("ntp: one", "data/plain.yaml")
    project.tasks(
        """
        it: {hiera: {source: data, data: {own: {api::token: horse-two}}, shared: [plain.yaml]}}
        show: {run: cat hiera/it.d/source/common.yaml hiera/it.d/data/own.json}
        """
    )
    project.apply()
    project.apply("--force", "show")
    for name in ("data/common.yaml", "data/plain.yaml"):
        project.edit("one", "three", name)
    project.edit("two", "four")
    shown = project.run("plan").stdout + project.run("logs").stdout
    project.apply()
    assert ("horse" in shown, b"horse" in project.stored()) == (False, False)
    assert ("ntp: three" in shown, "%{alias" in shown) == (True, True)


def test_one_nodes_data_in_a_module_is_refused(project):
    project.write(HIERA, "modules/site/hiera.yaml")
    project.write("a: 1", "modules/site/data/Linux/it.yaml")
    project.tasks("it: {puppet: {code: x}}")
    project.run("check")
    project.write("a: 1", "modules/site/data/nodes/app1.yaml")
    assert project.run("check", status=2).stderr.startswith("modules/site/hiera.yaml:3: error")


@pytest.fixture
def as_earlier(monkeypatch):
    """Give a context in which formup ships and fingerprints everything, as it did at first."""

    def whole_pillar(pillar, minion, builder):
        for name, bundle in pillar._bundles.items():
            builder.add_bundle(name, bundle)
        return {"pillar_files": {"top.sls": ""}}

    @contextlib.contextmanager
    def patched():
        with monkeypatch.context() as earlier:
            earlier.setattr(OwnPillar, "arguments", whole_pillar)
            earlier.setattr(OwnFiles, "of", lambda own, _: set(own._files.values()))
            earlier.setattr("formup._clusterfile.unit_builder.Shipment", lambda *_: None)
            yield

    return patched


def test_what_an_earlier_formup_has_left_goes_at_the_next_contact(project, as_earlier):
    salted(project, {"top.sls": "base: {app1: [a]}", "a.sls": "a: of-1-pillar"})
    project.write("password: of-1-hiera", "data/app1.yaml")
    project.write("password: of-2-hiera", "data/app2.yaml")
    project.edit("  it:", "  data: {hiera: {source: data, hierarchy: ['%{formup_node}']}}\n  it:")
    with as_earlier():
        project.apply()
    everything = {"of-1-pillar", "of-1-hiera", "of-2-hiera"}
    assert project.changed() == {}
    assert secrets_on(project, "app2") == everything
    project.edit("  it:", "  other: {run: 'true'}\n  it:")
    assert list(project.changed()) == ["other"]
    assert secrets_on(project, "app2") == {"of-2-hiera"}
    assert project.drift() == {}


def test_a_rollback_gives_no_node_anothers_pillar_once_that_has_ended(project, as_earlier):
    files = {"top.sls": "base: {'G@rack:a': [a]}", "a.sls": "a: of-rack-a"}
    salted(project, files)
    with as_earlier():
        project.apply()
    assert "as they did at the time" in project.run("rollback", "--yes").stderr

    salted(project, files, ", config: {grains: {rack: b}}")
    project.apply()
    refused = project.run("rollback", "--yes", "--to", "1", status=2).stderr
    assert ("cannot tell whose pillar" in refused, "mend it, and apply" in refused) == (True, True)
    assert secrets_on(project, "app1") == set()
