"""Options are not remembered. Leaving one out by mistake can tear a cluster down, so it is told."""

from collections.abc import Iterator

from formup._model.diagnostics import Diagnostic
from formup._stack.options import Options
from formup._state.views import Views


def files_given(options: Options) -> list[str]:
    given = {
        "--nodes": options.nodes,
        "-e": options.param_files,
        "--ssh-config": options.ssh_config,
    }
    return [flag for flag, value in given.items() if value]


def omissions(options: Options, views: Views, *, destroy: bool) -> Iterator[Diagnostic]:
    for flag in views.last_acting_notes().options:
        if flag not in files_given(options) and (flag == "--ssh-config" or not destroy):
            message = f"the last run that changed anything had {flag}, and this has none"
            yield Diagnostic(message, None, "if it still holds, give it again", severity="warning")
