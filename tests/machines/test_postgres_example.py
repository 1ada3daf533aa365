"""PostgreSQL, an application and HAProxy on whole machines, through their life and under load."""

import contextlib
import json
import shutil
import ssl
import threading
import time
import urllib.request

import pytest

from tests.support.project import ROOT, until
from tests.support.rehearsal import rehearse

pytestmark = pytest.mark.timeout(600)

DATABASES, BALANCER, WEB = ("node1", "node2", "node3"), "node4", ("node5", "node6", "node7")
RESTORE = """
    cd /tmp; bin=/usr/lib/postgresql/15/bin
    as_postgres() { setpriv --reuid postgres --regid postgres --init-groups "$@"; }
    as_postgres $bin/initdb --no-sync restored > /dev/null
    as_postgres $bin/pg_ctl -D restored -o '-p 5999 -h ""' -l restored/log start > /dev/null
    zcat dump.sql.gz | as_postgres psql -p 5999 > /dev/null
    as_postgres psql -p 5999 -Atc 'SELECT count(*) FROM visits' shop
    as_postgres $bin/pg_ctl -D restored -m immediate stop > /dev/null
"""


class Load(threading.Thread):
    """Sends requests to the balancer, and holds it to its certificate."""

    def __init__(self, address, authority):
        super().__init__(daemon=True)
        self.url = f"https://{address}:8443/"
        self.context = ssl.create_default_context(cadata=authority)
        self.context.check_hostname = False  # This machine does not know the node's name.
        self.answers, self.failures = [], []
        self.done = threading.Event()

    def run(self):
        handlers = (
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=self.context),
        )
        opener = urllib.request.build_opener(*handlers)
        for _ in range(10_000):
            try:
                with opener.open(self.url, timeout=30) as reply:
                    self.answers.append(reply.read().decode().strip().split(", visit "))
            except OSError as error:
                self.failures.append(error)
            if self.done.wait(0.1):
                return


class Shop:
    """The example in a project of its own, on machines of which the eighth is spare."""

    def __init__(self, project, fleet):
        self.project, self.fleet = project, fleet
        for name, copy in (("postgres", "project"), ("services", "services")):
            shutil.copytree(
                ROOT / "examples" / name, project.path.with_name(copy), dirs_exist_ok=True
            )

    def sql(self, node, query, database="postgres"):
        return self.fleet.sh(node, f'cd /; runuser -u postgres -- psql -Atc "{query}" {database}')

    def primary(self):
        (answer,) = self.project.json("run", "N@postgres:primary", "--", "true")
        return answer["node"]

    def releases(self):
        return [self.fleet.sh(n, f"curl -s http://{n}:8001/").partition(",")[0] for n in WEB]

    def main_processes(self):
        units = dict.fromkeys(DATABASES, "shop-postgres") | dict.fromkeys(WEB, "shop")
        units[BALANCER] = "haproxy"
        return [self.fleet.sh(n, f"systemctl show -p InvocationID {u}") for n, u in units.items()]

    def is_drained(self, node):
        table = self.fleet.sh(BALANCER, "echo show stat | socat - /run/haproxy/admin.sock")
        return any(f"app,{node}," in line and ",DRAIN," in line for line in table.splitlines())

    def apply(self, *arguments):
        """Apply, and return the units that have changed something."""
        events = map(json.loads, self.project.apply("--json", *arguments).stdout.splitlines())
        return {(e["task"], e["node"]) for e in events if e.get("changed")}

    @contextlib.contextmanager
    def under_load(self):
        """Run the block while requests come in, and see that none fails and no write is lost."""
        address, outputs = self.fleet.hosts[BALANCER].address, self.project.json("outputs")
        load = Load(address, outputs["authority"])
        with self.fleet.on_network():
            load.start()
        try:
            until(lambda: load.answers or load.failures)
            yield load
            count = len(load.answers)
            until(lambda: len(load.answers) > count + 3 or load.failures)
        finally:
            load.done.set()
            load.join()
        assert load.failures == []


def upgrade_and_roll_back(shop):
    project = shop.project
    with shop.under_load() as load:
        project.apply("-P", "release=2")
        assert shop.releases() == ["release 2"] * 3

        assert 'column "version"' in project.apply("-P", "release=3", status=1).stderr
        assert shop.releases()[1:] == ["release 2"] * 2
        shop.fleet.sh(BALANCER, "systemctl reload haproxy")
        assert [shop.is_drained(node) for node in WEB] == [True, False, False]

        project.run("rollback", "--yes")
        assert shop.releases() == ["release 2"] * 3
        assert not shop.is_drained(WEB[0])
    assert {release for release, _ in load.answers} == {"release 1", "release 2"}


