"""Real reboots of systemd, over SSH and on nodes that pull."""

from tests.support.project import until

# sshd does not wait for this unit, but the end of the boot does.
SLOW_TO_START = """
cat > /etc/systemd/system/app.service <<END
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -c 'echo booting %H >> RECORD; GATE; echo serving %H >> RECORD'
[Install]
WantedBy=multi-user.target
END
systemctl enable app
"""


def test_a_rollout_reboots_a_node_only_when_the_one_before_has_booted(project, machines):
    fleet = machines(2)
    fleet.log_in_as("deploy")
    project.write(SLOW_TO_START, "prepare")
    boots = set(map(fleet.boot_id, fleet.hosts))
    for name in fleet.hosts:
        fleet.sh(name, (project.path / "prepare").read_text())
    tasks = """
    restart: {reboot: true, sudo: true, rollout: {window: 1}}
    next: {run: systemctl is-active app}
    """
    project.tasks(tasks, fleet.head)
    controller = project.start()
    until(lambda: "booting node1" in project.record())
    # The controller is back on the node, and is told what the boot waits for.
    until(lambda: "app.service" in project.run("logs", "restart").stdout)
    project.open_gate()
    assert controller.wait() == 0, controller.output()
    assert project.record() == ["booting node1", "serving node1", "booting node2", "serving node2"]
    assert not boots & set(map(fleet.boot_id, fleet.hosts))
    assert project.plan() == {}


def test_the_agent_comes_back_after_a_reboot_and_reports_its_own(project, machines, server):
    fleet = machines(1)
    head = "name: test\nnodes: {far: {transport: pull}}"
    project.tasks("slow: {run: 'echo start >> RECORD; GATE; echo end >> RECORD'}", head)
    with fleet.on_network():
        server.address = f"{fleet.gateway}:8004"
        server.start("--allow-plain-http")
        command = project.run("enroll", "far").stdout
        assert "runs as formup-agent-far.service" in fleet.sh("node1", command)

        controller = project.start()
        until(project.record)
        fleet.sh("node1", "systemctl restart formup-agent-far")
        project.open_gate()
        assert (controller.wait(), project.take_record()) == (0, ["start", "end"])

        boot = fleet.boot_id("node1")
        project.tasks("restart: {reboot: true}\nnext: {run: echo next >> RECORD}", head)
        project.apply()
        assert (project.record(), fleet.boot_id("node1") != boot) == (["next"], True)
        assert not project.json("nodes")[0]["agent"]["clashes"]
