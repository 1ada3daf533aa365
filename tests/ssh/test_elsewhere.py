"""`at` over real logins."""


def test_work_elsewhere_has_its_hosts_sudo_and_needs_no_login_to_its_node(project, hosts):
    fleet = hosts(2)
    fleet.add_user("node1", "deploy")
    fleet.sh("node1", "echo 'deploy ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/deploy")
    head = """
        name: test
        nodes:
          node1: {ssh: {user: deploy}, sudo: true}
          node2: {sudo: nobody}
        """
    note = "echo $FORMUP_ACTION $FORMUP_NODE $(hostname) $(id -un) >> /etc/seen"
    project.tasks(f"t: {{target: node2, at: node1, run: {note}, teardown: {note}}}", head)
    project.apply("--ssh-config", fleet.ssh_config)
    assert fleet.logins("node2") == 0
    project.run("destroy", "--yes")
    seen = fleet.sh("node1", "cat /etc/seen").splitlines()
    assert seen == ["create node2 node1 root", "delete node2 node1 root"]
