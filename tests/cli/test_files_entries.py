"""Directories, links, data, blocks, `validate`, `replace` and `purge`."""

import configparser
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ONE = "name: test\nroles: {app: {nodes: {local: 1}}}"


def mode(path):
    return path.stat().st_mode & 0o7777


def failure(project, *args):
    failed = project.apply(*args, status=1)
    return failed.stdout + failed.stderr


def test_each_kind_is_made_left_alone_found_drifted_repaired_adopted_and_kept(project):
    project.write("a", "conf.d/a")
    tasks = """
        directory: {files: {var/data: {directory: true, mode: "2750"}}}
        link: {files: {current: {link: var/data}}}
        ini: {files: {app.ini: {ini: {db: {host: [a, b]}}}}}
        yaml: {files: {app.yaml: {yaml: {hosts: [a, b]}}}}
        block: {files: {hosts: {block: "192.0.2.1 api"}}}
        validate: {files: {valid: {content: good, validate: 'grep good "$FILE"'}}}
        replace: {files: {first: {content: one, replace: false}}}
        purge: {files: {conf.d: {source: conf.d, purge: true}}}
    """
    project.tasks(tasks, ONE)
    names, work = list(yaml.safe_load(tasks)), project.work("app1")
    assert project.changed() == dict.fromkeys(names, True)
    assert (mode(work / "var/data"), mode(work / "var")) == (0o2750, 0o755)
    assert project.changed(*(f"--force={n}" for n in names)) == dict.fromkeys(names, False)
    assert project.drift() == {}
    harm = "chmod 700 var/data; ln -sfn var current; tee app.ini app.yaml valid hosts conf.d/b"
    subprocess.run(f"{harm}; rm first", shell=True, cwd=work, input=b"x", check=True)
    assert list(project.drift()) == names
    assert project.changed("--repair") == dict.fromkeys(names, True)
    assert project.drift() == {}
    if not project.names_its_stack:
        project.lose_state()
        project.run("adopt", "--yes")
        assert project.plan() == {}
    before = sorted(work.rglob("*")), (work / "hosts").read_text()
    project.tasks("other: {run: 'true'}", ONE)
    project.apply()
    assert (sorted(work.rglob("*")), (work / "hosts").read_text()) == before


def test_a_plan_shows_the_differences(project):
    tasks = "all: {files: {l: {link: v1}, i: {ini: {s: {k: v1}}}, b: {block: v1}}}"
    project.tasks(tasks, ONE)
    project.apply()
    project.edit("v1", "v2")
    shown = project.run("plan").stdout
    assert all(text in shown for text in ("(link to v2)", "k = v1", "k = v2")), shown


def test_a_link_replaces_a_file_or_a_link_but_nobodys_directory(project):
    project.tasks("l: {files: {current: {link: v1}, home: {link: ~/x}}}", ONE)
    work = project.work("app1")
    (work / "current").mkdir(parents=True)
    (work / "current/data").write_text("precious")
    assert "is in the way" in failure(project)
    assert not (work / "home").is_symlink()
    (work / "current").rename(work / "v1")
    (work / "current").write_text("a file")
    project.apply()
    project.edit("v1", "v2")
    project.apply()
    assert (os.readlink(work / "current"), os.listdir(work / "v1")) == ("v2", ["data"])
    assert os.readlink(work / "home") == os.path.expanduser("~/x")


def test_a_directory_keeps_what_a_source_has_put_there(project):
    project.write("a", "tree/a")
    project.tasks("d: {files: {tree: {source: tree}}}", ONE)
    project.apply()
    project.edit("source: tree", "directory: true")
    assert "removed" not in project.run("plan").stdout
    assert project.changed() == {"d": False}
    assert (project.work("app1") / "tree/a").exists()


