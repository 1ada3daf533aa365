"""How an Ansible inventory's settings carry over. tests/tools compares the rest with Ansible."""

import sys

import pytest

from formup._clusterfile.cluster import read_node_list
from formup._inventory.ansible import patterns
from formup._model.diagnostics import Diagnostics
from formup._model.moves import Labels
from formup._source.folder import Folder
from formup._transport.ssh import node_options

PROXY = """
import os, select, socket, sys
with open("proxied", "w") as note:
    note.write(" ".join(sys.argv[1:]))
peer = socket.create_connection((sys.argv[1], int(sys.argv[2])))
while data := os.read(ready := select.select([0, peer.fileno()], [], [])[0][0], 4096):
    os.write(1 if ready else peer.fileno(), data)
"""


def inventory_of(tmp_path, text, name="hosts"):
    (tmp_path / name).write_text(text)
    diagnostics = Diagnostics()
    inventory = read_node_list(tmp_path / name, Folder(), "", Labels(), diagnostics)
    assert not diagnostics.errors, diagnostics.sorted()
    return inventory


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("-J me@gate", "-p 22 -J me@gate"),
        ("-o ProxyCommand='ssh -W %h:%p -q me@gate'", "-p 22 -J me@gate"),
        ("-o ProxyCommand='ssh -q gate -W %h:%p'", "-p 22 -J gate"),
        (
            "-o ProxyCommand='ssh -W %h:%p gate -p 2'",
            "-p 22 -o ProxyCommand=ssh -W %h:%p gate -p 2",
        ),
        ("-o 'proxycommand nc -x gate %h %p' -J late", "-p 22 -o proxycommand=nc -x gate %h %p"),
        (
            "-oHostName=other -6 -o Port=2 -l me",
            "-l me -p 22 -o HostName=other -o AddressFamily=inet6",
        ),
        ("-F {{ inventory_dir }}/ssh.cfg -o StrictHostKeyChecking=no", "-p 22 -F HERE/ssh.cfg"),
    ],
)
def test_what_decides_which_machine_answers_goes_to_ssh(tmp_path, words, options):
    text = f"w ansible_port=22\n[all:vars]\nansible_ssh_common_args={words}"
    node = inventory_of(tmp_path, text).members["w"].node
    assert " ".join(node_options(node)) == options.replace("HERE", str(tmp_path))


def test_roles_keep_the_order_in_which_their_nodes_are_written(tmp_path):
    text = "roles: {db: {nodes: [oslo, bergen]}, web: {nodes: ['w[9:10]', bergen]}}\nnodes: {a: }"
    layout = inventory_of(tmp_path, text, "nodes.yaml").layout
    assert layout.members("db") == ["oslo", "bergen"]
    assert layout.members("all") == ["a", "oslo", "bergen", "w9", "w10"]


@pytest.mark.parametrize(
    ("pattern", "hosts"),
    [
        ("db[0]", "z"),
        ("db[-1]", "x"),
        ("db[1:]", "x y"),
        ("db[0:1]", "y z"),
        ("site[0]", "w"),
        ("site:!db[0]:&db", "x y"),
        ("!db", "w"),
        ("w, d*[2]", "w x"),
        ("~[xy]", "x y"),
        ("localhost", "localhost"),
        ("nobody", ""),
    ],
)
def test_a_pattern_selects_hosts(tmp_path, pattern, hosts):
    layout = inventory_of(tmp_path, "[db]\nz\ny\nx\n[site:children]\ndb\n[site]\nw").layout
    assert patterns.select(patterns.split_pattern([pattern]), layout) == set(hosts.split())


