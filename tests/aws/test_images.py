import time

import pytest

from tests.support.aws import REGION, group
from tests.support.project import until

BAKED = """
name: test
params: {text: one, size: t3.small}
aws:
  region: us-east-1
  images:
    app:
      base: %s
      instance_type: "{{ params.size }}"
      %s
      tasks:
        write:
          files:
            /srv/motd: {template: motd.j2}
            scratch: {content: private}
        run: {run: echo baking >> RECORD; %s}
outputs: {image: "{{ aws.images.app.id }}"}
"""


def bake(project, aws, keys="", script="true"):
    project.write(BAKED % (aws.image, keys, script))
    project.write("{{ params.text }} on {{ node.facts.os }}", "motd.j2")


def own_images(aws):
    found = aws.ec2.describe_images(Owners=["self"])["Images"]
    return [image for image in found if image["Name"].startswith("test-")]


def test_an_image_is_baked_again_only_when_its_inputs_change(project, account):
    aws = account()
    bake(project, aws)
    left = []

    def look(call):
        left.append(aws.hosts.sh("node1", "cat /etc/machine-id; find /root /etc/ssh -type f"))
        left.append(aws.hosts.sh("node1", "cat /root/.formup/stacks/*/*/claim"))
        left.append(aws.hosts.sh("node1", "cat /var/lib/formup-claims-*/*/*"))

    aws.fault("ec2:CreateImage", look)
    project.apply()
    assert ("scratch" in left[0], "ssh_host_" in left[0], left[0][0]) == (False, False, "/")
    assert [claim.split()[1] for claim in left[1:]] == ["-", "-"]  # It has ended.
    (image,) = own_images(aws)
    assert ({"Key": "parent", "Value": aws.image} in image["Tags"], aws.on) == (True, {})
    assert project.json("outputs") == {"image": image["ImageId"]}
    assert project.plan("-P", "size=t3.large") == {}
    assert ("aws.images.app", "(aws)") in project.plan("-P", "text=two")
    project.edit("text: one", "text: {default: one, secret: true}")
    assert project.plan() == {}
    project.edit("text: {default: one, secret: true}", "text: one")
    project.write("{{ params.text }} at {{ node.facts.os }}", "motd.j2")
    project.apply()
    assert (project.record(), len(own_images(aws))) == (["baking"] * 2, 2)
    project.run("rollback", "--to", "1", "--yes")
    assert (len(project.record()), project.json("outputs")) == (2, {"image": image["ImageId"]})
    snapshots = aws.ec2.describe_snapshots()["Snapshots"]
    project.run("destroy", "--yes")
    assert aws.leftovers() == {}
    assert len(aws.ec2.describe_snapshots()["Snapshots"]) == len(snapshots) - 2


def test_the_builder_is_removed_after_a_failure(project, account):
    aws = account()
    bake(project, aws, script="test -e RECORD.mended")
    assert "is removed" in project.apply(status=1).stderr
    assert (aws.on, own_images(aws)) == ({}, [])
    project.record_file.with_suffix(".mended").touch()
    project.apply()
    assert (aws.on, len(own_images(aws))) == ({}, 1)


def test_a_killed_bake_goes_on_with_its_builder(project, account):
    aws = account()
    bake(project, aws, script="GATE")
    run = project.start()
    until(project.record)
    run.kill()
    run.wait()
    project.open_gate()
    aws.take_writes()
    project.apply()
    assert project.record() == ["baking"]
    assert aws.take_writes() == ["ec2:CreateImage", "ec2:CreateTags", "ec2:TerminateInstances"]


def test_an_encrypted_copy_is_awaited_and_takes_the_images_place(project, account):
    aws = account()
    bake(project, aws, "kms_key: alias/images")

    def slow_copy(call):
        assert (call.params["Encrypted"], call.params["KmsKeyId"]) == ("true", "alias/images")
        aws.fault("ec2:DescribeImages", lambda c: c.edited(pending), 3)

    def pending(text):
        assert "ec2:DeregisterImage" not in [call.name for call in aws.calls]
        return text.replace(">available<", ">pending<")

    aws.fault("ec2:CopyImage", slow_copy)
    project.apply()
    (image,) = own_images(aws)
    assert "source-ami" in {tag["Key"] for tag in image["Tags"]}
    assert (project.json("outputs")["image"], project.plan()) == (image["ImageId"], {})
    assert project.drift() == {}


def test_the_newest_image_of_an_owner_is_chosen(project, account):
    aws = account()
    top = "images: {os: {owner: self, name: 'debian-12-*', tags: {tested: yes}}}"
    project.write(group(count=0, top=top).replace("ami-12345678", "os"))
    assert f"no image in {REGION} matches 'os'" in project.apply(status=2).stderr
    time.sleep(1)  # A creation date has whole seconds.
    newer, _, other = map(aws.add_image, ("debian-12-0", "debian-12-untested", "ubuntu"))
    aws.ec2.create_tags(
        Resources=[aws.image, newer, other], Tags=[{"Key": "tested", "Value": "yes"}]
    )
    project.apply()
    assert {"Key": "ami", "Value": newer}.items() <= next(
        tag for tag in aws.groups()["test-app-1"]["Tags"] if tag["Key"] == "ami"
    ).items()
    project.edit("owner: self", "owner: amazon")
    project.run("plan", status=2)


