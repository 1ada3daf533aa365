"""What AWS documents of single calls, where moto is more lenient."""

import json
import subprocess
from types import SimpleNamespace

import pytest

from formup._providers.aws.cloud import Clients, Cloud
from tests.support.aws import REGION, group
from tests.support.needs import need_programs

HEAD = "name: test\naws: {region: us-east-1, %s}"


def root_disks(aws):
    versions = aws.ec2.describe_launch_template_versions(LaunchTemplateName="test-app-1")
    disks = versions["LaunchTemplateVersions"][0]["LaunchTemplateData"].get("BlockDeviceMappings")
    return [disk["Ebs"] for disk in disks or ()]


def test_no_root_disk_is_guessed_and_a_template_without_one_is_not_used_later(project, account):
    aws = account()
    project.write(group(count=0).replace("ami-12345678", aws.image))
    show = aws.fault("ec2:DescribeImages", lambda call: call.answer("<imagesSet/>"))
    aws.refuse("autoscaling:CreateAutoScalingGroup", "ValidationError", "not yours", times=1)
    project.apply(status=1)
    assert root_disks(aws) == []
    show()
    aws.refuse("autoscaling:CreateAutoScalingGroup", "ServiceLinkedRoleFailure", "", 500, times=1)
    project.apply()
    (disk,) = root_disks(aws)
    assert (disk["Encrypted"], "SnapshotId" in disk) == (True, False)
    assert "looking at what there is" not in str(project.json("logs", "aws.groups.app"))


@pytest.mark.parametrize("call", ["autoscaling:CreateAutoScalingGroup", "ec2:RunInstances"])
def test_a_launch_is_undone_if_its_image_is_listed_too_late(project, account, call):
    aws = account()
    baked = HEAD % "images: {os: {base: ami-12345678, instance_type: t3.small}}"
    text = baked if call == "ec2:RunInstances" else group(count=0)
    project.write(text.replace("ami-12345678", aws.image))
    show = aws.fault("ec2:DescribeImages", lambda call: call.answer("<imagesSet/>"))
    aws.fault(call, lambda _: show(), times=1)
    told = project.apply(status=1)
    assert "the launch is undone" in told.stdout + told.stderr
    assert aws.leftovers().keys() == {"security groups"}


def test_icmp_from_an_ipv6_block_is_icmpv6(project, account):
    aws = account()
    rule = "{from: ['::/0', 0.0.0.0/0], protocol: icmp}"
    project.write(HEAD % f"security_groups: {{a: {{ingress: [{rule}]}}}}")
    project.apply()
    (found,) = aws.ec2.describe_security_groups(GroupNames=["test-a"])["SecurityGroups"]
    is_v6 = {each["IpProtocol"]: bool(each["Ipv6Ranges"]) for each in found["IpPermissions"]}
    assert (is_v6, project.drift()) == ({"icmp": False, "icmpv6": True}, {})


@pytest.mark.parametrize(("bits", "status"), [(4096, 2), (2048, 0)])
def test_a_plan_checks_the_key_behind_an_arn_if_it_may(project, account, bits, status):
    need_programs("openssl")
    aws = account()
    script = f"openssl req -x509 -newkey rsa:{bits} -nodes -subj /CN=a.example -keyout k -out c"
    subprocess.run(script.split(), cwd=project.path, check=True, capture_output=True)
    pem, key = ((project.path / name).read_bytes() for name in "ck")
    arn = aws.client("acm").import_certificate(Certificate=pem, PrivateKey=key)["CertificateArn"]
    listener = f"{{port: 443, certificate: '{arn}'}}"
    project.write(HEAD % f"load_balancers: {{b: {{listeners: [{listener}]}}}}")
    assert ("at most 3,072" in project.run("plan", status=status).stderr) == bool(status)
    aws.refuse("acm:GetCertificate", "AccessDeniedException")
    assert project.plan()


def test_a_listing_need_not_have_pages(project, account, monkeypatch):
    account().ec2.create_key_pair(KeyName="ops")
    monkeypatch.setenv("AWS_ENDPOINT_URL", project.env["AWS_ENDPOINT_URL"])
    cloud = Cloud(Clients(), REGION, SimpleNamespace(pause=lambda seconds: None))
    assert [each["KeyName"] for each in cloud.every("ec2.describe_key_pairs")] == ["ops"]


def test_a_zone_without_balancers_and_a_full_quota_have_remedies(project, account):
    aws = account()
    project.write(HEAD % "load_balancers: {b: {listeners: 80}}")
    remedies = {
        "AvailabilityZoneNotSupported": "leave that zone out",
        "TooManyLoadBalancers": "raise the quota",
    }
    for code, remedy in remedies.items():
        aws.refuse("elasticloadbalancing:CreateLoadBalancer", code, times=1)
        told = project.apply(status=1)
        assert remedy in " ".join((told.stdout + told.stderr).split())


def test_a_role_is_deleted_with_an_inline_policy_that_somebody_has_added(project, account):
    iam = account().client("iam")
    project.write(HEAD % "iam_roles: {app: {name: app}}")
    project.apply()
    statement = {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"}
    document = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    iam.put_role_policy(RoleName="app", PolicyName="added", PolicyDocument=document)
    project.run("destroy", "--yes")
    assert iam.list_roles()["Roles"] == []


def test_a_route_waits_for_its_gateway_to_be_attached(project, account):
    aws = account()
    project.write(HEAD % "vpc: {cidr: 10.1.0.0/16, zones: 1}")
    lag = "route table rtb-1 and network gateway igw-1 belong to different networks"
    aws.refuse("ec2:CreateRoute", "InvalidParameterValue", lag, times=1)
    project.apply()
    assert lag in str(project.json("logs", "aws.vpc"))


@pytest.mark.parametrize(("kind", "what"), [("Vpcs", "VPC"), ("Subnets", "subnet")])
def test_a_pending_network_is_awaited(project, account, kind, what):
    aws = account()
    project.write(HEAD % "vpc: {cidr: 10.1.0.0/16, zones: 1}")

    def pending(call):
        answer = call.forward()
        answer.set_data(answer.get_data().replace(b">available<", b">pending<"))
        return answer

    def begin(_):
        aws.fault(f"ec2:Describe{kind}", pending, times=3)

    aws.fault(f"ec2:Create{kind[:-1]}", begin, times=1)
    project.apply()
    assert f"waiting for a usable {what}" in str(project.json("logs", "aws.vpc"))


def test_a_reserved_block_is_refused(project):
    project.write(HEAD % "vpc: {cidr: 169.254.0.0/16}")
    assert "no VPC in this range" in project.run("check", status=2).stderr


@pytest.mark.parametrize(("family", "status"), [("m3", 2), ("m5", 0)])
def test_a_balancer_takes_no_instance_of_the_oldest_families(project, family, status):
    text = group("load_balancers: b", top="load_balancers: {b: {listeners: 80}}")
    project.write(text.replace("m5", family))
    assert ("family m3" in project.run("check", status=status).stderr) == bool(status)