def test_a_directory_for_an_owner_who_is_missing_changes_nothing(project):
    project.tasks("d: {files: {a: {content: a}, b: {directory: true, owner: nobody-here}}}", ONE)
    assert "does not exist" in failure(project)
    assert os.listdir(project.work("app1")) == []


def test_data_stays_the_text_that_was_written_and_its_passwords_are_secret(project):
    project.tasks(
        """
        data:
          files:
            a.ini:
              ini:
                db: {version: 1.10, umask: 0022, on: yes, tls: true, none: "", bare: , host: [a, b]}
                debug: false
                Route: [{to: a}, {to: b}]
            b.ini: {ini: {db: {password: hunter2hunter2, url: "50%"}}}
            c.yaml: {yaml: {texts: ["no", "1e3", "0o7", "y", 1.10, "é\\nb\\n"], port: 80}}
            d.yaml: {yaml: [{token: opensesame123}]}
        """,
        ONE,
    )
    project.apply()
    work = project.work("app1")
    assert (work / "a.ini").read_text() == (
        "debug = false\n\n[db]\nversion = 1.10\numask = 0022\non = yes\ntls = true\nnone =\nbare\n"
        "host = a\nhost = b\n\n[Route]\nto = a\n\n[Route]\nto = b\n"
    )
    parser = configparser.RawConfigParser()
    parser.read(work / "b.ini")
    assert dict(parser["db"]) == {"password": "hunter2hunter2", "url": "50%"}
    assert (work / "c.yaml").read_text() == (
        "texts:\n- 'no'\n- '1e3'\n- '0o7'\n- 'y'\n- '1.10'\n- |\n  é\n  b\nport: 80\n"
    )
    assert [mode(work / name) for name in ("a.ini", "b.ini", "d.yaml")] == [0o644, 0o600, 0o600]
    project.edit("hunter2hunter2", "hunter3hunter3")
    assert "hunter" not in project.run("plan").stdout


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("x: {ini: {s: {k: {deep: 1}}}}", "only one line of text"),
        ('x: {ini: {s: {k: "a\\nb = c"}}}', "only one line of text"),
        ("x: {ini: [a]}", "a map of sections"),
        ("x: {link: y, mode: '0644'}", "a link has no mode"),
        ("x: {link: \"/opt/{{ '' }}/y\"}", "an empty segment"),
        ("x: {content: a, validate: visudo -cf %s}", 'pass it "$FILE"'),
        ("x: {content: a, purge: true}", "'purge' does not go with 'content'"),
        ("/etc/: {directory: true, purge: true}", "many programs share"),
        ("/var/lib/dpkg: {directory: true, purge: true}", "many programs share"),
        ("~/.ssh: {directory: true, purge: true}", "many programs share"),
        ("/usr/lib/x86_64-linux-gnu: {directory: true, purge: true}", "many programs share"),
        ("\"x/{{ '' }}\": {directory: true, purge: true}", "an empty segment"),
        ("x: {url: 'https://example.org/x'}", "needs a checksum"),
        ("x: {url: example.org/x, sha256: abc}", "cannot be downloaded"),
        ("x: {url: 'https://example.org/x', sha256: abc}", "is no SHA-256"),
        ("x: {block: '# END formup a/b'}", "formup's own marks"),
        ("x: {block: a}, ./x: {content: b}", "another of its entries"),
    ],
)
def test_a_mistake_is_found_by_check(project, entry, message):
    project.tasks(f"f: {{files: {{{entry}}}}}", ONE)
    refused = project.run("check", status=2).stderr
    assert message in refused
    assert "formup.yaml:4" in refused


