"""No node is stopped while a balancer sends to it, and no listener turns to nodes that are deaf."""

import re

import pytest

from tests.support.aws import group
from tests.support.balancers import Balancers

TASKS = """
serve:
  rollout: {window: 1}
  run: echo "up $FORMUP_NODE" >> RECORD
  teardown: echo "stop $FORMUP_NODE" >> RECORD
"""
TOP = "load_balancers: {web: {listeners: [{port: 80, target_port: 8080}], drain_time: 20}}"


@pytest.fixture
def serving(project, account):
    """Two nodes behind a balancer, whose draining is in the record along with their teardowns."""
    aws = account(4)
    project.tasks(TASKS, group("load_balancers: web, timeout: 2, min: 1", top=TOP))
    project.apply()
    project.take_record()
    aws.balancers = Balancers(aws, project.record_file)
    return aws


def leaving(project):
    """Return the nodes that have left, after making sure that each had drained before its stop."""
    lines = [line.split() for line in project.record() if not line.startswith("up")]
    nodes = [node for verb, node in lines if verb == "stop"]
    assert lines == [[verb, n] for n in nodes for verb in ("draining", "drained", "stop")]
    return sorted(nodes)


def kill_at(project, aws, action):
    """Apply, and kill that as soon as AWS has carried out this call."""
    end = aws.fault(f"elasticloadbalancing:{action}", lambda c: (c.forward(), run.kill())[0], 1)
    run = project.start()
    assert run.wait() < 0, run.output()
    end()


def test_an_upgrade_drains_within_the_window_and_goes_on_after_a_kill(project, serving):
    old = serving.members("test-app-1")
    project.edit("m5.large", "m5.xlarge")
    kill_at(project, serving, "DeregisterTargets")
    project.apply()
    assert (leaving(project), project.plan()) == (old, {})


def test_one_that_is_replaced_or_scaled_in_drains_first(project, serving):
    first, _ = serving.members("test-app-1")
    project.edit("min: 1", f"min: 1, replace: {first}")
    project.apply()
    assert leaving(project) == [first]
    project.edit("count: 2", "count: 1")
    project.apply()
    assert len(leaving(project)) == 2


def test_a_role_that_leaves_drains_first_and_is_put_back_if_it_stays(project, serving):
    nodes, text = serving.members("test-app-1"), (project.path / "formup.yaml").read_text()
    emptied = f"name: test\naws: {{region: us-east-1, {TOP}}}\nroles: {{}}\n"
    consent = ("--remove", "*", "--remove-node", "*")
    project.write(emptied)

    def refuse_once_draining(call):
        return call.refusal("AccessDenied") if project.record() else None

    mend = serving.fault("elasticloadbalancing:DescribeTargetHealth", refuse_once_draining)
    assert "DescribeTargetHealth" in project.apply(*consent, status=1).stderr
    assert [line.split()[0] for line in project.take_record()] == ["draining"]
    mend()
    project.write(text)
    project.apply()
    assert (serving.balancers.registered(), project.plan()) == (nodes, {})
    project.take_record()
    project.write(emptied)
    project.apply(*consent)
    assert leaving(project) == nodes


def test_a_new_target_port_is_turned_to_once_the_nodes_answer_there(project, serving):
    def deaf(text):
        return re.sub(r">healthy<", ">unhealthy<", text) if ">9090<" in text else text

    mend = serving.fault("elasticloadbalancing:DescribeTargetHealth", lambda c: c.edited(deaf))
    project.edit("8080", "9090")
    project.edit('"up ', '"up anew ')
    assert "the listener is as it was" in project.apply(status=1).stderr
    assert (serving.balancers.ports(), len(project.record())) == ({80: 8080, 65535: 9090}, 2)
    mend()
    kill_at(project, serving, "ModifyListener")
    project.apply()
    assert (serving.balancers.ports(), serving.leftovers()["target groups"]) == ({80: 9090}, 1)
    assert (project.plan(), project.drift()) == ({}, {})


def test_a_new_generation_may_bring_a_new_target_port(project, serving):
    def moved(text):
        deaf = "|".join(serving.members("test-app-1")) if ">9090<" in text else "none"
        return re.sub(deaf, "i-other", text)

    serving.fault(
        "elasticloadbalancing:DescribeTargetHealth",
        lambda call: call.edited(moved) if serving.balancers.ports()[80] == 8080 else None,
    )
    project.edit("8080", "9090")
    project.edit("m5.large", "m5.xlarge")
    project.apply()
    assert (serving.balancers.ports(), len(leaving(project))) == ({80: 9090}, 2)


def test_a_target_group_that_goes_after_its_listing_is_not_asked_for_again(project, serving):
    project.edit("drain_time: 20}", "drain_time: 20}, api: {listeners: 81}")
    project.apply()
    elb = serving.client("elbv2")
    (arn,) = (
        g["TargetGroupArn"]
        for g in elb.describe_target_groups()["TargetGroups"]
        if g["Port"] == 8080
    )
    serving.fault(
        "elasticloadbalancing:DescribeTags",
        lambda call: call.refusal("TargetGroupNotFound") if arn in call.params.values() else None,
    )
    project.apply("--force", "aws.load_balancers.api")
    assert "trying again" not in project.json("logs", "aws.load_balancers.api")[0]["output"]


def only_healthy(aws, node):
    """Have every target but this one fail its checks, and return what ends that."""

    def member(found):
        return found[0] if node in found[0] else found[0].replace(">healthy<", ">unhealthy<")

    return aws.fault(
        "elasticloadbalancing:DescribeTargetHealth",
        lambda call: call.edited(lambda text: re.sub(r"(?s)<member>.*?</member>", member, text)),
    )


def test_a_renamed_role_serves_until_its_heir_is_healthy_and_need_not_know_a_new_port(
    project, account
):
    aws = account(2)
    project.tasks(TASKS, group("load_balancers: web, timeout: 1", count=1, top=TOP))
    project.apply()
    (old,), balancers = aws.members("test-app-1"), Balancers(aws, project.record_file)
    consent = ("--remove", "*", "--remove-node", "*")
    mend = only_healthy(aws, old)
    project.edit("  app:", "  web:")
    assert "fail the checks" in project.apply(*consent, status=1).stderr
    assert leaving(project) == []
    mend()
    aws.fault(
        "elasticloadbalancing:DescribeTargetHealth",
        lambda call: call.edited(lambda t: t.replace(old, "i-other") if ">9090<" in t else t),
    )
    project.edit("8080", "9090")
    project.apply(*consent)
    assert (balancers.ports(), list(aws.groups())) == ({80: 9090}, ["test-web-1"])


def test_a_role_gives_up_a_balancer_only_once_the_next_is_healthy_there(project, account):
    aws = account(2)
    project.tasks(TASKS, group("timeout: 1, load_balancers: web", count=1, top=TOP))
    project.apply()
    (old,) = aws.members("test-app-1")
    mend = only_healthy(aws, old)
    heir = "count: 1, instance_type: m5.large, image: ami-12345678, timeout: 1, load_balancers: web"
    project.edit(", load_balancers: web}", f"}}\n  new:\n    nodes:\n      aws: {{{heir}}}")
    assert "fail the checks" in project.apply(status=1).stderr
    assert aws.groups()["test-app-1"]["TargetGroupARNs"]
    mend()
    project.apply()
    attached = [name for name, each in aws.groups().items() if each["TargetGroupARNs"]]
    assert attached == ["test-new-1"]