def running(aws):
    """Return the image of each group."""
    groups = aws.groups().items()
    return {name: next(t["Value"] for t in g["Tags"] if t["Key"] == "ami") for name, g in groups}


def test_a_new_release_is_taken_only_when_asked_for(project, account):
    aws = account()
    top = "images: {os: {owner: self, name: 'debian-*'}}"
    project.write(group(count=0, top=top).replace("ami-12345678", "os"))
    project.apply()
    newer = aws.add_image("debian-13")
    told = project.apply()
    assert "Nothing to do" in told.stdout
    assert f"stays at {aws.image}, and the newest is {newer}" in told.stderr
    assert "did you mean 'os'" in project.run("plan", "--newest", "so", status=2).stderr
    project.run("plan", "--newest", "os", "--out", "plan.json")
    newest = aws.add_image("debian-14")
    project.run("apply", "--plan", "plan.json")
    assert (running(aws), project.plan()) == ({"test-app-2": newer}, {})
    project.follow(project.apply(), "to replace all")
    assert running(aws) == {"test-app-3": newest}
    project.edit("debian-*", "debian-12-*")
    project.apply()
    assert running(aws) == {"test-app-4": aws.image}


def test_a_state_without_a_pin_keeps_the_image_that_its_group_runs(project, account):
    aws = account()
    project.write(group(count=0).replace("ami-12345678", aws.image))
    project.apply()
    aws.add_image("debian-13")
    project.write(group(count=0, top="images: {os: {owner: self}}").replace("ami-12345678", "os"))
    assert project.plan() == {}
    aws.ec2.deregister_image(ImageId=aws.image)
    assert project.plan() == {}


def test_a_builder_waits_for_its_role_tries_each_zone_and_has_an_encrypted_disk(project, account):
    aws, launches = account(), []
    refusals = [
        ("InvalidParameterValue", "IAM Instance Profile p has no associated IAM Roles"),
        ("Unsupported", "not in this zone"),
        ("InsufficientInstanceCapacity", "none left", 500),
    ]

    def launch(call):
        launches.append(call.params)
        return call.refusal(*refusals.pop(0)) if refusals else None

    aws.fault("ec2:RunInstances", launch)
    bake(project, aws)
    project.apply()
    assert (len(launches), len({each["SubnetId"] for each in launches})) == (4, 3)
    assert launches[-1]["BlockDeviceMapping.1.Ebs.Encrypted"] == "true"


def test_a_root_disk_is_encrypted_unasked(project, account):
    aws = account()
    project.write(group(count=0).replace("ami-12345678", aws.image))
    project.apply()
    versions = aws.ec2.describe_launch_template_versions(LaunchTemplateName="test-app-1")
    (disk,) = versions["LaunchTemplateVersions"][0]["LaunchTemplateData"]["BlockDeviceMappings"]
    (image,) = aws.ec2.describe_images(ImageIds=[aws.image])["Images"]
    assert (disk["DeviceName"], disk["Ebs"]["Encrypted"]) == (image["RootDeviceName"], True)


@pytest.mark.parametrize("spellings", [("9}", "9, type: gp3}"), ("9, type: gp3}", "9}")])
def test_to_spell_out_a_default_replaces_nothing(project, account, spellings):
    aws, volume = account(), f"root_volume: {{size: {spellings[0]}"
    top = f"images: {{os: {{base: {aws.image}, instance_type: t3.small, {volume}}}}}"
    project.write(group(volume, count=0, top=top).replace("ami-12345678", "os"))
    project.apply()
    project.edit(*spellings)
    assert project.plan() == {}


def test_with_no_pin_the_image_in_use_stays_though_its_tag_has_moved(project, account):
    aws = account()
    tag = [{"Key": "channel", "Value": "stable"}]
    aws.ec2.create_tags(Resources=[aws.image], Tags=tag)
    top = "images: {os: {owner: self, tags: {channel: stable}}}"
    project.write(group(count=0, top=top).replace("ami-12345678", "os"))
    project.apply()
    aws.ec2.create_tags(Resources=[aws.add_image("debian-13")], Tags=tag)
    aws.ec2.delete_tags(Resources=[aws.image], Tags=tag)

    def filtered(call):
        """Apply the filter beside an id, which moto ignores."""
        is_excluded = {aws.image, "tag:channel"} <= set(call.params.values())
        return call.answer("<imagesSet/>") if is_excluded else None

    aws.fault("ec2:DescribeImages", filtered)
    project.lose_state()
    project.run("adopt", "--yes")
    project.apply()
    assert list(aws.groups()) == ["test-app-1"]
