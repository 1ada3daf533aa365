"""Releases of other projects, taken from PyPI when a test first needs them, and never committed."""

import fcntl
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.needs import need
from tests.support.project import ROOT

CACHE = ROOT / ".venv/upstream"


def of_heat(program):
    """Return the path of a program of Heat, its clients or its agents, or skip the test."""
    path = ROOT / ".venv/heat/bin" / program
    need(path.exists(), f"{path}, which 'make test-tools' installs")
    return path


def release(name, version):
    """Return an unpacked source distribution. Tests share it, so copy it before any change."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = CACHE / f"{name}-{version}"
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                _download(f"{name}=={version}", Path(scratch))
                with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                    archive.extractall(Path(scratch, "out"), filter="data")
                next(Path(scratch, "out").iterdir()).rename(folder)
    return folder


def _download(requirement, target):
    """The wheels hold no templates, and today's setuptools refuses the old releases' metadata."""
    pip = [CACHE / "fetch/bin/pip", "--quiet", "--retries=1"]
    sources = ["--no-deps", "--no-binary=:all:", "--no-build-isolation", f"--dest={target}"]
    for command in (
        [sys.executable, "-m", "venv", CACHE / "fetch"] * (not pip[0].exists()),
        [*pip, "install", "setuptools==59.8.0", "pbr", "wheel"],
        [*pip, "download", *sources, requirement],
    ):
        result = command and subprocess.run(command, capture_output=True, text=True, check=False)
        need(
            not result or result.returncode == 0,
            f"{requirement} from PyPI: {result and result.stderr}",
        )
