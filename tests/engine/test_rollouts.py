"""Rollouts on a simulated clock: seeded properties, and field failures of other tools."""

import random

import pytest

import formup
from formup._model.errors import FormupError, InputError
from formup._model.events import Stopped

GROUP = {name: {"run": name} for name in ("drain", "deploy", "enable")}


def write(world, nodes, version=1, role=None, data=None, **task):
    task = {"run": "t"} | task if "tasks" not in task else task
    world.write(
        {
            "roles": {"r": {"nodes": nodes, **(role or {})}},
            "nodes": {name: {"data": value} for name, value in (data or {}).items()},
            "tasks": {"t": {"role": "r", "inputs": {"v": version}, **task}},
        }
    )


def places(spans):
    """Each node's time from the start of its first unit to the end of its last."""
    found = {}
    for span in spans:
        found[span.node] = (found.get(span.node, (span.start,))[0], span.end)
    return found


def most_at_once(intervals):
    return max(sum(a <= start + 1e-6 < b for a, b in intervals) for start, _ in intervals)


@pytest.mark.parametrize("seed", range(60))
def test_every_limit_holds_through_kills(world, seed):
    rng = random.Random(seed)
    nodes = [f"n{i}" for i in range(1, rng.randint(3, 10))]
    zones = {node: {"zone": rng.choice("ab")} for node in nodes}
    window, canary = rng.randint(1, 3), rng.randint(0, 2)
    order = rng.choice([{}, {"primary": "first"}, {"primary": "last"}])
    per = rng.choice([{}, {"per": "node.data.zone"}])
    write(
        world,
        nodes,
        data=zones,
        tasks=GROUP,
        rollout={"window": window, "canary": canary, **order, **per},
    )
    world.duration = lambda task, node: rng.randint(1, 5)
    while world.apply(kill_after=rng.choice([None, rng.uniform(0, 9)])) is None:
        world.now += rng.choice([0, 7])
    spans = world.take()
    assert sorted((s.node, s.task) for s in spans) == sorted((n, t) for n in nodes for t in GROUP)
    held = places(spans)
    for zone in {zones[node]["zone"] for node in nodes} if per else [None]:
        assert most_at_once([held[n] for n in nodes if zone in (None, zones[n]["zone"])]) <= window
    if 0 < canary < len(nodes):
        # A resumed run chooses canaries anew, so count those under way, not those that started.
        proven_at = sorted(end for _, end in held.values())[canary - 1]
        assert most_at_once([place for place in held.values() if place[0] < proven_at]) <= canary
    others = [held[node] for node in nodes[1:]]
    if order.get("primary") == "first":
        assert all(start >= held["n1"][1] - 1e-6 for start, _ in others)
    if order.get("primary") == "last":
        assert all(end <= held["n1"][0] + 1e-6 for _, end in others)


def test_once_is_once_with_a_window_of_one_and_a_kill_midway(world):
    tasks = {"found": {"run": "found", "once": True}, "work": {"run": "work"}}
    write(world, ["n[1:6]"], tasks=tasks, rollout={"window": 1})
    assert world.apply(kill_after=3.5) is None
    world.apply()
    assert [span.task for span in world.take()] == ["found", *["work"] * 6]


def test_the_window_slides_past_a_slow_node(world):
    write(world, ["n[1:6]"], rollout={"window": 2})
    world.duration = lambda task, node: 100 if node == "n1" else 1
    world.apply()
    assert [span.start for span in world.take()] == [0, 0, 1, 2, 3, 4]


@pytest.mark.parametrize(("window", "width"), [("1%", 1), ("25%", 2), ("99%", 9), ("100%", 10)])
def test_a_percentage_rounds_down_to_at_least_one(world, window, width):
    write(world, ["n[1:10]"], rollout={"window": window})
    world.apply()
    assert len(world.batches()[0]) == width


