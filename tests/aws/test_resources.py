import re
import subprocess

import pytest

from tests.support.aws import ACCOUNT, group
from tests.support.stored import restore

AROUND = """
name: test
params:
  certificate: {file: tls.crt}
  key: {file: tls.key, secret: true}
  public_key: {file: key.pub}
aws:
  region: us-east-1
  tags: {team: ops}
  vpc: {cidr: 10.1.0.0/16, zones: 2}
  ssh_from: [192.0.2.0/24]
  security_groups:
    web: {ingress: [{from: [db, "::/0"], ports: [80, 8000-8099]}]}
    db: {ingress: [{from: web, ports: 5432}, {from: vpc, protocol: icmp}]}
    twin: {kubernetes: true}
  key_pairs:
    ops: {public_key: "{{ params.public_key }}"}
  buckets:
    logs: {versioning: true}
  iam_roles:
    app: {buckets: logs}
  certificates:
    api: {certificate: "{{ params.certificate }}", key: "{{ params.key }}"}
  load_balancers:
    inner: {listeners: [6443], idle_timeout: 400}
    outer:
      scheme: internet-facing
      from: 0.0.0.0/0
      listeners: [{port: 443, target_port: 8443, certificate: api, proxy_protocol: true}]
      health_check: {path: /ready, interval: 10}
outputs:
  vpc: "{{ aws.vpc }}"
  groups: "{{ aws.security_groups }}"
  bucket: "{{ aws.buckets.logs }}"
  balancers: "{{ aws.load_balancers }}"
  certificate: "{{ aws.certificates.api.arn }}"
"""
ALL = {
    "vpcs": 1,
    "subnets": 2,
    "gateways": 1,
    "security groups": 6,
    "keys": 1,
    "buckets": 1,
    "roles": 1,
    "profiles": 1,
    "certificates": 1,
    "balancers": 2,
    "target groups": 2,
}


def renew(project):
    script = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api.example -keyout tls.key"
        " -out tls.crt; rm -f key key.pub; ssh-keygen -qt ed25519 -N '' -f key"
    )
    subprocess.run(script, shell=True, cwd=project.path, check=True, capture_output=True)


@pytest.fixture
def aws(project, account):
    project.write(AROUND)
    renew(project)
    return account(2)


def rules(aws, name):
    wanted = [{"Name": "group-name", "Values": [f"test-{name}"]}]
    (found,) = aws.ec2.describe_security_groups(Filters=wanted)["SecurityGroups"]
    return {
        (
            each["IpProtocol"],
            each.get("FromPort"),
            next(iter(source.values())) if kind != "UserIdGroupPairs" else source["GroupId"],
        )
        for each in found["IpPermissions"]
        for kind in ("IpRanges", "Ipv6Ranges", "UserIdGroupPairs")
        for source in each[kind]
    }


def test_everything_is_made_without_groups_and_is_closed_unless_asked(project, aws):
    project.apply()
    assert aws.leftovers() == ALL
    outputs = project.json("outputs")
    ids = {key: its["id"] for key, its in outputs["groups"].items()}
    assert outputs["vpc"]["zones"] == ["us-east-1a", "us-east-1b"]
    assert rules(aws, "cluster") == {("-1", None, ids["cluster"]), ("tcp", 22, "192.0.2.0/24")}
    assert rules(aws, "db") == {("tcp", 5432, ids["web"]), ("icmp", -1, "10.1.0.0/16")}
    assert rules(aws, "web") == {("tcp", p, s) for p in (80, 8000) for s in (ids["db"], "::/0")}
    assert (rules(aws, "twin"), rules(aws, "inner-balancer")) == (
        set(),
        {("tcp", 6443, "10.1.0.0/16")},
    )
    elb = aws.client("elbv2")
    balancers = elb.describe_load_balancers()["LoadBalancers"]
    assert {
        b["LoadBalancerName"]: (b["Scheme"], len(b["AvailabilityZones"])) for b in balancers
    } == {
        "test-inner": ("internal", 2),
        "test-outer": ("internet-facing", 2),
    }
    (listener,) = elb.describe_listeners(LoadBalancerArn=outputs["balancers"]["outer"]["arn"])[
        "Listeners"
    ]
    assert listener["Certificates"][0]["CertificateArn"] == outputs["certificate"]
    named = {"TargetGroupArn": listener["DefaultActions"][0]["TargetGroupArn"]}
    (target,) = elb.describe_target_groups(TargetGroupArns=list(named.values()))["TargetGroups"]
    assert (target["Port"], target["HealthCheckPath"]) == (8443, "/ready")
    attributes = elb.describe_target_group_attributes(**named)["Attributes"]
    assert {"Key": "proxy_protocol_v2.enabled", "Value": "true"} in attributes
    policy = aws.client("iam").get_role_policy(RoleName="test-app-us-east-1", PolicyName="formup")
    assert policy["PolicyDocument"]["Statement"][0]["Resource"] == outputs["bucket"]["arn"]

    key = (project.path / "tls.key").read_text().splitlines()[2].encode()
    assert not any(key in path.read_bytes() for path in project.path.glob(".formup/state.db*"))
    aws.take_writes()
    project.apply("--force", "aws")
    assert (aws.take_writes(), project.drift(), project.json("outputs")) == ([], {}, outputs)
    project.run("destroy", "--yes")
    assert aws.leftovers() == {}


