"""Which VPC and subnets a stack lives in, and the way in and out of private ones."""

import threading

from tests.support.aws import group
from tests.support.project import until

PRIVATE = """
name: test
aws:
  region: us-east-1
  vpc: {cidr: 10.1.0.0/16, zones: 2, private: true, jump: door}
  ssh_from: 192.0.2.7/32
  load_balancers:
    inner: {listeners: [6443]}
    outer: {listeners: [443], scheme: internet-facing, from: 0.0.0.0/0}
roles:
  door:
    nodes:
      aws: {count: 1, instance_type: t3.micro, image: ami-12345678, public_ip: true}
  app:
    nodes:
      aws: {count: 1, instance_type: m5.large, image: ami-12345678}
outputs: {vpc: "{{ aws.vpc }}"}
"""


def subnets(aws, name):
    return set(aws.groups()[name]["VPCZoneIdentifier"].split(","))


def billed(aws):
    """Return how many NAT gateways and addresses there are."""
    gateways = aws.ec2.describe_nat_gateways()["NatGateways"]
    living = [each for each in gateways if each["State"] != "deleted"]
    return len(living), len(aws.ec2.describe_addresses()["Addresses"])


def test_new_subnets_of_others_are_taken_only_once_they_are_listed(project, account):
    aws = account(2)
    vpc = aws.ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]

    def add(number, zone):
        where = {"CidrBlock": f"10.9.{number}.0/24", "AvailabilityZone": f"us-east-1{zone}"}
        return aws.ec2.create_subnet(VpcId=vpc, **where)["Subnet"]["SubnetId"]

    used = add(0, "a")
    project.write(group(count=1, top=f"vpc: {{id: {vpc}}}"))
    project.apply()
    add(1, "a")
    other = add(2, "b")
    assert project.drift() == {}
    project.edit("count: 1", "count: 2")
    project.apply()
    assert subnets(aws, "test-app-1") == {used}
    project.edit(f"id: {vpc}", f"id: {vpc}, subnets: [{other}]")
    assert f"list {used} too" in project.apply(status=2).stderr
    project.edit(f"[{other}]", f"[{other}, {used}]")
    project.apply()
    assert subnets(aws, "test-app-1") == {used, other}


def test_private_nodes_are_reached_through_the_jump_role_and_leave_by_nat(project, account):
    aws = account(2)
    project.tasks("hello: {role: app, run: echo $FORMUP_NODE >> RECORD}", PRIVATE)
    project.apply()
    ((door,), (app,)) = aws.members("test-door-1"), aws.members("test-app-1")
    assert (project.record(), aws.hosts.logins(aws.on[door]) > 0) == ([app], True)
    vpc = project.json("outputs")["vpc"]
    public, private = set(vpc["subnets"]), set(vpc["private_subnets"])
    assert (subnets(aws, "test-door-1"), subnets(aws, "test-app-1")) == (public, private)
    described = aws.ec2.describe_subnets(SubnetIds=[*public, *private])["Subnets"]
    assert {each["SubnetId"] for each in described if each["MapPublicIpOnLaunch"]} == public
    assert {
        each["Scheme"]: {zone["SubnetId"] for zone in each["AvailabilityZones"]}
        for each in aws.client("elbv2").describe_load_balancers()["LoadBalancers"]
    } == {"internal": private, "internet-facing": public}

    def ways_out():
        tables = aws.ec2.describe_route_tables()["RouteTables"]
        own = (t for t in tables if private & {a.get("SubnetId") for a in t["Associations"]})
        return [r["NatGatewayId"] for t in own for r in t["Routes"] if "NatGatewayId" in r]

    assert (len(set(ways_out())), billed(aws), project.drift()) == (2, (2, 2), {})

    aws.ec2.terminate_instances(InstanceIds=[door])
    project.run("run", app, "--", "true")
    project.edit("private: true", "private: true, nat: shared")
    project.apply()
    assert (len(ways_out()), len(set(ways_out())), billed(aws)) == (2, 1, (1, 1))
    project.edit(", private: true, nat: shared, jump: door", "")
    assert "'public_ip: true'" in project.apply(status=2).stderr
    project.run("destroy", "--yes")
    assert (aws.leftovers(), billed(aws)) == ({}, (0, 0))


def test_after_a_kill_destroy_leaves_nothing_that_costs_money(project, account):
    aws = account()
    project.write("name: test\naws: {region: us-east-1, vpc: {cidr: 10.1.0.0/16, private: true}}")
    reached, killed = threading.Event(), threading.Event()

    def hang(call):
        answer = call.forward()
        reached.set()
        killed.wait(60)
        return answer

    aws.fault("ec2:CreateNatGateway", hang, 1)
    run = project.start()
    until(reached.is_set)
    run.kill()
    run.wait()
    killed.set()
    assert billed(aws) == (1, 3)
    aws.take_writes()
    project.run("destroy", "--yes")
    writes = list(dict.fromkeys(aws.take_writes()))
    assert writes[:3] == ["ec2:DeleteNatGateway", "ec2:ReleaseAddress", "ec2:DetachInternetGateway"]
    assert (aws.leftovers(), billed(aws)) == ({}, (0, 0))


def test_a_gateway_is_awaited_as_it_comes_and_goes_and_one_that_fails_says_why(project, account):
    aws = account()
    vpc = "cidr: 10.1.0.0/16, zones: 1, private: true"
    project.write(f"name: test\naws: {{region: us-east-1, vpc: {{{vpc}}}}}")

    def shown_as(old, new):
        return lambda call: call.edited(lambda text: text.replace(f"<state>{old}</state>", new))

    failed = "<state>failed</state><failureMessage>no free address</failureMessage>"
    mend = aws.fault("ec2:DescribeNatGateways", shown_as("available", failed))
    assert "is failed: no free address" in project.apply(status=1).stderr
    mend()
    aws.fault("ec2:DescribeNatGateways", shown_as("available", "<state>pending</state>"), 4)
    project.apply()
    assert "waiting for the NAT gateway" in project.run("logs", "aws.vpc").stdout
    aws.fault("ec2:DescribeNatGateways", shown_as("deleted", "<state>deleting</state>"), 5)
    project.run("destroy", "--yes")
    assert "waiting for the NAT gateways to go" in project.run("logs", "aws.vpc").stdout
    assert billed(aws) == (0, 0)


def test_a_failed_move_to_private_subnets_is_undone_and_nat_outlasts_its_nodes(project, account):
    aws = account(2)
    head = group("connect: private", count=1, top="vpc: {cidr: 10.1.0.0/16, zones: 1}")
    project.tasks("hello: {run: test ! -e RECORD.bad, teardown: 'true'}", head)
    project.apply()
    project.record_file.with_suffix(".bad").touch()
    project.edit("zones: 1", "zones: 1, private: true")
    project.apply(status=1)
    assert (len(aws.groups()), billed(aws)) == (2, (1, 1))
    project.edit(", private: true", "")
    aws.take_writes()
    project.apply()
    writes = aws.take_writes()
    assert writes.index("autoscaling:DeleteAutoScalingGroup") < writes.index("ec2:DeleteNatGateway")
    assert (list(aws.groups()), billed(aws)) == (["test-app-1"], (0, 0))