def test_pools_overlap_and_each_keeps_its_window(world):
    data = {f"{pool}{n}": {"pool": pool} for pool in "abc" for n in range(1, 5)}
    write(world, list(data), data=data, rollout={"window": 2, "per": "{{ node.data.pool }}"})
    world.apply()
    assert world.batches() == [[f"{p}{n}" for p in "abc" for n in pair] for pair in ("12", "34")]


def test_a_resumed_run_waits_for_a_canary_that_was_left_half_done(world):
    write(world, ["n[1:4]"], tasks=GROUP, rollout={"canary": 2})
    world.duration = lambda task, node: 9 if node == "n2" else 1
    assert world.apply(kill_after=5) is None
    world.apply()
    held = places(world.take())
    assert held["n3"][0] >= held["n2"][1]


def test_a_canary_has_to_really_change(world):
    write(world, ["n[1:6]"], rollout={"canary": 1})
    world.apply()
    world.take()
    version = "{{ 1 if node.name == 'n2' else 2 }}"
    write(world, ["n[1:6]"], version, when="node.name != 'n1'", rollout={"canary": 1})
    world.changes = lambda task, node: node != "n3"
    world.apply()
    assert world.batches() == [["n3"], ["n4"], ["n5", "n6"]]


@pytest.mark.parametrize(
    ("rollout", "bad", "started"),
    [
        ({}, {"n2"}, 2),
        ({"max_failures": 1}, {"n2"}, 5),
        ({"max_failures": 1}, {"n2", "n3"}, 3),
        ({"max_failures": 3, "canary": 1}, {"n1"}, 1),
    ],
)
@pytest.mark.parametrize("keep_going", [False, True])
def test_failures_close_the_gate(world, rollout, bad, started, keep_going):
    write(world, ["n[1:5]"], rollout={"window": 1, **rollout})
    world.fails = lambda task, node: node in bad
    assert world.apply(keep_going=keep_going).status == "failed"
    assert len(world.take()) == started


def test_a_half_done_node_keeps_its_place_and_a_revert_finishes_its_passage(world):
    def apply(version, bad=None):
        write(world, ["n[1:3]"], version, tasks=GROUP, rollout={"window": 1})
        world.fails = lambda *unit: unit == bad
        world.apply()
        return [f"{span.task} {span.node}" for span in world.take()]

    apply(1)
    assert apply(2, ("deploy", "n2"))[3:] == ["drain n2", "deploy n2"]
    assert apply(1) == [f"{task} {node}" for node in ("n2", "n1") for task in GROUP]


def test_a_revert_finishes_a_passage_whose_inputs_were_not_known_in_the_plan(world):
    def apply(version, bad=None):
        group = {"tasks": GROUP, "rollout": {"window": 1}, "inputs": {"v": "{{ tasks.b.here.v }}"}}
        build = {"run": "build", "inputs": {"v": version}, "outputs": "v"}
        world.write({"nodes": {"n1": {}}, "tasks": {"b": build, "t": group}})
        world.output = lambda task, node: str(version)
        world.fails = lambda task, node: task == bad
        world.apply()
        return [span.task for span in world.take()]

    apply(1)
    apply(2, "deploy")
    assert apply(1) == ["build", *GROUP]


def test_half_done_nodes_resume_within_the_window_and_the_primary_alone(world):
    write(world, ["n[1:5]"], rollout={"window": 1, "max_failures": 2})
    world.fails = lambda task, node: True
    world.apply()
    world.take()
    world.fails = lambda task, node: False
    write(world, ["n[1:5]"], rollout={"window": 2, "primary": "last"})
    world.apply()
    assert world.batches() == [["n1"], ["n2", "n3"], ["n4", "n5"]]


def test_what_has_run_once_does_not_run_again_when_its_task_comes_back(world):
    for tasks in ({"m": {"run": "m", "once": True}}, {}, {"m": {"run": "m", "once": True}}):
        world.write({"nodes": {"n1": {}}, "tasks": tasks})
        world.apply()
    assert len(world.take()) == 1


