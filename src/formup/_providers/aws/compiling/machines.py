"""Reads what node groups and builders have in common, and makes nodes of their instances."""

import re
from typing import Any

from msgspec import Struct

from formup._inventory.nodes import Provided
from formup._model.work import Origin
from formup._providers.aws import values
from formup._providers.aws.compiling.section import Section
from formup._providers.aws.compiling.surroundings import Surroundings
from formup._providers.aws.values import CLUSTER_GROUP, resource_name
from formup._source.shapes import Fields
from formup._source.tree import Scalar

PROVIDER = "aws"
_MOST_USER_DATA = 16384
_OF_JOINING = 6000  # the program, and a CA's certificate
_BOOT_TIMEOUT = 300.0
# The least, the most, and the most for each GiB.
_IOPS = {"gp3": (3000, 80_000, 500), "io1": (100, 64_000, 50), "io2": (100, 256_000, 1000)}
_GIB = {
    "gp2": (1, 16384),
    "io1": (4, 16384),
    "io2": (4, 65536),
    "standard": (1, 1024),
    **dict.fromkeys(("st1", "sc1"), (125, 16384)),
}


class Machine(Struct, frozen=True):
    launch: values.Launch  # without its image
    image: Scalar
    after: tuple[str, ...]
    tags: dict[str, str]
    connect: str | None
    boot_timeout: float

    def node(self, instance: values.Instance, region: str, data: dict[str, Any]) -> Provided:
        public = "" if self.connect == "private" else instance.public_address
        origin = Origin(
            PROVIDER,
            region,
            public or instance.address,
            public if self.connect == "public" else instance.address,
            instance.launched + self.boot_timeout,
        )
        return Provided(instance.id, instance.address, origin, data)


def is_image_id(text: str) -> bool:
    return re.fullmatch("ami-[0-9a-f]{8,17}", text) is not None


def read_machine(
    fields: Fields, image: Scalar, section: Section, around: Surroundings, *, pulls: bool = False
) -> Machine:
    section.exclude(fields, "key_pair", "key_name")
    section.exclude(fields, "iam_role", "instance_profile")
    if not is_image_id(image.text):
        section.refer("images", image, ", or give an id such as ami-0123456789abcdef0")
    after = [resource_name("ingress")]

    def referred(kind: str, key: str) -> Any:
        spec = around.spec_of(kind, section.refer(kind, fields[key])) if key in fields else None
        after.extend([resource_name(kind, fields[key].text)] if spec else [])
        return spec

    pair, role = referred("key_pairs", "key_pair"), referred("iam_roles", "iam_role")
    user_data, most = fields.text("user_data") or "", _MOST_USER_DATA - _OF_JOINING * pulls
    if (size := len(user_data.encode())) > most:
        message = f"'user_data' has {size:,} bytes, and there is room for {most:,}"
        section.diagnostics.error(message, fields.place("user_data"), "make tasks of it")
    groups = {CLUSTER_GROUP, *map(section.group, fields.get("security_groups", ()))}
    volumes = {key.text: _volume(its, section) for key, its in fields.get("volumes", ())}
    launch = values.Launch(
        "",
        fields.text("instance_type") or "",
        pair.name if pair else fields.text("key_name") or "",
        pair.public_key if pair else "",
        role.name if role else fields.text("instance_profile") or "",
        tuple(sorted(groups)),
        _volume(fields.get("root_volume"), section),
        {device: volume for device, volume in sorted(volumes.items()) if volume},
        fields.get("public_ip"),
        user_data,
        revision=fields.text("revision") or "",
    )
    if launch.root_volume and launch.root_volume.type in ("st1", "sc1"):
        message = f"an instance cannot boot from {launch.root_volume.type}"
        section.diagnostics.error(message, fields.place("root_volume"), "choose gp3")
    boot_timeout = fields.get("boot_timeout", _BOOT_TIMEOUT)
    return Machine(
        launch, image, tuple(after), section.tags(fields), fields.get("connect"), boot_timeout
    )


def _volume(fields: Fields | None, section: Section) -> values.Volume | None:
    if fields is None or not section.require(fields, "this volume", "size"):
        return None
    volume = values.Volume(**fields)
    least, most = _GIB.get(volume.type, (1, 65536))
    if not least <= volume.size <= most:
        message = f"a volume of type {volume.type} cannot have {volume.size} GiB"
        section.diagnostics.error(message, fields.place("size"), f"write {least} to {most:,}")
    least, most, per_gib = _IOPS.get(volume.type, (0, 0, 0))
    most = min(most, max(least, per_gib * volume.size))
    if per_gib and volume.iops and not least <= volume.iops <= most:
        message = f"{volume.size} GiB of {volume.type} cannot have {volume.iops:,} IOPS"
        section.diagnostics.error(message, fields.place("iops"), f"write {least:,} to {most:,}")
    if volume.type in ("io1", "io2"):
        section.require(fields, f"a volume of type {volume.type}", "iops")
    elif volume.type != "gp3":
        section.exclude(fields, "type", "iops")
    return volume
