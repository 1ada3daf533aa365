"""Images that are chosen, and images that are baked by tasks on a builder."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from formup._clusterfile.providers.preparation import Preparation
from formup._inventory.nodes import Provided
from formup._model.providing import key_of
from formup._model.records import Snapshot
from formup._model.values import NotYetKnown
from formup._model.work import Fingerprint
from formup._providers.aws import schema as schema, values
from formup._providers.aws.compiling.machines import PROVIDER, is_image_id, read_machine
from formup._providers.aws.compiling.section import Declared, Section
from formup._providers.aws.compiling.surroundings import Surroundings
from formup._providers.aws.compiling.works import ResourceWorkBuilder
from formup._providers.aws.values import resource_name
from formup._providers.plan import Resource, parts_of, stored
from formup._source.shapes import Fields, Text
from formup._source.tree import Scalar, Tree, map_of, tree_of

# For a resource's name, its tasks and the login user.
Prepare = Callable[[str, list[tuple[Scalar, Fields | None]], Tree, str | None], Preparation]

_NAME = Text("up to 109 characters here", ".{1,109}")
_OF_LOOKUPS = ("owner", "name", "tags")
_CAPTURE_TIMEOUT = 3600.0
_SEALING = "(seal)"
# Root's outputs are two folders below its spool, and the work directory one below the login user's.
_SEAL = """\
for spool in "$FORMUP_OUTPUTS/../.." "$PWD/.."; do
    rm -rf "$spool/parcels" "$spool/kept"
done
find . -mindepth 1 -delete
login=$(getent passwd "$(stat -c %u .)" | cut -d: -f6)
for home in /root ${login:+"$login"}; do
    rm -f "$home/.ssh/authorized_keys" "$home/.bash_history"
