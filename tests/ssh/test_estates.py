"""SSH as it is really set up: sudo, odd shells, bastions, host keys and prompts."""

import os
import re
import resource
import shutil
import subprocess

import pytest

from rig import fleet as rig
from tests.support.needs import need_programs
from tests.support.project import until
from tests.support.terminal import Terminal

WHO = """
plain: {run: id -un >> RECORD; echo shared > file}
root: {sudo: true, run: id -un >> RECORD; cat file >> RECORD}
"""
EXACT = r"""
put: {files: {f: {content: "{é}\n"}}}
get: {run: cat f > $FORMUP_OUTPUTS/x, outputs: [x]}
show: {inputs: {x: "{{ tasks.get.here.x }}"}, run: echo "$x" >> RECORD}
"""


def with_user(hosts, count=1, sudoers=None, **user):
    need_programs("sudo")
    fleet = hosts(count)
    for name in fleet.hosts:
        fleet.add_user(name, "deploy", **user)
        if sudoers:
            fleet.sh(name, f"echo 'deploy {sudoers}' > /etc/sudoers.d/deploy")
    fleet.head += "ssh: {user: deploy}\n"
    return fleet


class TestSudo:
    def test_without_a_password_over_one_login(self, project, hosts):
        fleet = with_user(hosts, sudoers="ALL=(ALL) NOPASSWD: ALL")
        other = "other: {sudo: nobody, files: {mine: {content: x}}, check: id -un >> RECORD}"
        project.tasks(WHO + other, fleet.head)
        project.apply()
        assert project.record() == ["deploy", "root", "shared", "nobody"]
        assert fleet.logins("node1") == 1
        homes = "/srv/deploy/.formup /root/.formup /var/tmp/formup-*"
        assert fleet.sh("node1", f"stat -c '%a %U' {homes}").split("\n")[:3] == [
            *("700 deploy", "700 root", "700 nobody")
        ]

    def test_a_password_is_asked_once_for_all_nodes(self, project, hosts):
        fleet = with_user(hosts, 3, "ALL=(ALL) ALL", password="open-sesame")
        project.tasks(WHO, fleet.head)
        with Terminal(project, "apply", "--yes") as terminal:
            terminal.answer("sudo password", "open-sesame")
            assert terminal.wait() == 0
        assert (terminal.screen.count("password"), "open-sesame" in terminal.screen) == (1, False)
        assert project.record().count("root") == 3

    @pytest.mark.parametrize(("password", "words"), [(None, "needs a password"), ("no", "refused")])
    def test_a_missing_or_wrong_password_fails_before_any_change(
        self, project, hosts, password, words
    ):
        project.tasks(WHO, with_user(hosts, 2, "ALL=(ALL) ALL").head)
        project.env |= {"FORMUP_SUDO_PASSWORD": password} if password else {}
        assert words in project.apply(status=1).stderr
        assert project.record() == []

    def test_to_a_user_that_the_stack_itself_makes_and_removes(self, project, hosts):
        project.tasks(
            """
            user: {run: useradd svc, teardown: userdel svc}
            app: {sudo: svc, run: id -un >> RECORD, teardown: id -un >> RECORD}
            """,
            with_user(hosts).head.replace("deploy", "root"),
        )
        project.apply()
        project.run("destroy", "--yes")
        assert project.record() == ["svc", "svc"]

    def test_a_lost_journal_of_that_user_starts_nothing_again(self, project, hosts):
        fleet = with_user(hosts)
        task = "a: {sudo: deploy, run: rm -r ~/.formup; echo ran >> RECORD; GATE}"
        project.tasks(task, fleet.head.replace("deploy", "root"))
        controller = project.start()
        until(project.record)
        fleet.sh("node1", "pkill -KILL -f '^sshd: root'")
        assert (controller.wait(), project.record()) == (1, ["ran"])

    def test_one_that_takes_longer_than_a_link_may_be_silent(self, project, hosts):
        fleet = with_user(hosts, sudoers="ALL=(ALL) NOPASSWD: ALL")
        fleet.configure_sshd("node1", "SetEnv PATH=", "SetEnv PATH=/srv/bin:")
        slow = f'#!/bin/sh\\nsleep 6; exec {shutil.which("sudo")} "$@"\\n'
        fleet.sh("node1", f"mkdir /srv/bin; cd /srv/bin; printf '{slow}' > sudo; chmod +x sudo")
        project.tasks(WHO, fleet.head)
        project.apply("--link-timeout", "3")
        assert (project.record(), fleet.logins("node1")) == (["deploy", "root", "shared"], 1)


def test_no_home_and_nowhere_to_execute_and_a_full_tmp(project, hosts):
    fleet = with_user(hosts)
    fleet.sh(
        "node1",
        "chown root /srv/deploy; mount -t tmpfs -o noexec tmpfs /var/tmp\n"
        "mount -t tmpfs -o noexec,size=4k tmpfs /tmp; head -c 4096 /dev/zero > /tmp/full",
    )
    project.tasks('a: {run: "#!/bin/bash\\necho $BASH $PWD"}', fleet.head)
    project.apply()
    assert project.json("logs")[0]["output"].startswith("/bin/bash /var/tmp/formup-")