def test_a_node_that_failed_to_join_does_not_become_the_primary(world):
    tasks = {"base": {"run": "base"}, "join": {"run": "join", "only": "others"}}
    world.fails = lambda *unit: unit == ("join", "n1")
    for nodes in (["n2", "n3"], ["n1", "n2", "n3"], ["n1", "n3"]):
        write(world, nodes, tasks=tasks)
        world.apply()
    assert world.take()[-1].env["FORMUP_PRIMARY"] == "n3"


def test_a_groups_check_follows_any_change_inside_the_place(world):
    write(world, ["n1", "n2"], tasks={"a": {"run": "a"}}, check="ok", rollout={"window": 1})
    world.apply()
    assert [(s.task, s.node) for s in world.take()] == [
        (t, n) for n in ("n1", "n2") for t in ("a", "ok")
    ]
    world.apply(forced=frozenset({"t.a"}))
    assert [span.task for span in world.take()] == ["a", "ok"] * 2


@pytest.mark.parametrize(
    "member",
    [
        {"needs": "a"},
        {"inputs": {"x": "{{ tasks.a.primary.x }}"}},
        {"inputs": {"x": "{{ tasks.a.nodes }}"}},
        {"rollout": {"window": 1}},
        {"step": 5},
    ],
)
def test_what_could_deadlock_is_refused(world, member):
    tasks = {"a": {"run": "a", "outputs": "x"}, "b": {"run": "b", **member}}
    write(world, ["n1", "n2"], tasks=tasks, rollout={"window": 1})
    with pytest.raises(InputError, match=r"deadlock|holds a place"):
        world.plan()


def test_a_node_waits_for_other_tasks_before_it_takes_a_place(world):
    group = {"a": {"run": "a"}, "b": {"run": "b", "needs": "other"}}
    world.write(
        {
            "nodes": {"n[1:2]": {}},
            "tasks": {
                "t": {"tasks": group, "rollout": {"window": 1}},
                "other": {"run": "other", "rollout": {"window": 1, "primary": "last"}},
            },
        }
    )
    assert world.apply().status == "done"
    assert [span.task for span in world.take()] == ["other", "other", "a", "b", "a", "b"]


