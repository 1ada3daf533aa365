"""The `formup` command."""

import gc
import os
import sys


def main() -> None:
    # Collecting garbage among the imports, and taking them apart at the end, would cost a tenth of
    # a short run. Every command has closed its files and flushed its output by then.
    gc.set_threshold(100_000)
    from formup._cli.commands import formup

    try:
        formup(prog_name="formup")
    except SystemExit as end:
        if not isinstance(end.code, int | None) or sys.gettrace():
            raise
        os._exit(end.code or 0)


if __name__ == "__main__":
    main()
