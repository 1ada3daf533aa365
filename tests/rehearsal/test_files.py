"""What stand-ins see of this machine's files, and what they are said to have changed."""

import subprocess

from tests.support.rehearsal import EVERYONE, printed, rehearse, shell

HEAD = "name: test\nnodes: {far: {}}\n"


def give(project, *names):
    for name in names:
        project.write("old", name)
    subprocess.run(["chown", "-R", "--reference", project.path, project.path], check=True)


def changes_of(project, script):
    project.tasks(f"t: {{run: 'cd {project.path}; {script}'}}", HEAD)
    files = rehearse(project, "--keep")["far"]
    return {path.removeprefix(f"{project.path}/"): how for path, how in files.items()}


@EVERYONE
def test_removals_are_listed_at_any_depth_and_only_once(project):
    give(project, "t/o/p/q", "t/o/p/r/s", "gone/a/b", "other/x")
    (project.path / "link").symlink_to("other")
    script = "rm -r t/o gone link; mkdir -p t/o/p link new/a/b/c; touch new/a/b/c/d"
    assert changes_of(project, script) == {
        **dict.fromkeys(("t/o/p/q", "t/o/p/r", "gone"), "removed"),
        "link": "changed",
        "new/a/b/c/d": "added",
    }
    assert changes_of(project, "rm -r new; mkdir -p gone/a; touch gone/a/c link/x") == {
        "new": "removed",
        "gone/a/c": "added",
        "link/x": "added",
    }


def test_only_formups_own_files_are_left_out(project):
    paths = ("/srv/app/.formup/y", "/var/tmp/formup-mine", "/root/.formup/mine")
    script = f"mkdir -p /srv/app/.formup; touch {' '.join(paths)}"
    assert changes_of(project, script) == dict.fromkeys(paths, "added")


@EVERYONE
def test_kept_stand_ins_see_what_was_mended_on_this_machine(project):
    give(project, "conf")
    project.tasks(f"t: {{run: cat {project.path}/conf {project.path}/bin/tool}}", HEAD)
    rehearse(project, "--keep", status=1)
    project.write("tool", "bin/tool")
    subprocess.run(["sed", "-i", "s/old/new /", project.path / "conf"], check=True)
    rehearse(project, "--keep")
    assert printed(project, "t") == {"far": ["new", "tool"]}
    subprocess.run(["sed", "-i", "s/new /newer/", project.path / "conf"], check=True)
    assert shell(project, "far", f"cat {project.path}/conf") == "newer"


def test_a_fetch_writes_no_real_file(project):
    project.write("real", "backup")
    project.tasks("make: {run: echo x > dump}\nkeep: {fetch: {backup: dump, new/x: dump}}", HEAD)
    ran = project.run("apply", "--rehearse")
    assert "not rehearsed" in (ran.stdout + ran.stderr).lower()
    assert (project.path / "backup").read_text() == "real"
    assert not (project.path / "new").exists()


def test_work_at_localhost_writes_no_real_file(project):
    give(project, "ca")
    project.tasks("t: {at: localhost, run: 'cp ca $FORMUP_NODE.crt'}", HEAD)
    assert rehearse(project)["(localhost)"] == {f"{project.path}/far.crt": "added"}
    assert not (project.path / "far.crt").exists()


def test_the_stacks_own_names_stay_when_a_node_is_added(project):
    files = "/etc/hosts: {block: 192.0.2.77 far db}, /etc/resolv.conf: {block: search example}"
    project.tasks(f"t: {{files: {{{files}}}}}", HEAD)
    rehearse(project, "--keep")
    project.edit("far: {}", "far: {}, other: {}")
    rehearse(project, "--keep")
    found = shell(project, "far", "cat /etc/hosts /etc/resolv.conf")
    assert all(text in found for text in ("192.0.2.77 far db", "search example", " other "))