class TestQuorum:
    def change(self, world, count, down, recover=True, **rollout):
        def version(number):
            write(
                world,
                [f"n[1:{count}]"],
                number,
                check="ok",
                rollout={"window": "quorum", **rollout},
            )

        version(1)
        world.answer = lambda script, node: False
        world.apply()
        world.take()
        version(2)
        mended = lambda node: recover and any(s.node == node for s in world.spans)  # noqa: E731
        world.answer = lambda script, node: node not in down or mended(node)
        return world.apply(), world.batches()

    @pytest.mark.parametrize(("count", "widths"), [(3, [1, 1, 1]), (4, [1] * 4), (5, [2, 2, 1])])
    def test_a_majority_stays_up(self, world, count, widths):
        assert list(map(len, self.change(world, count, ())[1])) == widths

    def test_members_that_fail_from_the_start_go_one_at_a_time_and_in_order(self, world):
        ran = self.change(world, 3, ["n1", "n2", "n3"], primary="last")[1]
        assert ran == [["n2"], ["n3"], ["n1"]]

    def test_the_sick_go_first_and_alone(self, world):
        assert self.change(world, 5, ["n4"])[1][0] == ["n4"]

    def test_no_healthy_member_is_taken_from_a_bare_majority(self, world):
        summary, ran = self.change(world, 3, ["n3"], recover=False)
        assert (summary.status, ran) == ("failed", [["n3"]])
        (stop,) = [event for event in world.events if isinstance(event, Stopped)]
        assert "2 of 3 members are healthy (down: n3)" in stop.message

    def test_a_half_done_member_is_judged_again(self, world):
        def version(number):
            write(world, ["n[1:3]"], number, tasks=GROUP, check="ok", rollout={"window": "quorum"})

        version(1)
        world.apply()
        version(2)
        world.fails = lambda task, node: True
        world.apply()
        world.take()
        world.fails = lambda task, node: False
        world.answer = lambda script, node: node != "n3"
        world.apply()
        assert {span.node for span in world.take()} == {"n3"}

    def test_each_pool_keeps_its_own_majority_when_a_member_leaves(self, world):
        def use(nodes):
            rollout = {"window": "quorum", "per": "node.name[0]"}
            write(world, nodes, check="ok", teardown="t", rollout=rollout)
            return world.apply().status

        use(["a[1:3]", "b[1:3]"])
        world.answer = lambda script, node: node != "a1"
        assert use(["a[1:2]", "b[1:3]"]) == "failed"

    def test_health_is_judged_by_the_check_of_what_is_running(self, world):
        write(world, ["n[1:3]"], 1, check="old", rollout={"window": "quorum"})
        world.answer = lambda script, node: False
        world.apply()
        world.take()
        write(world, ["n[1:3]"], 2, check="new", rollout={"window": "quorum"})
        world.answer = lambda script, node: (script == "new") == (node in places(world.spans))
        assert (world.apply().status, len(world.batches())) == ("done", 3)

    def test_two_rollouts_never_take_two_members(self, world):
        def version(number):
            task = {"inputs": {"v": number}, "check": "ok", "rollout": {"window": "quorum"}}
            world.write({"nodes": {"n[1:3]": {}}, "tasks": {t: {"run": t, **task} for t in "ab"}})

        version(1)
        world.apply()
        world.take()
        version(2)
        assert world.apply().status == "done"
        assert most_at_once([(span.start, span.end) for span in world.take()]) == 1

    def test_a_healthy_member_does_not_leave_a_bare_majority(self, world):
        task = {"check": "ok", "teardown": "t", "rollout": {"window": "quorum"}}
        write(world, ["n[1:3]"], **task)
        world.apply()
        world.take()
        write(world, ["n[1:2]"], **task)
        world.answer = lambda script, node: node != "n1"
        assert (world.apply().status, world.take()) == ("failed", [])
        world.answer = lambda script, node: True
        assert (world.apply().status, world.batches()) == ("done", [["n3"]])


class TestProbes:
    def apply(self, world, version, leaders, **options):
        role = {"primary": {"probe": "leads"}}
        write(world, ["n[1:3]"], version, role, rollout={"primary": "last", "window": 1})
        world.answer = lambda script, node: node in leaders()
        world.apply(**options)
        return [span.node for span in world.take()]

    def test_the_live_leader_goes_last(self, world):
        assert self.apply(world, 1, tuple) == ["n2", "n3", "n1"]
        assert self.apply(world, 2, lambda: ["n2"]) == ["n1", "n3", "n2"]

    def test_a_leader_that_moves_midway_still_goes_last(self, world):
        moving = lambda: ["n3"] if world.spans else ["n1"]  # noqa: E731
        assert self.apply(world, 1, moving) == ["n2", "n1", "n3"]

    @pytest.mark.parametrize(("leaders", "words"), [(["n1", "n2"], "2 leaders"), ([], "no leader")])
    def test_a_doubtful_answer_stops_the_run(self, world, leaders, words):
        self.apply(world, 1, lambda: ["n1"] if len(world.spans) == 3 else [])
        with pytest.raises(FormupError, match=words):
            self.apply(world, 2, lambda: leaders)
        assert world.take() == []

    def test_nothing_to_do_asks_nobody(self, world):
        self.apply(world, 1, lambda: ["n2"])
        world.contacted.clear()
        assert (self.apply(world, 1, lambda: ["n3"]), world.contacted) == ([], set())


def test_teardowns_keep_to_the_window_and_reverse_the_group(world):
    tasks = {name: {"run": name, "teardown": name} for name in "ab"}
    write(world, ["n[1:5]"], tasks=tasks, rollout={"window": 2})
    world.apply()
    world.take()
    write(world, ["n1"], tasks=tasks, rollout={"window": 2})
    world.apply()
    spans = world.take()
    assert most_at_once(list(places(spans).values())) == 2
    assert [span.task for span in spans if span.node == "n3"] == ["b", "a"]


