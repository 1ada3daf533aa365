"""A node gets only its own pillar and Hiera data. Stand-ins for the tools copy what they get."""

import pytest

from formup._actions.hiera.own_files import OwnFiles
from formup._clusterfile.unit_builder import UnitBuilder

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
    assert "this pillar is inside the tree '.'" in project.run("check", status=2).stderr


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


def test_one_nodes_data_in_a_module_is_refused(project):
    project.write(HIERA, "modules/site/hiera.yaml")
    project.write("a: 1", "modules/site/data/Linux/it.yaml")
    project.tasks("it: {puppet: {code: x}}")
    project.run("check")
    project.write("a: 1", "modules/site/data/nodes/app1.yaml")
    assert project.run("check", status=2).stderr.startswith("modules/site/hiera.yaml:3: error")


def test_what_an_earlier_formup_has_left_goes_at_the_next_contact(project, monkeypatch):
    salted(project, {"top.sls": "base: {app1: [a]}", "a.sls": "a: of-1-pillar"})
    project.write("a: of-1-hiera", "data/app1.yaml")
    project.write("a: of-2-hiera", "data/app2.yaml")
    project.edit("  it:", "  data: {hiera: {source: data, hierarchy: ['%{formup_node}']}}\n  it:")
    add_listing = UnitBuilder.add_listing

    def ship_whole(builder, name, bundle):
        add_listing(builder, name, bundle)
        builder._bundles.append(bundle)

    with monkeypatch.context() as earlier:
        earlier.setattr(UnitBuilder, "add_listing", ship_whole)
        earlier.setattr(OwnFiles, "withheld", lambda *_: [])
        earlier.setattr("formup._clusterfile.unit_builder.Shipment", lambda *_: None)
        project.apply()
    everything = {"of-1-pillar", "of-1-hiera", "of-2-hiera"}
    assert project.changed() == {}
    assert secrets_on(project, "app2") == everything
    project.edit("  it:", "  other: {run: 'true'}\n  it:")
    assert list(project.changed()) == ["other"]
    assert secrets_on(project, "app2") == {"of-2-hiera"}
    assert project.drift() == {}
