"""What a tool has set up stays as it is when its task gets another name."""

from tests.support.tools import IMAGE, SPIED, program, spy_on

SLEEPER = f"image: {IMAGE}, network: none, options: [--stop-timeout=0], command: sleep 1000"


def test_a_container_runs_on_and_is_still_its_tasks_own(project, equipped):
    fleet = equipped(1, "podman")

    def containers():
        listing = "podman ps --all --format '{{.Names}} {{.ID}} {{.StartedAt}} {{.Exited}}'"
        return sorted(fleet.sh("node1", listing).splitlines())

    project.tasks(f"first: {{containers: {{a: {{{SLEEPER}}}}}}}", fleet.head)
    project.apply()
    (started,) = containers()

    project.edit("first:", "second:")
    assert (project.changed(), containers()) == ({}, [started])
    assert list(project.status()) == [("second", "node1")]

    both = f"{{a: {{{SLEEPER}}}, b: {{{SLEEPER}}}}}"
    project.tasks(f"third: {{was: second, containers: {both}}}", fleet.head)
    assert project.changed() == {"third": True}
    kept, _ = containers()
    assert (kept, project.drift()) == (started, {})

    project.tasks("other: {run: ':'}", fleet.head)
    project.apply("--remove", "third")
    assert containers() == []


def test_hiera_puppet_and_ansible_run_nothing_again(project, equipped):
    fleet = equipped(1, "puppet")
    calls = [
        spy_on(fleet, "node1", path)
        for path in ("/usr/bin/puppet", program("ansible", "ansible-playbook"))
    ]
    project.tasks(
        f"""
        old-data: {{hiera: {{data: {{all_nodes: {{word: hello}}}}}}}}
        old-manifest:
          {SPIED}
          puppet: {{code: "file {{ '/srv/word': content => lookup('word') }}"}}
        old-play:
          {SPIED}
          ansible: {{gather_facts: false, tasks: [{{ping: {{}}}}]}}
        """,
        fleet.head,
    )
    project.apply()
    before = [each.read_text() for each in calls]

    project.edit("old-", "new-")
    assert (project.changed(), [each.read_text() for each in calls]) == ({}, before)
    assert {task for task, _ in project.status()} == {"new-data", "new-manifest", "new-play"}

    project.edit("hello", "again")
    assert project.changed() == {"new-data": True, "new-manifest": True}
    assert fleet.file("node1", "srv/word").read_text() == "again"
    project.run("destroy", "--yes")
    assert fleet.sh("node1", "find /root/.formup -path '*/hiera/*'") == ""
