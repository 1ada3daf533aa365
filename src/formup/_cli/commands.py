"""The `formup` group, and the commands that only ask."""

from pathlib import Path

import click

from formup import InputError, Stack, __version__
from formup._cli import adopt, apply, completion, diagnostics, graph, init, listings, serve, state
from formup._cli.options import (
    FORCE,
    JSON,
    LIMIT,
    NETWORKS,
    REMOVE,
    REMOVE_NODE,
    ROLES,
    RUN,
    TASK,
    VERBOSE,
    WITHOUT,
    RunNumber,
    reporting,
    with_stack,
)
from formup._cli.plans import as_markdown, show_plan
from formup._cli.progress import show_output
from formup._cli.terminal import count, err, out, out_document, out_json
from formup._cli.writing import refuse_to_replace
from formup._model.masking import MASK
from formup._model.values import as_text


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
@with_stack
def check(stack: Stack, as_json: bool) -> None:
    """Find every mistake in the file, offline."""
    checked = stack.check()
    sizes = {"nodes": checked.nodes, "tasks": checked.tasks, "units": checked.units}
    if as_json:
        warnings = [diagnostics.as_json(warning) for warning in checked.warnings]
        out_json({"ok": True, "diagnostics": warnings, **sizes})
    else:
        words = ", ".join(count(number, noun[:-1]) for noun, number in sizes.items())
        out(f"{click.get_current_context().params['file']} is valid: {words}.")


@formup.command()
@with_stack
@FORCE
@LIMIT
@WITHOUT
@TASK
@REMOVE
@REMOVE_NODE
@click.option("--destroy", is_flag=True, help="Show what 'destroy' would do.")
@click.option(
    "--out", "saved_to", type=click.Path(path_type=Path), help="Save the plan, for 'apply --plan'."
)
@click.option("--exit-code", is_flag=True, help="Exit with 3 if anything would run.")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@VERBOSE
def plan(
    stack: Stack,
    as_json: bool,
    force: tuple[str, ...],
    limit: str | None,
    without: tuple[str, ...],
    task: tuple[str, ...],
    remove: tuple[str, ...],
    remove_node: tuple[str, ...],
    destroy: bool,
    saved_to: Path | None,
    exit_code: bool,
    markdown: bool,
    verbose: bool,
) -> int:
    """Show what would run, where and why.

    It changes nothing and contacts no node. A unit is marked + (create), ~ (update), - (delete),
    > (move: it has another name) or ? (maybe: it depends on something that is not known yet).
    """
    if saved_to:
        refuse_to_replace(saved_to)
    report = stack.plan(
        force=force,
        limit=limit,
        without=without,
        task=task,
        remove=remove,
        remove_node=remove_node,
        destroy=destroy,
        out=saved_to,
    )
    if as_json:
        out_json(report)
    elif markdown:
        out_document(as_markdown(stack.name, report, verbose=verbose))
    else:
        show_plan(report, out, verbose=verbose)
    return apply.DIFFERENT if exit_code and report.units else 0


@formup.command()
@with_stack
def status(stack: Stack, as_json: bool) -> None:
    """Show where every unit stands, also during a run."""
    (out_json if as_json else listings.show_status)(stack.status())


@formup.command()
@with_stack
def stacks(stack: Stack, as_json: bool) -> None:
    """List the stacks of a state."""
    (out_json if as_json else listings.show_stacks)(stack.stacks())


@formup.command()
@with_stack
@click.argument("task", required=False, shell_complete=completion.tasks)
@click.argument("node", required=False, shell_complete=completion.nodes)
@RUN
@click.option("--follow", is_flag=True, help="Print output as it comes, until the run ends.")
def logs(
    stack: Stack, as_json: bool, task: str | None, node: str | None, run: int | None, follow: bool
) -> None:
    """Show what units printed, in their latest attempt.

    TASK and NODE may be globs: formup logs '*' db1
    """
    if follow and run:
        raise InputError("--follow is for the run that is under way", "leave out --run")
    if follow:
        for piece in stack.follow(task, node):
            out_json(piece, indent=None) if as_json else show_output(piece, out)
    elif as_json:
        out_json(list(stack.logs(task, node, run=run)))
    else:
        listings.show_logs(stack.logs(task, node, run=run))


@formup.command()
@with_stack
@click.argument("run", type=RunNumber(), required=False)
def history(stack: Stack, as_json: bool, run: int | None) -> None:
    """List the runs, newest first, or the units of one RUN."""
    if run is None:
        (out_json if as_json else listings.show_runs)(stack.history())
    else:
        (out_json if as_json else listings.show_attempts)(stack.attempts(run))


@formup.command()
@with_stack
@click.argument("output", metavar="[NAME]", required=False, shell_complete=completion.outputs)
@click.option("--show-secrets", is_flag=True, help="Show secrets instead of masking them.")
def outputs(stack: Stack, as_json: bool, output: str | None, show_secrets: bool) -> None:
    """Show the outputs of the last apply that ended well.

    With NAME, print just that value.
    """
    values = stack.outputs(*[] if output is None else [output], show_secrets=show_secrets)
    if as_json:
        out_json(values)
    elif output is None:
        listings.show_outputs(values)
    else:
        out(as_text(values[output]))
    if not show_secrets and MASK in as_text(values):
        err("Secrets are masked; --show-secrets shows them.")


@formup.command(name="nodes")
@with_stack
@click.argument("target", default="*", shell_complete=completion.nodes)
@click.option("--refresh", is_flag=True, help="Connect, and gather facts anew.")
def list_nodes(stack: Stack, as_json: bool, target: str, refresh: bool) -> int:
    """List the nodes that TARGET selects.

    TARGET is a compound target, such as 'N@web and not G@os:Debian'.
    """
    answered = not refresh or stack.refresh(target)
    (out_json if as_json else listings.show_nodes)(stack.nodes(target))
    return 0 if answered else 1


@formup.command(name="render")
@click.argument("tree", type=click.Path(path_type=Path))
@click.option(
    "--out", "folder", type=click.Path(path_type=Path), required=True, help="Write it here."
)
@ROLES
@NETWORKS
@JSON
def render_tree(
    tree: Path, folder: Path, roles: Path | None, networks: Path | None, as_json: bool
) -> None:
    """Copy a TripleO tree, with its Jinja templates rendered.

    Other commands render in memory, so this is only for looking at the result.
    """
    from formup import render

    with reporting(as_json):
        files = render(tree, folder, roles=roles, networks=networks)
    if as_json:
        out_json({"files": list(map(str, files))})
    else:
        out(f"Rendered {count(len(files), 'file')} into {folder}.")


for command in (
    apply.apply,
    apply.destroy,
    apply.rollback,
    adopt.adopt,
    apply.forget,
    apply.drift,
    apply.run,
    apply.shell,
    graph.why,
    graph.graph,
    graph.report,
    completion.script,
    init.init,
    init.schema,
    state.state,
    serve.serve,
    serve.worker,
    serve.enroll,
    serve.revoke,
    serve.handle,
):
    formup.add_command(command)
