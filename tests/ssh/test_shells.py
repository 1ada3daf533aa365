"""Scripts without a shebang, on nodes whose sh is dash, bash or BusyBox's."""

import shutil

import pytest

from tests.support.needs import need_programs

HEAD = "name: test\nssh: {user: deploy}\nroles: {app: {nodes: [node1]}}\n"
ECHOES = r"""echo -n a; echo 'b\tc'; echo -e d; IFS=,; echo -n e f; echo"""


@pytest.fixture
def node(hosts):
    """Call it with the program that is to be the node's /bin/sh."""

    def start(shell, has_bash=True):
        need_programs(shell)
        fleet = hosts(1)
        fleet.add_user("node1", "deploy")
        fleet.sh("node1", f"mount --bind {shutil.which(shell)} /bin/sh")
        if not has_bash:
            fleet.sh("node1", "mount --bind /dev/null /bin/bash")
        return fleet

    return start


def run(project, script):
    return project.json("run", "node1", "--", script, status=(0, 1))[0]


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox"])
def test_a_failure_in_a_pipe_fails_the_script_and_echo_stays_the_nodes(project, node, shell):
    fleet = node(shell)
    fleet.sh("node1", "echo 'echo read .bashrc' > /srv/deploy/.bashrc")
    project.tasks("t: {run: 'true', check: {run: false | cat, timeout: 0.5}}", HEAD)
    assert "(exit code 1 at line 1: false | cat)" in project.apply(status=1).stderr
    line = (
        " (the node's sh cannot tell the line)" if shell == "busybox" else " at line 2: false | cat"
    )
    assert run(project, "true\nfalse | cat\ntrue")["message"] == f"exit code 1{line}"
    assert run(project, "test -f $0\nfalse | cat\ntrue")["message"] == f"exit code 1{line}"
    assert run(project, "#!/bin/sh -e\nfalse | cat")["status"] == "done"
    early = run(project, "yes | head -1")
    assert early["exit_code"] == 141
    assert early["message"].startswith("exit code 141 at line 1: yes | head -1; a command wrote")
    assert run(project, f"set +o pipefail; yes | head -0; {ECHOES}")["output"] == fleet.sh(
        "node1", ECHOES
    )


def test_without_pipefail_or_bash_only_a_script_with_a_pipe_is_refused(project, node):
    node("dash", has_bash=False)
    project.tasks(
        """
        none: {run: false || echo none >> RECORD}
        plain: {run: "#!/bin/sh -e\\nfalse | echo plain >> RECORD"}
        checked: {run: "true", check: {run: echo piped | cat >> RECORD, timeout: 1h}}
        """,
        HEAD,
    )
    assert "install bash, or accept that with the first line" in project.apply(status=1).stderr
    assert project.record() == ["none", "plain"]


@pytest.mark.parametrize(
    ("shell", "has_bash", "said"),
    [
        ("dash", True, "exit code 1: it's so"),
        ("busybox", False, "exit code 1: it's so"),
        ("dash", False, "a failure in a pipe would go unseen"),
    ],
)
def test_a_failure_in_a_pipe_fails_the_bootstrap(project, node, shell, has_bash, said):
    node(shell, has_bash)
    project.write(
        """
        name: test
        ssh: {user: deploy, python: /srv/python}
        roles:
          app:
            nodes: [node1]
            bootstrap: echo -n "it's"; echo ' so'; false | cat; echo went on >> RECORD
        tasks:
          t: {run: "true"}
        """
    )
    assert said in project.apply(status=1).stderr
    assert not project.record()
