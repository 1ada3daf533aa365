"""The whole command line: the `formup` group, with the commands that these modules add to it."""

from formup._cli.commands import adopt, apply, graph, init, nodes, plan, run, serve, state, status  # noqa: F401
from formup._cli.group import cli as formup

__all__ = ["formup"]