@pytest.mark.parametrize("shell", ["bash", "fish", "tcsh"])
def test_any_login_shell_however_noisy(project, hosts, shell):
    need_programs(shell)
    fleet = with_user(hosts, shell=shutil.which(shell))
    noise = fleet.file("node1", "srv/noise")
    noise.write_bytes(b'Welcome {"a": [\xff\xfe\x00\xffform\n' * 5000)
    fleet.sh("node1", "mkdir -p /srv/deploy/.config/fish; chown -R deploy /srv/deploy")
    for rc in (".bashrc", ".cshrc", ".config/fish/config.fish"):
        fleet.file("node1", f"srv/deploy/{rc}").write_text("cat /srv/noise\n")
    project.tasks(EXACT, fleet.head)
    project.apply()
    assert project.record() == ["{é}"]
    project.edit("user: deploy", "user: deploy, python: missing")
    assert "no Python" in project.apply("--force", "put", status=1).stderr


def test_a_bootstrap_line_installs_a_missing_python(project, hosts):
    fleet = hosts(1)
    project.tasks("a: {run: echo ran >> RECORD}", fleet.head + "ssh: {python: /srv/python}\n")
    assert "'bootstrap'" in project.apply(status=1).stderr
    project.edit("app: {", "app: {bootstrap: \"cat; ln -s $(command -v python3) '/srv/python'\", ")
    project.apply()
    assert project.record() == ["ran"]


def test_the_oldest_supported_python(project, hosts):
    python = os.environ.get("FORMUP_TEST_OLDEST_PYTHON") or shutil.which("python3.6")
    if not python or subprocess.run([python, "-V"], capture_output=True, check=False).returncode:
        pytest.skip("needs Python 3.6: put its path in FORMUP_TEST_OLDEST_PYTHON")
    fleet = with_user(hosts, sudoers="ALL=(ALL) NOPASSWD: ALL")
    (project.path / "large").write_bytes(os.urandom(300_000))
    project.tasks(
        EXACT
        + """
large: {sudo: true, files: {é: {source: large, owner: nobody}}, check: test -s é}
facts: {inputs: {os: "{{ node.facts.kernel }}"}, run: echo $os >> RECORD; sleep 600 &}
broken: {run: "#!/no/such/shell", retries: 1}
""",
        fleet.head.replace("user: deploy", f"user: deploy, python: {python}"),
    )
    assert "cannot start /no/such/shell" in project.apply(status=1).stderr
    assert project.record() == ["{é}", "Linux"]
    project.edit('"#!/no/such/shell", retries: 1', "sleep 600, timeout: 0.2")
    assert "timed out" in project.apply(status=1).stderr


def test_every_node_is_reached_before_the_first_change(project, hosts):
    fleet = hosts(2)
    fleet.stop("node2")
    project.tasks("a: {target: node1, run: echo a >> RECORD}\nb: {step: 1, run: ':'}", fleet.head)
    assert "node2: cannot be used: ssh: connect to host" in project.apply(status=1).stderr
    assert project.record() == []
    project.apply("--keep-going", status=1)
    assert project.plan() == {("b", "node2"): "create"}


@pytest.mark.slow
def test_200_nodes_behind_a_stock_sshd_take_one_login_there(project, hosts):
    fleet = hosts(6)
    fleet.configure_sshd("node1", "MaxStartups 100\n", "")
    # Each of a host's forty names gets a home of its own, and so counts as another machine.
    apart = 'AcceptEnv APART\nForceCommand HOME=/srv/$APART sh -c "$SSH_ORIGINAL_COMMAND"'
    for name in list(fleet.hosts)[1:]:
        fleet.configure_sshd(name, "UsePAM no", f"UsePAM no\n{apart}")
    fleet.configure_ssh(
        "".join(
            f"Host inner{n}\n ProxyJump node1\n SetEnv APART={n}\n"
            + fleet.ssh_settings(f"node{2 + n % 5}")
            for n in range(1, 201)
        )
    )
    project.tasks("a: {run: echo $FORMUP_NODE >> RECORD}", "nodes: {'inner[1:200]': }")
    project.apply("--link-timeout", "120")
    assert (len(set(project.record())), fleet.logins("node1")) == (200, 1)


def test_more_nodes_than_open_files(project, hosts):
    project.tasks("a: {run: echo a >> RECORD}\nb: {step: 1, run: echo b >> RECORD}", hosts(12).head)
    project.apply(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (108, 108)))
    assert project.record() == ["a"] * 12 + ["b"] * 12


