"""Runs a role's `bootstrap` script, on a node that has no Python and so no runner."""

import asyncio
import shlex
from collections.abc import Mapping
from pathlib import Path

from formup._model.errors import NodeError
from formup._runner import shells
from formup._transport.process import Process

_SECONDS = 900
# The choice that the runner's `shells.with_pipefail` makes, in the words of sh.
_CHOICE = """\
FORMUP_SCRIPT={script}; export FORMUP_SCRIPT
if (set -o pipefail) 2>/dev/null; then
    exec sh -o pipefail -ec 'eval "$FORMUP_SCRIPT"' sh
elif command -v bash >/dev/null; then
    case $(echo '\\t') in ?) FORMUP_SCRIPT={echo}"; $FORMUP_SCRIPT";; esac
    exec bash {options} -o pipefail -ec 'eval "$FORMUP_SCRIPT"' sh
fi
{otherwise}"""


def with_pipefail(script: str) -> str:
    """Return a program for any `sh -e` that runs the script under the shell that a task gets."""
    if script.startswith("#!"):
        return script
    refusal = f"echo {shlex.quote(shells.NO_PIPEFAIL)} >&2; exit 127"
    return _CHOICE.format(
        script=shlex.quote(f"unset FORMUP_SCRIPT; {script}"),
        echo=shlex.quote(shells.DASH_ECHO.decode()),
        options=b" ".join(shells.BASH_OPTIONS).decode(),
        otherwise=refusal if shells.may_have_pipe(script.encode()) else 'eval "$FORMUP_SCRIPT"',
    )


async def run(script: str, ssh: list[str], env: Mapping[str, str], cwd: Path) -> None:
    """Run the script with this ssh command line. Raises NodeError if it fails.

    It goes by standard input, so no login shell gets to parse it.
    """
    process = Process([*ssh, "exec sh -e"], env, cwd, lambda _: None)
    process.write(f"{{\n{with_pipefail(script)}\n}} </dev/null >&2\n".encode())
    process.end_input()
    try:
        await asyncio.wait([process.closed], timeout=_SECONDS)
        status, errors = await process.exit_report()
    finally:
        process.kill()
    if status:
        last = errors.strip().rpartition("\n")[2]
        why = shells.PIPE_ADVICE if status == shells.BROKEN_PIPE else last
        raise NodeError(
            f"the bootstrap line failed with exit code {status}: {why}",
            "try it by hand on the node",
        )
