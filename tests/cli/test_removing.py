"""Consent to what a plan would end, and tasks that nothing may end."""

import pytest

from tests.support.terminal import Terminal

HEAD = "name: test\nroles:\n  app: {nodes: {local: 3}}\n"
KEEP = "keep: {run: 'true'}"
DATA = "data: {run: touch precious, teardown: echo erase $FORMUP_NODE >> RECORD}"
ERASED = ["erase app1", "erase app2", "erase app3"]


@pytest.fixture
def stack(project):
    project.tasks(f"{KEEP}\n{DATA}", HEAD)
    project.apply()
    return project


def test_yes_does_not_end_a_task_and_the_printed_command_does(stack):
    stack.tasks(f"{KEEP}\nnew: {{run: echo new >> RECORD}}", HEAD + "params: {v: a}")
    plan = stack.json("plan")
    assert [(e["name"], e["option"]) for e in plan["endings"]] == [("data", "--remove")]
    assert [unit["teardown"][:10] for unit in plan["units"][:3]] == ["echo erase"] * 3
    assert "| echo erase $FORMUP_NODE" in stack.run("plan").stdout
    refused = stack.apply("-P", "v=it's $HOME", status=2)
    assert "data would be torn down on app[1:3], and would be left nowhere" in refused.stderr
    assert stack.record() == []
    stack.follow(refused, "if that is meant")
    assert sorted(stack.record()) == [*ERASED, "new", "new", "new"]
    assert stack.json("plan")["kept"] == ["-P v=it's $HOME"]


def test_the_printed_command_does_not_repeat_a_secret(stack):
    stack.tasks(KEEP, HEAD + "params: {pw: {secret: true}}\noutputs: {pw: '{{ params.pw }}'}")
    refused = stack.apply("-P", "pw=correct-horse", status=2)
    assert "correct-horse" not in refused.stdout + refused.stderr
    stack.env["GIVEN_PW"] = "correct-horse"
    stack.follow(refused, "if that is meant")
    assert stack.json("outputs", "--show-secrets") == {"pw": "correct-horse"}


@pytest.mark.parametrize(
    ("old", "new", "erased", "consent"),
    [
        ("local: 3", "local: 2", ["erase app3"], None),
        ("local: 3", "local: 1", ERASED[1:], "--remove-node app2 --remove-node app3"),
        ("data: {", "data: {target: not app3, ", ["erase app3"], None),
        ("data: {", "data: {target: app1, ", ERASED[1:], "--remove data"),
    ],
)
def test_consent_is_needed_for_more_than_half(stack, old, new, erased, consent):
    stack.edit(old, new)
    result = stack.apply(status=2 if consent else 0)
    if consent:
        assert (stack.record(), result.stderr.rstrip().endswith(consent)) == ([], True)
        stack.follow(result, "if that is meant")
    assert sorted(stack.record()) == erased


@pytest.mark.parametrize(
    ("consent", "is_enough"),
    [
        (("--remove", "d*", "--remove", "nothing"), True),
        (("--remove-node", "app[1:3]"), True),
        (("--remove-node", "app1"), False),
        (("--remove", "keep"), False),
    ],
)
def test_either_option_consents_to_what_it_names(stack, consent, is_enough):
    stack.tasks(KEEP, HEAD)
    stack.apply(*consent, status=0 if is_enough else 2)
    assert sorted(stack.record()) == (ERASED if is_enough else [])


def test_a_limit_does_not_slice_an_ending_into_harmless_parts(stack):
    stack.tasks(KEEP, HEAD)
    stack.follow(stack.apply("--limit", "app1", status=2), "if that is meant")
    assert stack.record() == ["erase app1"]


def test_a_task_without_a_teardown_just_leaves(stack):
    stack.tasks(DATA, HEAD)
    stack.apply()
    assert {task for task, _ in stack.status()} == {"data"}


