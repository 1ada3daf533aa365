"""The `formup` command."""

import gc
import os
import signal
import sys


def _give_up(*_: object) -> None:
    """End the process at once on Ctrl-C.

    Among the imports, an exception could be wrapped in another, or be swallowed.
    """
    os.write(2, b"Interrupted.\n")
    os._exit(130)


def main() -> None:
    """Run the command line, and end the process with its exit status."""
    if (usual := signal.getsignal(signal.SIGINT)) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _give_up)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Whoever has started it may ignore that.
    # Collecting garbage among the imports, and taking them apart at the end, would cost a tenth of
    # a short run. Every command has closed its files and flushed its output by then.
    gc.set_threshold(500_000)
    from formup._cli.group import cli

    try:
        signal.signal(signal.SIGINT, usual)
        cli(prog_name="formup")
    except KeyboardInterrupt:
        _give_up()
    except SystemExit as end:
        if not isinstance(end.code, int | None) or sys.gettrace():
            raise
        os._exit(end.code or 0)


if __name__ == "__main__":
    main()
