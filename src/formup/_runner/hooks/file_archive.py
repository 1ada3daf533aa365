"""Reads a tar or zip file into the attempt's own files, and refuses one that leads outside.

No name in an archive is ever opened: contents are stored by their digests, and are put in place
later, as the files of a source directory are.
"""

import hashlib
import os
import stat
import tarfile
import zipfile

from formup._runner import disk
from formup._runner.context import Context, Failure
from formup._runner.hooks.file_entries import parents, shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any, Dict, List

    # By relative path, each after its parent. A member has a `kind`, and a file or link has more.
    Members = Dict[bytes, Dict[str, Any]]

_ZSTANDARD = b"\x28\xb5\x2f\xfd"
_MOST_LINKS = 40  # as Linux follows
_MADE_ON_UNIX, _HAS_UTF8_NAME = 3, 0x800


class _Refused(Exception):
    """Why an archive cannot be unpacked."""


def unpack(context: Context, archive: bytes, strip: int, folder: str) -> "Members":
    """Store the contents of an archive for `folder`, and return its members. Raises Failure."""
    reader = _Reader(context, strip)
    try:
        reader.read(archive)
    except Failure:
        raise
    except Exception as error:  # Each compression has errors of its own.
        cause = disk.describe(error) if isinstance(error, OSError) else str(error)
        raise Failure("cannot unpack the archive for %s: %s" % (folder, cause)) from None
    return dict(sorted(reader.members.items()))


class _Reader:
    """Collects the members of one archive."""

    def __init__(self, context: Context, strip: int) -> None:
        self._context = context
        self._strip = strip
        self._files: "Members" = {}  # by their whole names, which hard links go by
        self.members: "Members" = {}

    def read(self, archive: bytes) -> None:
        """Read all members, and check where they lead."""
        with open(self._decompressed(archive), "rb") as file:
            # A tar file that ends in a jar would pass for a zip file, so tar is tried first.
            try:
                tar = tarfile.open(fileobj=file, encoding="utf-8")  # noqa: SIM115
            except tarfile.ReadError:
                if not zipfile.is_zipfile(file):
                    message = "it is neither a tar nor a zip file that this node's Python can read"
                    raise _Refused(message + "; to have it as it is, remove 'extract'") from None
                self._read_zip(zipfile.ZipFile(file))
            else:
                self._read_tar(tar)
        if not self.members:
            raise _Refused("nothing is left of it; lower 'strip'" if self._strip else "it is empty")
        for path, member in list(self.members.items()):
            for parent in parents(path):
                if self.members.setdefault(parent, {"kind": "directory"})["kind"] != "directory":
                    raise _Refused(
                        "%s lies behind the link or file %s" % (shown(path), shown(parent))
                    )
            if member["kind"] == "link" and not self._stays_inside(path):
                raise _Refused("the link %s leads outside the folder" % shown(path))

    def _decompressed(self, archive: bytes) -> bytes:
        """Return an archive that Python can read. It knows Zstandard only from 3.14 on."""
        with open(archive, "rb") as file:
            if file.read(4) != _ZSTANDARD or "zst" in tarfile.TarFile.OPEN_METH:
                return archive
        plain = self._context.file("decompressed")
        try:
            code = self._context.execute([b"zstd", b"-dqf", b"-o", plain, b"--", archive], {})
        except Failure as failure:
            if failure.exit_code != 127:
                raise
            raise _Refused("it needs the program zstd; install that in an earlier task") from None
        if code:
            raise _Refused("zstd ended with exit code %d" % code)
        return plain

    def _read_tar(self, tar: tarfile.TarFile) -> None:
        for info in tar:
            name, target = _as_bytes(info.name), _as_bytes(info.linkname)
            if info.isdir():
                self._add(name, {"kind": "directory"})
            elif info.issym():
                self._add(name, {"kind": "link", "target": target})
            elif info.islnk():
                original = self._files.get(b"/".join(_names(target)))
                if not original:
                    raise _Refused("the hard link %s leads to no file of the archive" % shown(name))
                self._add(name, original)
            elif info.isreg():
                content = tar.extractfile(info)
                assert content
                self._add(name, dict(self._stored(content, info.mode), mtime=int(info.mtime)))
            else:
                raise _Refused("%s is neither a file, a link nor a directory" % shown(name))

    def _read_zip(self, archive: zipfile.ZipFile) -> None:
        for info in archive.infolist():
            name = info.filename.encode("utf-8" if info.flag_bits & _HAS_UTF8_NAME else "cp437")
            is_unix = info.create_system == _MADE_ON_UNIX
            name = name if is_unix else name.replace(b"\\", b"/")
            mode = info.external_attr >> 16 if is_unix else 0
            if name.endswith(b"/") or stat.S_ISDIR(mode):
                self._add(name, {"kind": "directory"})
                continue
            with archive.open(info) as content:
                if stat.S_ISLNK(mode):
                    self._add(name, {"kind": "link", "target": content.read(4096)})
                else:
                    self._add(name, self._stored(content, stat.S_IMODE(mode) or 0o644))

    def _stored(self, content: "IO[bytes]", mode: int) -> "Dict[str, Any]":
        """Store a file's content, and return it as a member that others cannot write."""
        draft, digest, size = self._context.file("member"), hashlib.sha256(), 0
        with os.fdopen(disk.create(draft), "wb") as copy:
            for block in iter(lambda: content.read(1 << 20), b""):
                size += copy.write(block)
                digest.update(block)
                self._context.check_deadline()
        os.rename(draft, self._context.file(digest.hexdigest()))
        new_mode = mode & 0o755 | stat.S_IRUSR
        return {"kind": "file", "sha256": digest.hexdigest(), "size": size, "new_mode": new_mode}

    def _add(self, name: bytes, member: "Dict[str, Any]") -> None:
        names = _names(name)
        if member["kind"] == "file":
            self._files[b"/".join(names)] = member
        if names[self._strip :]:
            self.members[b"/".join(names[self._strip :])] = member

    def _stays_inside(self, link: bytes) -> bool:
        """Follow a link through the archive's other links, as the kernel would."""
        reached: "List[bytes]" = []
        ahead, followed = link.split(b"/"), 0
        while ahead and followed <= _MOST_LINKS:
            name = ahead.pop(0)
            member = self.members.get(b"/".join([*reached, name]), {})
            if name == b"..":
                if not reached:
                    return False
                reached.pop()
            elif member.get("kind") == "link":
                if member["target"][:1] in (b"/", b"") or b"\0" in member["target"]:
                    return False
                ahead, followed = member["target"].split(b"/") + ahead, followed + 1
            elif name not in (b"", b"."):
                reached.append(name)
        return True  # A loop leads nowhere.


def _as_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def _names(path: bytes) -> "List[bytes]":
    """Return the names that a member's path consists of, provided that it stays inside."""
    names = [name for name in path.split(b"/") if name not in (b"", b".")]
    if (names and path.startswith(b"/")) or b".." in names or b"\0" in path:
        raise _Refused("%s leads outside the folder" % shown(path))
    return names
