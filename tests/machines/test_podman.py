"""Podman's containers on a machine whose logind ends logins, and which reboots."""

import shutil

from tests.support.project import until

# The machine's root is an overlay already, so Podman cannot have one.
SETUP = """
apt-get install -qq podman runc uidmap > /dev/null
useradd --create-home deploy
echo UserStopDelaySec=0 >> /etc/systemd/logind.conf
systemctl restart systemd-logind
cat > /etc/containers/storage.conf <<END
[storage]
driver = "vfs"
runroot = "/run/containers"
graphroot = "/srv/containers"
END
cat > /etc/containers/containers.conf <<END
[containers]
default_ulimits = []
[engine]
runtime = "runc"
END
mkdir /srv/image
"""
# A part of the machine's /proc is read-only, and so a user's container cannot mount one of its own.
SHARED = "image: localhost/bare:1, network: host, pid: host, options: --stop-timeout=0"
TASKS = f"""
image: {{run: tar -C /srv/image -c . | podman import --quiet - localhost/bare:1}}
app:
  containers:
    always: {{{SHARED}, restart: always, command: /busybox sleep 1001}}
    unless: {{{SHARED}, restart: unless-stopped, command: /busybox sleep 1002}}
    plain: {{{SHARED}, command: /busybox sleep 1003}}
"""


def sleepers(fleet):
    lines = fleet.processes("node1").splitlines()
    return sorted(line.split()[-1] for line in lines if "/busybox sleep" in line)


def test_a_users_containers_outlive_the_login_and_a_reboot(project, machines):
    fleet = machines(1)
    fleet.sh("node1", SETUP)
    shutil.copy(shutil.which("busybox"), fleet.file("node1", "srv/image/busybox"))
    project.tasks(TASKS, f"{fleet.head}ssh: {{user: deploy}}\n")

    # Without polkit, only root can let a user linger.
    refused = project.apply(status=1).stderr
    assert ("loginctl enable-linger deploy" in refused, sleepers(fleet)) == (True, [])
    fleet.sh("node1", "loginctl enable-linger deploy")
    project.apply()
    until(
        lambda: fleet.sh("node1", "loginctl show-user -p State --value deploy").strip() != "active"
    )
    assert sleepers(fleet) == ["1001", "1002", "1003"]

    fleet.boot("node1")  # A shutdown would wait for `sleep`, which ignores SIGTERM as process 1.
    until(lambda: sleepers(fleet) == ["1001", "1002"])
    assert project.drift()["app"].startswith("would change plain (")
