"""Text such as `no` never passes for true in an expression."""

import pytest

from formup._expressions.expression import AS_FORMAT_3, Expressions
from formup._model.diagnostics import Diagnostics, Place, Source
from formup._model.errors import InputError
from formup._source.folder import Folder
from formup._source.tree import Scalar

PLACE = Place(Source("formup.yaml", ""), 7)


def evaluate(text, x, how="value"):
    expression = getattr(Expressions(Folder(), [], Diagnostics()), how)(Scalar(text, PLACE))
    return expression.compute({"x": x})


# Each has X where the text is tested, and gives this once that is `(x | bool)`.
@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("{{ X and 1 }}", False),
        ("{{ X or 2 }}", 2),
        ("{{ not X }}", True),
        ("{{ true and X and 1 }}", False),
        ("{{ 1 if X else 2 }}", 2),
        ("{% if X %}a{% endif %}", ""),
        ("{% if true and X %}a{% endif %}", ""),
        ("{% if false %}{% elif X %}a{% else %}b{% endif %}", "b"),
        ("{% for i in [1] if X %}a{% endfor %}", ""),
        ("{% macro m(a=(1 if X else 2)) %}{{ a }}{% endmacro %}{{ m() }}", "2"),
        ("{{ [1, 2][0 if X else 1] }}", 2),
        ("{{ X | default(3, true) }}", 3),
        ("{{ X | d(3, boolean=true) }}", 3),
        ("{{ [X] | map('default', 3, true) }}", [3]),
        ("{{ [X] | select }}", []),
        ("{{ [X] | reject }}", [False]),
        ("{{ [{'a': X}] | selectattr('a') }}", []),
        ("{{ [{'a': X}] | rejectattr('a') | list | length }}", 1),
        ("{{ [2, 1] | sort(reverse=X) }}", [1, 2]),
        ("{{ 'a' | indent(1, X) }}", "a"),
        ("{{ X == false }}", True),
        ("{{ false != X }}", False),
        ("{{ X is false }}", True),
        ("{{ X in [false, none] }}", True),
        ("{{ false not in [X] | map('default') }}", False),
        ("{{ [X] | select('eq', false) }}", [False]),
        ("{{ X is in [false] }}", True),
    ],
)
def test_text_that_spells_false_is_refused_and_bool_is_the_way(text, meant):
    for word in ("no", "OFF", "False\n", "0"):
        with pytest.raises(InputError) as error:
            evaluate(text.replace("X", "x"), word)
        assert error.value.diagnostics[0].place == PLACE
        assert "bool" in error.value.remedy
        assert evaluate(text.replace("X", "(x | bool)"), word) == meant


@pytest.mark.parametrize(
    ("text", "x", "result"),
    [
        ("{{ x or 'off' }}", "", "off"),
        ("{{ x and 1 }}", "north", 1),
        ("{{ x | default(1) }}", "no", "no"),
        ("{{ x != '' }}", "no", True),
        ("{{ x == 'no' }}", "no", True),
        ("{{ x == true }}", "no", False),
        ("{{ x in [false, 'no'] }}", "no", True),
        ("{{ x is sameas false }}", "no", False),
        ("{{ x | reject('eq', '') }}", ["no", ""], ["no"]),
        ("{{ x | select('bool') }}", ["no", "On"], ["On"]),
        ("{{ x | rejectattr('a', 'bool') }}", [{"a": "no"}, {"a": 1}], [{"a": "no"}]),
        ("{{ x | map('bool') }}", ["yes", "TRUE", "on", "1", 1, True], [True] * 6),
        ("{{ x | map('bool') }}", ["no", "", None, 0, False], [False] * 5),
    ],
)
def test_what_is_not_in_doubt_is_evaluated(text, x, result):
    assert evaluate(text, x) == result


@pytest.mark.parametrize(("text", "x"), [("{{ x == true }}", "yes"), ("{{ x == 'false' }}", False)])
def test_a_boolean_is_not_compared_with_its_spelling(text, x):
    with pytest.raises(InputError, match="never equal"):
        evaluate(text, x)


@pytest.mark.parametrize("x", ["ture", "y", 2, [], {"a": 1}])
def test_bool_does_not_guess(x):
    with pytest.raises(InputError, match="neither true nor false"):
        evaluate("{{ x | bool }}", x)


@pytest.mark.parametrize("text", ["x", "{{ x }}", "true and x", "false or x"])
def test_as_the_result_of_when_it_is_false(text):
    assert [evaluate(text, x, "condition") for x in ("No", "0", " ", "a")] == [False] * 3 + [True]


def test_the_error_is_at_its_line_in_an_included_file(tmp_path):
    (tmp_path / "outer").write_text("{% include 'inner' %}")
    (tmp_path / "inner").write_text("a\n{% if false %}\n{% elif x.wipe %}\n{% endif %}")
    template = Expressions(Folder(), [tmp_path], Diagnostics()).file(tmp_path / "outer", PLACE)
    with pytest.raises(InputError) as error:
        template.compute({"x": {"wipe": "no"}})
    assert str(error.value.diagnostics[0].place).endswith("inner:3")
    assert "'x.wipe | bool'" in error.value.remedy


def test_booleans_are_spelled_alike_in_an_included_file(tmp_path):
    (tmp_path / "inner.j2").write_text("{{ 'b' ~ true }}")
    text = Scalar("{{ 'a' ~ true }} {% include 'inner.j2' %}", PLACE)
    expression = Expressions(Folder(), [tmp_path], Diagnostics()).text(text)
    assert expression.compute({}) == "atrue btrue"
    # This is how a unit that format 3 has stored is known to be unedited.
    assert expression.compute({AS_FORMAT_3: True}) == "atrue bTrue"
