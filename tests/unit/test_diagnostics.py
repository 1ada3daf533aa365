"""What a mistake in a file comes with: the edges of a loop, and commands as data."""

import pytest

from formup import Stack
from formup._model.errors import InputError

NODE = "roles: {app: {nodes: {local: 1}}}\n"


def mistakes(folder, files, **options):
    for name, text in files.items():
        (folder / name).write_text(text)
    with pytest.raises(InputError) as error:
        Stack(folder / "formup.yaml", **options).check()
    return error.value.diagnostics


def edges(diagnostic):
    return [note.rpartition("/")[2] for note in diagnostic.notes]


def test_a_loop_of_compose_services_shows_each_dependency(tmp_path):
    compose = "services:\n  a: {image: x, depends_on: [b]}\n  b: {image: x, volumes_from: [a]}"
    file = NODE + "tasks: {t: {containers: c.yaml}}"
    (found,) = mistakes(tmp_path, {"formup.yaml": file, "c.yaml": compose})
    assert found.message == "services depend on each other in a cycle: a -> b -> a (on app1)"
    assert edges(found) == ["c.yaml:2: a depends on b", "c.yaml:3: b depends on a"]


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (
            "w\n[a:children]\nb\n[b:children]\na",
            ["hosts:5: a is a child of b", "hosts:3: b is a child of a"],
        ),
        # That every group is a child of `all` is written nowhere.
        ("w\n[a:children]\nall", ["hosts:3: all is a child of a"]),
    ],
)
def test_a_loop_of_ansible_groups_shows_each_edge_that_is_written(tmp_path, hosts, expected):
    files = {"formup.yaml": "tasks: {t: {run: ls}}", "hosts": hosts}
    (found,) = mistakes(tmp_path, files, nodes=tmp_path / "hosts")
    assert edges(found) == expected


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({}, [("", "-f", "FILE"), ("", "--name", "NAME"), ("init",)]),
        ({"formup.yaml": ""}, [("destroy",)]),
        ({"formup.yaml": "[a]"}, [("init", "example")]),
        ({"formup.yaml": "params: {size: {}}"}, [("", "-P", "size=VALUE"), ("", "-e", "FILE")]),
    ],
)
def test_a_remedy_carries_its_commands_as_data(tmp_path, files, commands):
    (found,) = mistakes(tmp_path, files)
    assert [(command.verb, *command.words) for command in found.commands] == commands
    assert "formup" not in found.remedy
    assert " -" not in found.remedy


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("{{ 1 | string | uper }}", "did you mean 'upper'?"),
        ("{{ 1 | string is evn }}", "correct it"),
        ("{{ 1 | }}", "correct it"),
    ],
)
def test_only_an_unknown_filter_is_answered_with_a_filter(tmp_path, text, remedy):
    (found,) = mistakes(tmp_path, {"formup.yaml": f"outputs: {{x: '{text}'}}"})
    assert found.remedy.startswith(remedy)
