"""No secret is written where others can read it, unless a mode says so."""

import contextlib
import hashlib
import sqlite3
import stat

import pytest

from tests.support import stored

HEAD = """
name: test
params: {password: {secret: true, default: made-up-for-this}}
roles: {app: {nodes: {local: 1}}}
"""
FIRST_LINE = "-----BEGIN " + "PRIVATE KEY-----"
KEY = f"{FIRST_LINE}\nTm90QVJlYWxLZXlBdEFsbA\n{FIRST_LINE.replace('BEGIN', 'END')}\n"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_with_a_secret_is_closed(project):
    sources = {
        "key": (KEY, 0o600),
        "account.json": (KEY.replace("\n", "\\n"), 0o600),
        "bundle.pem": ("certificate\n" * 9000 + KEY, 0o600),
        "parser.js": (f'starts("{FIRST_LINE}")', 0o644),
    }
    for name, (text, _) in sources.items():
        project.write(text, f"d/{name}")
    project.tasks(
        """
        a:
          files:
            d: {source: d}
            rendered: {template: d/key}
            meant: {source: d/key, mode: "0640"}
        """,
        HEAD,
    )
    project.apply()
    work = project.work("app1")
    assert {n: mode(work / "d" / n) for n in sources} == {n: m for n, (_, m) in sources.items()}
    assert (mode(work / "rendered"), mode(work / "meant")) == (0o600, 0o640)


def test_an_open_file_gets_no_secret_until_a_mode_says_so(project):
    work = project.work("app1")
    project.tasks("a: {files: {first: {content: old}, conf: {content: port}}}", HEAD)
    project.apply()
    project.edit("old", "new")
    project.edit("port}", "'{{ params.password }}'}")
    assert "others can read it; give it a 'mode'" in project.apply(status=1).stderr
    assert ((work / "first").read_text(), (work / "conf").read_text()) == ("old", "port")
    project.edit("}}'}", "}}', mode: '0644'}")
    project.apply()
    assert project.drift() == {}
    project.edit(", mode: '0644'", "")
    (work / "conf").chmod(0o600)
    project.apply()
    (work / "conf").chmod(0o640)
    assert "conf holds a secret, and others can read it" in project.drift()["a"]


@pytest.mark.state_file
def test_the_state_confirms_no_guess_at_a_secret_source(project):
    project.tasks("a: {files: {d: {source: d, secret: true}}}", HEAD)
    texts = {"pin": "4711", "large": "4711" * 20_000}
    for name, text in texts.items():
        project.write(text, f"d/{name}")
    project.apply()
    for text in texts.values():
        assert hashlib.sha256(text.encode()).hexdigest()[:16].encode() not in project.stored()
    project.write("0815", "d/pin")
    project.apply()
    project.run("rollback", "--yes", "--to", "1")
    assert (project.work("app1") / "d/pin").read_text() == "4711"


@pytest.mark.state_file
def test_a_released_state_shows_its_open_secrets_and_loses_its_plain_digests(project):
    arguments = stored.restore(project, "format-3/local")
    licence = (project.path / "licence.txt").read_bytes()
    for work in (project.path / ".formup/local").glob("stacks/*/*/work"):
        (work / "licence").write_bytes(licence)
        (work / "licence").chmod(0o644)
    assert "licence holds a secret" in project.run("drift", "--json", status=3).stdout

    assert stored.activity(project, *arguments) == []
    with contextlib.closing(sqlite3.connect(project.path / ".formup/state.db")) as database:
        dump = "".join(database.iterdump()).lower()
    digest = hashlib.sha256(licence).hexdigest()
    assert digest not in dump
    assert digest.encode().hex() not in dump


def test_passwords_that_files_spell_out_are_secrets(project):
    def write(word):
        project.write(f"url = postgres://shop:in-conf-{word}@db/shop", "app/db.conf")
        project.write(f"PORT=80\nDB_PASSWORD=in-env-{word}", "app/.env")
        project.write("# As in https://someone:an-example@example.org", "app/main.py")
        entries = f"app: {{source: app}}, j.json: {{json: {{password: in-json-{word}}}}}"
        waived = "open.conf: {source: app/db.conf, secret: false}" * (word == "none")
        project.tasks(f"a: {{target: app1, files: {{{entries}, {waived}}}}}")

    def modes(*names):
        return [(project.work("app1") / name).stat().st_mode & 0o777 for name in names]

    write("one")
    project.apply()
    assert modes("app/db.conf", "app/.env", "j.json", "app/main.py") == [0o600] * 3 + [0o644]
    write("two")
    shown = project.run("plan", "--markdown").stdout.encode() + project.stored()
    assert [kind for kind in (b"in-conf-", b"in-env-", b"in-json-") if kind in shown] == []
    write("none")
    project.apply()
    assert modes("open.conf") == [0o644]
