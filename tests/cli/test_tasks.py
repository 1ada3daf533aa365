"""What a task does on a node, through the real command on local nodes."""

import json
import os
import stat

import pytest

from tests.support.project import LOCAL, is_running, until

ONE = "name: test\nroles:\n  app: {nodes: {local: 1}}\n"


def test_values_stay_values(project):
    hostile = "$(touch pwned) `id` '\"; {{ 7*7 }} \\n\nsecond line é"
    project.tasks(
        """
        a:
          inputs: {x: "{{ params.x }}"}
          run: printf '%s\\n' "$x" > "$FORMUP_OUTPUTS/x"
          outputs: [x]
        b:
          files: {copy: {content: "{{ tasks.a.here.x }}"}}
        """,
        ONE + "params: {x: {}}",
    )
    project.apply("-P", f"x={hostile}")
    assert [path.name for path in project.work("app1").iterdir()] == ["copy"]
    assert (project.work("app1") / "copy").read_text() == hostile


def test_inputs_keep_what_was_written(project):
    project.tasks(
        """
        a:
          inputs: {v: 1.10, n: no, z: 007, t: true, e: null, l: [1, "2"], m: "{{ {'a': 1.5} }}"}
          env: {E: "{{ inputs.v }}-{{ node.roles | length + 1 }}"}
          run: echo "$v|$n|$z|$t|$e|$l|$m|$E|$FORMUP_ACTION" >> RECORD
        """,
        ONE,
    )
    project.apply()
    assert project.record() == ['1.10|no|007|true||[1, "2"]|{"a": 1.5}|1.10-2|create']


def test_values_are_spelled_alike_wherever_they_become_text(project):
    text = (
        "{{ 'a' ~ true ~ none ~ ['b'] }} {{ [true, 1] | join('+') }} {{ node + ':1' }}"
        " {{ roles.app.nodes | sort(reverse=true) | join(',') }}{% include 'x' ignore missing %}"
    )
    project.tasks(f"a: {{target: app1, env: {{x: {json.dumps(text)}}}, run: echo $x >> RECORD}}")
    project.apply()
    assert project.record() == ['atrue["b"] true+1 app1:1 app2,app1']


def test_too_many_outputs_fail_the_unit_and_not_the_link(project):
    names = [f"o{n}" for n in range(17)]
    script = f"for o in {' '.join(names)}; do printf %1040000s y > $FORMUP_OUTPUTS/$o; done"
    project.tasks(f"a: {{outputs: {names}, run: '{script}'}}", ONE)
    assert "exceed the limit of 8 MiB" in project.apply(status=1).stderr


def test_destroy_takes_a_mended_teardown_from_the_file(project):
    project.tasks('a: {run: echo run >> RECORD, teardown: "false"}', ONE)
    project.apply()
    project.run("destroy", "--yes", status=1)
    project.edit('"false"', "echo mended >> RECORD")
    project.run("destroy", "--yes")
    assert project.record() == ["run", "mended"]


def test_no_secret_comes_through_a_retry_a_colour_or_a_secret_source(project):
    project.write("KEY=from-a-file\n", "key.env")
    project.tasks(
        r"""
        file: {files: {k: {source: key.env, secret: true}}}
        a:
          retries: 1
          outputs: {x: {secret: true}}
          run: |
            test -e tried && n=2 || n=1; touch tried
            echo token-$n$n$n | tee $FORMUP_OUTPUTS/x
            echo token-$n$n$n | grep --color=always ken
            cat k; false
        """,
        ONE,
    )
    project.apply(status=1)
    lines = project.json("logs", "a")[0]["output"].splitlines()
    assert [line for line in lines if not line.startswith("formup:")] == ["***"] * 6


def test_scripts_stop_at_the_first_error_unless_they_have_a_shebang(project):
    project.write("#!/usr/bin/env python3\nopen('RECORD', 'a').write('python\\n')\n", "job.py")
    project.tasks('a: {script: job.py}\nb: {run: "false; echo after >> RECORD"}', ONE)
    project.apply(status=1)
    assert project.record() == ["python"]


def test_writing_to_dev_stderr_loses_no_output(project):
    project.tasks('a: {run: "echo one; echo two > /dev/stderr; echo three"}', ONE)
    project.apply()
    assert project.json("logs")[0]["output"] == "one\ntwo\nthree\n"


