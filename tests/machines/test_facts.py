"""The facts of a machine's network."""

import json

NETWORK = """
    ip link add data type veth peer name spare; ip link set data up; ip link set spare up
    ip address add 198.51.100.5/24 dev data; ip address add 203.0.113.5/24 dev data
    ip address add 2001:db8::5/64 dev data nodad
    ip route flush exact 0/0
    ip route add default via 192.0.2.1 metric 20; ip route add default via 203.0.113.1 metric 10
    echo 192.0.2.11 node1.example.org node1 > /etc/hosts
"""


def test_they_are_what_the_machine_has(project, machines):
    rack = machines(1)
    rack.sh("node1", NETWORK)
    project.tasks("all: {files: {facts: {json: '{{ node.facts }}'}}}", rack.head)
    project.apply()
    facts = json.loads(rack.sh("node1", "cat ~/.formup/stacks/test/node1/work/facts"))
    assert facts["interfaces"]["data"] == ["198.51.100.5", "203.0.113.5", "2001:db8::5"]
    assert facts["interfaces"]["spare"] == []
    assert (facts["default_interface"], facts["default_ipv4"]) == ("data", "203.0.113.5")
    assert facts["fqdn"] == rack.sh("node1", "hostname --fqdn").strip() == "node1.example.org"

    rack.sh("node1", "ip route flush exact 0/0")
    project.tasks("one: {inputs: {a: '{{ node.facts.default_ipv4 }}'}, run: 'true'}", rack.head)
    assert "node1 has no default_ipv4" in project.apply("--refresh", status=(1, 2)).stderr
