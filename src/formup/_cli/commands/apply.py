"""The commands that connect to nodes or change the state. They import asyncio only when run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from formup import Ending, InputError, PlanReport, RunError, Stack
from formup._cli.advice import is_rehearsal, to_resume
from formup._cli.errors import INTERRUPTED
from formup._cli.options import (
    VERBOSE,
    YES,
    RunNumber,
    shared,
    with_stack,
)
from formup._cli.render import listings
from formup._cli.render.plans import show_plan
from formup._cli.render.progress import Narrator
from formup._cli.terminal import ask, confirm, err, is_interactive, out, pin
from formup._model.options import (
    DestroyOptions,
    RollbackOptions,
    RunOptions,
)

if TYPE_CHECKING:
    pass

_QUIET = click.option("-q", "--quiet", is_flag=True, help="Show only trouble, and how it ended.")


@click.command()
@with_stack
@YES
@shared(RunOptions)
@click.option(
    "--plan",
    "saved_plan",
    type=click.Path(path_type=Path),
    help="Apply a saved plan, unless it is stale.",
)
@_QUIET
@VERBOSE
def apply(stack: Stack, saved_plan: Path | None, yes: bool, **options: Any) -> int:
    """Show the plan, ask, and carry it out.

    After a failure or an interrupt, apply again: what is done stays done, and what was still
    running is picked up. The first Ctrl-C starts nothing new and waits; the second detaches.
    """
    return _change(stack, "apply", yes=yes or saved_plan is not None, **options)


@click.command()
@with_stack
@YES
@shared(DestroyOptions)
@_QUIET
@VERBOSE
def destroy(stack: Stack, **options: Any) -> int:
    """Run every stored teardown, in reverse order.

    It works from the state, so the file may be broken or gone.
    """
    return _change(stack, "destroy", **options)


@click.command()
@with_stack
@click.option(
    "--to",
    type=RunNumber(),
    metavar="RUN",
    help="Go back to what held after this run.",
)
@YES
@shared(RollbackOptions)
@_QUIET
@VERBOSE
def rollback(stack: Stack, **options: Any) -> int:
    """Apply the last good definition, with its files and parameters.

    It comes from the state, and passes the same gates as any apply. Your files are left as they
    are, so mend them before the next apply.
    """
    return _change(stack, "rollback", **options)


def _change(
    stack: Stack, command: str, as_json: bool, yes: bool, quiet: bool, verbose: bool, **options: Any
) -> int:
    yes, nodes_end = yes or is_rehearsal(), is_rehearsal() and not options["keep"]
    if not yes and not is_interactive():
        if command == "apply":
            stack.check()
        raise InputError(f"there is no terminal to confirm the {command}", "add --yes")

    def approve(report: PlanReport) -> bool:
        if not (yes and (as_json or quiet)):
            # A question must come with its plan, wherever standard output goes.
            show_plan(report, out if yes else err, verbose=verbose)
        return yes or not report.units or confirm(f"{command.capitalize()} stack {stack.name}?")

    if command != "destroy" and not yes:
        options["confirm"] = _confirm_by_name
    narrator = Narrator(as_json=as_json, quiet=quiet, verbose=verbose, nodes_end=nodes_end)
    stack.on_event = narrator
    stack.on_output = narrator.output if verbose and not quiet else None
    stack.on_progress = narrator.progress if narrator.is_live else None
    try:
        result = getattr(stack, command)(approve=approve, **options)
    except RunError as error:
        if nodes_end:
            err("The stand-ins are gone, with all that ran on them.")
            err("See 'formup logs --rehearse', or add --keep.")
        else:
            err(to_resume(error.result.command))
        return INTERRUPTED if error.result.status == "interrupted" else 1
    finally:
        pin(())
    if not (as_json or quiet):
        listings.show_outputs(result.outputs, longest=2000)
        if options["keep"]:
            err("The stand-ins are up: see 'formup shell', and 'formup destroy --rehearse'.")
        elif nodes_end:
            err("That was a rehearsal: the nodes and the state are as they were.")
            err("For its timeline and logs: formup report --rehearse --out run.html")
    return int(result.status != "done")


def _confirm_by_name(ending: Ending) -> bool:
    err((f"{ending.message}.", "red"))
    return (ask(f"To agree to that, type '{ending.name}':", False) or "").strip() == ending.name
