import re
import signal
import threading

import pytest

from tests.support.aws import group
from tests.support.project import until

SERVE = """
serve:
  rollout: {window: 1}
  run: echo "up $FORMUP_NODE" >> RECORD
  check: {run: test ! -e RECORD.sick, timeout: 2, interval: 2}
  teardown: |
    echo "drain $FORMUP_NODE" >> RECORD
    test ! -e RECORD.stuck
    echo "drained $FORMUP_NODE" >> RECORD
"""


def done(project, verb):
    return sorted(line.split()[1] for line in project.record() if line.split()[0] == verb)


def flag(project, name):
    return project.record_file.with_suffix(f".{name}")


def tags(described):
    return {tag["Key"]: tag["Value"] for tag in described["Tags"]}


@pytest.fixture
def serving(project, account):
    """Two nodes of generation 1."""
    aws = account(6)
    project.tasks(SERVE, group("min: 1, max: 5"))
    project.apply()
    project.take_record()
    aws.take_writes()
    return aws


def test_the_least_that_works_is_never_dialled(project, account):
    aws = account(3)
    project.write(group("tags: {host-type: node}", count=3))
    project.apply()
    found = aws.groups()["test-app-1"]
    assert (found["MinSize"], found["DesiredCapacity"], found["MaxSize"]) == (3, 3, 3)
    assert (
        tags(found).items()
        >= {
            "host-type": "node",
            "clusterid": "test",
            "kubernetes.io/cluster/test": "test",
            "deployment_serial": "1",
            "ami": "ami-12345678",
        }.items()
    )
    nodes = project.json("nodes")
    assert sorted(node["name"] for node in nodes) == aws.members("test-app-1")
    assert {node["data"]["aws"]["serial"] for node in nodes} == {1}
    project.edit("m5.large", "m5.xlarge")
    project.edit("count: 3", "count: 0")
    project.follow(project.apply(status=2), "if that is meant")
    assert (list(aws.groups()), project.json("nodes")) == (["test-app-2"], [])
    project.run("destroy", "--yes")
    assert aws.leftovers() == {}
    assert [aws.hosts.logins(host) for host in aws.hosts.hosts] == [0, 0, 0]


def test_a_template_has_what_the_file_says(project, account):
    aws = account()
    keys = (
        "root_volume: {size: 30}, public_ip: false, iam_role: r, user_data: 'é $x',"
        " volumes: {/dev/sdb: {size: 200, type: io2, iops: 500, delete_on_termination: false}},"
        " termination_policy: OldestInstance, security_groups: s"
    )
    head = group(keys, count=0, top="iam_roles: {r: }, security_groups: {s: }")
    project.write(head.replace("ami-12345678", aws.image))
    project.apply()
    versions = aws.ec2.describe_launch_template_versions(LaunchTemplateName="test-app-1")
    data = versions["LaunchTemplateVersions"][0]["LaunchTemplateData"]
    assert data["MetadataOptions"]["HttpTokens"] == "required"
    assert (data["UserData"], data["IamInstanceProfile"]) == (
        "w6kgJHg=",
        {"Name": "test-r-us-east-1"},
    )
    (interface,) = data["NetworkInterfaces"]
    assert (interface["AssociatePublicIpAddress"], len(interface["Groups"])) == (False, 2)
    disks = {disk["DeviceName"]: disk["Ebs"] for disk in data["BlockDeviceMappings"]}
    assert disks.pop("/dev/sdb") == {
        "VolumeSize": 200,
        "VolumeType": "io2",
        "Iops": 500,
        "DeleteOnTermination": False,
        "Encrypted": True,
    }
    assert [disk["VolumeSize"] for disk in disks.values()] == [30]
    found = aws.groups()["test-app-1"]
    assert found["TerminationPolicies"] == ["OldestInstance"]
    assert len(found["VPCZoneIdentifier"].split(",")) > 2


def test_what_the_autoscaler_adds_is_configured_and_what_it_removes_is_torn_down(project, account):
    aws = account(3)
    project.tasks(
        """
        member:
          run: echo "up $FORMUP_NODE" >> RECORD
          teardown: {run: echo "expel $FORMUP_NODE" >> RECORD, at: primary}
        """,
        group("min: 1, max: 5"),
    )
    project.apply()
    first = aws.members("test-app-1")
    project.take_record()
    aws.scaling.set_desired_capacity(AutoScalingGroupName="test-app-1", DesiredCapacity=3)
    (added,) = set(aws.members("test-app-1")) - set(first)
    aws.scaling.terminate_instance_in_auto_scaling_group(
        InstanceId=first[0], ShouldDecrementDesiredCapacity=True
    )
    aws.take_writes()
    assert project.plan() == {("member", added): "create", ("member", f"{first[0]}~old"): "delete"}
    project.apply()
    assert project.take_record() == [f"expel {first[0]}", f"up {added}"]
    assert (aws.take_writes(), project.plan()) == ([], {})
    aws.scaling.delete_auto_scaling_group(AutoScalingGroupName="test-app-1", ForceDelete=True)
    project.run("destroy", "--yes")
    assert aws.leftovers() == {}


