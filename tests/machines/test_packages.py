"""The `packages` action, with the real apt and dnf."""

import contextlib
import json

import pytest

from tests.support.packages import AptRepository, rpm_script
from tests.support.project import until

UNIT = "[Service]\nExecStart=/bin/sleep infinity\n"
# What debhelper puts into a package that has a service.
SERVICE = {
    "lib/systemd/system/shop.service": UNIT,
    "DEBIAN/postinst": "#!/bin/sh\nsystemctl daemon-reload\n"
    "deb-systemd-invoke restart shop.service\n",
    "DEBIAN/prerm": '#!/bin/sh\n[ "$1" != remove ] || deb-systemd-invoke stop shop.service\n',
}


@pytest.fixture
def repository(tmp_path):
    with contextlib.closing(AptRepository(tmp_path / "repository")) as made:
        yield made


class Node:
    """One machine whose only source of packages is the repository, and a task for it."""

    def __init__(self, project, machines, repository):
        self.project, self.machines = project, machines(1)
        self.sh(
            "rm -r /etc/apt/sources.list* /var/lib/apt/lists/*_*; mkdir /etc/apt/sources.list.d"
        )
        url = self.machines.serve(repository.path)
        self.repositories = {"shop": {"url": url, "key": repository.key}}

    def sh(self, script):
        return self.machines.sh("node1", script)

    def want(self, *install, **keys):
        packages = {"install": install, "repositories": self.repositories, **keys}
        self.project.tasks(f"base: {json.dumps({'packages': packages})}", self.machines.head)

    def fails(self, *install, **keys):
        self.want(*install, **keys)
        events = map(json.loads, self.project.apply("--json", status=1).stdout.splitlines())
        return next(event for event in events if event["event"] == "unit_finished")

    def version(self, name):
        form = "'${db:Status-Abbrev}${Version}'"
        return self.sh(f"dpkg-query --show --showformat {form} {name} || :").removeprefix("un ")

    def invocation(self):
        return self.sh("systemctl show --value -p InvocationID shop").strip()


def test_debians_packages_are_installed_once_and_come_back_after_drift(project, machines):
    rack = machines(1)
    project.tasks(
        """
        base: {packages: [xz-utils, "redis-server=5:7.0.*", awk, {curl: absent}]}
        after: {watch: [base], run: "true"}
        """,
        rack.head,
    )
    assert project.changed() == {"base": True, "after": True}
    assert rack.sh("node1", "redis-cli ping; command -v curl || echo gone") == "PONG\ngone\n"
    assert project.changed("--force", "base") == {"base": False}
    assert project.drift() == {}

    rack.sh("node1", "dpkg --remove xz-utils")
    assert project.drift() == {"base": "xz-utils is not installed"}
    assert project.changed("--repair") == {"base": True, "after": True}

    project.lose_state()
    project.run("adopt", "--yes", "--assume", "after")
    assert project.plan() == {}
    project.run("destroy", "--yes")
    assert rack.sh("node1", "redis-cli ping") == "PONG\n"


def test_a_package_goes_up_and_down_with_its_hold_its_edits_and_its_service(
    project, machines, repository
):
    for version in ("1:1.0-1", "1:1.1-1", "1:2.0-1"):
        files = {"etc/shop.conf": f"{version}\n", "DEBIAN/conffiles": "/etc/shop.conf\n"}
        repository.add("shop", version, "Recommends: extra\n", files | SERVICE)
    repository.add("extra", "1")
    repository.publish()
    node = Node(project, machines, repository)
    own_policy = "#!/bin/sh\nexit 0\n"
    node.machines.file("node1", "/usr/sbin/policy-rc.d").write_text(own_policy)
    node.sh("chmod +x /usr/sbin/policy-rc.d")

    node.want("shop=1.*", hold=True, start=False, recommends=False)
    assert project.changed() == {"base": True}
    assert (node.version("shop"), node.version("extra")) == ("hi 1:1.1-1", "")
    assert node.invocation() == ""
    assert node.sh("cat /usr/sbin/policy-rc.d*") == own_policy

    running = node.sh("echo mine > /etc/shop.conf; systemctl start shop") or node.invocation()
    node.want({"shop": "2.0"}, hold=True, start=False)
    project.apply()
    assert (node.version("shop"), node.invocation()) == ("hi 1:2.0-1", running)
    assert node.sh("cat /etc/shop.conf") == "mine\n"

    node.sh("apt-mark unhold shop")
    assert project.drift() == {"base": "shop is not held"}
    project.apply("--repair")
    assert "give the task 'hold'" in node.fails("shop=1:1.0-1")["message"]
    node.want("shop=1:1.0-1", hold=False)
    project.apply()
    assert node.version("shop") == "ii 1:1.0-1"
    assert node.invocation() not in (running, "")

    # A package that is there is not upgraded, and one that goes keeps its settings.
    node.want("shop")
    assert project.changed() == {"base": False}
    node.repositories = {}
    node.want({"shop": "absent"}, start=False)
    project.apply()
    assert node.version("shop") == "rc 1:1.0-1"
    assert node.sh("systemctl is-active shop || true") == "inactive\n"
    assert node.sh("find /etc/apt -name 'formup-*'") == ""


