"""The commands that write files for someone who is about to edit."""

import json
import shlex
from pathlib import Path
from typing import Literal

import click

import formup
from formup._cli.errors import reporting
from formup._cli.options import JSON, NETWORKS, ROLES
from formup._cli.terminal import count, out, out_json
from formup._cli.writing import create, deliver
from formup._model.names import name_after


@click.command()
@click.argument("directory", metavar="[DIR]", type=click.Path(path_type=Path), default=".")
@JSON
def init(directory: Path, as_json: bool) -> None:
    """Write a small working cluster on local nodes, and its schema."""
    path, beside = directory / "formup.yaml", directory / "formup.schema.json"
    with reporting(as_json):
        pointer = f"# yaml-language-server: $schema={beside.name}\n"
        starter = Path(__file__).with_name("starter.yaml").read_text("utf-8")
        starter = starter.replace("name: NAME", f'name: "{name_after(path.resolve())}"')
        create({path: pointer + starter, beside: _as_text(formup.schema())})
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
        deliver(_as_text(formup.schema(kind)), path, as_json)


@click.command(name="render")
@click.argument("tree", type=click.Path(path_type=Path))
@click.option(
    "--out", "folder", type=click.Path(path_type=Path), required=True, help="Write it here."
)
@ROLES
@NETWORKS
@JSON
def render_tree(
    tree: Path, folder: Path, roles: Path | None, networks: Path | None, as_json: bool
) -> None:
    """Copy a TripleO tree, with its Jinja templates rendered.

    Other commands render in memory, so this is only for looking at the result.
    """
    with reporting(as_json):
        files = formup.render(tree, folder, roles=roles, networks=networks)
    if as_json:
        out_json({"files": list(map(str, files))})
    else:
        out(f"Rendered {count(len(files), 'file')} into {folder}.")


def _as_text(described: object) -> str:
    return json.dumps(described, indent=2) + "\n"
