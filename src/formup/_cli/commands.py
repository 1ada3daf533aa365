"""The commands. What needs asyncio is imported only by those that connect."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from formup import __version__
from formup._cli import diagnostics, listings
from formup._cli.options import INTERRUPTED, JSON, Duration, reporting, with_stack
from formup._cli.plans import show_plan
from formup._cli.progress import Progress
from formup._cli.terminal import ask, count, err, is_interactive, out, out_json
from formup._engine.decide import Intent
from formup._model.errors import InputError
from formup._model.graph import Unit
from formup._model.values import as_text
from formup._stack import questions
from formup._stack.planning import PlanReport
from formup._stack.stack import Stack

if TYPE_CHECKING:
    from formup._stack.command import CommandResult

_DIFFERENT = 3
_STATUSES = {"done": 0, "interrupted": INTERRUPTED}

_VERBOSE = click.option(
    "-v", "--verbose", is_flag=True, help="Show every node and change in the plan."
)
_FORCE = click.option(
    "--force",
    "forced",
    multiple=True,
    metavar="TASK",
    help="Run this task, whatever the state says.",
)
_YES = click.option("-y", "--yes", is_flag=True, help="Do not ask. Required without a terminal.")
_KEEP_GOING = click.option(
    "--keep-going", is_flag=True, help="After a failure, go on with what does not depend on it."
)
_WAIT = click.option("--wait", is_flag=True, help="If the stack is locked, wait for it.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="formup %(version)s")
def formup() -> None:
    """Bring a cluster up in the right order over plain SSH, and resume after anything.

    Start with 'formup init', then 'formup apply'.

    \b
    Exit status: 0 done, 1 something failed, 2 bad input (nothing touched),
                 3 differences found, 4 the stack is locked, 130 interrupted.
    """


@formup.command()
@click.argument("directory", metavar="[DIR]", type=click.Path(path_type=Path), default=".")
@JSON
def init(directory: Path, as_json: bool) -> None:
    """Write a small working cluster on local nodes."""
    path = directory / "formup.yaml"
    with reporting(as_json):
        try:
            directory.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(Path(__file__).with_name("starter.yaml").read_bytes())
        except OSError as error:
            message = f"cannot write {path}: {error.strerror}"
            raise InputError(message, "name another folder") from None
    if as_json:
        out_json({"files": [str(path)]})
    else:
        enter = "" if directory == Path() else f"cd {shlex.quote(str(directory))} && "
        out(f"Wrote {path}. Next: {enter}formup apply")


@formup.command()
@with_stack
def check(stack: Stack, as_json: bool) -> None:
    """Find every mistake in the file, offline."""
    blueprint = stack.check().blueprint
    units = sum(isinstance(vertex, Unit) for vertex in blueprint.graph.vertices)
    sizes = {"nodes": len(blueprint.nodes), "tasks": len(blueprint.tasks), "units": units}
    if as_json:
        warnings = [diagnostics.as_json(warning) for warning in stack.warnings]
        out_json({"ok": True, "diagnostics": warnings, **sizes})
    else:
        words = ", ".join(count(number, noun[:-1]) for noun, number in sizes.items())
        out(f"{stack.options.file} is valid: {words}.")


@formup.command()
@with_stack
@_FORCE
@click.option("--destroy", is_flag=True, help="Show what 'destroy' would do.")
@click.option("--exit-code", is_flag=True, help="Exit with 3 if anything would run.")
@_VERBOSE
def plan(
    stack: Stack,
    as_json: bool,
    forced: tuple[str, ...],
    destroy: bool,
    exit_code: bool,
    verbose: bool,
) -> int:
    """Show what would run, where and why.

    It changes nothing and connects to nobody. A unit is marked + (create), ~ (update), - (delete)
    or ? (maybe: it depends on something that is not known yet).
    """
    report = stack.plan(Intent(frozenset(forced)), destroy=destroy)
    if as_json:
        out_json(report)
    else:
        show_plan(report, out, verbose=verbose)
    return _DIFFERENT if exit_code and report.units else 0


@formup.command()
@with_stack
@_YES
@_FORCE
@_KEEP_GOING
@click.option(
    "--refresh",
    is_flag=True,
    help="Contact every node first: gather facts, notice rebuilt machines.",
)
@_WAIT
@_VERBOSE
def apply(stack: Stack, **options: Any) -> int:
    """Show the plan, ask, and carry it out.

    After a failure or an interrupt, apply again: what is done stays done, and what was still
    running is picked up. The first Ctrl-C starts nothing new and waits; the second detaches.
    """
    return _change(stack, "apply", **options)


@formup.command()
@with_stack
@_YES
@_FORCE
@_KEEP_GOING
@_WAIT
@_VERBOSE
def destroy(stack: Stack, **options: Any) -> int:
    """Run every stored teardown, in reverse order.

    It works from the state, so the file may be broken or gone.
    """
    return _change(stack, "destroy", **options)


def _change(
    stack: Stack,
    command: str,
    as_json: bool,
    yes: bool,
    verbose: bool,
    forced: tuple[str, ...],
    **options: Any,
) -> int:
    from formup._stack import changes

    if not yes and not is_interactive():
        if command == "apply":
            stack.check()
        raise InputError(f"there is no terminal to confirm the {command}", "add --yes")
    progress = Progress(command, as_json=as_json)

    def approve(report: PlanReport) -> bool:
        if as_json:
            progress.emit({"event": "plan", **msgspec.to_builtins(report)})
        if not (as_json and yes):
            # A question must come with its plan, wherever standard output goes.
            show_plan(report, out if yes else err, verbose=verbose)
        if yes or not report.units:
            return True
        answer = ask(f"{command.capitalize()} stack {stack.name}? [y/N]", False)
        return (answer or "").strip().lower() in ("y", "yes")

    conduct = changes.Conduct(
        listener=progress, approve=approve, forced=frozenset(forced), **options
    )
    result = (changes.apply if command == "apply" else changes.destroy)(stack, conduct)
    if result.status == "done" and not as_json:
        _show_outputs(questions.outputs(stack, None, show_secrets=False))
    return _STATUSES.get(result.status, 1)


def _show_outputs(values: dict[str, Any]) -> None:
    for name, value in values.items():
        out((name, "bold"), f" = {as_text(value)}")


@formup.command()
@with_stack
def status(stack: Stack, as_json: bool) -> None:
    """Show where every unit stands, also during a run."""
    (out_json if as_json else listings.show_status)(questions.status(stack))


@formup.command()
@with_stack
@click.argument("task", required=False)
@click.argument("node", required=False)
@click.option(
    "--run", type=click.IntRange(1, 1 << 62), metavar="N", help="Show the logs of this run."
)
def logs(stack: Stack, as_json: bool, task: str | None, node: str | None, run: int | None) -> None:
    """Show what units printed, in their latest attempt.

    TASK and NODE may be globs: formup logs '*' db1
    """
    units = questions.logs(stack, task, node, run)
    if as_json:
        out_json(list(units))
    else:
        listings.show_logs(units)


@formup.command()
@with_stack
@click.argument("run", type=click.IntRange(1, 1 << 62), required=False)
def history(stack: Stack, as_json: bool, run: int | None) -> None:
    """List the runs, newest first, or the units of one RUN."""
    if run is None:
        (out_json if as_json else listings.show_runs)(questions.history(stack))
    else:
        (out_json if as_json else listings.show_attempts)(questions.attempts(stack, run))


@formup.command()
@with_stack
@click.argument("output", metavar="[NAME]", required=False)
@click.option("--show-secrets", is_flag=True, help="Show secrets instead of masking them.")
def outputs(stack: Stack, as_json: bool, output: str | None, show_secrets: bool) -> None:
    """Show the outputs of the last apply that ended well.

    With NAME, print just that value.
    """
    values = questions.outputs(stack, output, show_secrets=show_secrets)
    if as_json:
        out_json(values)
    elif output is None:
        _show_outputs(values)
    else:
        out(as_text(values[output]))


@formup.command(name="nodes")
@with_stack
@click.argument("target", default="*")
@click.option("--refresh", is_flag=True, help="Connect, and gather facts anew.")
def list_nodes(stack: Stack, as_json: bool, target: str, refresh: bool) -> int:
    """List the nodes that TARGET selects.

    TARGET is a compound target, such as 'N@web and not G@os:Debian'.
    """
    answered = True
    if refresh:
        from formup._stack import changes

        members, selection = questions.select(stack, target, stored_facts=False)
        asked = [member.node for name, member in members.items() if name in selection.possible]
        answered = changes.refresh(stack, asked, Progress("nodes", as_json=False))
    (out_json if as_json else listings.show_nodes)(questions.nodes(stack, target))
    return 0 if answered else 1


@formup.command()
@with_stack
@click.argument("target")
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
    from formup._stack.command import run_command

    def show(result: "CommandResult") -> None:
        if not as_json:
            for line in result.output.removesuffix("\n").split("\n") if result.output else ():
                out((f"{result.node} | ", "dim"), line)
        if result.status != "done":
            err((f"{result.node}: {result.status}: {result.message}", "red"))

    script = words[0] if len(words) == 1 else shlex.join(words)
    user = "root" if sudo else None
    results = run_command(
        stack, target, script, user, timeout, Progress("run", as_json=False), show
    )
    if as_json:
        out_json(results)
    return int(any(result.status != "done" for result in results))
