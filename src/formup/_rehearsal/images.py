"""Finds what the name of an image stands for."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from formup._model.diagnostics import Command, Place
from formup._model.errors import InputError
from formup._process.children import Child, output_of

_ENGINES = ("podman", "docker")
_REFERENCE = r"[a-zA-Z0-9][\w.:/@-]*"


class Image(Struct, frozen=True):
    """An image as it was named, by `--image` or at a `place` in a file."""

    name: str
    folder: Path  # where a relative path starts
    place: Place | None = None

    @property
    def path(self) -> Path:
        """Where it is, if it is a folder or a tar file."""
        return Path(os.path.realpath(self.folder / os.path.expanduser(self.name)))

    @property
    def key(self) -> str:
        """What tells it from other images, however it is spelled."""
        return str(self.path) if os.path.exists(self.path) else self.name

    def engine(self, env: Mapping[str, str]) -> str | None:
        """Return the container engine that has it, or None for a path. Raises InputError."""
        if os.path.isdir(self.path) and os.geteuid() not in (0, self.path.stat().st_uid):
            remedy = "pack it into a tar file as root, and name that"
            raise self.refusal("without root, a folder has to be your own", remedy)
        if os.path.exists(self.path):
            return None
        if re.fullmatch(_REFERENCE, self.name):
            for engine in filter(None, (shutil.which(e, path=env.get("PATH")) for e in _ENGINES)):
                asked = [engine, "image", "inspect", "--format={{.Id}}", self.name]
                if output_of(asked, env=env)[0].strip():
                    return engine
        is_below = self.path.is_relative_to(Path.cwd())
        where = os.path.relpath(self.path) if is_below else str(self.path)
        make = Command("or, to make a Debian image there", (where,), "image")
        raise InputError(
            f"there is no image '{self.name}': it is no folder or tar file,"
            " and neither Podman nor Docker has it",
            "correct the name, or pull the image",
            self.place,
            commands=[] if ":" in self.name else [make],
        )

    def save(self, engine: str, file: BinaryIO, env: Mapping[str, str]) -> None:
        """Have an engine write its layers to a file. This makes no container. Raises InputError."""
        command = [engine, "image", "save", self.name]
        with Child(
            command, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE
        ) as child:
            said = child.communicate()[1].decode(errors="replace").strip()
        if child.returncode:
            raise self.refusal(said, "export it to a tar file, and name that")

    def refusal(self, why: str, remedy: str) -> InputError:
        """Return the error that says why it cannot be used."""
        return InputError(f"the image '{self.name}' cannot be used: {why}", remedy, self.place)
