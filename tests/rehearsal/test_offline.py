"""Which failures of an offline rehearsal lead to `--online`."""

import pytest

from formup._model.events import UnitFinished
from formup._stack.offline import with_way_out


@pytest.mark.parametrize(
    ("message", "purpose"),
    [
        ("cannot install the packages: E: Failed to fetch http://mirror/a.deb", "to let them"),
        ("cannot install the packages: E: Unable to locate package ngnix", "only if"),
        ("cannot install the packages: E: Sub-process /usr/bin/dpkg returned an error", None),
        ("apt would also remove sudo; if that is meant, list each as absent", None),
        ("cannot download http://192.0.2.1/a: Network is unreachable", "or, to let"),
        ("cannot download http://far/a: the server answers 404 Not Found", None),
        ("cannot download file:///a: No such file or directory", None),
    ],
)
def test_it_is_advised_only_where_it_may_help(message, purpose):
    unit = with_way_out(UnitFinished("t", "far", "failed", message=message), {"t"})
    assert [c.purpose.startswith(purpose) for c in unit.commands] == ([True] if purpose else [])