def test_a_new_generation_has_the_old_ones_size_and_is_up_before_that_drains(project, serving):
    serving.scaling.set_desired_capacity(AutoScalingGroupName="test-app-1", DesiredCapacity=3)
    project.apply()
    old = serving.members("test-app-1")
    project.take_record()
    project.edit("m5.large", "m5.xlarge")
    seen = []
    serving.fault("autoscaling:DeleteAutoScalingGroup", lambda _: seen.extend(project.record()))
    project.apply()
    assert [line.split()[0] for line in seen] == ["up"] * 3 + ["drain", "drained"] * 3
    assert (done(project, "up"), done(project, "drained")) == (serving.members("test-app-2"), old)
    assert (list(serving.groups()), serving.leftovers()["templates"]) == (["test-app-2"], 1)
    assert project.plan() == {}


def test_a_failed_upgrade_leaves_the_old_group_and_a_revert_removes_the_new(project, serving):
    old = serving.members("test-app-1")
    flag(project, "sick").touch()
    project.edit("m5.large", "m5.xlarge")
    project.apply("--keep-going", status=1)
    assert (serving.members("test-app-1"), done(project, "drain")) == (old, [])
    tried = done(project, "up")
    project.edit("m5.xlarge", "m5.large")
    project.apply()
    assert (list(serving.groups()), serving.members("test-app-1")) == (["test-app-1"], old)
    assert (done(project, "up"), done(project, "drained")) == (tried, tried)


@pytest.mark.parametrize(("failing", "kept"), [("sick", 1), ("stuck", 2)])
def test_another_change_after_a_failure_makes_no_third_group(project, serving, failing, kept):
    most = []
    serving.fault(
        "autoscaling:CreateAutoScalingGroup", lambda _: most.append(list(serving.groups()))
    )
    flag(project, failing).touch()
    project.edit("m5.large", "m5.xlarge")
    project.apply(status=1)
    assert list(serving.groups()) == ["test-app-1", "test-app-2"]
    flag(project, failing).unlink()
    project.edit("m5.xlarge", "m5.2xlarge")
    project.run("plan", "--out", "plan.json")
    project.run("apply", "--plan", "plan.json")
    assert most == [["test-app-1"], [f"test-app-{kept}"]]
    (name,) = serving.groups()
    gone = set(done(project, "drained"))
    assert set(done(project, "up")) - gone == set(serving.members(name))
    assert project.plan() == {}


def test_an_upgrade_that_is_killed_at_every_change_ends_well(project, serving):
    old = serving.members("test-app-1")
    project.edit("m5.large", "m5.xlarge")
    running, killed = [], []

    def kill_after(call):
        if call.is_write:
            answer = call.forward()
            running[-1].kill()
            killed.append(call.action)
            assert len(serving.groups()) <= 2
            return answer
        return None

    serving.fault("*", kill_after)
    while not running or running[-1].returncode < 0:
        running.append(project.start())
        running[-1].wait()
    assert running[-1].returncode == 0, running[-1].output()
    assert killed == [
        *("CreateLaunchTemplate", "CreateAutoScalingGroup", "SuspendProcesses"),
        *("CreateOrUpdateTags", "DeleteAutoScalingGroup", "DeleteLaunchTemplate"),
    ]
    assert (done(project, "up"), done(project, "drained")) == (serving.members("test-app-2"), old)
    assert project.plan() == {}


def test_a_kill_in_the_middle_of_a_drain_drains_nobody_twice(project, serving):
    old = serving.members("test-app-1")
    project.edit("test ! -e RECORD.stuck".replace("RECORD", str(project.record_file)), "GATE")
    project.apply()
    project.edit("m5.large", "m5.xlarge")
    run = project.start()
    until(lambda: done(project, "drain"))
    run.kill()
    run.wait()
    project.open_gate()
    project.apply()
    assert (done(project, "drain"), list(serving.groups())) == (old, ["test-app-2"])


def test_a_listed_instance_is_replaced_once_its_successor_is_up(project, serving):
    victim, other = serving.members("test-app-1")
    project.edit("min: 1, max: 5", f"replace: [{victim}]")
    flag(project, "stuck").touch()
    project.apply(status=1)
    assert len(serving.members("test-app-1")) == 3
    flag(project, "stuck").unlink()
    project.apply()
    (new,) = set(serving.members("test-app-1")) - {other}
    assert project.record() == [f"up {new}", *[f"drain {victim}"] * 2, f"drained {victim}"]
    found = serving.groups()["test-app-1"]
    assert (found["DesiredCapacity"], found["MaxSize"]) == (2, 2)
    again = project.apply()
    assert "Nothing to do" in again.stdout
    assert "take it off this list" in again.stderr


