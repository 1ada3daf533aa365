"""The `sysctl` and `modules` actions.

A test machine has only its network's parameters to itself, and cannot load a module. So the real
modprobe is given a tree with a module that is built in, and one that it loads by a command.
"""

MODULES = """
    apt-get install -y kmod
    tree=/lib/modules/$(uname -r); mkdir -p $tree /etc/modprobe.d
    echo kernel/net/built-in.ko > $tree/modules.builtin
    touch $tree/modules.order $tree/modules.builtin.modinfo; depmod
    echo 'install barred /bin/true' > /etc/modprobe.d/barred.conf
"""


def test_parameters_are_set_now_and_after_a_boot(project, machines):
    rack = machines(1)
    rack.sh("node1", "echo net.core.somaxconn=7 > /etc/sysctl.d/99-sysctl.conf")
    project.tasks(
        """
        tune:
          sysctl:
            net.core.somaxconn: 0x400
            net.ipv4.ip_local_port_range: [2000, 3000]
            net/ipv4/conf/lo/rp_filter: true
        also: {sysctl: {net.core.somaxconn: 0x400}}
        """,
        rack.head,
    )
    names = "net.core.somaxconn net.ipv4.ip_local_port_range net.ipv4.conf.lo.rp_filter"

    def values():
        return rack.sh("node1", f"sysctl --values {names}").split()

    assert project.changed() == {"tune": True, "also": False}
    assert values() == ["1024", "2000", "3000", "1"]
    assert project.changed("--force", "tune") == {"tune": False}
    rack.reboot("node1")
    assert values() == ["1024", "2000", "3000", "1"]

    rack.sh("node1", "sysctl net.ipv4.conf.lo.rp_filter=2")
    assert project.drift() == {"tune": "net.ipv4.conf.lo.rp_filter is 2"}
    assert project.changed("--repair") == {"tune": True}

    for wrong, words in [
        ("net.core.somaxcon: 1", "this kernel has no net.core.somaxcon"),
        ("net.ipv4.ip_default_ttl: 999", "cannot set net.ipv4.ip_default_ttl to 999: Invalid"),
        ("net.ipv4.ip_local_reserved_ports: 1,2,3", "the kernel makes '1-3' of"),
    ]:
        project.tasks(f"tune:\n  sysctl:\n    net.core.somaxconn: 5\n    {wrong}", rack.head)
        assert words in project.apply(status=1).stderr
        assert values() == ["1024", "2000", "3000", "1"]

    # The file of a parameter that leaves a task goes, unless another task has set it too.
    project.tasks("tune: {sysctl: {net.ipv4.conf.lo.rp_filter: 1}}", rack.head)
    project.apply()
    assert rack.sh("node1", "cd /etc/sysctl.d; grep -hv '^#' *formup*").splitlines() == [
        *("net.core.somaxconn = 0x400", "net.ipv4.conf.lo.rp_filter = 1")
    ]


def test_modules_are_listed_for_the_boot_unless_one_cannot_be_had(project, machines):
    rack = machines(1)
    rack.sh("node1", MODULES)
    for name, words in [("missing", "Module missing not found"), ("barred", "'install' line")]:
        project.tasks(f"kernel: {{modules: [built-in, {name}]}}", rack.head)
        assert words in project.apply(status=1).stderr
        assert rack.sh("node1", "find /etc/modules-load.d -name 'formup*'") == ""

    project.tasks("kernel: {modules: built-in}", rack.head)
    assert project.changed() == {"kernel": True}
    path = "/etc/modules-load.d/formup-built_in.conf"
    assert rack.sh("node1", f"grep -v '^#' {path}") == "built_in\n"
    assert project.changed("--force", "kernel") == {"kernel": False}
    rack.sh("node1", f"rm {path}")
    assert project.drift() == {"kernel": f"{path} is missing"}
    assert project.changed("--repair") == {"kernel": True}
    assert project.drift() == {}
