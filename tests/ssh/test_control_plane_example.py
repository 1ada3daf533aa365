import itertools
import re

import pytest

from tests.support.project import ROOT

EXAMPLE = ROOT / "examples/control-plane"
NODES = """
roles:
  database: {nodes: ["node[1:3]"], services: [%s]}
  control: {nodes: ["node[4:6]"], services: [keystone, glance, nova%s]}
nodes:
  node5: {data: {keystone: {role: primary}}}
"""


@pytest.fixture
def apply(project, hosts):
    hosts(6)

    def apply(database, more="", *args):
        """Return the record as phases: each script, with the numbers of its nodes in order."""
        project.write(NODES % (database, more), "nodes.yaml")
        options = ["-f", EXAMPLE / "formup.yaml", "--state", "state.db", "--nodes", "nodes.yaml"]
        project.apply(*options, "-P", f"record={project.record_file}", *args)
        lines = [line.split(" node") for line in project.take_record()]
        phases = itertools.groupby(lines, lambda line: line[0])
        return " ".join(f"{name}:{''.join(n for _, n in group)}" for name, group in phases)

    return apply


def test_the_order_follows_from_the_services(apply):
    assert re.fullmatch(
        "galera.bootstrap:1 galera.join:23 keystone.server:5(46|64) keystone.client:55"
        " glance.server:4(56|65) nova.server:4(56|65) verify.glance:[456]{3}",
        apply("galera"),
    )
    added = apply("galera", ", designate")
    assert re.fullmatch("designate.server:4(56|65) verify.designate:[456]{3}", added)


def test_the_other_database_and_a_narrow_scope(apply):
    assert re.fullmatch("mysql.server:[123]{3}", apply("mysql", "", "-P", "scope=N@database"))
    assert apply("mysql", "", "-P", "scope=node6") == (
        "keystone.server:6 glance.server:6 nova.server:6 verify.glance:6"
    )


def test_it_names_no_node():
    text = "".join(path.read_text() for path in EXAMPLE.rglob("*.yaml"))
    assert not re.search(r"[a-z*]\d", text)