def test_a_mistake_changes_nothing_and_is_told_in_apts_words(project, machines, repository):
    repository.add("libshop", "1")
    repository.add("shop", "1", "Depends: libshop\n")
    repository.add("rival", "1", "Conflicts: shop\n")
    repository.add("libx1y", "1")
    repository.publish()
    node = Node(project, machines, repository)

    key = node.repositories["shop"].pop("key")
    assert "NO_PUBKEY" in node.fails("shop")["output"]
    assert node.sh("ls /etc/apt/sources.list.d") == ""
    node.repositories["shop"]["key"] = key
    node.want("shop")
    project.apply()

    for install, words in [
        (["libx1y", "shopp"], "Unable to locate package shopp"),
        (["libx.y"], "Unable to locate package libx.y"),
        (["shop=2"], "apt has no version 2 of shop: it has 1"),
        (["rival"], "apt would also remove shop; if that is meant, list each as absent"),
        ([{"libshop": "absent"}], "apt would also remove shop"),
    ]:
        failed = node.fails(*install)
        assert words in failed["message"]
        assert not failed["changed"]
        assert [node.version(name) for name in ("shop", "libx1y")] == ["ii 1", ""]
    node.want("rival", {"shop": "absent"})
    project.apply()
    assert [node.version(name) for name in ("shop", "rival", "libshop")] == ["", "ii 1", "ii 1"]


def test_a_lock_a_stale_index_and_a_killed_dpkg_are_all_outlasted(project, machines, repository):
    slow = "#!/bin/sh\n[ -e /tmp/quick ] || { touch /tmp/configuring; exec sleep infinity; }\n"
    repository.add("slow", "1", files={"DEBIAN/postinst": slow})
    for name in ("shop", "tool"):
        repository.add(name, "1")
    repository.publish()
    node = Node(project, machines, repository)
    node.want("tool")
    project.apply()

    repository.withdraw("shop", "1")
    repository.add("shop", "2")
    repository.publish()
    node.sh("systemd-run --unit other apt-get install slow")
    until(node.machines.file("node1", "/tmp/configuring").exists)
    node.want("shop")
    run = project.start()
    until(lambda: "waiting for another program" in node.sh("cat ~/.formup/*/*/*/live/*.log || :"))
    node.sh("touch /tmp/quick; systemctl kill --signal KILL other")
    assert run.wait() == 0, run.output()
    assert (node.version("shop"), node.version("slow")) == ("ii 2", "ii 1")


def test_dnf_installs_holds_and_removes_and_repairs_drift(project, machines, repository):
    rack = machines(1)
    project.tasks("tools: {packages: [dnf, dnf-plugins-core, createrepo-c, rpm]}", rack.head)
    project.apply()
    rack.file("node1", "/etc/systemd/system/shop.service").write_text(UNIT)
    # Debian switches on a plug-in that adds a repository of its own, and without a key.
    rack.sh("node1", "rm /usr/lib/python3/dist-packages/dnf-plugins/local.py")
    post = "%post -p <lua>\nos.execute('systemctl start shop')\n"
    rack.sh(
        "node1",
        rpm_script("base", "1", "Provides: virtual\n")
        + "".join(rpm_script("shop", v, "Requires: base\n", post) for v in ("1.0", "1.1", "2.0"))
        + "createrepo_c --quiet /srv/rpms\n"
        + "mkdir -p /etc/dnf/vars; echo 1 > /etc/dnf/vars/releasever",
    )

    def want(*install, url="file:///srv/rpms", trusted=True, key=None, **keys):
        shop = {"url": url} | ({"key": key} if key else {"trusted": trusted})
        keys |= {"install": install, "repositories": {"shop": shop}}
        project.tasks(f"base: {json.dumps({'packages': keys | {'manager': 'dnf'}})}", rack.head)

    def installed():
        return rack.sh("node1", "rpm -qa --qf '%{NAME}-%{VERSION}\\n' | sort").split()

    want("shop", url="file:///nowhere")
    assert "cannot read the repository shop: Error:" in project.apply(status=1).stderr
    assert rack.sh("node1", "ls /etc/yum.repos.d") == ""
    want("shop", trusted=False)
    assert "give it its 'key'" in project.apply(status=1).stderr
    want("shop", trusted=False, key=repository.key)
    assert "GPG check FAILED" in project.apply(status=1).stderr

    want("shop=1.*", "virtual", hold=True, start=False)
    assert project.changed() == {"base": True}
    assert installed() == ["base-1", "shop-1.1"]
    assert rack.sh("node1", "dnf -qy upgrade; systemctl is-active shop || :") == "inactive\n"
    assert project.changed("--force", "base") == {"base": False}

    rack.sh("node1", "rpm --erase shop")
    assert project.drift() == {"base": "shop is not installed"}
    project.apply("--repair")
    want("shop=1.0-1", hold=True)
    project.apply()
    assert installed() == ["base-1", "shop-1.0"]
    assert rack.sh("node1", "systemctl is-active shop") == "active\n"
    assert project.drift() == {}

    want({"base": "absent"})
    assert "base is needed by (installed) shop" in project.apply(status=1).stderr
    want({"shop": "absent"}, hold=False)
    project.apply()
    assert installed() == ["base-1"]
