"""The commands that formup advises are data, and are spelled out for the command that has run."""

import ast
import re
import shlex

import pytest

from formup import Command
from formup._cli.advice import offered, spelled_out
from formup._cli.group import cli as formup
from tests.support.project import ROOT

SOURCE = ROOT / "src/formup"
COMMANDS = formup.list_commands(None)
VERBS = [*sorted(set(COMMANDS) - {"state"}), "state export", "state import"]
_ANY_VERB = "|".join(COMMANDS)
SPELLED = re.compile(rf"(?<![\w/.-])(?<!a )formup ({_ANY_VERB})\b|'({_ANY_VERB}) --")
# Help and the schema's descriptions are documentation, and advise nobody in particular.
DOCUMENTING = {"Key", "Option", "option"}


def command_named(verb):
    command = formup
    for word in verb.split():
        command = command.commands[word]
    return command


def running(line):
    """Return click's context for a command line, without running it."""
    verb, *words = shlex.split(line)
    return command_named(verb).make_context(
        verb, words, parent=formup.make_context("formup", [verb])
    )


def texts(node):
    """Yield the strings in code, but for docstrings and other documentation."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    called = ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else None
    if not is_docstring and called not in DOCUMENTING:
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


def test_no_message_spells_a_command_out():
    found = {
        str(path.relative_to(SOURCE))
        for path in SOURCE.rglob("*.py")
        if SPELLED.search(code := path.read_text())
        for text in texts(ast.parse(code))
        if SPELLED.search(text.value)
    }
    assert found == set()


@pytest.mark.parametrize(
    ("line", "command", "spelled"),
    [
        ("apply -y --limit a", Command("", ("--force", "t")), "apply --yes --limit a --force t"),
        ("apply -y --limit a -f x", Command("", ("n",), "forget"), "forget --yes -f x n"),
        ("apply -y -f x -P open=1", Command("", verb="status"), "status -f x"),
        ("plan -P open='a b'", Command("", verb="apply"), "apply -P 'open=a b'"),
        ("plan -P key=hush", Command(""), 'plan -P key="${GIVEN_KEY:?give it again}"'),
        ("plan --state s --nodes n", Command("", verb="serve"), "serve --state s"),
        ("plan --state s -f x", Command("", verb="init"), "init"),
        ("logs '*' a", Command("", ("--run", "1")), "logs --run 1 -- '*' a"),
        ("status --rehearse", Command("", verb="apply"), "apply --rehearse --keep"),
        ("shell a", Command("", verb="status"), "status --rehearse"),
        ("report", Command("", ("--rehearse",)), "report --rehearse"),
    ],
)
def test_a_command_takes_over_the_options_that_it_needs(line, command, spelled):
    with running(line):
        assert spelled_out(command, {"open"}) == f"formup {spelled}"


@pytest.mark.parametrize("verb", VERBS)
def test_advice_in_a_rehearsal_can_be_parsed_and_is_never_for_the_real_nodes(verb):
    line = "apply --rehearse -y -f x -P open=1 -e e --nodes n --name s --limit a --link-timeout 5"
    target = command_named(verb)
    with running(line) as context:
        words = shlex.split(spelled_out(Command("", verb=verb), {"open"}))
        given, _, _ = target.make_parser(context).parse_args(words[1 + len(verb.split()) :])
    takes = {param.name for param in target.params}
    assert ("rehearse" in takes) == ("file" in given)
    # Making an image touches no node, real or not.
    assert ("rehearse" in given) == ("rehearse" in takes and verb != "image")
    assert "limit" not in given


def test_the_same_command_for_many_nodes_is_shown_once():
    forget = [Command(f"to give web{n} up", (f"web{n}",), "forget") for n in range(1, 301)]
    with running("apply"):
        lines = offered(Command("to adopt", verb="adopt"), *forget).splitlines()
    assert [line.strip() for line in lines] == [
        *("to adopt:", "formup adopt", "to give web1 up:", "formup forget web1"),
        "and likewise for web[2:300]",
    ]


def test_a_failed_run_is_resumed_by_the_command_that_it_prints(project):
    project.tasks(
        "t: {inputs: {v: '{{ params.v }}'}, run: 'test -e RECORD.ok; echo $v >> RECORD'}",
        "params: {v: 1, password: ''}\nroles: {app: {nodes: {local: 2}}}",
    )
    words = ("-P", "v=2", "-P", "password=made-up-word", "--limit", "app1", "--force", "t")
    failed = project.apply(*words, status=1)
    assert "made-up-word" not in failed.stderr
    assert "--force" not in failed.stderr
    project.record_file.with_suffix(".ok").touch()
    project.env["GIVEN_PASSWORD"] = "made-up-word"
    project.follow(failed, "To resume from here")
    assert project.record() == ["2"]
