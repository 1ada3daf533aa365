"""OpenStack on whole machines, through its life. Nova has its fake driver, so no server runs."""

import gzip
import re

import pytest

from tests.openstack.cloud import ADDRESS, CHEAP, CLIENT, CONTROLLERS, Cloud, shrink
from tests.support.project import until
from tests.support.rehearsal import rehearse, shell

pytestmark = pytest.mark.timeout(3 * 3600)

APIS = ("keystone", "glance", "placement", "neutron", "nova")
SMALL = ("-Phypervisor=fake", "-Pworkers=1", f"-Psettings={{{CHEAP}}}")
TEMPEST = """
[auth]
admin_username = admin
admin_password = {password}
admin_project_name = admin
admin_domain_name = Default
create_isolated_networks = false
[identity]
uri_v3 = https://{address}:13000/v3
region = RegionOne
ca_certificates_file = /etc/ssl/certs/ca-certificates.crt
[image-feature-enabled]
import_image = false
[service_available]
cinder = false
swift = false
neutron = true
"""


def name_like_debian(cloud, *nodes):
    """Have each node resolve its own name to loopback, as Debian's installer leaves it."""
    for node in nodes:
        cloud.fleet.sh(node, f"sed -i 's/^.* {node}$/127.0.1.1 {node}/' /etc/hosts")


def boot(cloud, name, options=""):
    """Boot a server, and return its host."""
    parts = "--image disk --flavor tiny --network private"
    cloud.openstack(f"server create --wait {parts} {options} {name}")
    return host_of(cloud, name)


def host_of(cloud, name):
    host, status = cloud.openstack(f"server show {name} -f value -c OS-EXT-SRV-ATTR:host -c status")
    assert status == "ACTIVE"
    return host


def boot_a_server(cloud):
    cloud.fleet.sh(CLIENT, "head -c 1M /dev/urandom > /root/disk")
    cloud.openstack("image create --file /root/disk disk")
    cloud.openstack("network create private")
    cloud.openstack("subnet create --network private --subnet-range 10.1.0.0/24 private")
    cloud.openstack("flavor create --ram 64 --disk 1 tiny")
    # The fake driver forgets its servers when it restarts, and they can then no longer migrate. So
    # this one, which lives through the rolling change, must not be on the compute that is to leave.
    assert boot(cloud, "first", "--host node5") == "node5"
    assert set(cloud.openstack("network agent list -f value -c Alive")) == {"True"}


def threads_of_apis(cloud):
    """Return how many threads uWSGI has given the processes of the APIs."""
    spawned = cloud.fleet.sh(CLIENT, "grep -h 'spawned uWSGI worker' /var/log/*/*.log")
    return set(re.findall(r"cores: (\d+)", spawned))


def pass_tempest(cloud):
    cloud.fleet.sh(CLIENT, "DEBIAN_FRONTEND=noninteractive apt-get install -qq tempest")
    cloud.fleet.sh(CLIENT, "test -d /root/smoke || HOME=/root tempest init /root/smoke")
    config = TEMPEST.format(password=cloud.password(), address=ADDRESS)
    cloud.fleet.file(CLIENT, "/root/smoke/etc/tempest.conf").write_text(config)
    smoke = r"tempest run --serial --regex '^tempest\.api\.(identity|image)\..*\bsmoke\b'"
    # It moves a credential to another project, which Keystone's fix for CVE-2026-90460 forbids.
    smoke += " --exclude-regex test_credentials_create_get_update_delete"
    report = cloud.fleet.sh(CLIENT, f"cd /root/smoke; HOME=/root {smoke}")
    print(report[report.index("Totals") :])
    for api in ("identity", "image"):
        assert re.search(rf"tempest\.api\.{api}\..* \.\.\. ok", report)
    assert " - Failed: 0" in report


def roll_a_change(cloud):
    assert cloud.apply("an idle apply") == []
    change = (
        f"-Psettings={{{CHEAP}, DEFAULT: {{rpc_response_timeout: 120}}}}",
        "-Pgalera.max_connections=900",
    )
    with cloud.under_load():
        ran = cloud.apply("the rolling change", *change)
    restarts = {(f"{name}.serve.restart", n) for name in (*APIS, "galera") for n in CONTROLLERS}
    assert restarts <= set(ran)
    assert [cloud.sql(node, "SELECT @@max_connections") for node in CONTROLLERS] == [["900"]] * 3


def exchange_a_compute(cloud):
    cloud.project.edit('"node[4:5]"', '"node[4:6]"')
    assert {node for _, node in cloud.apply("adding a compute")} == {"node6"}
    assert boot(cloud, "newcomer", "--host node6") == "node6"
    assert boot(cloud, "mover", "--host node4") == "node4"

    cloud.project.edit('"node[4:6]"', '"node[5:6]"')
    cloud.apply("removing a compute")
    assert host_of(cloud, "mover") in ("node5", "node6")
    hypervisors = cloud.openstack("hypervisor list -f value -c 'Hypervisor Hostname'")
    assert sorted(hypervisors) == ["node5", "node6"]
    assert "node4" not in cloud.openstack("network agent list -f value -c Host")
    assert "nova-compute" not in cloud.fleet.processes("node4")