def test_on_destroy_the_primary_outlasts_the_teardowns_that_it_runs(world):
    tasks = {
        "start": {"run": "x", "teardown": "stop"},
        "join": {"run": "x", "teardown": {"run": "leave", "at": "primary"}},
    }
    write(world, ["n[1:3]"], tasks=tasks)
    world.apply()
    world.take()
    world.apply(destroy=True)
    on_primary = [(s.task, s.env["FORMUP_NODE"]) for s in world.take() if s.node == "n1"]
    assert on_primary == [("leave", "n3"), ("leave", "n2"), ("leave", "n1"), ("stop", "n1")]


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("target", ["*", "n3"])
def test_a_node_is_forgotten_while_a_survivor_runs_its_teardown(world, target, fails):
    join = {"run": "x", "role": "r", "teardown": {"run": "leave", "at": "primary"}}
    tasks = {"base": {"run": "x"}, "join": join | {"when": f"'{target}' in ['*', node.name]"}}
    world.write({"roles": {"r": {"nodes": ["n[1:3]"]}}, "tasks": tasks})
    world.apply()
    world.take()
    world.write({"roles": {"r": {"nodes": ["n[1:2]"]}}, "tasks": tasks})
    world.fails = lambda task, node: fails
    assert world.apply(kill_after=0.5) is None
    stack = formup.Stack(world.folder / "formup.yaml", name="sim")
    assert stack.forget("n3") == ["join"]
    world.fails = lambda task, node: False
    assert world.apply().status == ("failed" if fails else "done")
    assert world.apply().status == "done"
    leaves = [(span.node, span.env["FORMUP_NODE"]) for span in world.take()]
    assert leaves == [("n1", "n3")] * (2 if fails else 1)
    assert {unit.node for unit in stack.status().units} == {"n1", "n2"}


def test_a_member_of_a_rollout_reads_what_an_earlier_one_has_just_reported(world):
    group = {
        "elect": {"run": "elect", "outputs": ["term"]},
        "follow": {"run": "follow", "inputs": {"term": "{{ tasks.t.elect.primary.term }}"}},
    }
    for version in (1, 2):
        world.output = lambda task, node, version=version: f"term {version}"
        group["elect"]["inputs"] = {"w": version}
        write(world, ["a", "b"], rollout={"primary": "first", "window": 1}, tasks=group)
        assert world.apply().status == "done"
        terms = [span.env["term"] for span in world.take() if span.task == "follow"]
        assert terms == [f"term {version}"] * 2


def test_a_forgotten_member_is_taken_out_before_one_with_another_name_joins(world):
    join = {"run": "x", "rollout": {"window": 1}, "teardown": {"run": "leave", "at": "primary"}}
    world.write({"roles": {"r": {"nodes": ["n1", "n2", "n3"]}}, "tasks": {"join": join}})
    world.apply()
    world.take()
    formup.Stack(world.folder / "formup.yaml", name="sim").forget("n2")
    world.write({"roles": {"r": {"nodes": ["n1", "n3", "n4"]}}, "tasks": {"join": join}})
    assert world.apply().status == "done"
    spans = [(span.node, span.env["FORMUP_NODE"]) for span in world.take()]
    assert spans == [("n1", "n2"), ("n4", "n4")]


def test_a_new_primary_is_set_up_before_it_takes_a_forgotten_member_out(world):
    join = {"run": "x", "teardown": {"run": "leave", "at": "primary"}}
    world.write({"roles": {"r": {"nodes": ["n1", "n2", "n3"]}}, "tasks": {"join": join}})
    world.apply()
    world.take()
    formup.Stack(world.folder / "formup.yaml", name="sim").forget("n2")
    role = {"nodes": ["n1", "n3", "n4"], "primary": "n4"}
    world.write({"roles": {"r": role}, "tasks": {"join": join}})
    assert world.apply().status == "done"
    spans = [(span.node, span.env["FORMUP_NODE"]) for span in world.take()]
    assert spans == [("n4", "n4"), ("n4", "n2")]