def test_one_final_newline_of_an_output_is_dropped_and_a_missing_one_fails(project):
    project.write(
        ONE + "tasks:\n  a: {outputs: [x], run: printf 'v\\n\\n' > $FORMUP_OUTPUTS/y}\n"
        'outputs: {x: "{{ tasks.a.primary.x }}"}'
    )
    assert "the output 'x' is missing" in project.apply(status=1).stderr
    project.edit("/y", "/x")
    project.apply()
    assert project.json("outputs") == {"x": "v\n"}


def test_a_failure_is_shown_once_with_the_end_of_its_output(project):
    project.tasks(
        """
        bad: {target: app1, run: "seq 1000; echo oops >&2; exit 7"}
        next: {needs: bad, run: echo ran >> RECORD}
        """
    )
    errors = project.apply(status=1).stderr
    assert "bad on app1: FAILED: exit code 7" in errors
    assert errors.count("| oops") == 1
    assert "| 1000" in errors
    assert "| 900" not in errors
    assert "next" not in errors
    assert project.record() == []


def test_retries_are_further_attempts(project):
    project.tasks('a: {retries: 2, run: "echo x >> RECORD; test $(wc -l < RECORD) -gt 3"}', ONE)
    project.apply(status=1)
    assert len(project.record()) == 3
    project.apply()
    assert len(project.record()) == 4


def test_a_check_repeats_until_it_passes_or_fails_the_unit(project):
    project.tasks(
        """
        a:
          run: "true"
          check: {run: "echo x >> RECORD; test $(wc -l < RECORD) = 3", interval: 10ms}
        b:
          run: "true"
          check: {run: "echo not yet; false", timeout: 1s, interval: 50ms}
        """,
        ONE,
    )
    errors = project.apply(status=1).stderr
    assert len(project.record()) == 3
    assert "b on app1: FAILED: the check did not pass within 1s" in errors
    assert errors.count("| not yet") == 1


def test_a_timeout_ends_even_children_that_ignore_it(project):
    project.tasks(
        """
        a:
          timeout: 1s
          run: |
            (trap '' TERM; exec sleep 600) &
            echo $! >> RECORD
            sleep 600
        """,
        ONE,
    )
    assert "timed out after 1s" in project.apply(status=1).stderr
    until(lambda: not is_running(project.record()[0]))


def test_a_watcher_runs_only_after_a_real_change(project):
    project.tasks(
        """
        config: {files: {conf: {content: "{{ params.v }}"}}}
        restart: {watch: config, run: echo $FORMUP_NODE >> RECORD}
        """,
        LOCAL + "params: {v: old}",
    )
    project.apply()
    project.take_record()
    (project.work("app1") / "conf").write_text("new")
    assert project.plan("-P", "v=new")["restart", "app1"] == "maybe"
    project.apply("-P", "v=new")
    assert project.record() == ["app2"]


def test_a_watcher_is_owed_its_run_after_a_failure_in_between(project):
    project.tasks(
        """
        config: {files: {conf: {content: old}}}
        between: {run: "true"}
        restart: {watch: config, run: echo restart >> RECORD}
        """,
        ONE,
    )
    project.apply()
    project.edit("old", "new")
    project.edit('"true"', '"false"')
    project.apply(status=1)
    project.edit('"false"', '"true"')
    project.apply()
    project.apply()
    assert project.record() == ["restart", "restart"]


def test_when_may_read_an_output_whose_text_says_false(project):
    project.tasks(
        """
        ask:
          run: test $FORMUP_NODE = app2 && echo true > $FORMUP_OUTPUTS/go || echo false > $FORMUP_OUTPUTS/go
          outputs: [go]
        act: {when: tasks.ask.here.go, run: echo $FORMUP_NODE >> RECORD}
        """  # noqa: E501
    )
    assert project.plan()["act", "app1"] == "maybe"
    project.apply()
    assert (project.record(), project.plan()) == (["app2"], {})


def test_an_edited_teardown_is_stored_without_a_run_and_needs_no_file(project):
    project.tasks(
        "a: {inputs: {x: kept}, run: echo run >> RECORD, teardown: echo old >> RECORD}", ONE
    )
    project.apply()
    project.edit("echo old", "echo $x $FORMUP_ACTION")
    project.apply()
    (project.path / "formup.yaml").unlink()
    project.run("destroy", "--yes")
    assert project.record() == ["run", "kept delete"]


