"""Completion, typed into real shells."""

import shlex

import pytest

from tests.support.needs import need_programs
from tests.support.project import FORMUP
from tests.support.terminal import Screen

SHELLS = {
    "bash": (["bash", "--norc"], 'eval "$(formup completion bash)"'),
    "zsh": (["zsh", "-f"], 'autoload compinit; compinit -uD; eval "$(formup completion zsh)"'),
    "fish": (["fish", "--no-config", "--private"], "formup completion fish | source"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes_commands_tasks_and_nodes(project, shell):
    need_programs(shell)
    project.write(
        """
        params: {password: {secret: true}}
        nodes: {database1: {}, web1: {}}
        tasks: {"install it & touch oops": {run: "true"}, restart: {run: "true"}}
        """,
        "other.yaml",
    )
    project.write('#!/bin/sh\ntest "$1" != why -o "$4" = "" || exec printf "<%s>" "$@"\n', "formup")
    with (project.path / "formup").open("a") as program:
        program.write(f'exec {shlex.join(FORMUP)} "$@"\n')
    (project.path / "formup").chmod(0o755)
    project.env |= {"PATH": f"{project.path}:{project.env['PATH']}", "HOME": str(project.path)}
    command, setup = SHELLS[shell]
    with Screen(project, command, columns=150) as screen:
        screen.press(f"{setup}; printf 'rea%s\\n' dy", "Enter")
        screen.shows("ready")
        screen.press("formup wh", "Tab")
        screen.shows("formup why")
        screen.press("-f other.yaml ins", "Tab")
        screen.shows("why -f other.yaml .?install.*oops")
        screen.press("d", "Tab")
        screen.shows("database1")
        screen.press("Enter")
        screen.shows("<why><-f><other.yaml><install it & touch oops><database1>")