def rotate_the_password(shop):
    shop.fleet.sh(WEB[0], "cp /etc/shop/pg_service.conf /root/old.conf")
    log_in = "PGSERVICEFILE=/root/old.conf psql -w service=shop -Atc 'SELECT 1' 2>&1 || :"
    with shop.under_load():
        shop.project.run("rotate", "app.password")
        shop.project.apply()
        assert shop.fleet.sh(WEB[0], log_in) == "1\n"
        shop.project.apply()
        assert "password authentication failed" in shop.fleet.sh(WEB[0], log_in)


def switch_over(shop):
    refused = shop.project.run("do", "switchover", "--yes", "-P", "to=node9", status=1)
    assert "no such replica is streaming" in refused.stderr
    with shop.under_load() as load:
        shop.project.run("do", "switchover", "--yes")
        assert shop.primary() != "node1"
        # It may have chosen either.
        if shop.primary() != "node2":
            until(lambda: shop.sql("node3", "SELECT count(*) FROM pg_stat_replication") == "2\n")
            shop.project.run("do", "switchover", "--yes", "-P", "to=node2")
    assert shop.primary() == "node2"
    until(lambda: shop.sql("node2", "SELECT count(*) FROM pg_stat_replication") == "2\n")
    stored = shop.sql("node2", "SELECT id FROM visits", "shop").split()
    assert {visit for _, visit in load.answers} <= set(stored)


def add_a_member(shop):
    before = shop.main_processes()
    shop.project.edit('"node[1:3]"', '"node[1:3]", node8')
    with shop.under_load():
        changed = shop.apply()
    assert [unit for unit in changed if unit[0].endswith(".sign")] == [("db_tls.sign", "node8")]
    assert shop.main_processes() == before
    secured = "SELECT count(*) FROM pg_stat_replication JOIN pg_stat_ssl USING (pid) WHERE ssl"
    until(lambda: shop.sql("node2", secured) == "3\n")


def back_up_and_restore(shop):
    shop.project.run("do", "backup", "--yes")
    (earlier,) = shop.project.path.glob("backups/*")
    until(lambda: time.time() > earlier.stat().st_mtime + 1)
    shop.project.run("do", "backup", "--yes")
    kept, latest = sorted(shop.project.path.glob("backups/shop-*.sql.gz"))
    assert kept == earlier
    shutil.copy(latest, shop.fleet.file("node8", "/tmp/dump.sql.gz"))
    visits = shop.sql("node2", "SELECT count(*) FROM visits", "shop")
    assert shop.fleet.sh("node8", RESTORE) == visits != "0\n"
    assert shop.project.plan() == {}


def test_the_shop_serves_through_its_whole_life(project, machines):
    fleet = machines(8)
    fleet.log_in_as("deploy")
    shop = Shop(project, fleet)
    project.apply()
    until(lambda: shop.sql("node1", "SELECT count(*) FROM pg_stat_replication") == "2\n")
    fleet.file("node5", "/tmp/ca.pem").write_text(project.json("outputs")["authority"])
    assert "release 1" in fleet.sh(
        "node5", f"curl -sS --cacert /tmp/ca.pem https://{BALANCER}:8443/"
    )

    # One node of each role is enough to rehearse on.
    upgrade = ["--from-current", "--image", fleet.image, "-P", "release=2"]
    changed = rehearse(project, *upgrade, "--without", "L@node2,node3,node6,node7")
    assert changed["node5"]["/etc/systemd/system/shop.service"] == "changed"
    assert shop.releases() == ["release 1"] * 3

    upgrade_and_roll_back(shop)
    rotate_the_password(shop)
    switch_over(shop)
    add_a_member(shop)
    back_up_and_restore(shop)

    for node in ("node2", BALANCER, "node5"):
        fleet.reboot(node)
    assert project.json("drift")["drift"] == []

    project.run("destroy", "--yes")
    for node in fleet.hosts:
        words = ("postgres", "server.py", "haproxy")
        assert not [word for word in words if word in fleet.processes(node)]
