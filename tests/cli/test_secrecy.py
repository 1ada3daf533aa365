"""Values that become secrets or stop, what a difference shows, and where the key goes."""

import subprocess

import pytest

from tests.support.needs import need_programs
from tests.support.project import LOCAL
from tests.support.stored import activity, planned, restore

ONE = LOCAL.replace("local: 2", "local: 1")

pytestmark = pytest.mark.state_file


def differences(project, *arguments):
    units = project.json("plan", *arguments)["units"]
    return {c["name"]: (c["old"], c["new"]) for unit in units for c in unit.get("changes", ())}


@pytest.fixture
def released(project):
    """A state without a key, which has a parameter, a datum and a URL's password in the clear."""
    restore(project, "format-3/undeclared")
    del project.env["FORMUP_KEY"]
    assert b"made-up-datum" in project.stored()


def test_what_a_release_stored_in_the_clear_becomes_secret_and_nothing_runs(project, released):
    assert planned(project) == ([], 4)
    assert activity(project) == []
    stored = b"".join(path.read_bytes() for path in (project.path / ".formup").glob("state.db*"))
    for word in (b"made-up-parameter", b"made-up-datum", b"made-up-in-url"):
        assert word not in stored
    project.edit("port: 80", "port: 81")
    text = "port = %d\npassword = ***\n"
    assert differences(project) == {"file app.conf": (text % 80, text % 81)}
    assert "Nothing to do" in project.run("rollback", "--yes").stdout


def test_a_password_that_changes_with_the_upgrade_shows_on_neither_side(project, released):
    project.edit("made-up-datum", "another-datum")
    project.edit("made-up-in-url", "another-in-url")
    assert "made-up" not in project.run("plan", "--json").stdout.replace("made-up-licence", "")


def test_a_task_that_is_renamed_with_the_upgrade_is_still_a_move(project, released):
    project.edit("  config:", "  settings:")
    project.edit("[config]", "[settings]")
    assert project.plan() == {("settings", "app1"): "move"}


def test_adding_or_removing_a_declaration_runs_nothing(project, released):
    project.edit("licence: made-up-licence", "licence: {default: made-up-licence, secret: true}")
    assert activity(project) == []
    assert b"made-up-licence" not in project.stored()
    project.edit("secret: true", "secret: false")
    project.edit("roles:", "secret_data: {db_password: false, queue: false}\nroles:")
    assert activity(project) == []
    assert project.json("nodes")[0]["data"]["db_password"] == "made-up-datum"
    project.edit("made-up-datum", "another-datum")
    assert "another-datum" in differences(project)["file app.conf"][1]


def test_declaring_a_file_secret_or_not_runs_nothing(project):
    project.write("made-up-content", "conf")
    project.tasks("t: {files: {conf: {source: conf, secret: true}, b: {content: b, secret: true}}}")
    project.apply()
    for old, new in (("true", "false"), ("false", "true")):
        project.edit(f"secret: {old}", f"secret: {new}")
        assert activity(project) == []


def test_a_difference_hides_both_sides_if_either_is_secret(project):
    head = ONE + "params: {a: first-a, b: {secret: true, default: first-b}}\n"
    project.tasks('t: {run: "true", inputs: {a: "{{ params.a }}", b: "{{ params.b }}"}}', head)
    project.apply()
    project.edit("a: first-a", "a: {secret: true, default: second-a}")
    project.edit("{secret: true, default: first-b}", "second-b")
    assert differences(project) == dict.fromkeys(("input a", "input b"), ("***", "***"))


def test_a_short_secret_is_hidden_by_name_and_still_closes_its_file(project):
    project.tasks(
        """
        write:
          files:
            closed: {content: "{{ node.data.password }} {{ params.db_password }}"}
            open: {content: "{{ node.data.port }}"}
        say: {run: echo app is up}
        """,
        ONE.replace("1}", "1}, data: {password: app, port: 80}") + "params: {db_password: x}\n",
    )
    project.run("plan", "--out", "plan.json", "-P", "db_password=up")
    assert '"up"' not in (project.path / "plan.json").read_text()
    assert "app is up" in project.apply("-v", "-P", "db_password=up").stderr
    assert project.json("plan")["kept"] == ["-P db_password=***"]
    modes = {path.name: path.stat().st_mode & 0o777 for path in project.work("app1").iterdir()}
    assert modes == {"closed": 0o600, "open": 0o644}


@pytest.mark.parametrize(
    "text",
    [
        "roles: {app: {data: {db_password: hush, port: [}}}",
        "params:\n  db_password:\n    default: hush: x",
        "params:\n  pin:\n    secret: true\n    choices: [1]\n    default: hush",
        "roles: {app: {nodes: 'pg://a:hush@h'}}",
    ],
)
def test_an_error_does_not_quote_a_secret(project, text):
    project.write(text)
    said = project.run("check", status=2).stderr
    assert "formup.yaml:" in said
    assert "hush" not in said


