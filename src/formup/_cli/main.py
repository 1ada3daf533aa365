"""The `formup` group, with every command added to it."""

import click

from formup import __version__
from formup._cli.commands import (
    adopt,
    apply,
    completion,
    graph,
    init,
    nodes,
    plan,
    run,
    serve,
    state,
    status,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="formup %(version)s")
def formup() -> None:
    """Bring a cluster up in the right order over plain SSH, and resume after anything.

    Start with 'formup init', then 'formup apply'.

    \b
    Exit status: 0 done, 1 something failed, 2 bad input (nothing touched),
                 3 differences found, 4 the stack is locked, 130 interrupted.
    """


for command in (
    plan.check,
    plan.plan,
    status.status,
    status.stacks,
    status.logs,
    status.history,
    status.outputs,
    nodes.list_nodes,
    init.render_tree,
    apply.apply,
    apply.destroy,
    apply.rollback,
    adopt.adopt,
    nodes.forget,
    run.drift,
    run.run,
    run.shell,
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
