"""Makes a Debian image, with packages in apt's cache that can then be installed offline."""

import contextlib
import fcntl
import os
import platform
import re
import shlex
import shutil
import subprocess
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from formup._model.errors import FormupError, InputError
from formup._process.children import Child

# What a bare server has, and formup needs of one.
BASE = (
    *("systemd", "systemd-sysv", "dbus", "libpam-systemd", "openssh-server", "python3", "sudo"),
    *("iproute2", "procps", "curl", "ca-certificates"),
)

_MARK = "etc/formup-image"  # tells an image that was made here from anything else
_SOURCES = ("sources.list", "sources.list.d/debian.sources", "sources.list.d/ubuntu.sources")
_PACKAGE = r"[a-z0-9][a-z0-9+.-]+(:[a-z0-9-]+)?([=/][\w.+:~*-]+)?"
_LINES_SHOWN = 8
# Runs a command, and ends its process group once the input is closed.
_WATCHED = """exec {spare}<&0 < /dev/null
(read _ <&{spare}; kill -TERM 0) > /dev/null 2>&1 & trap : TERM PIPE
"$@"; status=$?; kill $! 2> /dev/null
test $status = 0 || test -z "$0" || rm -rf --one-file-system -- "$0"; exit $status"""


def make_image(path: Path, packages: Sequence[Sequence[str]]) -> None:
    """Make an image of this machine's release, from its apt sources. Raises FormupError.

    A path that ends in `.tar` becomes a tar file, and any other a folder. Each list of `packages`
    is downloaded with what it depends on, apart from the others, with which it may conflict.
    A folder that was made here before only gains the packages.
    """
    for name in (name for names in packages for name in names):
        if not re.fullmatch(_PACKAGE, name, re.ASCII):
            raise InputError(f"'{name}' is not a Debian package", "write NAME or NAME=VERSION")
    path = path.resolve()
    is_tar = path.suffix == ".tar"
    if not is_tar and os.geteuid():
        message = "only root can make an image as a folder, whose files have many owners"
        raise InputError(message, f"name a tar file, such as {path.name}.tar")
    downloads = [["apt-get", "install", "-qq", "--download-only", *names] for names in packages]
    try:
        with _turn(path) as lock:
            _refuse_to_replace(path, is_tar=is_tar)
            if (path / _MARK).exists():
                for command in (["apt-get", "update", "-qq"], *downloads):
                    _run(["chroot", str(path), *command], lock)
            else:
                _bootstrap(path, downloads, lock, is_tar=is_tar)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}", "choose another path") from None


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[int]:
    """Wait until nobody else makes an image in the same folder, and give the lock's descriptor."""
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(folder)


def _refuse_to_replace(path: Path, *, is_tar: bool) -> None:
    """Raise InputError unless the path is free, an empty folder, or an image that was made here."""
    if not os.path.lexists(path):
        return
    if not is_tar and path.is_dir() and ((path / _MARK).exists() or not any(path.iterdir())):
        return
    if is_tar and path.is_file():
        with contextlib.suppress(tarfile.TarError), tarfile.open(path) as archive:
            if any(entry.name == f"./{_MARK}" for entry in archive):
                return
    raise InputError(f"{path} exists, and is no image that formup has made", "choose another path")


def _bootstrap(path: Path, downloads: list[list[str]], lock: int, *, is_tar: bool) -> None:
    """Run mmdebstrap. The image gets its name only once it is whole."""
    release, sources = _release_and_sources()
    if not shutil.which("mmdebstrap"):
        raise InputError("an image needs the program mmdebstrap", "install the package mmdebstrap")
    partial = path.with_name(f".{path.name}.partial")
    hooks = [f'chroot "$1" {shlex.join(command)}' for command in downloads]
    hooks.append(f'echo {shlex.quote(release)} > "$1/{_MARK}"')
    command = [
        *("mmdebstrap", "--mode=unshare", "--variant=apt", f"--include={','.join(BASE)}"),
        *(f"--format={'tar' if is_tar else 'directory'}", "--skip=cleanup/apt"),
        '--aptopt=APT::Install-Recommends "false"',
        '--aptopt=Acquire::Retries::Delay "false"',  # Offline, each failure would take 7 s.
        *(f"--customize-hook={hook}" for hook in hooks),
        *(release, str(partial), *sources),
    ]
    _remove(partial)
    _run(command, lock, partial)
    partial.replace(path)


def _release_and_sources() -> tuple[str, list[str]]:
    """Return the name of this machine's release, and the files that say where its packages are."""
    release = ""
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    paths = (Path("/etc/apt", name) for name in _SOURCES)
    sources = [p for p in paths if p.exists() and re.search(rb"(?m)^(deb|Types:)", p.read_bytes())]
    if not (release and sources):
        message = "an image is made from this machine's apt sources, and it has none"
        raise InputError(message, "make it on Debian as a tar file, and copy that here")
    return release, list(map(str, sources))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _run(command: list[str], lock: int, partial: Path | None = None) -> None:
    """Run a program that ends when formup does. If it fails, raise its last words.

    It holds the `lock` until it has ended, and what it leaves at `partial` by a failure is removed.
    """
    script = _WATCHED.format(spare=8 if lock == 9 else 9)
    with Child(
        ["/bin/sh", "-c", script, str(partial or ""), *command],
        env=os.environ | {"LC_ALL": "C.UTF-8"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[lock],
        start_new_session=True,
    ) as child:
        assert child.stdout
        said = child.stdout.read().decode(errors="replace").splitlines()
        child.wait()
    if child.returncode:
        errors = [line for line in said if line.startswith("E: ") and "mmdebstrap" not in line]
        shown = "\n  ".join((errors or said)[:_LINES_SHOWN] if errors else said[-_LINES_SHOWN:])
        remedy = "check the packages' names, and that 'apt-get update' works on this machine"
        raise FormupError(f"the image could not be made:\n  {shown}", remedy)