def test_a_terminal_asks_a_second_time_by_name(stack):
    stack.tasks(KEEP, HEAD)
    for answer, status, erased in (("y", 1, []), ("data", 0, ERASED)):
        with Terminal(stack, "apply") as terminal:
            terminal.answer("[y/N]", "y")
            terminal.answer("type 'data':", answer)
            assert (terminal.wait(), sorted(stack.record())) == (status, erased)


def test_a_saved_plan_carries_its_consent(stack):
    stack.tasks(KEEP, HEAD)
    stack.run("plan", "--out", "without.json")
    stack.run("plan", "--out", "with.json", "--remove", "data")
    stack.run("apply", "--plan", "without.json", status=2)
    stack.run("apply", "--plan", "with.json")
    assert sorted(stack.record()) == ERASED


def test_consent_may_be_added_to_a_saved_plan(stack):
    stack.tasks(KEEP, HEAD)
    stack.run("plan", "--out", "saved.json")
    stack.follow(stack.run("apply", "--plan", "saved.json", status=2), "if that is meant")
    assert sorted(stack.record()) == ERASED


def test_a_rollback_needs_consent_too(project):
    project.tasks(KEEP, HEAD)
    project.apply()
    project.tasks(f"{KEEP}\n{DATA}", HEAD)
    project.apply()
    refused = project.run("rollback", "--yes", "--to", "1", status=2)
    assert project.record() == []
    project.follow(refused, "if that is meant")
    assert sorted(project.record()) == ERASED


def test_a_once_task_makes_way_for_another_only_with_consent(project):
    project.tasks("found: {once: true, run: echo first >> RECORD}")
    project.apply()
    project.tasks("start: {once: true, run: echo second >> RECORD}")
    project.follow(project.apply(status=2), "if that is meant")
    assert (project.record(), project.plan()) == (["first", "second"], {})


def test_a_protected_task_ends_only_after_an_apply_without_the_key(stack):
    stack.edit("data: {", "data: {protect: true, ")
    assert "data is protected" in stack.run("destroy", "--yes", status=2).stderr
    stack.apply()
    stack.edit("local: 3", "local: 2")
    stack.apply()
    assert stack.take_record() == ["erase app3"]

    stack.tasks(KEEP, HEAD)
    assert "take 'protect' off" in stack.apply("--remove", "*", status=2).stderr
    (stack.path / "formup.yaml").unlink()
    stack.run("destroy", "--yes", status=2)
    assert stack.record() == []

    stack.tasks(f"{KEEP}\n{DATA}", HEAD)
    stack.apply()
    stack.run("destroy", "--yes")
    assert sorted(stack.record()) == ERASED


def test_a_group_protects_its_members_also_from_losing_all_their_nodes(project):
    project.tasks(f"db: {{protect: true, tasks: {{{DATA}}}}}", HEAD)
    project.apply()
    project.edit("app: {", "other: {")
    assert "db.data is protected" in project.apply("--remove-node", "*", status=2).stderr
    assert project.record() == []


def test_a_rollback_does_not_lift_a_protection(stack):
    stack.edit("data: {", "data: {protect: true, ")
    stack.apply()
    stack.run("rollback", "--yes", "--to", "1")
    stack.edit("protect: true, ", "")
    assert "data is protected" in stack.run("destroy", "--yes", status=2).stderr


@pytest.mark.parametrize("part", [("--limit", "app1"), ("--without", "app3")])
def test_what_has_run_once_goes_only_with_the_whole_stack(project, part):
    found = "found: {once: true, run: echo found >> RECORD, teardown: echo undo >> RECORD}"
    project.tasks(f"{found}\n{DATA}", HEAD)
    project.apply()
    project.run("destroy", "--yes", *part)
    project.apply()
    assert "erase app1" in project.record()
    project.run("destroy", "--yes", "--limit", "app*")
    project.apply()
    assert [line for line in project.record() if "erase" not in line] == ["found", "undo", "found"]
