"""Gates, founders and dead nodes, on real sshd."""

import pytest

from tests.support.project import until

FOUNDED = """
found:
  once: true
  outputs: [id]
  run: echo found $FORMUP_NODE >> RECORD; echo $FORMUP_NODE > $FORMUP_OUTPUTS/id
join:
  only: others
  inputs: {id: "{{ tasks.found.primary.id }}"}
  run: echo join $FORMUP_NODE $id via $FORMUP_PRIMARY >> RECORD
member:
  run: "true"
  teardown: {run: echo leave $FORMUP_NODE on $(hostname) >> RECORD, at: primary}
local:
  run: "true"
  teardown: echo stop $FORMUP_NODE >> RECORD
"""


@pytest.mark.parametrize(
    "failure",
    [
        "run: echo x >> RECORD; exit 3",
        "run: echo x >> RECORD; sleep 600, timeout: 0.3",
        "run: echo x >> RECORD, outputs: [silent]",
        "run: echo x >> RECORD, check: {run: 'false', timeout: 0.3}",
    ],
    ids=["exit code", "timeout", "empty reply", "health"],
)
def test_any_failure_stops_a_rollout(project, hosts, failure):
    project.tasks(f"t: {{rollout: {{window: 1}}, {failure}}}", hosts(3).head)
    project.apply(status=1)
    assert project.record() == ["x"]


def test_a_node_that_goes_away_stops_a_rollout(project, hosts):
    fleet = hosts(3)
    project.tasks("t: {rollout: {window: 1}, run: echo $FORMUP_NODE >> RECORD; GATE}", fleet.head)
    controller = project.start("apply", "--yes", "--reconnect-timeout", "0.5")
    until(project.record)
    fleet.stop("node2")
    project.open_gate()
    assert (controller.wait(), project.record()) == (1, ["node1"])


@pytest.fixture
def founded(project, hosts):
    fleet = hosts(3)
    project.tasks(FOUNDED, fleet.head)
    project.apply()
    assert sorted(project.take_record())[0] == "found node1"
    return fleet


def test_a_wiped_founder_leaves_and_joins_and_nothing_is_founded_again(project, founded):
    project.edit('"node[1:3]"', "node3, node1, node2")
    assert project.plan() == {}
    founded.rebuild("node1")
    project.apply("--refresh")
    assert project.record() == ["leave node1 on node2", "join node1 node1 via node2"]
    assert project.plan() == {}


def test_a_dead_node_is_given_up_and_leaves_through_a_survivor(project, founded):
    founded.stop("node1")
    project.edit("node[1:3]", "node[2:3]")
    assert "formup forget --yes node1" in project.apply(status=1).stderr
    project.run("forget", "node1")
    project.apply()
    assert (project.take_record(), project.plan()) == (["leave node1 on node2"], {})
    project.run("destroy", "--yes")
    assert project.status() == {}


def test_a_removed_role_is_torn_down_from_the_state(project, founded):
    project.write("name: test\nroles: {app: {nodes: [node1]}}\n")
    project.follow(project.apply(status=2), "if that is meant")
    assert sorted(project.record()) == [
        *(f"leave node{n} on node1" for n in (1, 2, 3)),
        *(f"stop node{n}" for n in (1, 2, 3)),
    ]


def test_another_route_is_contacted_to_see_whether_it_is_another_machine(project, hosts):
    hosts(2)
    project.tasks("a: {run: hostname >> RECORD}", "nodes: {db: {ssh: {host: node1}}}")
    project.apply()
    project.edit("node1", "node2")
    assert "reached in another way" in project.run("plan").stderr
    project.apply("--remove-node", "db")
    assert project.record() == ["node1", "node2"]
