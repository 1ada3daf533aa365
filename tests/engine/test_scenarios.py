import asyncio

import pytest

from formup._engine.removal.endings import Consent
from formup._model.blueprint import Blueprint
from formup._model.graph import Expansion, Graph, Unit
from formup._model.work import Fingerprint, Job, Node, Teardown, Work


def cluster(nodes, **tasks):
    return {
        "roles": {"r": {"nodes": nodes}},
        "tasks": {name: {"run": name, **task} for name, task in tasks.items()},
    }


def ran(world):
    return [f"{'-' * (s.action == 'delete')}{s.task}@{s.node}" for s in world.take()]


def test_a_task_moves_only_on_the_nodes_where_a_dependency_demands_it(world):
    tasks = {
        "a": {"target": "n1", "needs": "d"},
        "b": {"target": "n1"},
        "c": {"target": "n2"},
        "d": {"target": "n2"},
    }
    world.write(cluster(["n1", "n2"], **tasks))
    world.apply()
    assert ran(world) == ["c@n2", "d@n2", "a@n1", "b@n1"]


def test_a_task_without_a_step_has_that_of_the_task_above(world):
    world.write(cluster(["n1"], late={"step": 2}, later={}, early={"step": 1}))
    world.apply()
    assert ran(world) == ["early@n1", "late@n1", "later@n1"]


def test_a_skipped_unit_makes_its_node_wait_for_nothing(world):
    tasks = {"slow": {"target": "n1"}, "skipped": {"needs": "slow", "when": "false"}}
    world.write(cluster(["n1", "n2"], **tasks, last={"target": "n2"}))
    world.apply()
    assert [span.start for span in world.take()] == [0, 0]


@pytest.mark.parametrize("subscript", ["nodes.n2", "nodes['n2']", "nodes[roles.r.nodes[1].name]"])
def test_reading_one_unit_waits_for_that_unit_alone(world, subscript):
    reader = {"target": "n3", "inputs": {"x": f"{{{{ tasks.source.{subscript}.x }}}}"}}
    world.write(cluster(["n[1:3]"], source={"outputs": ["x"]}, reader=reader))
    world.duration = lambda task, node: {"n1": 50, "n2": 5}.get(node, 1)
    world.apply()
    last = world.take()[-1]
    assert (last.task, last.start, last.env["x"]) == ("reader", 5, "source@n2")


def test_the_primary_is_remembered_and_its_heir_is_a_veteran(world):
    def primaries(nodes):
        world.write(cluster(nodes, t={"role": "r", "always": True}))
        world.apply()
        return {span.env["FORMUP_PRIMARY"] for span in world.take()}

    assert primaries(["db10", "db9", "db11"]) == {"db9"}
    assert primaries(["db1", "db11", "db10", "db9"]) == {"db9"}
    assert primaries(["db0", "db11", "db10"]) == {"db10"}


def test_a_dead_bystander_does_not_block_a_new_node(world):
    world.write(cluster(["n[1:1000]"], a={}, b={"step": 1}))
    world.apply()
    world.take()
    world.dead, world.contacted = {"n7"}, set()
    world.write(cluster(["n[1:1001]"], a={}, b={"step": 1}))
    assert world.apply().status == "done"
    assert (ran(world), world.contacted) == (["a@n1001", "b@n1001"], {"n1001"})


def test_a_renamed_task_is_torn_down_before_its_successor_runs(world):
    world.write(cluster(["n1"], old={"teardown": "old"}))
    world.apply()
    world.write(cluster(["n1"], new={}))
    world.apply()
    assert ran(world) == ["old@n1", "-old@n1", "new@n1"]


def test_a_leaving_node_goes_after_its_replacement_unless_they_share_an_address(world):
    def use(name, address):
        world.write(cluster([name], t={"teardown": "t"}) | {"nodes": {name: {"address": address}}})
        world.apply()
        return ran(world)

    use("n1", "192.0.2.1")
    assert use("n2", "192.0.2.2") == ["t@n2", "-t@n1"]
    assert use("n3", "192.0.2.2") == ["-t@n2", "t@n3"]


def test_facts_are_gathered_only_from_the_nodes_that_are_read(world):
    task = {"target": "n3", "inputs": {"os": "{{ roles.r.primary.facts.os }}"}}
    world.write(cluster(["n[1:3]"], t=task))
    world.apply()
    assert (world.take()[0].env["os"], world.contacted) == ("Debian", {"n1", "n3"})


