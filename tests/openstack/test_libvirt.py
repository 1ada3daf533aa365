"""The OpenStack example with its default hypervisor, whose guests QEMU emulates in software."""

import pytest

from tests.openstack.cloud import CHEAP, CLIENT, Cloud, shrink
from tests.support.project import until

pytestmark = pytest.mark.timeout(3600)

GUEST = "10.1.0.50"
# The guest is iPXE, which takes its kernel's command line for a script, and answers pings.
SCRIPT = "dhcp || dhcp || dhcp || dhcp && sleep 86400"
# A machine lacks what comes with a kernel's package, and the device for guests' interfaces.
EQUIP = """
mkdir -p /dev/net "/lib/modules/$(uname -r)"
mknod --mode 666 /dev/net/tun c 10 200
cd "/lib/modules/$(uname -r)"
echo kernel/net/bridge/br_netfilter.ko > modules.builtin
touch modules.order modules.builtin.modinfo
DEBIAN_FRONTEND=noninteractive apt-get install -qq kmod
depmod
"""


def boot_a_guest(cloud, host):
    """Boot iPXE on a compute, and return the namespace of the router that leads to it."""
    cloud.fleet.sh(CLIENT, "DEBIAN_FRONTEND=noninteractive apt-get install -qq ipxe iputils-ping")
    cloud.fleet.sh(CLIENT, "head -c 1M /dev/zero > /root/disk")
    (kernel,) = cloud.openstack("image create --file /boot/ipxe.lkrn -f value -c id kernel")
    boot = f"--property kernel_id={kernel} --property os_command_line='{SCRIPT}'"
    cloud.openstack(f"image create --file /root/disk {boot} disk")
    cloud.openstack("network create private")
    cloud.openstack("subnet create --network private --subnet-range 10.1.0.0/24 private")
    (router,) = cloud.openstack("router create -f value -c id router")
    cloud.openstack("router add subnet router private")
    cloud.openstack(f"port create --network private --fixed-ip ip-address={GUEST} guest")
    cloud.openstack("flavor create --ram 64 --disk 1 tiny")
    parts = "--image disk --flavor tiny --port guest --use-config-drive"
    cloud.openstack(f"server create --wait {parts} --host {host} guest")
    return f"qrouter-{router}"


def answers(cloud, router):
    """Return whether the guest answers a ping from its router."""
    ping = f"ip netns exec {router} ping -c 1 -w 5 {GUEST} > /dev/null && echo yes || :"
    return bool(cloud.fleet.sh(CLIENT, ping))


def leases(cloud):
    """Return how often the guest has been given its address."""
    return cloud.fleet.sh(CLIENT, "journalctl -t dnsmasq-dhcp").count("DHCPACK")


def test_a_guest_is_reached_by_its_rules_and_outlives_its_compute(project, machines):
    cloud = Cloud(project, machines(3, "openstack"))
    for node in cloud.fleet.hosts:
        cloud.fleet.sh(node, EQUIP)
    project.run("init", "--example", "openstack")
    shrink(project, controller=CLIENT, computes="node1, node3")
    emulate = f"-Psettings={{{CHEAP}, libvirt: {{virt_type: qemu}}}}"
    cloud.apply("the first apply", "-Pworkers=1", emulate)

    router = boot_a_guest(cloud, "node1")
    until(lambda: leases(cloud), 300)
    assert not answers(cloud, router)
    (group,) = cloud.openstack("security group list --project admin -f value -c ID")
    cloud.openstack(f"security group rule create --protocol icmp {group}")
    until(lambda: answers(cloud, router), 120)

    before = leases(cloud)
    project.edit("node1, node3", "node3")
    cloud.apply("removing a compute")
    until(lambda: answers(cloud, router), 120)
    assert leases(cloud) == before, "the guest has booted again"
    assert "qemu-system" in cloud.fleet.processes("node3")
    assert "qemu-system" not in cloud.fleet.processes("node1")
