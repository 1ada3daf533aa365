"""The command that takes over a stack which already runs."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from formup import InputError, Stack
from formup._cli import completion
from formup._cli.options import YES, assignments, shared, with_stack
from formup._cli.terminal import confirm, count, err, is_interactive, out, out_json
from formup._model.names import fold
from formup._model.options import (
    RunOptions,
)

if TYPE_CHECKING:
    from collections.abc import Callable

    from formup import Adoption


@click.command()
@with_stack
@YES
@click.option(
    "--assume",
    multiple=True,
    metavar="TASK",
    shell_complete=completion.tasks,
    help="Mark this task as done without proof, also if its result is unknown.",
)
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="TASK.NAME=VALUE",
    help="Give a task's output. A VALUE of @FILE is read from that file.",
)
@click.option(
    "--generate", multiple=True, metavar="PARAM", help="Make this generated parameter up anew."
)
@click.option("--fresh", is_flag=True, help="Take the nodes and mark nothing, to start over.")
@shared(RunOptions, "limit", "wait")
def adopt(
    stack: Stack,
    as_json: bool,
    yes: bool,
    assume: tuple[str, ...],
    outputs: tuple[str, ...],
    generate: tuple[str, ...],
    fresh: bool,
    limit: str | None,
    wait: bool,
) -> int:
    """Take over what already runs, as after the state was lost.

    It changes nothing on the nodes but their claim. A unit is marked as done if its files match,
    its tool's dry run is clean or its check passes. The rest are listed, and left for 'apply'.
    """
    if not yes and not is_interactive():
        raise InputError("there is no terminal to confirm the adoption", "add --yes")

    def approve(found: "Adoption") -> bool:
        if not (yes and as_json):
            _show(found, out if yes else err)
        return yes or confirm(f"Adopt stack {stack.name}?")

    given = assignments("--output", outputs, "found.token=@token.txt")
    adoption = stack.adopt(
        assume=assume,
        outputs={name: _value(text) for name, text in given.items()},
        generate=generate,
        fresh=fresh,
        limit=limit,
        wait=wait,
        approve=approve,
    )
    if as_json:
        out_json(adoption)
    if adoption.status != "done":
        err("Nothing was adopted.")
        return 1
    err((f"Adopted {fold(adoption.nodes) or 'no node'}.", "green"))
    return 0


def _value(text: str) -> str:
    if not text.startswith("@"):
        return text
    try:
        return Path(text[1:]).read_text("utf-8-sig").removesuffix("\n")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InputError(
            f"--output: cannot read {text[1:]}: {cause}", "name another file"
        ) from None


def _show(found: "Adoption", say: "Callable[..., None]") -> None:
    groups: dict[tuple[str, str, str], list[str]] = {}
    for unit in found.units:
        groups.setdefault((unit.task, unit.status, unit.reason), []).append(unit.node)
    task_width = min(32, max((len(task) for task, _, _ in groups), default=0))
    node_width = min(32, max((len(fold(nodes)) for nodes in groups.values()), default=0))
    for (task, status, reason), nodes in groups.items():
        heading = f"{'=' if status == 'done' else '+'} {task:{task_width}}"
        style = "green" if status == "done" else "yellow"
        say((heading, style), f"  {fold(nodes):{node_width}}  ", (f"{status}: {reason}", "dim"))
    done = sum(unit.status == "done" for unit in found.units)
    left = len(found.units) - done
    summary = f"{count(done, 'unit')} found done, {left:,} left for the next apply"
    say((f"{count(len(found.nodes), 'node')} to claim; {summary}.", "bold"))
    if found.unproven:
        tasks = ", ".join(found.unproven)
        say(f"An apply will refuse {tasks}, until 'adopt --assume' or 'apply --force' names it.")
