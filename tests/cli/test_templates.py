"""Templates come out as they were written, and an expression that runs away is refused."""

import json
import time
from unittest import mock

import pytest

import formup
from formup._expressions import limits
from tests.support.stored import activity, planned, restore

ONE = {"name": "test", "roles": {"app": {"nodes": {"local": 1}}}, "params": {"n": 30}}


def written(project, entry, **files):
    for name, text in files.items():
        (project.path / name).write_bytes(text.encode())
    cluster = ONE | {"tasks": {"t": {"files": {"out": entry}}}}
    (project.path / "formup.yaml").write_text(json.dumps(cluster))
    formup.Stack(project.path / "formup.yaml").apply()
    return (project.work("app1") / "out").read_bytes().decode()


@pytest.mark.parametrize(
    ("content", "result"),
    [
        ("a\r\nb: {{ params.n }}\r\n\r\n", "a\r\nb: 30\r\n\r\n"),
        ("a\rb\n{{ [1, 2] | join('\r\n') }}\x1c", "a\rb\n1\r\n2\x1c"),
        ("a\r\n{%- if true\r\n%}b{% endif %}\r", "ab\r"),
    ],
)
def test_carriage_returns_in_content_survive_an_expression(project, content, result):
    assert written(project, {"content": content}) == result


LOOP = "{% for n in [1, 2] %}\n  {% if n %}\n{{ n }}\n  {% endif %}\n{% endfor %}\n"


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("#jinja2: lstrip_blocks: True\n" + LOOP, "1\n2\n"),
        ("#jinja2:trim_blocks:False\r\n{% if 1 %}\r\na{% endif %}", "\na"),
        (
            "#jinja2:variable_start_string:'[%',variable_end_string:'%]'\n{{ x }} [% params.n %]\n",
            "{{ x }} 30\n",
        ),
        ("#jinja2:newline_sequence:'\\r\\n'\na\n{{ params.n }}\n", "a\r\n30\r\n"),
        ("a\r\n{{ params.n }}\r\n", "a\n30\n"),
    ],
)
@pytest.mark.parametrize("name", ["inner", "outer"])
def test_a_header_sets_the_options_of_its_own_file(project, text, result, name):
    assert written(project, {"template": name}, inner=text, outer="{% include 'inner' %}") == result


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("#jinja2: trim_block: True\n", 1, "did you mean 'trim_blocks'"),
        ("#jinja2: trim_blocks: 'no'\n", 1, "cannot be 'no'"),
        ("#jinja2: variable_start_string: '{%'\n", 1, "must be different"),
        ("#jinja2: trim_blocks: True\n\n{{ params.m }}", 3, "'m'"),
        ("#jinja2: trim_blocks: True\n\n{% if %}", 3, "bad expression"),
        ("#jinja2: trim_blocks: True\n\n{{ 1 / 0 }}", 3, "division by zero"),
    ],
)
def test_mistakes_under_a_header_have_their_lines(project, text, line, words):
    with pytest.raises(formup.InputError) as error:
        written(project, {"template": "t.j2"}, **{"t.j2": text})
    (mistake,) = error.value.diagnostics
    assert (mistake.line, words in str(mistake)) == (line, True), mistake


DOUBLING = (
    "{%% set v = namespace(x=%s) %%}{%% for _ in range(99) %%}{%% set v.x = %s %%}{%% endfor %%}"
)


@pytest.mark.parametrize(
    "runaway",
    [
        DOUBLING % ("'ab'", "v.x ~ v.x"),
        DOUBLING % ("'ab'", "v.x + v.x"),
        DOUBLING % ("[1]", "v.x + v.x"),
        DOUBLING % ("3", "v.x * v.x"),
        DOUBLING % ("'aa'", "v.x | replace('a', v.x)"),
        DOUBLING % ("'ab'", "v.x.join(v.x)"),
        DOUBLING % ("'ab'", "'%s%s' % (v.x, v.x)"),
        "{% set all %}{% for _ in range(99999) %}{{ 'a' * 99999 }}{% endfor %}{% endset %}",
        "{{ ([range(99999) | list] * 99999) | sum(start=[]) | length }}",
        "{{ [1] | slice(3000000000) | list }}",
        "{{ [1] | batch(3000000000, 0) | list }}",
        "{{ 'a' | center(3000000000) }}",
        "{{ 'a'.zfill(3000000000) }}",
        "{{ '%3000000000d' % 1 }}",
        "{{ '%*d' | format(3000000000, 1) }}",
        "{{ '{:>3000000000}'.format(1) }}",
        "{{ ('\\n' * 99999) | indent(99999) }}",
        "{{ [[1]] | tojson(3000000000) }}",
        "{{ 1.5 | round(3000000000, 'ceil') }}",
        "{{ range(99999) | map('string') | map('center', 999999) | list | length }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) ~ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    ],
)
def test_an_expression_that_runs_away_is_refused_at_its_line(project, runaway):
    clock = time.thread_time
    with (
        mock.patch.object(time, "thread_time", side_effect=lambda: clock() * 10),
        mock.patch.object(limits, "MAX_MEMORY", 64 << 20),
        pytest.raises(formup.InputError, match="the limit of") as error,
    ):
        written(project, {"template": "t.j2"}, **{"t.j2": f"fine\n{runaway}"})
    assert [(each.file.endswith("t.j2"), each.line) for each in error.value.diagnostics] == [
        (True, 2)
    ]


def test_ordinary_formats_and_long_loops_are_within_the_limits(project):
    text = """{{ '{"id":123456789, "n": %05d}' % 7 }} {{ 'uid:123456789 {:>3}'.format(1) }}"""
    text += "{% set v = namespace(x=[]) %}"
    text += "{% for n in range(10000) %}{% set v.x = v.x + [n] %}{% endfor %}"
    result = written(project, {"content": text + " {{ v.x | length }}"})
    assert result == '{"id":123456789, "n": 00007} uid:123456789   1 10000'


def test_a_released_unit_does_not_run_for_how_its_templates_come_out_now(project):
    restore(project, "format-3/templates")
    assert (planned(project), activity(project)) == (([], 3), [])
    assert sorted(project.drift()) == ["config", "page"]
    project.apply("--repair")
    assert (project.work("app1", "shop") / "app.conf").read_text() == "wait = 30\n"
    project.edit("{{ node.name }}\\r", "{{ node.name }}")
    assert project.plan() == {("greet", "app1"): "update"}
