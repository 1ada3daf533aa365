"""Tiny repositories of made-up packages, for apt and for dnf."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

from tests.support.needs import need_programs


def _run(*argv, **options):
    return subprocess.run(argv, check=True, capture_output=True, text=True, **options).stdout


class AptRepository:
    """A flat repository in a folder, signed with a key of its own."""

    def __init__(self, path):
        need_programs("dpkg-deb", "gpg", "gpgconf")
        self.path = path
        path.mkdir()
        self._keys = tempfile.TemporaryDirectory(dir="/tmp")  # The path of a socket must be short.
        self._gpg("--passphrase=", "--quick-generate-key", "Tests", "ed25519", "sign", "never")
        self.key = self._gpg("--armor", "--export")
        self._entries = {}

    def _gpg(self, *words):
        return _run("gpg", "--batch", "--yes", "--homedir", self._keys.name, *words, cwd=self.path)

    def add(self, name, version, fields="", files=None):
        """Build a package. `files` has texts by path, where DEBIAN/ holds its scripts."""
        control = f"Package: {name}\nVersion: {version}\nArchitecture: all\n{fields}"
        control += "Maintainer: Tests <tests@example.org>\nDescription: A test\n"
        archive = self.path / f"{name}_{version.rpartition(':')[2]}.deb"
        with tempfile.TemporaryDirectory() as root:
            for path, text in {"DEBIAN/control": control, **(files or {})}.items():
                Path(root, path).parent.mkdir(parents=True, exist_ok=True)
                Path(root, path).write_text(text)
                Path(root, path).chmod(0o755 if text.startswith("#!") else 0o644)
            Path(root).chmod(0o755)
            _run("dpkg-deb", "-Zgzip", "--build", root, archive)
        data = archive.read_bytes()
        self._entries[name, version] = (
            f"{control}Filename: ./{archive.name}\nSize: {len(data)}\n"
            f"SHA256: {hashlib.sha256(data).hexdigest()}\n"
        )

    def withdraw(self, name, version):
        """Take a package out, as a mirror does once it has a newer one."""
        del self._entries[name, version]
        (self.path / f"{name}_{version}.deb").unlink()

    def publish(self):
        """Write and sign the index. Each is dated later, or a client could keep the last."""
        index = "\n".join(self._entries.values()).encode()
        (self.path / "Packages").write_bytes(index)
        digest = hashlib.sha256(index).hexdigest()
        release = f"Date: Thu, 01 Jan 2026 00:00:00 UTC\nSHA256:\n {digest} {len(index)} Packages\n"
        (self.path / "Release").write_text(release)
        signed = self.path / "InRelease"
        earlier = signed.stat().st_mtime if signed.exists() else 1_770_000_000
        self._gpg("--clearsign", "--output", signed.name, "Release")
        for name in ("InRelease", "Packages"):
            _run("touch", f"--date=@{int(earlier) + 60}", self.path / name)

    def close(self):
        """End the agent that gpg has started, and remove the key."""
        _run("gpgconf", "--homedir", self._keys.name, "--kill", "gpg-agent")
        self._keys.cleanup()


def rpm_script(name, version, fields="", sections=""):
    """Return the commands that build a package into /srv/rpms/noarch."""
    spec = f"Name: {name}\nVersion: {version}\nRelease: 1\nSummary: A test\nLicense: None\n"
    spec += f"BuildArch: noarch\n{fields}%description\nA test\n{sections}%files\n"
    return (
        f"cat > /tmp/a.spec <<'END'\n{spec}END\n"
        "rpmbuild --quiet -bb --nodeps --define '_rpmdir /srv/rpms' /tmp/a.spec\n"
    )
