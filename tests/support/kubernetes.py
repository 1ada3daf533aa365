"""Releases of Kubernetes from conda-forge, and an image, for machines with no route out."""

import hashlib
import io
import json
import subprocess
import tarfile
from pathlib import Path

from tests.support.tools import program

IMAGE = "localhost/busybox:1"
_PROGRAMS = (
    *("kube-apiserver", "kube-controller-manager", "kube-scheduler"),
    *("kubelet", "kube-proxy", "kubectl"),
)


def kubectl(minor):
    """Return the path of a release's client."""
    return program(f"kubernetes-{minor}", "kubectl")


def pack_release(minor, folder):
    """Write an archive that is laid out as the makers' is. Return its version and its checksum."""
    path = folder / f"{minor}.tar"
    with tarfile.open(path, "w", dereference=True) as archive:
        for name in _PROGRAMS:
            archive.add(kubectl(minor).with_name(name), f"kubernetes/server/bin/{name}")
    said = subprocess.check_output([kubectl(minor).with_name("kubelet"), "--version"], text=True)
    with path.open("rb") as file:
        return said.split(" v")[1].strip(), hashlib.file_digest(file, "sha256").hexdigest()


def pack_image(path):
    """Write IMAGE as `docker save` would. By itself it only waits, as a pod's sandbox does."""
    layer = _tar({"bin/busybox": Path("/bin/busybox").read_bytes()})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": ["/bin/busybox"], "Cmd": ["sleep", "inf"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    texts = {"config.json": config, "manifest.json": manifest}
    path.write_bytes(
        _tar({n: json.dumps(v).encode() for n, v in texts.items()} | {"layer.tar": layer})
    )


def _tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()
