"""The ways on when the instance through which private nodes are reached is broken."""

from rig import fleet

STACK = """
name: test
aws:
  region: us-east-1
  vpc: {cidr: 10.1.0.0/16, zones: 1, private: true, jump: door}
  ssh_from: 192.0.2.7/32
roles:
  door:
    nodes:
      aws: {count: 1, instance_type: t3.micro, image: ami-12345678, public_ip: true}
  app:
    nodes:
      aws: {count: 1, instance_type: m5.large, image: ami-12345678}
"""


def deployed(project, aws):
    """Apply the stack, and return the ids of its jump host and of the node behind that."""
    project.tasks("hello: {role: app, run: echo one >> RECORD}", STACK)
    project.apply()
    return *aws.members("test-door-1"), *aws.members("test-app-1")


def test_an_apply_replaces_a_broken_jump_host_and_the_nodes_behind_it(project, account):
    aws = account(4)
    door, _ = deployed(project, aws)
    aws.hosts.stop(aws.on[door])
    project.edit("t3.micro", "t3.small")
    project.edit("m5.large", "m5.xlarge, boot_timeout: 10")
    project.apply()
    assert (set(aws.groups()), project.record()) == ({"test-door-2", "test-app-2"}, ["one"] * 2)


def test_a_broken_jump_host_is_named_with_a_way_on(project, account):
    aws = account(3)
    door, _ = deployed(project, aws)
    aws.hosts.stop(aws.on[door])
    project.edit("t3.micro", "t3.small")
    project.edit("echo one", "echo two")
    told = project.apply(status=1).stderr
    assert f"through its jump host {door}" in told
    assert (f"terminate the instance {door}" in told, "--without" in told) == (True, False)
    aws.ec2.terminate_instances(InstanceIds=[door])
    project.apply()
    assert (set(aws.groups()), project.record()) == ({"test-door-2", "test-app-1"}, ["one", "two"])


def test_the_next_jump_host_is_tried(project, account):
    aws = account(3)
    door, app = deployed(project, aws)
    project.edit("count: 1, instance_type: t3", "count: 2, instance_type: t3")
    project.apply()
    aws.hosts.stop(aws.on[door])
    assert "reached" in project.run("run", app, "--", "echo", "reached").stdout
    # A procedure takes the machines as they were applied, whatever the file would make of them.
    project.edit("count: 1, instance_type: m5.large", "count: 2, instance_type: m5.xlarge")
    task = '{role: app, inputs: {vpc: "{{ aws.vpc.id }}"}, run: echo "$FORMUP_NODE $vpc" >> RECORD}'
    project.edit("\ntasks:", f"\nprocedures:\n  p:\n    tasks:\n      t: {task}\ntasks:")
    project.run("check")
    project.run("do", "--yes", "p")
    assert project.record()[-1].startswith(f"{app} vpc-")


def test_a_jump_host_with_another_key_is_forgotten_only_where_that_helps(project, account):
    aws = account(2)
    door, app = deployed(project, aws)
    aws.hosts.stop(aws.on[door])
    key = aws.hosts.file(aws.on[door], "etc/fleet/host_key")
    old = key.with_suffix(".pub").read_text().split()[1]
    key.unlink()
    fleet.keygen(key)
    aws.boot(door)
    project.edit("echo one", "echo two")
    told = project.apply(status=1).stderr
    assert f"changed: its jump host {door} offers another" in told
    assert (f"terminate the instance {door}" in told, "forget" in told) == (True, False)

    new = key.with_suffix(".pub").read_text().split()[1]
    aws.consoles[door] = aws.consoles[door].replace(old, new)
    refused = project.apply(status=1)
    assert f"pin of {app}" not in refused.stderr
    project.follow(refused, f"to drop the pin of {door}")
    project.apply()
    assert project.record() == ["one", "two"]