def test_a_revision_replaces_all(project, serving):
    project.edit("min: 1", "revision: again, min: 1")
    project.apply()
    assert done(project, "up") == serving.members("test-app-2")


def test_a_lower_count_drains_first_and_spares_the_primary(project, account):
    aws = account(3)
    project.tasks(
        SERVE + "lead: {only: primary, run: echo lead $FORMUP_NODE >> RECORD}", group(count=3)
    )
    project.apply()
    before, (primary,) = aws.members("test-app-1"), done(project, "lead")
    project.edit("count: 3", "count: 1")
    refused = project.apply(status=2)
    assert ("2 of its 3 nodes" in refused.stderr, done(project, "drain")) == (True, [])
    project.follow(refused, "if that is meant")
    assert aws.members("test-app-1") == [primary]
    assert done(project, "drained") == [each for each in before if each != primary]
    project.edit("count: 1", "count: 2")
    project.apply()
    assert (len(aws.members("test-app-1")), len(done(project, "up")), project.plan()) == (2, 4, {})


def test_a_timeout_tells_why_aws_launches_nothing(project, serving):
    reason = "We currently do not have sufficient m5.xlarge capacity"
    activity = f"<StatusCode>Failed</StatusCode><StatusMessage>{reason}.</StatusMessage>"
    serving.fault(
        "autoscaling:DescribeScalingActivities",
        lambda call: call.answer(f"<Activities><member>{activity}</member></Activities>"),
    )

    def pending(text):
        return text.replace("InService", "Pending", 1) if "test-app-2" in text else text

    serving.fault("autoscaling:DescribeAutoScalingGroups", lambda call: call.edited(pending))
    project.edit("m5.large", "m5.xlarge, timeout: 1")
    told = project.apply(status=1).stderr
    assert f"1 of 2 instances are in service in test-app-2 after 1s: {reason}" in told
    assert (project.record(), len(serving.members("test-app-1"))) == ([], 2)


def test_a_node_that_is_sick_or_missing_from_one_listing_is_not_torn_down(project, serving):
    serving.fault(
        "autoscaling:DescribeAutoScalingGroups",
        lambda call: call.edited(lambda text: text.replace("InService", "Standby", 1)),
    )
    serving.fault("ec2:DescribeInstances", lambda call: call.answer("<reservationSet/>"))
    assert project.plan() == {}


def test_nothing_is_drained_while_the_balancer_finds_the_new_nodes_sick(project, account):
    aws = account(4)
    top = "load_balancers: {web: {listeners: 80}}"
    project.tasks(SERVE, group("load_balancers: web, timeout: 1", top=top))
    project.apply()
    old = aws.members("test-app-1")
    state = "<TargetHealth><State>healthy</State></TargetHealth>"
    healthy = f"<member><Target><Id>{{}}</Id></Target>{state}</member>"
    listing = (
        f"<TargetHealthDescriptions>{''.join(map(healthy.format, old))}</TargetHealthDescriptions>"
    )
    mend = aws.fault("elasticloadbalancing:DescribeTargetHealth", lambda call: call.answer(listing))
    project.edit("m5.large", "m5.xlarge")
    assert "fail the checks of the target group" in project.apply(status=1).stderr
    assert done(project, "drain") == []
    mend()
    aws.take_writes()
    project.apply()
    writes = aws.take_writes()
    detached = writes.index("autoscaling:DetachLoadBalancerTargetGroups")
    assert detached < writes.index("autoscaling:DeleteAutoScalingGroup")


def test_a_group_of_the_same_name_is_left_alone(project, account):
    aws = account()
    aws.ec2.create_launch_template(
        LaunchTemplateName="theirs",
        LaunchTemplateData={"ImageId": aws.image, "InstanceType": "t3.nano"},
    )
    aws.scaling.create_auto_scaling_group(
        AutoScalingGroupName="test-app-1",
        LaunchTemplate={"LaunchTemplateName": "theirs"},
        MinSize=1,
        MaxSize=1,
        AvailabilityZones=["us-east-1a"],
    )
    theirs = aws.members("test-app-1")
    project.write(group())
    assert "exists, and this stack has not made it" in project.apply(status=1).stderr
    project.run("destroy", "--yes")
    assert aws.members("test-app-1") == theirs


def test_a_limit_works_on_instances_and_is_refused_while_they_change(project, serving):
    one = serving.members("test-app-1")[0]
    project.edit('"up ', '"again ')
    project.apply("--limit", one)
    assert project.record() == [f"again {one}"]
    project.edit("count: 2", "count: 3")
    assert "apply without --limit" in project.apply("--limit", one, status=2).stderr
    assert serving.take_writes() == []


