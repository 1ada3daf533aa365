"""`run`, `shell` and `drift`, which work on the nodes and leave the state alone."""

import functools
from typing import TYPE_CHECKING

import click

from formup import Command, InputError, Stack
from formup._cli import completion
from formup._cli.group import DIFFERENT, cli
from formup._cli.options import Duration, shared, with_stack
from formup._cli.render import listings
from formup._cli.terminal import err, out, out_json, out_result
from formup._model.options import RunOptions

if TYPE_CHECKING:
    from formup import CommandResult


@cli.command()
@with_stack
@click.argument("target", shell_complete=completion.nodes)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--sudo", is_flag=True, help="Run as root.")
@click.option("--timeout", type=Duration(), help="End the command after this long.")
def run(
    stack: Stack,
    as_json: bool,
    target: str,
    words: tuple[str, ...],
    sudo: bool,
    timeout: float | None,
) -> int:
    """Run one command on many nodes, in the stack's work directory.

    \b
    Several words are a program and its arguments; one word is a shell script:
      formup run N@db -- ls -l 'a file'
      formup run '*' -- 'df -h | grep /srv'
    """

    def show(result: "CommandResult") -> None:
        """Print one node's output, as soon as its command has ended."""
        if result.output and not as_json:
            for line in result.output.removesuffix("\n").split("\n"):
                out((f"{result.node} | ", "dim"), line)
        if result.status != "done":
            err((f"{result.node}: {result.status}: {result.message}", "red"))

    command = words[0] if len(words) == 1 else words
    results = stack.run(target, command, sudo=sudo, timeout=timeout, on_result=show)
    if as_json:
        out_json(results)
    return 0 if all(result.status == "done" for result in results) else 1


@cli.command()
@functools.partial(with_stack, rehearse=True)
@click.argument("node", shell_complete=completion.nodes)
@click.argument("words", metavar="[-- COMMAND...]", nargs=-1)
def shell(stack: Stack, as_json: bool, node: str, words: tuple[str, ...]) -> int:
    """Open a shell on a stand-in that 'apply --rehearse --keep' has left up.

    After --, several words are a program and its arguments; one word is a shell script.
    """
    if as_json:
        instead = Command(
            "to run a command there", ("--json", node, "--", *(words or ["true"])), "run"
        )
        raise InputError("a shell prints no JSON", commands=[instead])
    return stack.shell(node, words[0] if len(words) == 1 else words)


@cli.command()
@with_stack
@shared(RunOptions, "limit")
def drift(stack: Stack, as_json: bool, limit: str | None) -> int:
    """Compare managed files with the state, do the tools' dry runs, and run the checks.

    It changes nothing, and exits with 3 if it finds a difference. 'apply --repair' mends them.
    """
    found = stack.drift(limit=limit)
    out_result(found, as_json, listings.show_drift)
    if found.unreachable:
        return 1
    return DIFFERENT if found.drift else 0