def test_a_unit_that_failed_is_torn_down_too(project):
    project.tasks('a: {run: "false", teardown: echo cleaned >> RECORD}', ONE)
    project.apply(status=1)
    project.run("destroy", "--yes")
    assert (project.record(), project.status()) == (["cleaned"], {})


def test_a_target_on_facts_is_a_maybe_until_they_are_gathered(project):
    project.tasks(
        """
        a:
          target: G@kernel:Linux and not app2
          inputs: {cpus: "{{ node.facts.num_cpus }}"}
          run: echo $FORMUP_NODE $cpus >> RECORD
        """
    )
    assert project.plan() == {("a", "app1"): "maybe"}
    project.apply()
    assert (project.record(), project.plan()) == ([f"app1 {os.cpu_count()}"], {})
    assert [bool(node["facts"]) for node in project.json("nodes")] == [True, False]


class TestFiles:
    @pytest.fixture
    def work(self, project):
        return project.work("app1")

    def test_every_kind(self, project, work):
        project.write("{% include 'part.j2' %}{{ inputs.items }}\n", "t/conf.j2")
        project.write("{{ node.name }}:", "t/part.j2")
        project.write("#!/bin/sh\n", "tree/bin/tool")
        (project.path / "tree/bin/tool").chmod(0o755)
        (project.path / "tree/blob").write_bytes(blob := os.urandom(700_000))
        (project.path / "tree/link").symlink_to("blob")
        project.tasks(
            """
            litter: {run: mkdir -p old/deep}
            a:
              inputs: {items: [1, true]}
              files:
                etc/conf: {template: t/conf.j2, mode: 0640}
                "{{ node.name }}.json": {json: {b: 1, a: "{{ inputs.items }}"}}
                empty: {content: ""}
                copy: {source: tree}
                old: {absent: true}
            """,
            ONE,
        )
        project.apply()
        assert (work / "etc/conf").read_text() == "app1:[1, true]\n"
        assert stat.S_IMODE((work / "etc/conf").stat().st_mode) == 0o640
        assert json.loads((work / "app1.json").read_text()) == {"b": 1, "a": [1, True]}
        assert (work / "copy/link").is_symlink()
        assert (work / "copy/link").read_bytes() == blob
        assert os.access(work / "copy/bin/tool", os.X_OK)
        assert sorted(p.name for p in work.iterdir()) == ["app1.json", "copy", "empty", "etc"]
        (project.path / "tree/new").touch()
        assert project.plan() == {("a", "app1"): "update"}

    def test_equal_content_is_untouched_and_a_replaced_file_keeps_its_mode(self, project, work):
        project.tasks("a: {files: {conf: {content: one}}}", ONE)
        project.apply()
        (work / "conf").chmod(0o604)
        before = (work / "conf").stat()
        assert "nothing to change" in project.apply("--force", "a").stderr
        assert (work / "conf").stat().st_ctime_ns == before.st_ctime_ns
        project.edit("one", "two")
        project.apply()
        after = (work / "conf").stat()
        assert (after.st_mode, after.st_ino != before.st_ino) == (before.st_mode, True)

    def test_an_unknown_owner_leaves_no_file_behind(self, project, work):
        project.tasks("a: {files: {conf: {content: x, owner: no-such-user}}}", ONE)
        assert "owner 'no-such-user' of conf does not exist" in project.apply(status=1).stderr
        assert not list(work.iterdir())

    def test_an_empty_expression_cannot_remove_a_parent(self, project):
        project.tasks("a: {files: {\"data/{{ '' }}\": {absent: true}}}", ONE)
        assert "'data/' does not name a file" in project.run("check", status=2).stderr


def test_a_task_may_be_only_a_teardown(project):
    project.tasks("""
        member:
          inputs: {list: members}
          teardown: {at: primary, run: 'echo "$FORMUP_HOST: $FORMUP_NODE left $list" >> RECORD'}
        serve: {run: "true", teardown: 'echo "$FORMUP_NODE stopped" >> RECORD'}
    """)
    project.apply()
    assert (project.record(), project.plan(), project.drift()) == ([], {}, {})
    project.edit("local: 2", "local: 1")
    project.apply()
    assert project.record() == ["app2 stopped", "app1: app2 left members"]
