"""The `users` action, with the real shadow suite and sshd."""

import subprocess


def key_pair(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text().strip()


def test_users_are_made_once_and_come_back_after_drift(project, machines):
    rack = machines(1)
    rack.sh("node1", "groupadd ann; echo 'umask 077' >> /root/.bashrc")
    project.tasks(
        """
        owners:
          users:
            app: {system: true, home: /srv/new/app, groups: [ssl-cert, adm]}
            daemon2: {system: true, group: daemons}
            ann: {uid: 4242, shell: /bin/bash}
            "{{ node.name }}-ops": {groups: "{{ node.name }}-ops"}
            games: {absent: true}
        """,
        rack.head,
    )
    assert project.changed() == {"owners": True}
    entries = rack.sh("node1", "getent passwd app daemon2 ann games | cut -d: -f1,6,7 || :")
    assert entries.split() == [
        "app:/srv/new/app:/usr/sbin/nologin",
        "daemon2:/nonexistent:/usr/sbin/nologin",
        "ann:/home/ann:/bin/bash",
    ]
    assert rack.sh("node1", "id -u ann; id -Gn app; id -gn daemon2; id -Gn node1-ops").split() == [
        *("4242", "app", "adm", "ssl-cert", "daemons", "node1-ops")
    ]
    modes = rack.sh("node1", "stat -c %a:%U /srv/new /srv/new/app; ls -d /nonexistent || :")
    assert modes.split() == ["755:root", "750:app"]
    assert project.changed("--force", "owners") == {"owners": False}

    rack.sh("node1", "usermod -aG video app; gpasswd -d app adm; usermod -s /bin/sh ann")
    assert project.drift() == {"owners": "app is not in adm, the shell of ann is /bin/sh"}
    assert project.changed("--repair") == {"owners": True}
    assert rack.sh("node1", "id -Gn app").split() == ["app", "adm", "video", "ssl-cert"]

    # A new home leaves the old one, and a user who goes leaves the files.
    rack.sh("node1", "touch /srv/new/app/data /home/ann/notes")
    project.edit("/srv/new/app", "/srv/app")
    project.edit("ann: {uid: 4242, shell: /bin/bash}", "ann: {absent: true}")
    project.apply()
    assert rack.sh("node1", "ls -d /srv/app /srv/new/app/data /home/ann/notes; ! id ann")

    for wrong, words in [
        ("{uid: 1, groups: [made]}", "daemon has the uid 1"),
        ("{shell: /bin/zsh, groups: [made]}", "the shell /bin/zsh is not on the node"),
    ]:
        project.tasks(f"owners: {{users: {{first: , second: {wrong}}}}}", rack.head)
        assert words in project.apply(status=1).stderr
        assert rack.sh("node1", "cat /etc/passwd /etc/group | grep -E '^(first|made)' || :") == ""


def test_keys_and_groups_that_leave_the_list_are_revoked_and_others_stay(
    project, machines, tmp_path
):
    rack = machines(1)
    old, new, own = (key_pair(tmp_path / name) for name in ("old", "new", "own"))

    def want(keys, groups, more=""):
        user = f"{{authorized_keys: {keys}, groups: {groups}{more}}}"
        project.tasks(f"people: {{users: {{ann: {user}}}}}", rack.head)

    def logs_in(name):
        config = tmp_path / "config"
        lines = rack.ssh_config.read_text().splitlines(keepends=True)
        config.write_text("".join(line for line in lines if "IdentityFile" not in line))
        login = ["ssh", "-F", config, "-i", tmp_path / name, "ann@node1", "true"]
        return subprocess.run(login, capture_output=True, check=False).returncode == 0

    want([old], ["sudo", "adm"])
    project.apply()
    assert logs_in("old")
    # The user's own line has no final newline.
    rack.sh("node1", f"printf '# mine\\n{own}' >> ~ann/.ssh/authorized_keys")
    project.lose_state()
    project.run("adopt", "--yes")
    assert project.plan() == {}

    # What is to be revoked is not forgotten over a run that fails.
    want([f"no-pty {new}"], ["adm"], ", shell: /bin/none")
    project.apply(status=1)
    want([f"no-pty {new}"], ["adm"])
    project.apply()
    assert [logs_in(name) for name in ("old", "new", "own")] == [False, True, True]
    assert rack.sh("node1", "id -Gn ann") == "ann adm\n"
    assert project.drift() == {}

    # What moves to another task is not revoked, and a refused change is none.
    first = f"{{authorized_keys: '{new}', groups: adm}}"
    git = f"{{home: /srv, authorized_keys: '{new}'}}"
    second = f"{{users: {{ann: {{groups: video}}, git: {git}}}}}"
    project.tasks(f"first: {{users: {{ann: {first}}}}}\npeople: {second}", rack.head)
    project.apply()
    assert (logs_in("new"), project.drift()) == (True, {})
    rack.sh("node1", "systemd-run --uid ann sleep infinity")
    project.edit("groups: video", "groups: video, uid: 4242")
    assert '"changed": true' not in project.apply("--json", status=1).stdout
    project.edit(", uid: 4242", "")

    # Root follows no link of the user's to where that user may not write.
    before = rack.sh("node1", "ln -sf /etc/passwd ~ann/.ssh/authorized_keys; cat /etc/passwd")
    assert "Permission denied" in project.apply("--repair", status=1).stderr
    assert rack.sh("node1", "cat /etc/passwd") == before
