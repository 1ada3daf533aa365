"""What leaves a file, as a table: the file before and after, what runs, and what needs consent.

Units that start together are joined by a space, and a teardown has a minus in front.
"""

import itertools

import pytest

UNDONE = {"teardown": True}


def file(nodes, **tasks):
    def written(name, task):
        return {"run": name, **task} | ({"teardown": name} if "teardown" in task else {})

    tasks = {name: written(name, task) for name, task in tasks.items()}
    return {"roles": {"r": {"nodes": nodes.split()}}, "tasks": tasks}


TABLE = {
    "a task without a teardown is only forgotten": (
        file("n1", a={}, b={}),
        file("n1", a={}),
        [],
        [],
    ),
    "tasks go in the reverse of their order": (
        file("n1", a={}, b=UNDONE, c=UNDONE),
        file("n1", a={}),
        ["-c@n1", "-b@n1"],
        ["--remove b", "--remove c"],
    ),
    "steps are reversed across nodes": (
        file("n1 n2", a={}, b=UNDONE | {"target": "n1"}, c=UNDONE | {"target": "n2", "step": 1}),
        file("n1 n2", a={}),
        ["-c@n2", "-b@n1"],
        ["--remove b", "--remove c"],
    ),
    "what needs a task goes before it": (
        file("n1 n2", a={}, b=UNDONE | {"target": "n1", "needs": "c"}, c=UNDONE | {"target": "n2"}),
        file("n1 n2", a={}),
        ["-b@n1", "-c@n2"],
        ["--remove b", "--remove c"],
    ),
    "tasks that nothing orders go together": (
        file("n1 n2", a={}, b=UNDONE | {"target": "n1"}, c=UNDONE | {"target": "n2"}),
        file("n1 n2", a={}),
        ["-b@n1 -c@n2"],
        ["--remove b", "--remove c"],
    ),
    "teardowns keep to the task's window, last node first": (
        file("n1 n2 n3", a={}, b=UNDONE | {"rollout": {"window": 1}}),
        file("n1 n2 n3", a={}),
        ["-b@n3", "-b@n2", "-b@n1"],
        ["--remove b"],
    ),
    "a teardown comes before new work on its node": (
        file("n1", a=UNDONE),
        file("n1", b={}),
        ["-a@n1", "b@n1"],
        ["--remove a"],
    ),
    "a task may leave half of its nodes without consent": (
        file("n1 n2", a={}, b=UNDONE),
        file("n1 n2", a={}, b=UNDONE | {"target": "n1"}),
        ["-b@n2"],
        [],
    ),
    "a node leaves after its replacement is up": (
        file("n1 n2 n3", a=UNDONE),
        file("n1 n2 n4", a=UNDONE),
        ["a@n4", "-a@n3"],
        [],
    ),
    "a role that loses most of its nodes needs consent": (
        file("n1 n2 n3", a=UNDONE),
        file("n1", a=UNDONE),
        ["-a@n2 -a@n3"],
        ["--remove-node r"],
    ),
    "a renamed task moves, and nothing runs": (
        file("n1", a=UNDONE),
        file("n1", b=UNDONE | {"run": "a", "was": "a"}),
        [],
        [],
    ),
}


@pytest.mark.parametrize(("before", "after", "runs", "consents"), TABLE.values(), ids=TABLE)
def test_removals(world, before, after, runs, consents):
    world.write(before)
    world.apply()
    world.take()
    world.write(after)
    assert sorted(f"{each.option} {each.name}" for each in world.plan().endings) == consents
    assert world.apply().status == "done"
    batches = [
        " ".join(sorted(f"{'-' if s.action == 'delete' else ''}{s.task}@{s.node}" for s in spans))
        for _, spans in itertools.groupby(world.take(), lambda span: span.start)
    ]
    assert batches == runs
    assert not world.plan().units


def test_a_was_that_comes_after_the_new_name_has_run_is_said_to_move_nothing(world):
    world.write(file("n1", a=UNDONE))
    world.apply()
    world.write(file("n1 n2", b=UNDONE))
    world.apply(limit=frozenset(["n2"]))
    world.write(file("n1 n2", b=UNDONE | {"was": "a"}))
    (ending,) = world.plan().endings
    assert ending.hint == "b has run under its own name already, so its 'was' moves nothing."