def test_changes_are_made_in_place(project, aws):
    role = group("load_balancers: outer", count=1).partition("roles:")
    project.write(AROUND + "".join(role[1:]))
    project.apply()
    before = project.json("outputs")
    renew(project)
    project.edit("zones: 2", "zones: 3")
    project.edit("team: ops", "owner: me")
    project.edit("target_port: 8443", "target_port: 9443")
    project.edit("[6443]", "[6444]")
    project.edit('    web: {ingress: [{from: [db, "::/0"], ports: [80, 8000-8099]}]}\n', "")
    project.edit("{from: web, ports: 5432}, ", "")
    aws.take_writes()
    project.apply()
    writes = aws.take_writes()
    attached = writes.index("autoscaling:AttachLoadBalancerTargetGroups")
    assert attached < writes.index("elasticloadbalancing:ModifyListener")
    after = project.json("outputs")
    assert (after["certificate"], after["balancers"]) == (
        before["certificate"],
        before["balancers"],
    )
    served = aws.client("acm").get_certificate(CertificateArn=after["certificate"])["Certificate"]
    assert served.strip() == (project.path / "tls.crt").read_text().strip()
    assert "ec2:ImportKeyPair" in writes
    assert len(aws.groups()["test-app-1"]["TargetGroupARNs"]) == 1
    expected = {"subnets": 3, "security groups": 5, "groups": 1, "templates": 1, "instances": 1}
    assert (aws.leftovers(), project.drift()) == (ALL | expected, {})
    tags = aws.ec2.describe_vpcs(VpcIds=[after["vpc"]["id"]])["Vpcs"][0]["Tags"]
    assert {"owner", "team"} & {tag["Key"] for tag in tags} == {"owner"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("10.1.0.0", "10.2.0.0"),
        ("zones: 2", "zones: 1"),
        ("kubernetes: true", "ingress: []"),
        ("region: us-east-1", "region: eu-west-1"),
        ("versioning: true", "name: other"),
        ("inner: {", "inner: {scheme: internet-facing, from: vpc, "),
    ],
)
def test_what_cannot_change_is_refused_before_anything_is_touched(project, aws, old, new):
    project.apply()
    aws.take_writes()
    project.edit(old, new)
    assert re.search(r"formup.yaml:\d+.*cannot (change|move)", project.apply(status=2).stderr)
    assert aws.take_writes() == []


def test_drift_is_found_and_mended(project, aws):
    project.apply()
    ids = {key: its["id"] for key, its in project.json("outputs")["groups"].items()}
    for name in ("db", "twin"):
        aws.ec2.authorize_security_group_ingress(
            GroupId=ids[name], IpProtocol="tcp", FromPort=1, ToPort=1, CidrIp="0.0.0.0/0"
        )
    aws.take_writes()
    assert list(project.drift()) == ["aws.ingress"]
    assert aws.take_writes() == []
    project.apply("--repair")
    assert aws.take_writes() == ["ec2:RevokeSecurityGroupIngress"]
    assert (len(rules(aws, "db")), len(rules(aws, "twin"))) == (2, 1)


def test_rules_are_changed_though_one_of_them_is_as_asked_already(project, aws):
    def stale(code):
        several = "IpPermissions.2.IpProtocol"
        return lambda call: call.refusal(code) if several in call.params else None

    aws.fault("ec2:AuthorizeSecurityGroupIngress", stale("InvalidPermission.Duplicate"))
    aws.fault("ec2:RevokeSecurityGroupIngress", stale("InvalidPermission.NotFound"))
    project.apply()
    project.edit("[80, 8000-8099]", "[443]")
    project.apply()
    assert [port for _, port, _ in rules(aws, "web")] == [443, 443]


