"""The `systemd` action, with the real systemd."""

import json

from tests.support.project import until

SHOP = """
    config: {files: {/etc/shop.conf: {content: "{{ params.colour }}"}}}
    up:
      watch: [config]
      systemd:
        shop:
          on_change: "{{ params.way }}"
          unit: |
            [Service]
            ExecStart={{ params.command }}
            ExecReload=/bin/sh -c 'echo reloaded >> /run/shop.log'
            [Install]
            WantedBy=multi-user.target
"""
PARAMS = "params: {colour: red, way: restart, command: /bin/sleep infinity}\n"


def show(rack, unit, *names):
    asked = (f"systemctl show --value -p {name} {unit}" for name in names)
    return rack.sh("node1", "\n".join(asked)).split()


def failure(project, *arguments):
    events = map(json.loads, project.apply("--json", *arguments, status=1).stdout.splitlines())
    return next(event for event in events if event.get("status") == "failed")


def test_a_unit_restarts_only_for_a_change_and_goes_with_its_task(project, machines):
    rack = machines(1)
    project.tasks(SHOP, rack.head + PARAMS)
    assert project.changed() == {"config": True, "up": True}
    assert show(rack, "shop", "ActiveState", "UnitFileState") == ["active", "enabled"]
    first = show(rack, "shop", "InvocationID")

    assert project.changed("--force", "up", "--force", "config") == {"config": False, "up": False}
    project.edit("  up:", "  running:")
    project.apply()
    assert show(rack, "shop", "InvocationID") == first

    assert project.changed("-P", "colour=blue") == {"config": True, "running": True}
    second = show(rack, "shop", "InvocationID")
    assert second != first
    project.apply("-P", "colour=green", "-P", "way=reload")
    project.apply("-P", "colour=white", "-P", "way=none")
    assert rack.sh("node1", "cat /run/shop.log") == "reloaded\n"
    assert show(rack, "shop", "InvocationID") == second
    project.apply("-P", "command=/bin/sleep 999", "-P", "way=restart")
    assert "/bin/sleep 999" in rack.processes("node1")

    assert project.drift() == {}
    rack.sh("node1", "systemctl disable --now shop")
    assert project.drift() == {"running": "shop.service is disabled, shop.service is inactive"}
    assert project.changed("--repair") == {"running": True}
    rack.sh("node1", "sed -i s/999/5000/ /etc/systemd/system/shop.service")
    assert project.drift() == {"running": "/etc/systemd/system/shop.service differs"}
    project.apply("--repair")
    rack.reboot("node1")
    assert "/bin/sleep 999" in rack.processes("node1")

    project.tasks("other: {run: 'true'}", rack.head)
    project.apply(status=2)
    project.apply("--remove", "running")
    assert "/bin/sleep" not in rack.processes("node1")
    assert rack.sh("node1", "find /etc/systemd -name '*shop*'") == ""


def test_a_unit_that_cannot_run_fails_with_its_journal(project, machines):
    rack = machines(1)
    project.tasks(SHOP, rack.head + PARAMS)
    project.apply()
    before = show(rack, "shop", "InvocationID"), rack.sh("node1", "systemctl cat shop")

    rejected = failure(project, "-P", "command=bin/sleep")
    assert "shop.service cannot be loaded" in rejected["message"]
    assert "Neither a valid executable name nor an absolute path" in rejected["output"]
    assert (show(rack, "shop", "InvocationID"), rack.sh("node1", "systemctl cat shop")) == before

    # systemd calls it started, and then restarts it until it gives up.
    project.edit("[Service]", "[Service]\n          Restart=always")
    crashed = failure(project, "-P", "command=/bin/sh -c 'echo no such colour; exit 1'")
    assert "no such colour" in crashed["output"]
    until(lambda: show(rack, "shop", "ActiveState") == ["failed"])
    project.apply("--reset", "command")
    assert show(rack, "shop", "ActiveState") == ["active"]

    rack.sh("node1", "systemctl mask --now ssh.socket")
    for units, words in [
        ("shopp", "Unit shopp.service not found"),
        ("ssh.socket", "Unit ssh.socket is masked"),
        ("apt-daily", "is a oneshot, which is never active"),
    ]:
        project.edit("tasks:\n", f"tasks:\n  other: {{systemd: {units}}}\n")
        assert words in failure(project)["message"]
        project.edit(f"  other: {{systemd: {units}}}\n", "")


def test_a_restart_is_neither_lost_nor_repeated_by_a_failure(project, machines):
    rack = machines(1)
    project.tasks(SHOP, rack.head + PARAMS)
    project.apply()
    project.edit("    systemd:\n", "    systemd:\n      later:\n")
    failure(project, "-P", "command=/bin/sleep 999")
    assert "/bin/sleep infinity" in rack.processes("node1")
    project.edit("      later:\n", "")
    project.apply("-P", "command=/bin/sleep 999")
    assert "/bin/sleep 999" in rack.processes("node1")

    project.edit("multi-user.target\n", "multi-user.target\n      missing:\n")
    starts = [show(rack, "shop", "InvocationID")]
    for colour in ("blue", "blue", "green"):
        failure(project, "-P", f"colour={colour}")
        starts.append(show(rack, "shop", "InvocationID"))
    assert starts[0] != starts[1] == starts[2] != starts[3]