done
rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /var/lib/systemd/random-seed
rm -rf /var/lib/cloud/instance /var/lib/cloud/instances /var/lib/cloud/data /var/lib/cloud/sem
: > /etc/machine-id
sync
"""


class Images:
    def __init__(self, section: Section, around: Surroundings, prepare: Prepare) -> None:
        self._section = section
        self.lookups: dict[str, values.Lookup] = {}
        self._places = {key.text: key.place for key, _ in section.entries("images")}
        self._baked: list[_Baked] = []
        entries = list(section.entries("images"))
        chosen = {key.text for key, fields in entries if not is_baked(fields)}
        for key, fields in entries:
            what = f"image '{key.text}'"
            if not is_baked(fields):
                section.exclude(fields, "owner", *schema.IMAGE.keys.keys() - _OF_LOOKUPS)
                # Without an owner, anybody could publish the newest.
                if section.require(fields, what, "owner"):
                    owner, name = fields["owner"].text, fields.text("name") or "*"
                    self.lookups[key.text] = values.Lookup(owner, name, section.tags(fields))
            elif section.require(fields, what, "base", "instance_type"):
                section.exclude(fields, "base", "owner", "name")
                if fields["base"].text in self._places.keys() - chosen:
                    message = "a baked image cannot be the base of another"
                    remedy = "give both the same base, and share tasks with a YAML anchor"
                    section.diagnostics.error(message, fields.place("base"), remedy)
                self._baked.append(_Baked(key, fields, section, around, prepare))

    def supply(
        self, findings: values.Findings | None, works: ResourceWorkBuilder, snapshot: Snapshot
    ) -> tuple[dict[str, str], list[Resource]]:
        """The id of each image that exists, and the resources."""
        ids = dict(snapshot.discoveries[PROVIDER].choices if findings else {})
        for key in sorted(self.lookups.keys() - ids.keys()) if findings else ():
            message = f"no image in {self._section.region} matches '{key}'"
            remedy = "correct its 'owner', 'name' or 'tags'"
            self._section.diagnostics.error(message, self._places[key], remedy)
        resources: list[Resource] = []
        for baked in self._baked:
            resources += baked.resources(ids, findings or values.Findings(), works, snapshot)
        return ids, resources

    def variables(self, ids: Mapping[str, str]) -> dict[str, Any]:
        def unknown(key: str) -> Callable[[object], Any]:
            def read(results: object) -> Any:
                raise NotYetKnown(f"image '{key}'")

            return read

        return {key: {"id": ids.get(key) or unknown(key)} for key in self._places}


def is_baked(fields: Fields) -> bool:
    return not {"base", "tasks"}.isdisjoint(fields.tree.pairs)


def id_of(image: Scalar, ids: Mapping[str, str]) -> str:
    return image.text if is_image_id(image.text) else ids.get(image.text, "")


class _Baked:
    def __init__(
        self, key: Scalar, fields: Fields, section: Section, around: Surroundings, prepare: Prepare
    ) -> None:
        self._key = key
        self._fields = fields
        self._region = section.region
        self._resource = resource_name("images", key.text)
        self._name = section.derived(f"{section.stack}-{key.text}", _NAME, key, "shorten its key")
        self._machine = read_machine(fields, fields["base"], section, around)
        launch = self._machine.launch
        if not all(
            v.delete_on_termination for v in (launch.root_volume, *launch.volumes.values()) if v
        ):
            message = "a builder's volumes would be left behind at every bake"
            section.diagnostics.error(message, key.place, "remove 'delete_on_termination'")
        tasks = list(fields.get("tasks", ()))
        if fields.get("seal", True):
            script = Scalar(_SEAL, key.place)
            seal = Fields.of(key.place, run=script, sudo="root", idempotent=True, step=10**6)
            tasks.append((Scalar(_SEALING, key.place), seal))
        written = map_of(
            key.place,
            tasks=fields.tree.get("tasks") or tree_of({}, key.place),
            seal=tree_of(fields.get("seal", True), key.place),
        )
        self._tasks = prepare(self._resource, tasks, written, fields.text("ssh_user"))

    def resources(
        self,
        ids: dict[str, str],
        findings: values.Findings,
        works: ResourceWorkBuilder,
        snapshot: Snapshot,
    ) -> Iterator[Resource]:
        """Adds its id to `ids`, if it exists."""
        key, fields, machine = self._key, self._fields, self._machine
        launch = replace(machine.launch, image=id_of(machine.image, ids))
        kms_key = fields.text("kms_key") or ""
        encrypt = fields.get("encrypt", bool(kms_key))
        # How the builder is reached, and how large it is, leaves no trace in the image.
        inputs = {
            "base": launch.image,
            "root_volume": launch.root_volume,
            "volumes": launch.volumes,
            "user_data": launch.user_data,
            "revision": launch.revision,
            "encrypt": encrypt and (kms_key or True),
        }
        shown = parts_of({name: stored(its) for name, its in inputs.items() if its}, works.digest)
        # A later formup may seal better, and that is no reason to replace every node.
        shown |= self._tasks.ingredients(works.digest, but=_SEALING)
        shown, digests = _as_baked(shown, snapshot, self._resource)
        recipe = works.digest(msgspec.json.encode(digests, order="sorted"), False)
        timeout = fields.get("timeout", _CAPTURE_TIMEOUT)
        bake = values.Bake(self._name, self._resource, recipe, launch, encrypt, kms_key, timeout)
        builder = Declared("builders", key.text, bake, key.place, machine.after, machine.tags)
        image = replace(builder, kind="images", after=(builder.name,))
        if found := findings.images.get((self._resource, recipe)):
            ids[key.text] = found
            yield works.resource(builder, {})
            yield works.resource(image, shown)
            return
        running = findings.builders.get((self._resource, recipe))
        node = machine.node(running, self._region, {}) if running else None
        yield works.resource(builder, {}, due="" if running else "the image has to be baked")
        yield replace(
            works.resource(image, shown, due="there is no image of these inputs"),
            waits=not running,
            preparation=self._tasks.blueprint(
                node or Provided(f"{key.text}-builder"), snapshot, works.digest
            ),
        )


def _as_baked(
    parts: dict[str, Fingerprint], snapshot: Snapshot, resource: str
) -> tuple[dict[str, Fingerprint], dict[str, str]]:
    """Return an image's parts, and the digests that it is known by.

    A part keeps its digest when it becomes a secret or stops, or every node would be replaced.
    """
    record = snapshot.units.get(key_of(PROVIDER, resource))
    earlier = record.spec.parts if record else {}
    parts, digests = dict(parts), {}
    for name, part in parts.items():
        if name in earlier and earlier[name] in part.digests(keyed=snapshot.has_key):
            parts[name] = Fingerprint(earlier[name], part.shown)
        is_in_doubt = snapshot.lacks_key and part.is_keyed and name in earlier
        digests[name] = earlier[name] if is_in_doubt else parts[name].digest
    return parts, digests
