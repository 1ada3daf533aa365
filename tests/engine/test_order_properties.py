"""The scheduler's promises, on seeded random clusters."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.support.simulation import World

SEEDS = range(40)


class Cluster:
    """A random file, and an account of its waits that is worked out apart from the compiler."""

    def __init__(self, seed, folder):
        self.random = rng = random.Random(seed)
        names = [f"n{i}" for i in range(1, rng.randint(2, 7))]
        self.roles = {r: sorted(rng.sample(names, rng.randint(1, len(names)))) for r in "abc"}
        self.tasks, self.waits, latest, step = {}, {}, {}, 0
        for index in range(rng.randint(2, 9)):
            name, role = f"t{index}", rng.choice("abc")
            step += rng.random() < 0.25
            task = {"role": role, "step": step, "run": name, "outputs": ["x"], "teardown": name}
            waits = {unit for unit in self.waits if self.tasks[unit[0]]["step"] < step}
            if self.tasks and rng.random() < 0.3:
                task["needs"] = other = rng.choice(list(self.tasks))
                waits |= {unit for unit in self.waits if unit[0] == other}
            if self.tasks and rng.random() < 0.3:
                other = rng.choice(list(self.tasks))
                task["inputs"] = {"x": f"{{{{ tasks.{other}.primary.x }}}}"}
                waits.add((other, self.roles[self.tasks[other]["role"]][0]))
            self.tasks[name] = task
            for node in self.roles[role]:
                self.waits[name, node] = waits | ({latest[node]} if node in latest else set())
                latest[node] = (name, node)
        self.world = World(folder)
        durations = {unit: rng.randint(1, 9) for unit in self.waits}
        self.world.duration = lambda *unit: durations[unit]
        roles = {role: {"nodes": nodes} for role, nodes in self.roles.items()}
        self.world.write({"roles": roles, "tasks": self.tasks})

    def upstream(self, unit):
        return {found for other in self.waits[unit] for found in {other} | self.upstream(other)}


@pytest.fixture(params=SEEDS)
def cluster(request, tmp_path):
    return Cluster(request.param, tmp_path)


def by_unit(spans):
    assert max(Counter((span.task, span.node) for span in spans).values(), default=1) == 1
    return {(span.task, span.node): span for span in spans}


def test_a_unit_starts_exactly_when_its_last_wait_ends(cluster):
    assert cluster.world.apply().status == "done"
    spans = by_unit(cluster.world.take())
    assert spans.keys() == cluster.waits.keys()
    for unit, waits in cluster.waits.items():
        assert spans[unit].start == pytest.approx(max((spans[w].end for w in waits), default=0))


def test_a_second_apply_runs_nothing_and_contacts_nobody(cluster):
    cluster.world.apply()
    cluster.world.take()
    cluster.world.contacted.clear()
    assert cluster.world.apply().unchanged == len(cluster.waits)
    assert (cluster.world.take(), cluster.world.contacted) == ([], set())


def test_after_a_failure_nothing_starts_and_the_next_apply_does_just_the_rest(cluster):
    world, bad = cluster.world, cluster.random.choice(list(cluster.waits))
    world.fails = lambda *unit: unit == bad
    assert world.apply().status == "failed"
    first = by_unit(world.take())
    assert all(span.start <= first[bad].end for span in first.values())
    assert world.now >= max(span.end for span in first.values()) - 1e-6
    world.fails = lambda *unit: False
    assert world.apply().status == "done"
    assert by_unit(world.take()).keys() == cluster.waits.keys() - first.keys() | {bad}


def test_keep_going_runs_all_that_does_not_depend_on_the_failure(cluster):
    world, bad = cluster.world, cluster.random.choice(list(cluster.waits))
    world.fails = lambda *unit: unit == bad
    summary = world.apply(keep_going=True)
    free = {unit for unit in cluster.waits if bad not in cluster.upstream(unit)}
    assert by_unit(world.take()).keys() == free
    assert (summary.failed, summary.not_started) == (1, len(cluster.waits) - len(free))


def test_killing_the_controller_repeats_nothing_and_keeps_the_order(cluster):
    world = cluster.world
    while world.apply(kill_after=cluster.random.uniform(0, 6)) is None:
        world.now += cluster.random.choice([0, 0.5, 20])
    spans = by_unit(world.take())
    assert spans.keys() == cluster.waits.keys()
    for unit, waits in cluster.waits.items():
        assert all(spans[unit].start >= spans[other].end - 1e-6 for other in waits)


def test_destroy_reverses_every_wait(cluster):
    cluster.world.apply()
    cluster.world.take()
    assert cluster.world.apply(destroy=True).status == "done"
    spans = by_unit(cluster.world.take())
    assert spans.keys() == cluster.waits.keys()
    for unit, waits in cluster.waits.items():
        assert all(spans[other].start >= spans[unit].end - 1e-6 for other in waits)


def test_apply_runs_nothing_that_the_plan_did_not_list(cluster):
    world = cluster.world
    world.apply()
    world.take()
    world.output = lambda task, node: "something else"
    forced = frozenset({cluster.random.choice(list(cluster.tasks))})
    planned = world.plan(forced=forced).units
    world.apply(forced=forced)
    certain = {unit for unit, decision in planned.items() if decision.action != "maybe"}
    assert certain <= by_unit(world.take()).keys() <= planned.keys()


def test_a_plan_in_the_files_order_is_the_plan_of_a_walk(cluster):
    world = cluster.world
    world.apply()
    forced = frozenset({cluster.random.choice(list(cluster.tasks))})
    blueprint = world.compile()
    assert blueprint.graph.is_sorted
    walked = replace(blueprint, graph=replace(blueprint.graph, is_sorted=False))
    assert world.plan(blueprint, forced=forced).units == world.plan(walked, forced=forced).units


def test_a_plan_sees_a_change_on_a_primary_that_a_rollout_lists_later(world):
    def write(script):
        members = {
            "elect": {"run": script, "only": "primary", "outputs": ["term"]},
            "follow": {"run": "follow", "inputs": {"term": "{{ tasks.t.elect.primary.term }}"}},
        }
        first = {"run": "first"}
        group = {"rollout": {"primary": "first", "window": 1}, "tasks": {"first": first} | members}
        world.write({"roles": {"r": {"nodes": ["a", "b"], "primary": "b"}}, "tasks": {"t": group}})

    write("elect")
    assert world.apply().status == "done"
    write("elect anew")
    planned = {key: decision.action for key, decision in world.plan().units.items()}
    assert planned == {
        ("t.elect", "b"): "update",
        ("t.follow", "a"): "maybe",
        ("t.follow", "b"): "maybe",
    }


@pytest.mark.parametrize("order", [{"primary": "first"}, {}])
def test_a_plan_sees_that_a_once_task_on_a_later_node_runs_again(world, order):
    members = {
        "install": {"run": "install"},
        "init": {"run": "init", "once": True, "outputs": ["x"]},
        "start": {"run": "start"},
        "join": {"run": "join", "inputs": {"x": "{{ tasks.t.init.here.x }}"}},
    }
    roles = {"r": {"nodes": ["a", "b"], "primary": "b"}}
    group = {"rollout": {"window": 1, "primary": "first"}, "tasks": members}
    world.write({"roles": roles, "tasks": {"t": group}})
    world.fails = lambda task, node: task == "init"
    assert world.apply().status == "failed"
    world.fails = lambda task, node: False
    assert world.apply().status == "done"

    world.write({"roles": roles, "tasks": {"t": group | {"rollout": {"window": 1} | order}}})
    planned = world.plan(forced=frozenset({"t.init"})).units
    assert planned.keys() == {("t.init", "b"), ("t.join", "a"), ("t.join", "b")}


def test_a_rollouts_other_nodes_wait_for_what_their_primary_runs_once(world):
    members = {
        "init": {"run": "init", "once": True, "outputs": ["x"]},
        "join": {"run": "join", "inputs": {"x": "{{ tasks.t.init.here.x }}"}},
    }
    group = {"rollout": {"window": 2, "primary": "first"}, "tasks": members}
    world.write({"roles": {"r": {"nodes": ["a", "b"], "primary": "b"}}, "tasks": {"t": group}})
    world.apply()
    world.take()
    world.output = lambda task, node: "another"
    assert world.apply(forced=frozenset({"t.init"})).status == "done"
    assert world.ran() == ["init b", "join b", "join a"]