def test_a_misspelt_declaration_is_refused(project):
    project.write("secret_data: {license: true}\nnodes: {a: {data: {licence: x}}}")
    assert "did you mean 'licence'?" in project.run("check", status=2).stderr


def test_a_heat_parameter_is_secret_by_its_name_unless_it_is_not_hidden(project):
    project.write(
        """
        heat_template_version: wallaby
        parameters:
          DbPassword: {type: string, default: made-up-password}
          Token: {type: string, default: shown-token, hidden: false}
        outputs:
          both: {value: {list_join: [" ", [{get_param: DbPassword}, {get_param: Token}]]}}
        """
    )
    project.apply()
    assert project.json("outputs") == {"both": "*** shown-token"}
    assert b"made-up-password" not in project.stored()


def test_git_takes_up_no_key_and_all_of_the_users_files(project):
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=project.path, text=True).split()

    need_programs("git")
    project.write("params: {made: {generate: 8}}")
    own = [".formup/notes", ".gitignore", "pr[1].key.gpg", "tls.key"]
    for name in own:
        project.write("!*.key", name)
    git("init", "-q")
    for state in (["--state", "pr[1].db"], ["--state", "state/"], []):
        project.apply(*state)
    git("add", "-A")
    assert [name for name in git("ls-files") if name.endswith(".key")] == ["tls.key"]
    assert set(own) <= set(git("ls-files"))

    (project.path / "tls.key").unlink()
    assert "git rm --cached" in project.apply("--state", "tls.db", status=2).stderr
    assert not (project.path / "tls.key").exists()


def test_what_an_expression_makes_of_a_secret_is_masked_too(project):
    head = "name: test\nparams: {db_password: 'Hunter2&Xyz', url: 'pg://u:$ecretPw555@h'}\n"
    head += "roles: {app: {nodes: {local: 1}}}"
    project.tasks(
        """
        a:
          inputs:
            xml: "<pw>{{ params.db_password | replace('&', '&amp;') }}</pw>"
            loud: "{{ params.db_password | upper }}"
            url: "{{ params.url }} jdbc:sqlserver://db:1433;user=app@corp"
          run: echo "$xml $loud $url"
        """,
        head,
    )
    project.apply()
    shown = "<pw>***</pw> *** pg://u:***@h jdbc:sqlserver://db:1433;user=app@corp\n"
    assert project.json("logs")[0]["output"] == shown
    project.tasks("""a: {run: x, inputs: {x: "{{ {'a': 1}[params.db_password[:-1]] }}"}}""", head)
    assert "Hunter" not in project.run("check", status=2).stderr


@pytest.mark.parametrize(
    "expression",
    [
        "{{ params.all | from_yaml }}",
        "{{ params.all | split }}",
        "{{ params.all | regex_search('HUSH.*2') }}",
        "{{ (params.all | from_yaml).values() | join(' and ') }}",
        "[db]\\nuser = app\\nword = {{ (params.all | from_yaml).api }}\\n",
    ],
)
def test_the_parts_that_a_filter_makes_of_a_secret_are_masked(project, expression):
    head = 'params: {all: {secret: true, default: "{db: HUSH-one1,\\n api: HUSH-two2 }"}}\n'
    script = 'echo "$m" | grep -o "HUSH-[a-z]*[12]"; echo user = app'
    project.tasks(f"a: {{inputs: {{m: \"{expression}\"}}, run: '{script}'}}", LOCAL + head)
    said = project.apply("-v")
    assert "HUSH-" not in said.stdout + said.stderr + project.run("logs", "a").stdout
    assert "user = app" in said.stderr
    assert b"HUSH-two2" not in project.stored()


def test_the_words_of_a_secret_file_make_nothing_else_secret(project):
    key = "-----BEGIN PRIVATE KEY-----\\nAAAAsomeKEYdata\\n-----END PRIVATE KEY-----"
    head = f'params: {{key: "{key}", all: {{secret: true, default: "account postgres\\nA b"}}}}\n'
    project.tasks(
        """
        a:
          inputs: {key: "{{ params.key }}", text: "user postgres\\n{{ params.all }}"}
          run: echo -----BEGIN CERTIFICATE----- postgres > $FORMUP_OUTPUTS/public
          outputs: [public]
        """,
        LOCAL + head + "outputs: {public: '{{ tasks.a.primary.public }}'}",
    )
    project.apply()
    assert project.json("outputs")["public"] == "-----BEGIN CERTIFICATE----- postgres"
