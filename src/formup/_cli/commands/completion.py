"""`completion`, which prints the script that a shell needs to complete words."""

import click

from formup._cli.completion import VARIABLE


@click.command(name="completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def script(shell: str) -> None:
    """Print the script that completes commands, tasks and nodes.

    \b
    bash, in ~/.bashrc:     eval "$(formup completion bash)"
    zsh, after compinit:    eval "$(formup completion zsh)"
    fish, in config.fish:   formup completion fish | source
    """
    from click.shell_completion import get_completion_class

    kind, root = get_completion_class(shell), click.get_current_context().find_root()
    assert kind
    click.echo(kind(root.command, {}, "formup", VARIABLE).source())
