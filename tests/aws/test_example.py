import json
import shutil
import threading

from tests.support.aws import ACCOUNT
from tests.support.balancers import Balancers
from tests.support.project import ROOT, until

# The calls that come just before a node is out of its balancer, whichever way it leaves.
LOOKED_AT = (
    "elasticloadbalancing:DescribeTargetHealth",
    "autoscaling:DetachLoadBalancerTargetGroups",
)


def test_the_example_from_an_empty_account_and_back(project, account):
    aws = account(13)
    shutil.copytree(ROOT / "examples/aws", project.path, dirs_exist_ok=True)
    project.edit("ssh: {user: admin}", "")
    key = (aws.hosts.path / "key.pub").read_text().strip()
    values = {"admin": "192.0.2.7/32", "public_key": key, "publisher": ACCOUNT}
    values["master_image"] = aws.image
    project.write(json.dumps(values), "values.json")
    given = ("-e", "values.json")

    def joined():
        primary = next(node for task, node in project.status() if task == "token")
        ask = ("sh", "-c", './member.py ask "$FORMUP_ADDRESS" members')
        return json.loads(project.json("run", primary, *given, "--", *ask)[0]["output"])

    plan = project.plan(*given)
    assert {plan["aws.images.node.install", "node-builder"], plan["join", "compute-new3"]} == {
        "create"
    }
    assert aws.take_writes() == []
    project.apply(*given)
    nodes = aws.members("shop-infra-1") + aws.members("shop-compute-1")
    assert joined() == dict.fromkeys(nodes, "1")
    assert len(aws.on) == 8
    assert project.json("outputs")["registry"] == f"shop-registry-{ACCOUNT}-us-east-1"

    aws.take_writes()
    logins = {host: aws.hosts.logins(host) for host in aws.on.values()}
    assert "Nothing to do" in project.apply(*given).stdout
    assert aws.take_writes() == []
    assert {host: aws.hosts.logins(host) for host in aws.on.values()} == logins
    assert project.json("drift", *given)["drift"] == []

    masters = aws.members("shop-master-1")
    aws.add_image("debian-12-amd64-20270101")
    assert project.plan(*given) == {}
    balancers, infra = Balancers(aws, project.record_file), aws.members("shop-infra-1")
    was_serving = {}

    def look(call):
        """Note whether an old node still answers, for as long as the balancer has it."""
        for node in set(infra).intersection(balancers.registered()):
            ask = '/srv/shop/member.py ask "$0" health 2>&1 || true'
            address = aws.hosts.hosts[aws.on[node]].address
            answer = aws.hosts.sh(aws.on[node], ask.replace("$0", address))
            was_serving.setdefault(node, set()).add(answer == '"ok"\n')

    ends = [aws.fault(name, look) for name in LOOKED_AT]
    project.apply(*given, "-P", "version=2", "--newest", "debian")
    for end in ends:
        end()
    assert was_serving == {node: {True} for node in infra}
    assert sorted(aws.groups()) == ["shop-compute-2", "shop-infra-2", "shop-master-1"]
    nodes = aws.members("shop-infra-2") + aws.members("shop-compute-2")
    assert joined() == dict.fromkeys(nodes, "2")

    reached = threading.Event()
    aws.fault("autoscaling:CreateAutoScalingGroup", lambda c: (c.forward(), reached.set())[0], 1)
    upgrade = project.start("apply", "--yes", *given, "-P", "version=3")
    until(reached.is_set)
    upgrade.kill()
    upgrade.wait()
    project.apply(*given, "-P", "version=3")
    assert sorted(aws.groups()) == ["shop-compute-3", "shop-infra-3", "shop-master-1"]
    nodes = aws.members("shop-infra-3") + aws.members("shop-compute-3")
    assert (joined(), aws.members("shop-master-1")) == (dict.fromkeys(nodes, "3"), masters)
    assert aws.leftovers()["templates"] == 3

    told = project.run("destroy", "--yes")
    assert "these volumes outlive their instances: vol-" in told.stderr
    assert aws.leftovers() == {}
    assert "Nothing to do" in project.run("destroy", "--yes").stdout
