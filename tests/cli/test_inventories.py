"""How an Ansible inventory's settings carry over. tests/tools compares the rest with Ansible."""

import pytest


def test_connection_variables_decide_how_a_host_is_reached(project, hosts):
    fleet = hosts(1)
    fleet.add_user("node1", "deploy")
    fleet.sh("node1", "echo 'deploy ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/deploy")
    host = fleet.hosts["node1"]
    fleet.ssh_config.write_text(
        f"UserKnownHostsFile {fleet.path}/known_hosts\nIdentitiesOnly yes\n"
    )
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