def test_tasks_and_stacks_share_a_file_and_a_renamed_task_keeps_its_block(project, tmp_path):
    hosts = tmp_path / "hosts"
    hosts.write_bytes(b"127.0.0.1 localhost\r\n# caf\xe9")
    tasks = f"a: {{files: {{{hosts}: {{block: one}}}}}}\nab: {{files: {{{hosts}: {{block: two}}}}}}"
    project.tasks(tasks, ONE)
    project.apply()
    project.apply("--name", "other")
    hosts.write_bytes(hosts.read_bytes() + b"by hand\r\n")
    assert project.drift() == {}
    project.edit("  a: {", "  plain: {")
    project.apply()
    project.edit("  plain: {", "  renamed: {was: plain, ")
    project.edit("block: one", "block: uno")
    project.edit("block: two", "block: ''")
    project.apply()
    assert hosts.read_bytes().split(b"\r\n") == [
        *(b"127.0.0.1 localhost", b"# caf\xe9"),
        *(b"# BEGIN formup test/a", b"uno", b"# END formup test/a"),
        *(b"# BEGIN formup other/a", b"one", b"# END formup other/a"),
        *(b"# BEGIN formup other/ab", b"two", b"# END formup other/ab"),
        *(b"by hand", b""),
    ]
    hosts.write_bytes(hosts.read_bytes().replace(b"uno", b"edited"))
    assert list(project.drift()) == ["renamed"]
    hosts.write_bytes(broken := hosts.read_bytes().replace(b"# END formup test/a\r\n", b""))
    assert "has lost one of the marks" in failure(project, "--repair")
    assert hosts.read_bytes() == broken


def test_a_block_is_not_added_behind_one_whose_task_has_left(project):
    project.tasks("old: {files: {hosts: {block: one}}}", ONE)
    project.apply()
    project.tasks(new := "new: {files: {hosts: {block: two}}}", ONE)
    assert "still has the block of the task 'old'" in failure(project)
    project.tasks(new + "\nold: {files: {hosts: {block: ''}}}", ONE)
    project.apply()
    assert (project.work("app1") / "hosts").read_text().splitlines()[1::3] == ["two"]


def test_a_procedures_block_has_not_left(project):
    head = ONE + "\nprocedures: {mark: {tasks: {note: {files: {hosts: {block: one}}}}}}"
    project.tasks("t: {run: 'true'}", head)
    project.apply()
    project.run("do", "mark", "--yes")
    project.tasks("t: {files: {hosts: {block: two}}}", head)
    project.apply()
    assert (project.work("app1") / "hosts").read_text().splitlines()[1::3] == ["one", "two"]


def test_nodes_that_change_one_file_at_once_lose_no_block(project, tmp_path):
    shared = tmp_path / "shared"
    tasks = (f"t{n}: {{target: app{n}, files: {{{shared}: {{block: line{n}}}}}}}" for n in "123456")
    project.tasks("\n".join(tasks), ONE.replace("local: 1", "local: 6"))
    project.apply()
    assert shared.read_text().count("line") == 6


def test_a_block_and_the_whole_file_are_not_for_two_tasks_unless_it_is_only_put_there(project):
    project.tasks("a: {files: {x: {content: a}}}\nb: {files: {x: {block: b}}}", ONE)
    assert "writes this path too" in project.run("check", status=2).stderr
    project.edit("content: a", "content: a, replace: false")
    project.apply()
    assert (project.drift(), project.changed("--force=a")) == ({}, {"a": False})


def test_a_refused_file_changes_nothing_of_its_task(project):
    project.tasks(
        """
        config:
          inputs: {word: good}
          files:
            first: {content: v1}
            new/dir/other: {content: v1, validate: 'test -s "$FILE"'}
            app.conf:
              content: good v1
              mode: "0440"
              validate: |
                echo $(stat -c %a "$FILE") $(dirname "$FILE") ${FILE##*-} >> RECORD
                grep $word "$FILE" || { echo "line 1: bad word"; exit 3; }
        """,
        ONE,
    )
    project.apply()
    project.apply("--force", "config")
    work = project.work("app1")
    assert project.record() == [f"440 {work} app.conf"]
    shutil.rmtree(work / "new")
    project.edit("good v1", "bad")
    project.edit("v1", "v2")
    assert "line 1: bad word" in failure(project)
    assert {p.name: p.read_text() for p in work.iterdir()} == {"first": "v1", "app.conf": "good v1"}


