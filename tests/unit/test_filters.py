"""formup's own filters. `tests/tools/test_filters.py` puts the same table to Ansible."""

from unittest import mock

import pytest

from formup._expressions import limits
from formup._expressions.expression import Expressions
from formup._model.diagnostics import Diagnostics, Place, Source
from formup._model.errors import InputError
from formup._source.folder import Folder
from formup._source.tree import Scalar
from tests.support.filters import AS_IN_ANSIBLE

# Python warns of `\d` in a string, and Jinja hands that on.
pytestmark = pytest.mark.filterwarnings("ignore:invalid escape sequence")

OWN = [
    (r"'db1' | regex_replace('db(\\d)', '\\1')", "1"),
    ("'10.1.2.3' | in_network('10.1.0.0/16')", True),
    ("'10.2.0.1/24' | in_network('10.1.0.5/16')", False),
    ("['::1', '10.1.2.3', '192.0.2.1'] | in_network('10.0.0.0/8')", ["10.1.2.3"]),
    ("['::1', '10.1.2.3'] | reject('in_network', '::/0') | list", ["10.1.2.3"]),
]


def evaluate(text):
    scalar = Scalar("{{ " + text + " }}", Place(Source("formup.yaml", ""), 7))
    return Expressions(Folder(), [], Diagnostics()).value(scalar).compute({})


@pytest.mark.parametrize(("text", "result"), AS_IN_ANSIBLE + OWN)
def test_a_filter_gives(text, result):
    assert evaluate(text) == result


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("missing | split", "'missing' is not defined"),
        ("{} | combine(missing)", "'missing' is not defined"),
        ("{} | combine('a')", "not a map"),
        ("{} | combine({}, recursive='no')", "text that spells false"),
        ("'a' | regex_replace('(')", "missing ), unterminated subpattern"),
        ("'a' | regex_replace('b', mandatory_count=1)", "matches 0 times"),
        ("'a' | hash('nope')", "nope"),
        ("'db1' | in_network('10.0.0.0/8')", "does not appear to be"),
        ("'a: [' | from_yaml", "of the YAML"),
        ("('a' * 9999) | regex_replace('', 'b' * 9999)", "larger than the limit"),
        ("('a' * 60) | regex_search('(a+)+b')", "takes longer than the limit"),
    ],
)
def test_a_filter_refuses(text, words):
    with mock.patch.object(limits, "MAX_SECONDS", 0.2), pytest.raises(InputError) as error:
        evaluate(text)
    assert words in str(error.value)
    assert error.value.diagnostics[0].line == 7
