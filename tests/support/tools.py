"""Real Ansible, Puppet, Salt and Podman on test hosts that have no route out."""

import contextlib
import os
from pathlib import Path

from tests.support.needs import need, need_programs

# .ci/run installs there what Debian does not have.
TOOLS = Path(os.environ.get("FORMUP_TEST_TOOLS", "/opt/formup-ci"))
SPIED = "env: {PATH: /srv/spies:/usr/sbin:/usr/bin:/sbin:/bin}"
# Every tool's own kind of expression, quotes, and a character beyond ASCII.
TRICKY = "{{ 6 * 7 }} {% raw %} %{facts.os} ${x} $(id) 'a' \"b\" \\n é 🙂"
IMAGE = "localhost/busybox:1"

_FACTER = """
mkdir -p /etc/facter
echo 'facts : { blocklist : [ "EC2", "GCE", "az_metadata", "cloud" ] }' > /etc/facter/facter.conf
"""
_PODMAN = f"""
mkdir -p /etc/containers /srv/image/bin
cat > /etc/containers/storage.conf <<END
[storage]
driver = "overlay"
graphroot = "/srv/containers"
runroot = "/run/containers"
END
cat > /etc/containers/containers.conf <<END
[containers]
default_ulimits = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
END
cp /bin/busybox /srv/image/bin/
for name in $(busybox --list | grep -vx busybox); do ln -s busybox /srv/image/bin/$name; done
tar -C /srv/image -c . | podman import --quiet --change 'ENV PATH=/bin' - {IMAGE}
"""


def program(venv, name):
    """Return the path of a program in one of CI's virtual environments, or skip the test."""
    path = TOOLS / venv / "bin" / name
    need(path.exists(), f"{path}, which .ci/run installs")
    return path


def _link(path):
    return f"mkdir -p /root/.local/bin; ln -s {path} /root/.local/bin/\n"


def equip(fleet, *tools):
    """Set these tools up on every host."""
    script = ""
    if "ansible" in tools:
        script += _link(program("ansible", "ansible-playbook"))
    if "salt" in tools:
        script += _link(program("salt", "salt-call"))
    if "puppet" in tools:
        need_programs("puppet")
        script += _FACTER
    if "podman" in tools:
        need_programs("podman", "runc")
        script += _PODMAN
    for name in fleet.hosts:
        fleet.sh(name, script)


def spy_on(fleet, node, path):
    """Put a program first in line that notes its arguments and runs `path`. Give the notes."""
    name = Path(path).name
    script = f'#!/bin/sh\necho "$@" >> /srv/{name}.calls\nexec {path} "$@"\n'
    spy = fleet.file(node, f"srv/spies/{name}")
    spy.parent.mkdir(exist_ok=True)
    spy.write_text(script)
    spy.chmod(0o755)
    return fleet.file(node, f"srv/{name}.calls")


def remove_containers(fleet):
    """Remove the hosts' containers, whose control groups would outlast the hosts."""
    for name in fleet.hosts:
        if fleet.file(name, "srv/containers").exists():
            with contextlib.suppress(AssertionError, IndexError):
                fleet.sh(name, "podman rm --all --force --time 0")