def test_a_renewal_with_another_size_of_key_is_refused_since_acm_would(project, aws):
    project.write(AROUND.partition("  vpc:")[0] + re.search("  certificates:\n.*\n", AROUND)[0])
    project.apply()
    script = "openssl req -x509 -newkey rsa:3072 -nodes -subj /CN=a -keyout tls.key -out tls.crt"
    subprocess.run(script.split(), cwd=project.path, check=True, capture_output=True)
    assert "was RSA_2048, and cannot change" in project.apply(status=2).stderr


def test_a_bucket_that_is_not_empty_is_kept_and_found_again(project, aws):
    project.write("name: test\naws: {region: eu-west-1, buckets: {logs: }}")
    project.apply()
    assert aws.leftovers() == {"buckets": 1}
    name = f"test-logs-{ACCOUNT}-eu-west-1"
    aws.client("s3").put_object(Bucket=name, Key="precious", Body=b"")
    assert f"{name} is kept, since it is not empty" in project.run("destroy", "--yes").stderr
    project.apply()
    assert aws.client("s3").list_objects_v2(Bucket=name)["KeyCount"] == 1


def test_what_others_have_made_is_neither_changed_nor_deleted(project, aws):
    vpc = aws.ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    subnet = aws.ec2.create_subnet(VpcId=vpc, CidrBlock="10.9.0.0/24")["Subnet"]["SubnetId"]
    aws.client("s3").create_bucket(Bucket=f"test-logs-{ACCOUNT}-us-east-1")
    aws.ec2.create_key_pair(KeyName="test-ops")
    aws.client("iam").create_role(RoleName="test-app-us-east-1", AssumeRolePolicyDocument="{}")
    aws.client("elbv2").create_load_balancer(Name="test-inner", Subnets=[subnet], Type="network")
    theirs = aws.leftovers()
    project.edit("cidr: 10.1.0.0/16, zones: 2", f"id: {vpc}")
    for _ in range(2):
        told = project.apply("--keep-going", status=1).stderr
        assert told.count("this stack has not made it") == 4
    project.edit(f"id: {vpc}", f"id: {vpc}, subnets: subnet-12345678")
    assert "the 'subnets' of aws.vpc" in project.apply(status=2).stderr
    project.run("destroy", "--yes")
    assert aws.leftovers() == theirs
    assert aws.ec2.describe_subnets(SubnetIds=[subnet])["Subnets"][0].get("Tags", []) == []


def test_a_lost_answer_makes_no_duplicate_even_while_listings_lag(project, aws):
    lost, lagging = set(), {"CreateVpc": "Vpcs", "CreateInternetGateway": "InternetGateways"}

    def lose(call):
        if call.is_write and call.action not in lost and re.match("Create|Import", call.action):
            lost.add(call.action)
            call.forward()
            if listing := lagging.get(call.action):
                aws.fault(f"ec2:Describe{listing}", lambda c: c.answer(""), 3)
            return call.refusal("InternalError", status=500)
        return None

    aws.fault("*", lose)
    project.apply()
    assert len(lost) > 10
    assert aws.leftovers() == ALL


def test_throttling_lag_and_dependencies_are_waited_out(project, aws):
    turned_away = set()

    def throttle(call):
        if call.name not in turned_away:
            turned_away.add(call.name)
            return call.refusal("SlowDown" if call.service == "s3" else "Throttling")
        return None

    aws.fault("*", throttle)
    aws.refuse("ec2:CreateSubnet", "InvalidVpcID.NotFound", times=2)
    aws.refuse("elasticloadbalancing:CreateListener", "CertificateNotFound", times=2)
    aws.refuse("ec2:DeleteSecurityGroup", "DependencyViolation", times=3)
    aws.refuse("acm:DeleteCertificate", "ResourceInUseException", times=2)
    project.apply()
    assert aws.leftovers() == ALL
    assert "trying again" in project.run("logs", "aws.vpc").stdout
    project.run("destroy", "--yes")
    assert aws.leftovers() == {}