def test_tags_follow_the_file_and_other_peoples_stay(project, serving):
    ids = serving.members("test-app-1")
    project.edit("min: 1", "tags: {a: 1, b: 2}, min: 1")
    project.apply()
    serving.ec2.create_tags(Resources=ids, Tags=[{"Key": "theirs", "Value": "x"}])
    project.edit("a: 1, b: 2", "a: 3")
    project.apply()
    instance = serving.ec2.describe_instances(InstanceIds=ids)["Reservations"][0]["Instances"][0]
    for found, expected in ((serving.groups()["test-app-1"], None), (instance, "x")):
        assert [tags(found).get(key) for key in ("a", "b", "theirs")] == ["3", None, expected]
    assert project.record() == []


def test_the_second_ctrl_c_ends_a_wait_for_capacity(project, account):
    aws, waiting = account(2), threading.Event()

    def pending(text):
        if "InService" in text:
            waiting.set()
        return re.sub("InService", "Pending", text)

    mend = aws.fault("autoscaling:DescribeAutoScalingGroups", lambda call: call.edited(pending))
    project.write(group())
    run = project.start()
    until(waiting.is_set)
    run.send_signal(signal.SIGINT)
    until(lambda: "starting nothing new" in run.output())
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    mend()
    project.run("destroy", "--yes")
    assert aws.leftovers() == {}


def test_a_task_that_leaves_does_not_pull_the_drain_in_front_of_the_new_nodes(project, account):
    account(4)
    gone = "old: {role: db, step: 1, run: ':', teardown: echo undo db >> RECORD}"
    head = group() + "  db: {nodes: {local: 1}}\n"
    project.tasks(gone + SERVE + "  role: app\n  step: 2\nnew: {role: db, run: ':'}", head)
    project.apply()
    project.edit(gone.replace("RECORD", str(project.record_file)), "")
    project.edit("m5.large", "m5.xlarge")
    flag(project, "sick").touch()
    project.apply("--remove", "old", status=1)
    assert (done(project, "undo"), done(project, "drain")) == (["db"], [])


def test_a_faulty_drain_can_be_looked_at_and_mended(project, serving):
    old = serving.members("test-app-1")
    project.edit('echo "drain ', 'ehco "drain ')
    project.apply()
    project.edit("m5.large", "m5.xlarge")
    project.apply(status=1)
    assert project.json("run", old[0], "--", "echo", "here")[0]["output"] == "here\n"
    project.edit("ehco", "echo")
    project.apply()
    assert done(project, "drained") == old


def test_a_replacement_can_be_called_off(project, serving):
    old = serving.members("test-app-1")
    project.edit("min: 1", f"replace: {old[0]}, min: 1")
    flag(project, "sick").touch()
    project.apply(status=1)
    project.run("rollback", "--yes")
    assert (serving.members("test-app-1"), done(project, "drained")) == (old, done(project, "up"))


def test_a_rollback_has_the_image_that_was_chosen_then(project, account):
    aws = account(2)
    head = group(count=1, top="images: {os: {owner: self}}").replace("ami-12345678", "os")
    project.tasks(SERVE, head)
    project.apply()
    aws.add_image("debian-13")
    flag(project, "sick").touch()
    project.apply("--newest", "os", status=1)
    flag(project, "sick").unlink()
    project.run("rollback", "--yes")
    assert (list(aws.groups()), project.plan()) == (["test-app-1"], {})


def test_a_copy_of_a_group_is_no_generation(project, serving):
    found = serving.groups()["test-app-1"]
    assert [each["ProcessName"] for each in found["SuspendedProcesses"]] == ["AZRebalance"]
    for name in ("test-app-1-copy", "copy-7"):
        serving.scaling.create_auto_scaling_group(
            AutoScalingGroupName=name,
            LaunchTemplate={"LaunchTemplateName": "test-app-1"},
            MinSize=0,
            MaxSize=0,
            AvailabilityZones=["us-east-1a"],
            Tags=[{"Key": key, "Value": value} for key, value in tags(found).items()],
        )
    assert project.plan() == {}


def test_a_new_instance_that_is_not_set_up_cannot_be_gone_without(project, account):
    aws = account(2)
    project.tasks(SERVE, group("boot_timeout: 0", count=1))
    project.apply()
    aws.boots = False
    project.edit("m5.large", "m5.xlarge")
    failed = project.apply(status=1).stderr
    assert "end that machine, so that another is launched" in failed
    assert "--without" not in failed
    (heir,) = aws.members("test-app-2")
    assert "is not set up" in project.apply("--without", heir, status=2).stderr
    assert (done(project, "drain"), sorted(aws.groups())) == ([], ["test-app-1", "test-app-2"])
