"""Real scripts on stand-ins, with no host at all."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import need_programs, need_root
from tests.support.project import FORMUP, until
from tests.support.rehearsal import ASK, EVERYONE, HEAD, SERVE, printed, rehearse, running, shell
from tests.support.terminal import Terminal


@EVERYONE
def test_each_has_its_own_files_and_this_machine_keeps_its_own(project):
    for name in ("edited", "gone/inner", "same", "again/old", "odd:a,b/file"):
        project.write("old", name)
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", "--reference", project.path, project.path], check=True)
    unique = project.path.parent.name
    project.tasks(
        f"""
        t:
          sudo: true
          run: |
            mkdir -p /var/lib/{unique} /usr/local/share/{unique}/empty
            hostname > /var/lib/{unique}/name; echo x >> /etc/shells
            cd {project.path}; echo new >> edited; rm -r gone again; mkdir again; : >> same
            cat /var/lib/{unique}/name /etc/machine-id odd:a,b/file
        conf: {{target: far1, files: {{app.conf: {{content: x}}}}}}
        """,
        HEAD,
    )
    shells, files = Path("/etc/shells").read_text(), rehearse(project)
    assert files["far2"] == {
        "/etc/shells": "changed",
        f"/var/lib/{unique}/name": "added",
        f"/usr/local/share/{unique}/empty": "added",
        f"{project.path}/edited": "changed",
        f"{project.path}/gone": "removed",
        f"{project.path}/again/old": "removed",
    }
    assert files["far1"] == files["far2"] | {"app.conf": "added"}
    said = printed(project, "t")
    assert [words[::2] for words in said.values()] == [["far1", "old"], ["far2", "old"]]
    assert said["far1"][1] != said["far2"][1]
    assert Path("/etc/shells").read_text() == shells
    assert not Path("/var/lib", unique).exists()
    assert {(project.path / name).read_text() for name in ("edited", "gone/inner")} == {"old"}
    assert len(project.plan("--rehearse")) == 3


def test_the_real_state_and_its_key_are_left_alone(project):
    project.tasks("t: {run: echo $p >> RECORD, inputs: {p: '{{ params.p }}'}}")
    project.edit("name: test", "name: test\nparams: {p: {generate: 20}}")
    project.env["FORMUP_KEY_FILE"] = str(project.path / "key")
    assert "Files on app1, app2:\n  ~ " in project.run("apply", "--rehearse").stdout
    assert sorted(path.name for path in project.path.iterdir()) == ["formup.yaml"]
    assert project.record() == []
    project.apply()
    before = project.json("history"), project.record()
    rehearse(project, "--keep")
    project.run("destroy", "--rehearse")
    assert (project.json("history"), project.record()) == before
    assert project.plan() == {}


@EVERYONE
def test_they_reach_each_other_by_name_and_at_their_real_addresses(project):
    nodes = {"a": {"address": "192.0.2.7"}, "b": {"address": "2001:db8::7"}}
    nodes |= {
        "c": {"address": "c.example"},
        "d": {"transport": "pull"},
        "e": {"transport": "local"},
    }
    hosts = "{{ nodes('*') | map(attribute='address') | join(' ') }} a b c d e"
    tasks = {
        "serve": {"run": SERVE},
        "ask": {"needs": "serve", "run": f"{ASK} $hosts", "inputs": {"hosts": hosts}},
    }
    project.write(json.dumps({"nodes": nodes, "tasks": tasks}))
    rehearse(project)
    answers = {node: "".join(words) for node, words in printed(project, "ask").items()}
    assert answers == dict.fromkeys("abcde", "abcdeabcde")


def test_an_address_that_a_stand_in_announces_is_reached_from_the_others(project):
    need_programs("busybox")
    share = (
        "ip address add 192.0.2.100 dev eth0; busybox arping -U -c 1 -w 0 -I eth0 192.0.2.100 || :"
    )
    tasks = {
        "serve": {"target": "a", "run": f"{SERVE}\n{share}\nip address add 10.9.0.1 dev lo"},
        "ask": {
            "target": "b",
            "needs": "serve",
            "run": "ip route add 10.9.0.0/24 via 192.0.2.7 dev eth0 onlink\n"
            f"{ASK} 192.0.2.100 10.9.0.1 192.0.2.101",
        },
    }
    project.write(json.dumps({"nodes": {"a": {"address": "192.0.2.7"}, "b": {}}, "tasks": tasks}))
    rehearse(project)
    assert printed(project, "ask") == {"b": ["a", "a", "nobody"]}


def rehearse_beside_a_server(project, nodes, tasks, *flags):
    need_root()
    need_programs("slirp4netns")
    # "Outside" is a server in a namespace of the test's own, which has no route out.
    script = "ip link set lo up; ip address add 198.51.100.1 dev lo; hostname outside\n"
    project.command = [
        *("unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "sh", "-ec"),
        *(f'{script}{SERVE}\n"$@"', "sh", *FORMUP),
    ]
    project.write(json.dumps({"nodes": nodes, "tasks": tasks}))
    rehearse(project, *flags)
    project.command = FORMUP


@pytest.mark.parametrize(("flags", "answer"), [((), "nobody"), (("--online",), "outside")])
def test_they_reach_nothing_else_unless_they_are_let_out(project, flags, answer):
    asked = f"{ASK} 198.51.100.1 127.0.0.1 10.214.0.2"
    rehearse_beside_a_server(project, {"a": {}}, {"ask": {"run": asked}}, *flags)
    assert printed(project, "ask") == {"a": [answer, "nobody", "nobody"]}


@pytest.mark.parametrize("flags", [(), ("--limit", "a")])
def test_a_node_whose_stand_in_is_not_there_is_not_reached_in_its_place(project, flags):
    tasks = {
        "unplug": {"target": "db", "run": "ip link delete eth0"},
        "ask": {"target": "a", "step": int(not flags), "run": f"{ASK} 198.51.100.1 db"},
    }
    nodes = {"a": {}, "db": {"address": "198.51.100.1"}}
    rehearse_beside_a_server(project, nodes, tasks, "--online", *flags)
    assert printed(project, "ask") == {"a": ["nobody", "nobody"]}


def test_a_limit_brings_a_large_cluster_under_the_cap(project):
    project.tasks("t: {run: grep -w far300 /etc/hosts}", HEAD.replace("1:2", "1:300"))
    assert "with --limit" in project.run("apply", "--rehearse", status=2).stderr
    assert rehearse(project, "--limit", "L@far1,far2", "--keep").keys() == {"far1", "far2"}
    assert printed(project, "t")["far1"][1] == "far300"
    assert shell(project, "far300", "hostname") == "far300\n"


def test_the_kernel_and_its_devices_are_out_of_a_scripts_reach(project):
    project.tasks(
        """
        t:
          run: |
            test ! -w /proc/sys/vm/swappiness; test ! -w /sys/kernel
            echo 1 > /proc/sys/net/ipv4/ip_forward
            test "$(stat -f -c %T /proc/sys/kernel/panic)" = tmpfs; echo 10 > /proc/sys/kernel/panic
            exec 2> /dev/null; mount -o remount,bind,rw /proc/sys || true
            test ! -w /proc/sys/vm/swappiness
            mkdir /run/again; mount -t proc proc /run/again || true
            test ! -w /run/again/sys/vm/swappiness
            find /dev /run -xdev -type b -o -type s
        """,
        HEAD,
    )
    rehearse(project)
    own = {"/run/systemd/private", "/run/dbus/system_bus_socket"}
    assert [set(words) - own for words in printed(project, "t").values()] == [set(), set()]


@pytest.mark.parametrize("project", ["own", "nobody with ids"], indirect=True)
def test_a_task_can_become_another_user_and_reboot(project):
    need_root()
    project.tasks(
        """
        before: {run: "touch /run/mark kept; useradd -m shop"}
        restart: {reboot: true}
        after: {run: "test ! -e /run/mark; test -e kept"}
        who: {sudo: shop, run: id -un; test $FORMUP_REHEARSAL = 1; touch ~/own note}
        """,
        HEAD,
    )
    files = rehearse(project)["far1"]
    assert files["/home/shop/own"] == "added"
    assert [path for path in files if ".formup" in path] == [
        "/home/shop/.formup/stacks/test/far1/work/note"
    ]
    assert printed(project, "who") == {"far1": ["shop"], "far2": ["shop"]}


@pytest.mark.parametrize("ending", ["done", "failed", "killed"])
def test_nothing_runs_on_afterwards(project, ending):
    word = f"daemon-of-{project.path.parent.name}"
    project.write("while :; do sleep 1; done", word)
    last = {"done": "true", "failed": "false", "killed": "sleep 1000"}[ending]
    project.tasks(f"t: {{run: sh {project.path}/{word} & {last}}}", HEAD)
    process = project.start("apply", "--rehearse")
    if ending == "killed":
        until(lambda: running(word))
        process.kill()
    assert process.wait() == {"done": 0, "failed": 1, "killed": -9}[ending]
    until(lambda: not running(word))


def test_kept_stand_ins_follow_the_file_and_have_a_shell(project):
    project.tasks("t: {run: touch mark, teardown: echo bye}", HEAD)
    rehearse(project, "--keep")
    project.edit("far[1:2]", "far[2:3]")
    assert "no task 'u'" in project.run("apply", "--rehearse", "--force", "u", status=2).stderr
    assert rehearse(project, "--keep") == {"far1": {}, "far2": {}, "far3": {"mark": "added"}}
    assert printed(project, "t")["far1"] == ["bye"]
    assert "far3" in shell(project, "far2", "getent hosts far3")
    shell(project, "far2", "exit 7", status=7)
    shell(project, "far2", "kill -KILL $$", status=137)
    assert project.run("shell", "far2", "--", "hostname | tr a-z A-Z").stdout == "FAR2\n"
    assert "prints no JSON" in project.run("shell", "--json", "far2", "true", status=2).stderr
    assert "did you mean" in project.run("shell", "fat2", status=2).stderr
    with Terminal(project, "shell", "far3") as terminal:
        terminal.type('echo "$(hostname) has $(ls)"; exit\n')
        terminal.expect("far3 has mark")
        assert terminal.wait() == 0


def test_a_heat_template_gets_a_stand_in_for_each_server(project):
    project.write(
        """
        heat_template_version: wallaby
        resources:
          db: {type: OS::Nova::Server, properties: {name: database, image: any}}
          webs:
            type: OS::Heat::ResourceGroup
            properties: {count: 2, resource_def: {type: OS::Nova::Server}}
          config:
            type: OS::Heat::SoftwareConfig
            properties: {group: script, config: 'getent hosts $db > /etc/db; hostname'}
          join:
            type: OS::Heat::SoftwareDeploymentGroup
            properties:
              config: {get_resource: config}
              servers: {get_attr: [webs, refs_map]}
              input_values: {db: {get_attr: [db, first_address]}}
        outputs: {said: {value: {get_attr: [join, deploy_stdouts]}}}
        """
    )
    files = rehearse(project, "--keep")
    assert sorted(files.values(), key=len) == [{}, {"/etc/db": "added"}, {"/etc/db": "added"}]
    names = [said.strip() for said in project.json("outputs", "--rehearse")["said"].values()]
    assert files.keys() == {"database", *names}
    assert shell(project, names[0], "cat /etc/db").split()[-1] == "database"
    assert project.plan("--rehearse") == {}
    assert {node["name"] for node in project.json("nodes", "--rehearse")} == files.keys()
    assert project.run("run", "--rehearse", "data*", "hostname").stdout == "database | database\n"
    assert "formup graph --rehearse" in project.run("graph", status=2).stderr


def test_without_namespaces_it_says_so_and_runs_nothing(project):
    project.tasks("t: {run: echo ran >> RECORD}")
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"'
    project.command = ["unshare", "--map-root-user", "sh", "-ec", script, "sh", *FORMUP]
    assert "there can be no rehearsal here" in project.run("apply", "--rehearse", status=2).stderr
    assert project.record() == []
    project.command = FORMUP


@pytest.mark.parametrize("flag", ["--keep", "--online", "--from-current", "--image x"])
def test_a_rehearsals_flag_alone_touches_no_real_node(project, flag):
    project.tasks("t: {run: echo ran >> RECORD}")
    assert f"{flag} --rehearse\n" in project.apply(*flag.split(), status=2).stderr
    assert project.record() == []


@pytest.mark.parametrize("project", ["nobody"], indirect=True)
def test_the_substitute_for_sudo_takes_a_list_of_variables(project):
    script = "X=1 sudo --preserve-env=PATH,X sh -c 'echo $X $0' --preserve-env=Y"
    project.tasks(f"t: {{run: {json.dumps(script)}}}", HEAD)
    rehearse(project)
    assert printed(project, "t")["far1"] == ["1", "--preserve-env=Y"]


def test_a_program_that_ignores_sigchld_rehearses(project):
    project.tasks("t: {run: 'true'}", HEAD)
    program = (
        "import formup, signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN);"
        "stack = formup.Stack(rehearse=True);"
        "print(stack.apply(keep=True).status, stack.shell(stack.nodes()[0].name, 'exit 3'))"
    )
    argv = [sys.executable, "-c", program]
    assert subprocess.check_output(argv, cwd=project.path, env=project.env) == b"done 3\n"
