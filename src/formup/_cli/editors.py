"""The commands that write files for someone who is about to edit."""

import contextlib
import json
import shlex
from pathlib import Path
from typing import Literal

import click

import formup
from formup import InputError
from formup._cli.options import JSON, reporting
from formup._cli.terminal import out, out_json


@click.command()
@click.argument("directory", metavar="[DIR]", type=click.Path(path_type=Path), default=".")
@JSON
def init(directory: Path, as_json: bool) -> None:
    """Write a small working cluster on local nodes, and its schema."""
    path, beside = directory / "formup.yaml", directory / "formup.schema.json"
    with reporting(as_json):
        pointer = f"# yaml-language-server: $schema={beside.name}\n".encode()
        starter = Path(__file__).with_name("starter.yaml").read_bytes()
        _create({path: pointer + starter, beside: _encoded(formup.schema())})
    if as_json:
        out_json({"files": [str(path), str(beside)]})
    else:
        enter = "" if directory == Path() else f"cd {shlex.quote(str(directory))} && "
        out(f"Wrote {path} and {beside}. Next: {enter}formup apply")


@click.command()
@click.argument("kind", type=click.Choice(["cluster", "service", "nodes"]), default="cluster")
@click.option(
    "--out", "path", metavar="FILE", type=click.Path(path_type=Path), help="Write it here."
)
@JSON
def schema(kind: Literal["cluster", "service", "nodes"], path: Path | None, as_json: bool) -> None:
    """Print the JSON Schema of a cluster, service or nodes file, for editors."""
    with reporting(as_json):
        described = formup.schema(kind)
        if path is None:
            out_json(described)
            return
        try:
            path.write_bytes(_encoded(described))
        except OSError as error:
            message = f"cannot write {path}: {error.strerror}"
            raise InputError(message, "name another file") from None
    if as_json:
        out_json({"files": [str(path)]})
    else:
        out(f"Wrote {path}.")


def _encoded(described: object) -> bytes:
    return json.dumps(described, indent=2).encode() + b"\n"


def _create(files: dict[Path, bytes]) -> None:
    """All of them or none, and none over a file that is there."""
    with contextlib.ExitStack() as undo:
        for path, content in files.items():
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    undo.callback(path.unlink, missing_ok=True)
                    file.write(content)
            except OSError as error:
                message = f"cannot write {path}: {error.strerror}"
                raise InputError(message, "name another folder") from None
        undo.pop_all()