def test_a_block_is_validated_with_the_rest_of_its_file(project):
    project.tasks("""b: {files: {f: {block: mine, validate: 'cp "$FILE" RECORD'}}}""", ONE)
    project.work("app1").mkdir(parents=True)
    (project.work("app1") / "f").write_text("theirs\n")
    project.apply()
    assert project.record()[::2] == ["theirs", "mine"]


def test_a_file_that_is_not_replaced_keeps_its_content_and_gets_its_mode(project):
    project.tasks("f: {files: {conf: {content: v1, replace: false, mode: '0640'}}}", ONE)
    project.apply()
    conf = project.work("app1") / "conf"
    conf.write_text("rewritten by its program")
    project.edit("v1", "v2")
    assert (project.changed(), project.drift()) == ({"f": False}, {})
    conf.chmod(0o666)
    assert project.changed("--repair") == {"f": True}
    assert (conf.read_text(), mode(conf)) == ("rewritten by its program", 0o640)


def test_purge_spares_what_any_task_manages_and_follows_no_link(project):
    project.write("a", "conf/sub/a")
    work = project.work("app1")
    project.tasks(
        f"""
        purge: {{files: {{conf: {{source: conf, purge: true}}}}}}
        id: {{run: echo 7 > $FORMUP_OUTPUTS/id, outputs: [id], unless: echo 7 > $FORMUP_OUTPUTS/id}}
        later:
          files:
            {work}/conf/deep/edited: {{content: new, replace: false}}
            alias/shared: {{block: "{{{{ tasks.id.here.id }}}}"}}
            conf/data: {{directory: true}}
        """,
        ONE,
    )
    kept = ["conf/deep/edited", "conf/shared", "conf/data/db", "outside/file"]
    for name in [*kept, "conf/stray", "conf/.hidden/x", "conf/sub/stray", "conf/deep/stray"]:
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("old\n")
    (work / "alias").symlink_to("conf")
    (work / "conf/out").symlink_to("../outside")
    project.apply()
    found = {str(path.relative_to(work)) for path in work.rglob("*") if path.is_file()}
    assert found == {*kept, "conf/sub/a"}
    assert all((work / name).read_text().startswith("old") for name in kept)
    assert sorted(os.listdir(work / "conf")) == ["data", "deep", "shared", "sub"]
    assert project.drift() == {}
    assert project.changed("--force=purge", "--task=purge") == {"purge": False}
    project.edit("  later:\n", "  later:\n    when: false\n")
    assert project.changed("--force=purge") == {"purge": False}
    if not project.names_its_stack:
        project.edit("    when: false\n", "")
        project.lose_state()
        project.run("adopt", "--yes")
        assert project.plan() == {}


def test_a_first_purge_is_announced_and_keeps_what_it_finds(project, tmp_path):
    (data := tmp_path / "data/db").mkdir(parents=True)
    (data / "table").write_text("rows")
    (data / ".ssh").mkdir()
    project.tasks(f"p: {{files: {{{data.parent}: {{directory: true, purge: true}}}}}}", ONE)
    assert f"new; 'purge' removes all else in {data.parent}" in project.run("plan").stdout
    assert f"it holds {data}/.ssh" in failure(project)
    (data / ".ssh").rmdir()
    applied = project.apply()
    place = (applied.stdout + applied.stderr).partition("is kept in ")[2].split()[0]
    assert (Path(f"{place}{data}/table").read_text(), data.exists()) == ("rows", False)
    data.write_text("later")
    assert "'purge' removes" not in project.run("plan", "--force=p").stdout
    assert project.changed("--repair") == {"p": True}
    assert (data.exists(), len(os.listdir(Path(place).parent))) == (False, 1)
