"""`check.stable` and `check.try_timeout`, outside rollouts. Checks count their tries in RECORD."""

ONE = "name: test\nroles: {app: {nodes: {local: 1}}}\n"
COUNT = "echo try >> RECORD; n=$(wc -l < RECORD)"


def check(project, script, limits):
    project.tasks(f"t: {{run: 'true', check: {{run: '{COUNT}; {script}', {limits}}}}}", ONE)


def test_without_stable_one_pass_is_enough(project):
    check(project, "test $n = 1", "interval: 0.01")
    project.apply()
    assert len(project.record()) == 1


def test_a_service_that_dies_after_its_first_answer_fails(project):
    check(
        project, "test $n = 1 || { echo it died; false; }", "stable: 1h, timeout: 1, interval: 0.1"
    )
    errors = project.apply(status=1).stderr
    assert "passed, but did not keep passing for 3600s (exit code 1" in errors
    assert "it died" in project.run("logs", "t").stdout


def test_a_failure_starts_the_stable_time_anew(project):
    check(project, "test $n != 2", "stable: 0.2, interval: 0.01")
    project.apply()
    assert len(project.record()) >= 4


def test_a_slow_check_is_tried_again_once_the_stable_time_is_over(project):
    # The second try looks early, and ends only after that time.
    check(project, "test $n -lt 3; test $n = 1 || sleep 0.5", "stable: 0.4, timeout: 1.5")
    assert "did not keep passing" in project.apply(status=1).stderr


def test_a_try_that_hangs_is_ended_and_the_next_one_counts(project):
    check(project, "test $n != 1 || sleep 3600", "try_timeout: 0.5, timeout: 1h, interval: 0.01")
    project.apply()
    assert len(project.record()) >= 2


def test_a_try_that_hangs_breaks_the_stable_time(project):
    check(project, "test $n = 1 || sleep 3600", "try_timeout: 0.5, stable: 0.1, timeout: 1")
    errors = project.apply(status=1).stderr
    assert "did not keep passing for 0.1s (a try took longer than 0.5s)" in errors


def test_a_try_timeout_that_is_added_lets_a_hanging_member_be_taken(project):
    project.tasks(
        """
        t:
          rollout: {window: quorum}
          run: touch up
          check: {run: test -e up || sleep 100, stable: 0, timeout: 1s, interval: 0.2}
        """,
        "name: test\nroles:\n  app: {nodes: {local: 3}}\n",
    )
    project.apply()
    (project.work("app2") / "up").unlink()
    project.edit("touch up", "touch up new")
    assert "give it a 'try_timeout'" in project.apply(status=1).stderr
    project.edit("stable: 0,", "stable: 0, try_timeout: 0.2,")
    project.apply()
