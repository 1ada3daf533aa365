"""The `formup` command."""

import gc


def main() -> None:
    # Imports make many objects and no garbage, and every run waits for them.
    gc.disable()
    from formup._cli.commands import formup

    gc.freeze()
    gc.enable()
    formup(prog_name="formup")


if __name__ == "__main__":
    main()
