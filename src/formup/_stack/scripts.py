"""Runs a script on the controller for what it prints, as the `command` of a parameter is run."""

import contextlib
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from formup._model.errors import InputError
from formup._model.masking import Masker
from formup._model.text import harmless
from formup._process.children import Child
from formup._runner import shells

_MOST_LINES = 20


def output_of(
    script: str, folder: Path, env: Mapping[str, str], *, may_ask: bool, is_secret: bool
) -> str:
    """Return what a script prints, less its final newline. Raises InputError without a place.

    If it `may_ask`, it has the terminal for its input and its errors.
    """
    with contextlib.ExitStack() as held:
        streams = (None, None) if may_ask else (subprocess.DEVNULL, subprocess.PIPE)
        try:
            child = held.enter_context(
                Child(
                    _argv(script, held),
                    env=env,
                    cwd=folder,
                    stdin=streams[0],
                    stdout=subprocess.PIPE,
                    stderr=streams[1],
                )
            )
        except OSError as error:
            raise InputError(f"cannot be started: {error.strerror}") from None
        output, errors = child.communicate()
    if child.returncode:
        said, printed = (each.decode(errors="replace") for each in (errors or b"", output))
        if is_secret:
            said, printed = (
                Masker(filter(None, [printed.strip(), *printed.split("\n")])).text(said),
                "",
            )
        lines = [*printed.splitlines(), *said.splitlines()][-_MOST_LINES:]
        code = child.returncode
        how = f"exit status {code}" if code > 0 else f"signal {-code}"
        raise InputError(f"has failed, with {how}", notes=[f"| {harmless(x)[:500]}" for x in lines])
    try:
        text = output.decode().removesuffix("\n")
    except UnicodeDecodeError:
        raise InputError("has printed something that is not UTF-8") from None
    if not text:
        raise InputError("has printed nothing")
    return text


def _argv(script: str, held: contextlib.ExitStack) -> list[str]:
    """Return the command line for a script, which means what it would on a node."""
    if script.startswith("#!"):
        from formup._process import forks

        path = held.enter_context(forks.temporary_folder()) / "command"
        path.write_text(script)
        return [*script.partition("\n")[0][2:].strip().split(maxsplit=1), str(path)]
    shell = shells.with_pipefail()
    if shell is None and shells.may_have_pipe(script.encode()):
        raise InputError(f"cannot run here: {shells.NO_PIPEFAIL}")
    shell = shell or shells.PLAIN
    setup = "".join(f"{os.fsdecode(line)}; " for line in shell.setup)
    return [*map(os.fsdecode, shell.argv), "-ec", setup + script]
