"""Reads Compose projects without a stack: as formup does, and as the real Compose does."""

import json
import subprocess
import textwrap

from formup._actions.containers.compose.folder_files import FolderFiles
from formup._actions.containers.compose.reading import Project
from formup._actions.containers.descriptions import for_hook
from formup._model.diagnostics import Place, Source
from formup._source.folder import Folder
from tests.support.tools import program


def write(folder, files):
    """Write files by their paths. A text is dedented, and bytes are written as they are."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        (folder / name).write_bytes(data)


def read(folder, inputs=None, **options):
    """Return formup's reading of the project in a folder, or raise InputError."""
    files = FolderFiles(Folder(), folder, Place(Source("formup.yaml", ""), 1))
    return Project(files, ["compose.yaml"], finds_more=True).read(
        inputs or {}, folder.name, **options
    )


def containers(folder, inputs=None):
    """Return what the hook gets for each container, by its name."""
    return {each.name: for_hook(each) for each in read(folder, inputs).containers}


def config(folder, inputs=None):
    """Return what `docker-compose config` makes of it, or None if it refuses, and its warnings."""
    argv = [program("docker-compose", "docker-compose"), "config", "--format", "json"]
    done = subprocess.run(
        argv, cwd=folder, env=inputs or {}, capture_output=True, text=True, check=False
    )
    # It doubles each dollar, so that its output can be read again.
    return None if done.returncode else json.loads(done.stdout.replace("$$", "$")), done.stderr