def rename_a_compute(cloud):
    cloud.project.edit('"node[5:6]"', "node5, spare")
    cloud.project.edit("\nroles:", "\nnodes:\n  spare: {was: node6}\n\nroles:")
    config = cloud.fleet.ssh_config
    config.write_text(config.read_text().replace("Host node6", "Host spare"))
    assert not [task for task, _ in cloud.apply("renaming a compute") if task.endswith(".serve")]
    assert "host = node6\n" in cloud.fleet.sh("node6", "cat /etc/nova/nova-compute.conf")


def keys(cloud):
    """Return the Fernet keys, which must be the same on all controllers."""
    (same,) = {cloud.fleet.sh(node, "/usr/local/sbin/fernet-keys print") for node in CONTROLLERS}
    return same


def rotate_the_keys(cloud):
    before = keys(cloud)
    (token,) = cloud.openstack("token issue -f value -c id")
    with cloud.under_load():
        cloud.project.run("do", "keystone.rotate_keys", "--yes")
    assert len(keys(cloud).split()) == len(before.split()) + 1
    for node in CONTROLLERS:
        cloud.fleet.sh(node, f"curl -fsS -H 'X-Auth-Token: {token}' http://{node}:5000/v3/projects")


def back_up(cloud):
    cloud.project.run("do", "galera.backup", "--yes")
    (backup,) = cloud.project.path.glob("backups/openstack-*.sql.gz")
    dump = gzip.decompress(backup.read_bytes()).decode()
    assert set(re.findall("^USE `(.*)`", dump, re.MULTILINE)) == {*APIS, "nova_api", "nova_cell0"}
    assert cloud.openstack("server show first -f value -c id")[0] in dump

    cloud.openstack("image set --name mistake disk")
    (cloud.fleet.shared / "dump.sql").write_text(dump)
    cloud.fleet.sh("node1", f"mariadb --one-database glance < {cloud.fleet.shared}/dump.sql")
    assert cloud.openstack("image show disk -f value -c status") == ["active"]


def recover_galera(cloud):
    refused = cloud.project.run("do", "galera.recover", "--yes", status=1)
    assert "Galera is running here" in refused.stderr
    # Only the last member has this write, and it crashes, so that it notes no position.
    for node in CONTROLLERS[:2]:
        cloud.fleet.sh(node, "systemctl stop mariadb")
    cloud.sql("node3", "CREATE TABLE glance.last (id int PRIMARY KEY) SELECT 7 AS id")
    cloud.fleet.sh("node3", "systemctl kill --signal KILL mariadb; systemctl stop mariadb")

    cloud.project.run("do", "galera.recover", "--yes")
    assert [cloud.sql(node, "SELECT id FROM glance.last") for node in CONTROLLERS] == [["7"]] * 3
    assert cloud.galera("cluster_size") == {"3"}
    assert boot(cloud, "recovered")


def rabbits(cloud):
    """Return how many members RabbitMQ has running."""
    running = "rabbitmqctl eval 'length(rabbit_nodes:all_running()).'"
    return int(cloud.fleet.sh(CLIENT, f"HOME=/root {running}"))


def replace_the_founder(cloud):
    cluster, fernet = cloud.galera("cluster_state_uuid"), keys(cloud)
    cloud.fleet.rebuild("node1")
    name_like_debian(cloud, "node1")
    until(lambda: cloud.fleet.sh(CLIENT, f"curl -sm 2 https://{ADDRESS}:13000/ || :"))
    assert host_of(cloud, "first")

    cloud.project.run("forget", "node1", "--yes")
    ran = {task for task, _ in cloud.apply("replacing a controller")}
    assert not ran & {"galera.found", "rabbitmq.found", "tls.authority", "keystone.keys.create"}
    assert (cloud.galera("cluster_state_uuid"), keys(cloud)) == (cluster, fernet)
    assert cloud.galera("cluster_size") == {"3"}
    assert rabbits(cloud) == 3
    cloud.openstack("image save --file /root/saved disk")
    cloud.fleet.sh(CLIENT, "cmp /root/disk /root/saved")
    assert boot(cloud, "last")


def test_the_smallest_cloud_is_rehearsed_from_an_image(project, machines):
    image = machines(0, "openstack").image
    project.run("init", "--example", "openstack")
    shrink(project, controller="node1", computes="node2")
    changed = rehearse(project, "--keep", "--image", image, *SMALL)
    assert "/etc/nova/nova-compute.conf" in changed["node2"]
    ask = "openstack --os-cloud openstack hypervisor list -f value -c State"
    assert shell(project, "node1", ask) == "up\n"
    project.edit("    protect: true\n", "", "services/galera.yaml")
    project.apply("--rehearse", "--keep")
    project.run("destroy", "--rehearse", "--yes")


def test_the_cloud_serves_through_its_whole_life(project, machines):
    cloud = Cloud(project, machines(6, "openstack"))
    name_like_debian(cloud, *cloud.fleet.hosts)
    project.run("init", "--example", "openstack")
    cloud.apply("the first apply", *SMALL)
    assert threads_of_apis(cloud) == {"1"}
    boot_a_server(cloud)
    pass_tempest(cloud)
    roll_a_change(cloud)
    exchange_a_compute(cloud)
    rename_a_compute(cloud)
    rotate_the_keys(cloud)
    back_up(cloud)
    recover_galera(cloud)
    replace_the_founder(cloud)
    assert project.plan() == {}
    assert "galera.join" in project.run("destroy", "--yes", status=2).stderr