def test_facts_behind_an_output_are_gathered_when_they_turn_out_to_be_read(world):
    text = "{% for name in tasks.a.nodes %}{{ nodes(name)[0].facts.host }} {% endfor %}"
    world.write(cluster(["n1", "n2"], a={"outputs": ["x"]}, b={"inputs": {"hosts": text}}))
    assert world.apply().status == "done"
    assert world.take()[-1].env["hosts"] == "n1 n2 "


def expanding(members):
    """A task that reports how many members a subgraph has, and a task behind the subgraph."""

    def unit(task, after=(), outputs=()):
        job = Job("script", {"script": task}, outputs=outputs)
        parts = {"script": Fingerprint(str(members) if outputs else "", "")}
        work = Work(job=job, fingerprints=parts, teardown=Teardown(job))
        return Unit((task, "n1"), after, lambda node, results: work, "n1")

    def expand(results):
        count = int(results.outputs("count", "n1")["n"].data)
        return Graph(tuple(unit(f"group/{i}") for i in range(count)))

    vertices = (
        unit("count", outputs=("n",)),
        Expansion("group", (("count", "n1"),), expand),
        unit("last", after=("group",)),
    )
    return Blueprint(graph=Graph(vertices), nodes={"n1": Node("n1", "n1")})


def test_a_subgraph_expands_at_run_time_and_owns_its_units(world):
    def apply(members):
        world.output = lambda task, node: str(members)
        planned = world.plan(expanding(members)).units
        consent = Consent(["group/*"])
        assert world.apply(blueprint=expanding(members), consent=consent).status == "done"
        return {task: decision.action for (task, _), decision in planned.items()}, ran(world)

    assert apply(2) == (
        {"count": "create", "group": "maybe", "last": "create"},
        ["count@n1", "group/0@n1", "group/1@n1", "last@n1"],
    )
    assert apply(2) == ({}, [])
    assert apply(1) == ({"count": "update", "group": "maybe"}, ["count@n1", "-group/1@n1"])


@pytest.mark.parametrize("name", ["nodes", "primary", "plain"])
def test_each_node_gets_its_own_value_however_it_is_read(world, name):
    inputs = {
        "own": f"{{% set t = tasks.{name} %}}{{{{ t.here.id }}}}",
        "again": "{{ inputs.own }}",
        "all": "{{ roles.r.nodes | length }}",
        "shared": "{{ inputs.all }}",
    }
    tasks = {name: {"run": "make", "outputs": ["id"]}, "use": {"run": "use", "inputs": inputs}}
    world.write({"roles": {"r": {"nodes": ["a", "b"]}}, "tasks": tasks})
    world.apply()
    got = {s.node: [s.env[k] for k in inputs] for s in world.take() if s.task == "use"}
    assert got == {node: [f"make@{node}", f"make@{node}", "2", "2"] for node in "ab"}


def test_facts_that_only_the_run_finds_wanted_are_gathered_once(world):
    asked, facts = [], world.facts

    async def counted(node):
        asked.append(node.name)
        await asyncio.sleep(1)
        return await facts(node)

    world.facts = counted
    use = {
        "run": "use",
        "when": "tasks.make.primary.id",
        "inputs": {"all": "{{ roles.r.nodes | map(attribute='facts.host') | join }}"},
    }
    tasks = {"make": {"run": "make", "outputs": ["id"]}, "use": use}
    world.write({"roles": {"r": {"nodes": ["a", "b", "c"]}}, "tasks": tasks})
    world.apply()
    assert [span.env["all"] for span in world.take() if span.task == "use"] == ["abc"] * 3
    assert sorted(asked) == ["a", "b", "c"]


def test_a_teardown_knows_whether_the_whole_stack_goes(world):
    tasks = {"serve": {"run": "serve", "teardown": "drain"}}
    world.write({"roles": {"app": {"nodes": ["a", "b", "c", "d"]}}, "tasks": tasks})
    world.apply()
    world.take()
    world.write({"roles": {"app": {"nodes": ["a", "b", "c"]}}, "tasks": tasks})
    world.apply()
    world.apply(destroy=True, limit=frozenset({"c"}))
    world.apply(destroy=True)
    told = {span.node: span.env.get("FORMUP_DESTROY") for span in world.take()}
    assert told == {"d": None, "c": None, "a": "1", "b": "1"}