CONFIGS = {
    "nested jumps": ("Host node3\n ProxyJump node2\nHost node2\n ProxyJump node1\n", True),
    "a chain of jumps": ("Host node3\n ProxyJump node1,root@node2\n", True),
    "a jump that is refused": ("Host node3\n ProxyJump nobody@node1\n", False),
    "an include": ("Include DIR/included\nHost node3\n User root\n", True),
    "a proxy command": ("Host node3\n ProxyCommand ssh -F DIR/ssh_config -W %h:%p node1\n", True),
    "a match": ("Match originalhost node3\n User nobody\n", False),
    "a revoked key": ("RevokedHostKeys DIR/hosts/node3/etc/fleet/host_key.pub\n", False),
    "an unknown key": ("UserKnownHostsFile DIR/new\n", False),
    "accept-new": ("UserKnownHostsFile DIR/new\nStrictHostKeyChecking accept-new\n", True),
    "no common algorithm": ("HostKeyAlgorithms rsa-sha2-512\n", False),
    "made for hands": ("Host node3\n RequestTTY force\n LogLevel QUIET\n", True),
}


@pytest.mark.parametrize(("config", "works"), CONFIGS.values(), ids=CONFIGS)
def test_it_connects_where_ssh_does_and_refuses_where_it_refuses(project, hosts, config, works):
    fleet = hosts(3)
    (fleet.path / "included").write_text("Host node3\n ProxyJump node1\n")
    fleet.configure_ssh(config.replace("DIR", str(fleet.path)))
    project.tasks("a: {run: hostname >> RECORD}", "nodes: {node3: }")
    project.apply(status=0 if works else 1)
    by_formup = [fleet.logins(name) for name in fleet.hosts]
    by_hand = subprocess.run(
        ["ssh", "-F", fleet.ssh_config, "node3", "true"], stdin=subprocess.DEVNULL, check=False
    )
    assert (by_hand.returncode == 0, project.record()) == (works, ["node3"] * works)
    assert [fleet.logins(name) for name in fleet.hosts] == [2 * count for count in by_formup]


def test_any_stored_key_type_is_accepted(project, hosts):
    fleet = hosts(1)
    fleet.sh("node1", "ssh-keygen -q -t ecdsa -N '' -f /etc/fleet/ecdsa")
    fleet.configure_sshd("node1", "UsePAM", "HostKey /etc/fleet/ecdsa\nUsePAM")
    name = (fleet.path / "known_hosts").read_text().split()[0]
    (fleet.path / "known_hosts").write_text(
        f"{name} {fleet.sh('node1', 'cat /etc/fleet/ecdsa.pub')}"
    )
    project.tasks("a: {run: echo ran >> RECORD}", fleet.head)
    project.apply()
    assert project.record() == ["ran"]


def test_a_changed_host_key_fails_at_once_with_both_fingerprints(project, hosts):
    fleet = hosts(1)
    fingerprint = "ssh-keygen -l -f /etc/fleet/host_key | cut -d ' ' -f 2"
    old = fleet.sh("node1", fingerprint).strip()
    project.tasks("a: {run: echo ran >> RECORD; GATE}", fleet.head)
    controller = project.start()
    until(project.record)
    fleet.stop("node1")
    rig.keygen(fleet.file("node1", "etc/fleet/host_key"))
    fleet.boot("node1")
    assert controller.wait() == 1
    assert old in controller.output()
    assert fleet.sh("node1", fingerprint).strip() in controller.output()
    assert (
        len(re.findall("Connection (closed|reset)", fleet.file("node1", "sshd.log").read_text()))
        == 1
    )


def test_prompts_come_one_at_a_time_and_a_passphrase_once(project, hosts):
    fleet = hosts(3)
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "phrase", "-f", fleet.path / "key"], check=True)
    new = fleet.path / "new"
    fleet.configure_ssh(f"BatchMode no\nStrictHostKeyChecking ask\nUserKnownHostsFile {new}\n")
    project.tasks("a: {run: echo ran >> RECORD}", fleet.head)
    with Terminal(project, "apply", "--yes") as terminal:
        phrases = iter(["wrong", "phrase"])
        for _ in range(5):
            question = terminal.expect(r"\[fingerprint\]\)\? |passphrase for key .*: ")
            terminal.type(f"{next(phrases) if 'passphrase' in question else 'yes'}\n")
        assert terminal.wait() == 0
    assert (len(project.record()), terminal.screen.count("Enter passphrase")) == (3, 2)


def test_an_address_is_dialled_when_ssh_does_not_know_the_name(project, hosts):
    fleet = hosts(1)
    host = fleet.hosts["node1"]
    # The name is one that no resolver will be asked about.
    name = "x" * 64
    fleet.configure_ssh(f"UserKnownHostsFile {fleet.path}/known_hosts\n")
    ssh = f"{{port: {host.port}, user: root, key: {fleet.path}/key}}"
    project.tasks(
        "a: {run: hostname >> RECORD}",
        f"nodes: {{{name}: {{address: {host.address}, ssh: {ssh}}}}}",
    )
    project.apply()
    assert project.record() == ["node1"]