def test_connection_variables_decide_how_a_host_is_reached(project, hosts):
    fleet = hosts(1)
    fleet.add_user("node1", "deploy")
    fleet.sh("node1", "echo 'deploy ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/deploy")
    host = fleet.hosts["node1"]
    fleet.ssh_config.write_text(
        f"UserKnownHostsFile {fleet.path}/known_hosts\nIdentitiesOnly yes\n"
    )
    project.write(PROXY, "proxy.py")
    project.write((fleet.path / "key").read_text(), "inventory/keys/id")
    (project.path / "inventory/keys/id").chmod(0o600)
    project.write(
        f"""
        [web]
        front ansible_host={host.address} ansible_port={host.port} ansible_become=true
        [control]
        localhost ansible_connection=local
        [windows]
        desk ansible_connection=winrm
        [web:vars]
        admin=deploy
        ansible_user="{{{{ admin }}}}"
        ansible_ssh_private_key_file=keys/id
        ansible_become_password=hunter2
        ansible_ssh_common_args=-o ProxyCommand="{sys.executable} proxy.py %h %p"
        """,
        "inventory/hosts",
    )
    project.tasks(
        """
        raised: {role: web, run: 'echo "$(id -un) $SUDO_USER" >> RECORD'}
        plain: {role: web, sudo: false, run: 'id -un >> RECORD'}
        here: {role: control, needs: plain, run: 'echo "$FORMUP_NODE $FORMUP_ADDRESS" >> RECORD'}
        """,
        "name: test",
    )
    result = project.apply("--nodes", "inventory/hosts")
    assert project.record() == ["root deploy", "deploy", "localhost 127.0.0.1"]
    assert (project.path / "proxied").read_text() == f"{host.address} {host.port}"
    assert "'winrm' are left out" in result.stderr
    assert (
        "hunter2"
        not in result.stderr + project.run("nodes", "--json", "--nodes", "inventory/hosts").stdout
    )


def test_a_vault_encrypted_value_is_named_and_never_stands_in_for_itself(project):
    project.write("[db]\ndb1", "hosts")
    project.write("password: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  6162", "group_vars/db.yml")
    project.write("$ANSIBLE_VAULT;1.1;AES256\n6162", "host_vars/db1")
    project.tasks("use: {run: 'true'}", "name: test")
    shown = project.run("check", "--nodes", "hosts").stderr
    assert "group_vars/db.yml:1: warning: 'password' is vault-encrypted" in shown
    assert "host_vars/db1 is vault-encrypted" in shown
    project.edit("run:", "inputs: {x: 'a{{ node.data.password | default(1) }}'}, run:")
    assert "reads a vault-encrypted" in project.run("check", "--nodes", "hosts", status=2).stderr


@pytest.mark.parametrize(
    ("name", "text", "place", "words"),
    [
        ("hosts", "[web]\nw1\n[wbe:vars]\na=1", "hosts:3", "did you mean 'web'"),
        ("hosts", "[web]\nw1\n[all:children]\ndb", "hosts:4", "there is no group 'db'"),
        ("hosts", "[web]\nw1 a='b", "hosts:2", "not closed"),
        ("hosts", "[web]\nw1 a b", "hosts:2", "NAME=VALUE"),
        ("hosts", "[web servers]\nw1", "hosts:1", "not a section"),
        ("hosts", "[web:var]\n", "hosts:1", "did you mean 'vars'"),
        ("hosts", "[web]\nw[3:1]", "hosts:2", "backwards"),
        ("hosts", "[web]\nw[1:999999999]", "hosts:2", "limit"),
        ("hosts", "[web]\n-oProxyCommand=x", "hosts:2", "not a valid node name"),
        ("hosts", "w1 ansible_host=-oProxyCommand=x", "hosts:1", "cannot be"),
        ("hosts", "w1 ansible_host=\"{{ lookup('env', 'X') }}\"", "hosts:1", "is an expression"),
        ("hosts", "w ansible_ssh_extra_args='-o ProxyCommand=nc gate'", "hosts:1", "put quotes"),
        ("hosts", "w ansible_ssh_executable=./tunnel", "hosts:1", "may reach another machine"),
        ("hosts", "w\n[a:children]\nb\n[b:children]\na", "hosts:", "contain each other"),
        ("hosts", "#!/bin/sh\necho {}", "hosts:1", "ansible-inventory"),
        ("aws.yml", "plugin: amazon.aws.aws_ec2", "aws.yml:1", "ansible-inventory"),
        ("hosts.yml", "all:\n  hosts: {a: }\n  var: {}", "hosts.yml:3", "did you mean 'vars'"),
    ],
)
def test_a_mistake_has_its_place(project, name, text, place, words):
    project.write("name: test")
    project.write(text, name)
    shown = project.run("nodes", "--nodes", name, status=2).stderr
    assert shown.startswith(place)
    assert words in shown
