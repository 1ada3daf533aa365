"""What a stack has in AWS is one state's, until another adopts it."""

import shutil

from tests.aws.test_resources import AROUND, renew
from tests.support.aws import ACCOUNT, group

TAKEN = "another state has set up a stack of this name on (aws)"
TAGGING = {
    "ec2:CreateTags",
    "autoscaling:CreateOrUpdateTags",
    "elasticloadbalancing:AddTags",
    "iam:TagRole",
    "iam:TagInstanceProfile",
    "acm:AddTagsToCertificate",
    "s3:PUT",
}
BAKED = """
  images:
    app: {base: %s, instance_type: t3.small, tasks: {bake: {run: echo baking >> RECORD}}}
roles:
  app:
    nodes:
      aws: {count: 1, max: 2, instance_type: m5.large, image: app, load_balancers: outer}
tasks:
  found: {once: true, run: echo found >> RECORD}
  serve:
    run: echo up >> RECORD; touch /srv/up
    check: test -e /srv/up
    teardown: echo down >> RECORD
outputs:"""


def lose_the_state(project):
    shutil.rmtree(project.path / ".formup")


def test_a_whole_stack_is_adopted_with_nothing_changed_but_its_claims(project, account):
    aws = account(2)
    project.write(AROUND.replace("\noutputs:", BAKED % aws.image))
    renew(project)
    project.apply()
    (first,), before, outputs = aws.claims(), aws.leftovers(), project.json("outputs")
    (project.path / ".formup").rename(project.path / "old")
    project.take_record()
    aws.take_writes()
    refused = project.apply(status=2)
    assert (TAKEN in refused.stderr, aws.take_writes()) == (True, [])

    aws.refuse("iam:TagRole", "InternalError", status=500, times=1)
    project.follow(refused, "to take over")
    (second,) = aws.claims()
    assert (second in ("", first), set(aws.take_writes())) == (False, TAGGING)
    project.follow(project.apply(status=2), "if it has run")
    aws.calls.clear()
    assert project.plan() == {}
    # The caller, the groups, the instances, the images, and the target groups with their tags.
    assert len(aws.calls) == 6
    assert TAKEN in project.run("destroy", "--yes", "--state", "old/state.db", status=2).stderr
    assert (aws.take_writes(), aws.leftovers(), project.record()) == ([], before, [])

    # The image was baked under the first state, and this instance has that builder's folder.
    aws.scaling.set_desired_capacity(AutoScalingGroupName="test-app-1", DesiredCapacity=2)
    project.apply()
    assert (project.take_record(), project.json("outputs")) == (["up"], outputs)
    assert (aws.take_writes(), aws.claims()) == ([], {second})
    project.run("destroy", "--yes")
    assert (project.record(), aws.leftovers()) == (["down"] * 2, {})


def test_a_fresh_adoption_runs_every_task_anew_and_can_destroy_at_once(project, account):
    aws = account(2)
    head = group(count=1) + "  idle: {nodes: {aws: {count: 1, instance_type: a1.large,"
    project.tasks(
        "a: {role: app, run: echo up >> RECORD, teardown: ':'}", head + " image: ami-12345678}}}\n"
    )
    project.apply()
    before = dict(aws.on)
    lose_the_state(project)
    project.edit("m5.large", "m5.xlarge")
    assert "test-app-1 would be deleted undrained" in project.run("adopt", "--yes", status=2).stderr
    project.edit("count: 1, instance_type: m5.xlarge", "count: 0, instance_type: m5.large")
    assert "would be ended undrained" in project.run("adopt", "--yes", status=2).stderr
    project.edit("count: 0", "count: 1")
    project.follow(project.apply(status=2), "to start over")
    # Two states that begin at once can leave this, which the groups do not show.
    (found,) = aws.ec2.describe_security_groups(GroupNames=["test-cluster"])["SecurityGroups"]
    aws.ec2.create_tags(Resources=[found["GroupId"]], Tags=[{"Key": "formup:state", "Value": "x"}])
    assert "another state has claimed the security group" in project.apply(status=1).stderr
    project.run("adopt", "--yes")
    aws.take_writes()
    project.apply()
    assert (project.record(), aws.on, aws.take_writes()) == (["up"] * 2, before, [])
    assert aws.hosts.logins(aws.on[aws.members("test-idle-1")[0]]) == 0

    lose_the_state(project)
    project.edit("count: 1, instance_type: m5", "count: 2, instance_type: m5")
    project.run("adopt", "--yes")
    project.run("destroy", "--yes")
    assert aws.leftovers() == {}


def test_any_one_resource_stops_another_state_and_what_is_left_behind_does_not(project, account):
    aws = account()
    s3, iam = aws.client("s3"), aws.client("iam")
    # These are the release's tags, which name no state.
    tags = [{"Key": "formup:stack", "Value": "test"}, {"Key": "formup:resource", "Value": "x"}]
    project.write("name: test\naws: {region: us-east-1, buckets: {logs: {name: kept}}}")

    def is_refused():
        return TAKEN in project.run("plan", status=(0, 2)).stderr

    vpc = aws.ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    aws.ec2.create_tags(Resources=[vpc], Tags=tags)
    assert is_refused()
    aws.ec2.delete_vpc(VpcId=vpc)
    iam.create_instance_profile(InstanceProfileName="test-app-us-east-1", Tags=tags)
    assert is_refused()
    iam.delete_instance_profile(InstanceProfileName="test-app-us-east-1")
    s3.create_bucket(Bucket=(other := f"test-other-{ACCOUNT}-us-east-1"))
    s3.put_bucket_tagging(Bucket=other, Tagging={"TagSet": tags})
    assert is_refused()
    s3.delete_bucket(Bucket=other)

    # A stack of this name in another region is another, and unused services may be closed.
    iam.create_instance_profile(InstanceProfileName="test-app-eu-west-1", Tags=tags)
    aws.refuse("acm:ListCertificates", "AccessDeniedException")
    project.apply()
    s3.put_object(Bucket="kept", Key="precious", Body=b"")
    (project.path / ".formup").rename(project.path / "old")
    assert is_refused()
    project.run("destroy", "--yes", "--state", "old/state.db")
    project.apply()
    assert TAKEN in project.apply("--state", "old/state.db", status=2).stderr
    assert s3.list_objects_v2(Bucket="kept")["KeyCount"] == 1
