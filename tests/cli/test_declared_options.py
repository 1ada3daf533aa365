"""An option that `_model.options` declares needs no code in the command line."""

from collections.abc import Iterable
from typing import Annotated, Literal, TypedDict

import click
import pytest

from formup._cli.options import shared
from formup._model.options import Flag, Option, Seconds, defaults


class Sample(TypedDict, total=False):
    flag: Annotated[Flag, Option("", False)]
    pause: Annotated[Seconds, Option("", 2.0)]
    tries: Annotated[int, Option("", 3)]
    most_nodes: Annotated[int | None, Option("")]
    order: Annotated[Literal["name", "age"], Option("", "name")]
    skip: Annotated[Iterable[str], Option("", (), "TASK")]


def parsed(line):
    command = click.command()(shared(Sample)(lambda **_: None))
    return command.make_context("sample", line.split()).params


def test_what_is_left_out_has_the_same_default_as_in_python():
    assert parsed("") == defaults(Sample)


def test_each_value_has_its_declared_type():
    line = "--flag --pause 1m --tries 5 --most-nodes 7 --order age --skip a --skip b"
    assert list(parsed(line).values()) == [True, 60.0, 5, 7, "age", ("a", "b")]


@pytest.mark.parametrize("line", ["--tries x", "--most-nodes 1.5", "--order size", "--pause soon"])
def test_a_value_of_another_type_is_a_misuse(line):
    with pytest.raises(click.BadParameter):
        parsed(line)
