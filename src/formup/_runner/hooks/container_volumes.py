"""Hands a container's anonymous volumes on to the container that takes its place.

Only a container knows which of these nameless volumes are its own. So that is written to the disk
before any container is removed, and stays there as the volumes do: for a run that is killed
halfway, for a rollback, and for another task of the stack that comes to have the container.
"""

import json
import os
import posixpath
import re

from formup._runner import disk
from formup._runner.context import Context, Failure
from formup._runner.hooks.container_engine import ContainerEngine, label_of, repository

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional, Set, Tuple

    Map = Dict[str, Any]

SERVICE = "formup.service"  # a label: Compose's project, the service, and the replica's number
_MOUNT = re.compile(r"(?:(--volume|--mount|--tmpfs)=|(-v)=?)(.+)", re.DOTALL)
_UNSURE = (
    "container '%s' leaves with data in %s, and '%s' arrives with a like image. To hand the data"
    " on, rename one container and change nothing else in it. To start without the data, remove the"
    " old one in an apply of its own"
)


class AnonymousVolumes:
    """The anonymous volumes that the stack's containers have had on this node."""

    def __init__(self, context: Context, engine: ContainerEngine) -> None:
        self._context = context
        self._engine = engine

    def _path(self, name: str) -> bytes:
        return self._context.spool.kept_file("volumes of " + name)

    def of(self, name: str) -> "Dict[str, str]":
        """Return the volumes that the containers of this name have had, by their paths in those."""
        return dict(json.loads(disk.read(self._path(name)) or "{}"))

    def note(self, name: str, container: "Map") -> None:
        """Remember the volumes of a container, as those of whichever comes to have this name."""
        known = self.of(name)
        volumes = dict(known, **anonymous(container))
        if volumes != known:
            disk.replace(self._path(name), json.dumps(volumes).encode())

    def follow_renames(self, found: "Map", specs: "List[Map]", images: "Map") -> None:
        """Give the volumes of containers that leave to the same containers under new names.

        Raises Failure where a new one may or may not be meant to have them.
        """
        wanted = {spec["name"] for spec in specs}
        leaving = {
            name: old for name, old in found.items() if name not in wanted and anonymous(old)
        }
        absent = [spec for spec in specs if spec["name"] not in found and spec["kind"] == "service"]
        arriving = [spec for spec in absent if not self.of(spec["name"])]
        # A run that was killed may have got so far.
        handed = {volume for spec in absent for volume in self.of(spec["name"]).values()}
        staying = {_service(label_of(found[name], SERVICE)) for name in wanted & set(found)} - {""}
        heirs = {}
        for name, old in sorted(leaving.items()):
            is_handed = handed.issuperset(anonymous(old).values())
            heir = None if is_handed else _heir(name, old, arriving, images, staying)
            if heir:
                arriving.remove(heir)
            if heir or is_handed:
                heirs[name] = heir
        for name, heir in heirs.items():
            if heir:
                self.note(heir["name"], leaving[name])
                self._log("hand the volumes of %s to %s" % (name, heir["name"]))
            os.unlink(self._path(name))

    def attach(self, name: str, image: str, options: "List[str]") -> "List[str]":
        """Return a new container's options, with its former volumes where it would get new ones."""
        volumes = self._existing(name)
        if not volumes:
            return options
        result, unused = [], self._engine.volumes_of_image(image) & set(volumes)
        for option in _joined(options):
            path, template = _mount_in(option)
            unused.discard(path)
            if option.startswith("--volumes-from="):
                (host,) = self._engine.inspect(option.partition("=")[2].partition(":")[0])
                unused -= {posixpath.normpath(m["Destination"]) for m in host.get("Mounts") or ()}
            is_known = template and path in volumes
            result.append(template.replace("\0", volumes[path]) if is_known else option)
        return result + ["--volume=%s:%s" % (volumes[path], path) for path in sorted(unused)]

    def _existing(self, name: str) -> "Dict[str, str]":
        """Return those of a container's volumes that nobody has removed."""
        volumes = self.of(name)
        present = self._engine.volumes() if volumes else []
        for path, volume in sorted(volumes.items()):
            if volume not in present:
                self._log("the volume that %s had in %s is gone" % (name, path))
                del volumes[path]
        return volumes

    def _log(self, line: str) -> None:
        self._context.log((line + "\n").encode())


def anonymous(container: "Map") -> "Dict[str, str]":
    """Return a container's anonymous volumes by their paths in it."""
    return {
        posixpath.normpath(mount["Destination"]): mount["Name"]
        for mount in container.get("Mounts") or ()
        if re.fullmatch("[0-9a-f]{64}", mount.get("Name") or "")
    }


def _service(label: str) -> str:
    return label.rpartition(" ")[0]


def _heir(
    name: str, old: "Map", arriving: "List[Map]", images: "Map", staying: "Set[str]"
) -> "Optional[Map]":
    """Return the arriving container that is the leaving one under another name, if there is one."""
    label, config = label_of(old, SERVICE), old["Config"]
    for spec in arriving:
        if label and spec.get("service") == label:
            return spec
    if _service(label) in staying:
        return None  # It is a replica too many.
    alike = [
        spec
        for spec in arriving
        if repository(spec["image"]) == repository(config["Image"])
        and _service(spec.get("service", "")) not in staying
        # A project that is given another name starts anew, as its named volumes do.
        and (not label or spec.get("service", label).split()[0] == label.split()[0])
    ]
    same = [
        spec
        for spec in alike
        if images[spec["name"]]
        == (label_of(old, "formup.image") or old["Image"].rpartition(":")[2])
        and {"%s=%s" % pair for pair in spec["environment"].items()} <= set(config.get("Env") or ())
        and spec["command"] in ([], config.get("Cmd"))
    ]
    if len(same) > 1:  # Replicas keep their numbers.
        same = [s for s in same if s["name"].rpartition("-")[2] == name.rpartition("-")[2]]
    if alike and len(same) != 1:
        raise Failure(_UNSURE % (name, min(anonymous(old)), alike[0]["name"]))
    return same[0] if same else None


def _joined(options: "List[str]") -> "List[str]":
    """Return the options with the value of each mount in the same word as its flag."""
    words, rest = [], iter(options)
    for word in rest:
        is_flag = word in ("-v", "--volume", "--mount", "--tmpfs", "--volumes-from")
        words.append("%s=%s" % (word, next(rest, "")) if is_flag else word)
    return words


def _mount_in(option: str) -> "Tuple[str, str]":
    """Return the path that an option mounts something at, if it does.

    For an anonymous volume, also return the option with a NUL where a volume's name would go.
    """
    mount = _MOUNT.fullmatch(option)
    if not mount:
        return "", ""
    flag, value = mount.group(1) or "--volume", mount.group(3)
    if flag == "--mount":
        fields = dict(field.partition("=")[::2] for field in value.split(","))
        path = fields.get("target") or fields.get("destination") or fields.get("dst") or ""
        is_new = fields.get("type", "volume") == "volume" and not {"source", "src"} & set(fields)
        return posixpath.normpath(path), option + ",source=\0" if is_new else ""
    parts = value.split(":")
    if flag == "--volume" and len(parts) > 1:
        return posixpath.normpath(parts[1]), ""
    return posixpath.normpath(parts[0]), "--volume=\0:" + value if flag == "--volume" else ""