def test_a_unit_that_leaves_its_task_runs_on_until_it_is_called_absent(project, machines):
    rack = machines(1)
    text = "[Service]\nExecStart=/bin/sleep 999\nNcie=1\n[Install]\nWantedBy=multi-user.target\n"
    unit = {"unit": text}

    def apply(status=0, **tasks):
        lines = (f"{name}: {json.dumps({'systemd': units})}" for name, units in tasks.items())
        project.tasks("\n".join(lines), rack.head)
        return project.apply("--remove", "*", status=status).stderr

    # An equal file that is there already becomes the task's.
    rack.file("node1", "/etc/systemd/system/own.service").write_text(text)
    assert "Unknown key" in apply(a={"shop": unit, "own": unit})
    before = show(rack, "shop", "InvocationID")
    apply(1, a={"new": {"unit": text.replace("ExecStart", "ExecStrt")}, "own": unit})
    assert "shop.service has left the task" in apply(a={"own": unit})
    apply(a={"own": unit}, b={"shop": unit})
    apply(a={"own": unit, "shop": unit}, b={"ssh": {}})
    assert show(rack, "shop", "InvocationID", "UnitFileState") == [*before, "enabled"]

    apply(a={"own": unit, "shop": {"state": "absent"}})
    assert show(rack, "shop", "LoadState", "ActiveState") == ["not-found", "inactive"]
    assert project.drift() == {}
    rack.sh("node1", "sed -i '1i # a note' /etc/systemd/system/own.service")
    project.run("destroy", "--yes")
    assert show(rack, "own", "LoadState", "ActiveState") == ["not-found", "inactive"]


def test_aliases_static_units_timers_templates_and_overrides_settle(project, machines):
    rack = machines(1)
    rack.sh("node1", "apt-get install -y redis-server")
    project.tasks(
        """
        up:
          systemd:
            redis: {override: "[Service]\\nEnvironment=COLOUR=red"}
            systemd-journald: {enabled: true}
            firewalld: {state: stopped}
            dpkg-db-backup.timer: {state: stopped}
            tidy: {state: any, unit: "[Service]\\nType=oneshot\\nExecStart=/bin/touch /run/tidied"}
            tidy.timer: {unit: "[Timer]\\nOnCalendar=yearly\\n[Install]\\nWantedBy=timers.target"}
            worker@:
              unit: "[Service]\\nExecStart=/bin/sleep 77%i\\n[Install]\\nWantedBy=multi-user.target"
            worker@1:
        """,
        rack.head,
    )
    project.apply()
    assert project.changed("--force", "up") == {"up": False}
    assert project.drift() == {}
    assert show(rack, "redis-server", "Environment") == ["COLOUR=red"]
    assert show(rack, "dpkg-db-backup.timer", "UnitFileState") == ["disabled"]
    assert not rack.file("node1", "/run/tidied").exists()

    redis = show(rack, "redis-server", "InvocationID")
    project.edit("sleep 77", "sleep 88")
    project.apply()
    assert "/bin/sleep 881" in rack.processes("node1")
    project.lose_state()
    project.run("adopt", "--yes")
    project.run("destroy", "--yes")
    assert "/bin/sleep" not in rack.processes("node1")
    assert show(rack, "redis-server", "InvocationID", "Environment") == redis
    names = "-name 'tidy*' -o -name 'worker*' -o -name 'redis*.d'"
    assert rack.sh("node1", f"find /etc/systemd {names}") == ""


def test_a_purge_spares_what_the_other_actions_have_written(project, machines):
    rack = machines(1)
    project.tasks(
        """
        up: {systemd: {shop: {state: any, override: "[Service]\\nNice=1"}}}
        app: {users: {app: {home: /srv/homes/app}}}
        tidy:
          files:
            /etc/systemd/system/shop.service.d: {directory: true, purge: true}
        """,
        rack.head,
    )
    folders = "/etc/systemd/system/shop.service.d"
    rack.sh("node1", f"mkdir -p {folders}; for f in {folders}; do touch $f/stray; done")
    rack.sh("node1", "printf '[Service]\\nExecStart=true' > /etc/systemd/system/shop.service")
    project.apply()
    left = rack.sh("node1", f"find {folders} -mindepth 1 -maxdepth 1 -printf '%f '")
    assert (left.split(), project.drift()) == (["formup-test.conf"], {})
    rack.sh("node1", "touch /srv/homes/app/data; ln -s /etc/ssh /srv/link")
    earlier = "/etc/systemd/system/shop.service.d"
    for path, why in (
        ("/srv/homes/app", "it is the home of the user app"),
        ("/srv/homes", "it holds /srv/homes/app"),
        ("/srv/link", "it leads to /etc/ssh"),
    ):
        project.edit(f"{earlier}: ", f"{path}: ")
        assert why in project.apply(status=1).stderr
        earlier = path
    rack.sh("node1", "test -e /srv/homes/app/data")