def test_every_listing_is_read_past_an_empty_page(project, aws):
    project.write(AROUND + "".join(group("load_balancers: outer").partition("roles:")[1:]))
    project.apply()
    (project.path / ".formup").rename(project.path / "lost")
    paged = set()

    def empty_page(call):
        token = {
            "ec2": "nextToken",
            "autoscaling": "NextToken",
            "elasticloadbalancing": "NextMarker",
        }
        is_listing = "MaxResults" in call.params or "MaxRecords" in call.params
        is_listing |= call.action in ("DescribeTargetGroups", "DescribeListeners")
        if not is_listing:
            return None
        if b"page2" in call.body:
            call.body = re.sub(rb"&\w+=page2", b"", call.body)
            return None
        paged.add(call.action)
        return call.answer("<{0}>page2</{0}>".format(token[call.service]))

    aws.fault("*", empty_page)
    project.run("adopt", "--fresh", "--yes")
    aws.take_writes()
    project.apply()
    assert (aws.take_writes(), len(aws.claims())) == ([], 1)
    assert paged >= {
        "DescribeVpcs",
        "DescribeInstances",
        "DescribeAutoScalingGroups",
        "DescribeImages",
    }


def test_a_throttled_page_is_asked_for_again_alone(project, aws):
    project.write(group())
    asked = []

    def two_pages(call):
        asked.append(call.params.get("NextToken", "page1"))
        if asked == ["page1"]:
            return call.answer("<nextToken>page2</nextToken>")
        return call.refusal("RequestLimitExceeded") if len(asked) == 2 else call.answer("")

    aws.fault("ec2:DescribeInstances", two_pages)
    project.run("plan")
    assert asked == ["page1", "page2", "page2"]


def test_a_listing_that_never_ends_is_an_error(project, aws):
    project.write(group())
    aws.fault("ec2:DescribeInstances", lambda call: call.answer("<nextToken>again</nextToken>"))
    assert "same next token was received twice" in project.run("plan", status=1).stderr


def test_resources_are_deleted_in_the_order_that_aws_demands(project, aws):
    role = group("load_balancers: outer, iam_role: app, key_pair: ops, security_groups: web")
    project.write(AROUND + "".join(role.partition("roles:")[1:]))
    project.apply()
    aws.take_writes()
    (project.path / "formup.yaml").unlink()
    project.run("destroy", "--yes")
    writes = [name.partition(":")[2].removeprefix("Delete") for name in aws.take_writes()]
    for chain in (
        "AutoScalingGroup LaunchTemplate LoadBalancer Certificate",
        "AutoScalingGroup TargetGroup SecurityGroup DetachInternetGateway Subnet Vpc",
        "AutoScalingGroup RemoveRoleFromInstanceProfile InstanceProfile RolePolicy Role",
    ):
        places = [index for word in chain.split() for index, w in enumerate(writes) if w == word]
        assert (places == sorted(places), set(chain.split()) <= set(writes)) == (True, True), chain


def test_a_refusal_names_the_permission_and_the_next_apply_goes_on(project, aws):
    mend = aws.refuse("ec2:CreateSubnet", "UnauthorizedOperation", status=403)
    assert "allow ec2:CreateSubnet" in project.apply(status=1).stderr
    mend()
    project.apply()
    assert aws.leftovers() == ALL


def test_the_credentials_of_another_account_are_refused(project, aws):
    project.apply()
    aws.take_writes()
    aws.fault("sts:GetCallerIdentity", lambda c: c.edited(lambda t: t.replace(ACCOUNT, "9" * 12)))
    for command in (["plan"], ["apply", "--yes"], ["destroy", "--yes"]):
        assert f"is in AWS account {ACCOUNT}" in project.run(*command, status=2).stderr
    assert aws.take_writes() == []


def test_without_credentials_only_check_and_rehearsals_work(project, aws):
    del project.env["AWS_ACCESS_KEY_ID"], project.env["AWS_SECRET_ACCESS_KEY"]
    tasks = "a: {inputs: {x: '{{ aws.buckets.b.name }}'}, run: echo $FORMUP_NODE $x}"
    project.tasks(tasks, group(top="buckets: {b: }"))
    project.run("check")
    project.run("apply", "--rehearse")
    logs = project.json("logs", "--rehearse")
    assert [log["output"] for log in logs] == [
        f"app-new{n} name.b.buckets.invalid\n" for n in (1, 2)
    ]
    assert "set AWS_PROFILE" in project.run("plan", status=2).stderr
    assert aws.calls == []


def test_a_stored_stack_opens_whole_and_is_destroyed(project, account):
    aws = account(1)
    restore(project, "format-3/site")
    assert {unit["status"] for unit in project.json("status")["units"]} == {"done"}
    assert "the rollout of serve" in [each["barrier"] for each in project.json("report")["stalls"]]
    assert "serve" not in {unit["task"] for unit in project.json("plan")["units"]}
    project.run("destroy", "--yes")
    told = [log["output"] for log in project.json("logs", "serve")]
    assert (told, aws.leftovers()) == (["db1 300 320\n", "db2 300 320\n"], {})
