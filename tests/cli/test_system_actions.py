"""What `check` and `plan` make of the actions for the system. `tests/machines` runs them."""

import pytest

HEAD = """
    name: test
    params: {name: curl, more: [a, b], nothing: {default: null}, token: {default: s3cr3t-t0ken}}
    roles: {app: {nodes: {local: 1}}}
"""
UNIT = '"[Service]\\nExecStart=/bin/true"'


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("packages: [--purge]", "cannot be '--purge'"),
        ("packages: [nginx-]", "cannot be 'nginx-'"),
        ("packages: ['a b']", "write a package's name"),
        ("packages: ['~i']", "write a package's name"),
        ("packages: [{a: latest}]", "write absent, present or a version"),
        ("packages: [a=1, {a: absent}]", "a is listed as 1 and as absent"),
        ("packages: {name: a}", "write 'install'"),
        ("packages: ['-{{ params.name }}']", "cannot be '-curl'"),
        ("packages: {install: '{{ node.facts.os }}', hlod: true}", "did you mean 'hold'?"),
        ("packages: {repositories: {a: {suite: b}}}", "repository 'a' has no 'url'"),
        ("packages: {repositories: {a: {url: 'http://a', key: a.gpg}}}", "in ASCII armor"),
        ("users: [-r]", "cannot be '-r'"),
        ("users: {a: {groups: ['a,b']}}", "cannot be 'a,b'"),
        ("users: {a: {home: var/a}}", "write an absolute path"),
        ("users: {a: {authorized_keys: ~/.ssh/id_rsa.pub}}", "this is not a public key"),
        ("users: {root: {absent: true}}", "root cannot be absent"),
        ("users: {curl: {}, '{{ params.name }}': {}}", "this name is the same as that in line"),
        ("systemd: --all", "cannot be '--all'"),
        ("systemd: 'ssh*'", "cannot be 'ssh*'"),
        ("systemd: {name: nginx}", "cannot be 'nginx'"),
        ("systemd: {a: {state: restarted}}", "did you mean 'started'?"),
        ("systemd: {a: {unit: a.service}}", "give the text itself"),
        (f"systemd: {{a: {{unit: {UNIT}}}}}", "it would not start after a boot"),
        ("systemd: {a@: {state: started}}", "is a template"),
        ('systemd: {a: {override: "[Service]\\nEnvironment={{ params.token }}"}}', "has a secret"),
        ("sysctl: {../../etc/passwd: 1}", "write a name such as net.core.somaxconn"),
        ('sysctl: {net.a: "1\\nkernel.b = 2"}', "write a value on one line"),
        ("sysctl: {net.a: }", "net.a has no value"),
        ("modules: [-r]", "cannot be '-r'"),
    ],
)
def test_a_mistake_is_found_at_its_line(project, task, words):
    project.tasks(f"a: {{{task}}}", HEAD)
    refusal = project.run("check", status=2).stderr
    assert words in refusal
    assert "formup.yaml:5:" in refusal


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ("sysctl: {net.a.b: 1}", "sysctl: {net/a/b: 2}", "sets net.a.b too"),
        ("sysctl: {net.a: '{{ 1 }}'}", "sysctl: {net.a: '{{ 2 }}'}", "sets net.a too"),
        ("packages: [curl]", "packages: [{curl: absent}]", "whether curl is installed"),
        ("users: {a: {uid: 1}}", "users: {a: {uid: 2}}", "sets the uid of a too"),
        ("sysctl: {net.a.b: 1}", "sysctl: {net/a/b: 1}", None),
        ("packages: [curl]", "packages: [curl=8.*]", None),
        ("users: {a: {groups: x}}", "users: {a: {groups: y}}", None),
        ("systemd: {a: {state: stopped}}", "systemd: a", None),
    ],
)
def test_two_tasks_may_not_contradict_each_other(project, first, second, words):
    project.tasks(f"a: {{{first}}}\nb: {{{second}}}", HEAD)
    assert (words or "") in project.run("check", status=2 if words else 0).stderr


def shown(project):
    """Return what a plan shows for the task, on a node that has run a script under its name."""
    text = (project.path / "formup.yaml").read_text()
    project.write(text.partition("tasks:")[0] + "tasks: {a: {run: 'true'}}")
    project.apply()
    project.write(text)
    return project.json("plan")["units"][0]["changes"][0]["new"]


def test_a_list_from_an_expression_joins_its_list_and_null_is_left_out(project):
    project.tasks(
        """
        a:
          packages:
            install: [z, "{{ params.more }}", "{{ params.nothing }}", {"{{ params.name }}": 1.10}]
            hold: "{{ params.nothing }}"
        """,
        HEAD,
    )
    assert shown(project) == "a\nb\ncurl: 1.10\nz\n"


def test_a_secret_in_a_repository_is_neither_planned_nor_quoted(project):
    task = "a: {packages: {repositories: {r: {url: '%s{{ params.token | upper }}/deb'}}}}"
    project.tasks(task % "https://example.org/", HEAD)
    assert "https://example.org/" in shown(project)
    assert "S3CR3T" not in project.run("plan", "--json").stdout
    project.tasks(task % "", HEAD)
    assert "S3CR3T" not in project.run("check", status=2).stderr
