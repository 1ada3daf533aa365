"""Turns a declared resource into the work of a unit."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from formup._model.providing import ATTRIBUTES, key_of
from formup._model.records import Snapshot, UnitRecord
from formup._model.secrecy import secret
from formup._model.values import as_text
from formup._model.work import Job, Teardown, Work
from formup._providers.aws.compiling.machines import PROVIDER
from formup._providers.aws.compiling.section import Declared, Section
from formup._providers.aws.values import Request
from formup._providers.plan import Digest, Resource, parts_of, stored

_LAYERS = {
    "vpc": 0,
    **dict.fromkeys(("security_groups", "key_pairs", "iam_roles", "buckets", "certificates"), 1),
    **dict.fromkeys(("ingress", "load_balancers"), 2),
    "builders": 3,
    "images": 4,
    **dict.fromkeys(("groups", "cutover", "retire"), 5),
}
# These only see to something that another resource has.
_ERRANDS = ("builders", "cutover", "retire")
_FIXED = {
    "vpc": ("cidr", "id"),
    "security_groups": ("kubernetes",),
    "iam_roles": ("name",),
    "buckets": ("name",),
    "load_balancers": ("name", "scheme"),
}


class ResourceWorkBuilder:
    def __init__(self, section: Section, snapshot: Snapshot, digest: Digest) -> None:
        self._section = section
        self._account = section.account
        self._snapshot = snapshot
        self.digest = digest

    def is_unfinished(self, name: str) -> bool:
        record = self._record(name)
        key = key_of(PROVIDER, name)
        return key in self._snapshot.open_attempts or bool(record and record.status != "done")

    def has_run(self, name: str) -> bool:
        return self._record(name) is not None or self.is_unfinished(name)

    def resource(
        self,
        declared: Declared,
        shown: Mapping[str, Any] | None = None,
        *,
        due: str = "",
        settled: object = None,
    ) -> Resource:
        """A change in what is `shown` makes it run. `settled` is its spec once it has run."""
        kind, spec = declared.kind, stored(declared.spec)
        request = Request(self._account, declared.name, spec, tags=declared.tags)
        at_rest = replace(request, spec=stored(settled)) if settled else request
        values = dict(spec if shown is None else shown)
        if declared.secrets:
            values["key"] = secret(values["key"])
        is_made = kind not in ("ingress", "cutover", "retire") and (kind != "vpc" or "cidr" in spec)
        if is_made and kind not in _ERRANDS:
            tags = {"clusterid": self._account.cluster_id, **_tags(stored(request))}
            values |= {f"tag {key}": text for key, text in tags.items()}
        if kind in ("vpc", "load_balancers", "groups"):
            network = self._account.network
            values |= stored({"zones": network.zones} if network.cidr else network)
        dropped: set[str] = set()
        record = self._record(declared.name)
        if record and record.spec.audit:
            dropped = _tags(record.spec.audit.args).keys() - _tags(stored(request)).keys()
            if record.succeeded:
                self._refuse_changes(declared, record.spec.audit.args["spec"], spec)
        resumed = key_of(PROVIDER, declared.name) in self._snapshot.open_attempts
        # What `adopt` could not prove is unknown too, but no try of this state's has touched it.
        resumed |= bool(record and record.status == "unknown" and record.changed)
        ensure = replace(request, dropped_tags=tuple(sorted(dropped)), resumed=resumed)
        is_errand = kind in _ERRANDS
        work = Work(
            job=Job(kind, stored(ensure), outputs=() if is_errand else (ATTRIBUTES,)),
            fingerprints={**parts_of(values, self.digest)},
            unknown=None,
            teardown=Teardown(Job(kind, stored(replace(at_rest, mode="delete"))))
            if is_made
            else None,
            secrets=declared.secrets,
            audit=None if is_errand else Job(kind, stored(replace(at_rest, mode="compare"))),
            idempotent=True,
            passive=is_errand and not due,
            due=due,
        )
        return Resource(declared.name, work, declared.after, _LAYERS[kind])

    def _record(self, name: str) -> UnitRecord | None:
        return self._snapshot.units.get(key_of(PROVIDER, name))

    def _refuse_changes(self, declared: Declared, old: dict[str, Any], new: dict[str, Any]) -> None:
        keys = [key for key in _FIXED.get(declared.kind, ()) if old.get(key) != new.get(key)]
        remedy = "put that back, or add another under a new key"
        if declared.kind == "vpc":
            remedy = "put that back, or destroy the stack first"
            keys += ["zones"] * _loses_zones(old.get("zones", 3), new.get("zones", 3))
            # AWS would end the instances in a subnet that their group loses.
            had, has = set(old.get("subnets", ())), set(new.get("subnets", ()))
            keys += ["subnets"] * bool(has and not (had and had <= has))
        for key in keys:
            then = as_text(old.get(key, 3 if key == "zones" else "not given"))
            message = f"the '{key}' of {declared.name} was {then}, and cannot change like this"
            self._section.diagnostics.error(message, declared.place, remedy)


def _tags(request: dict[str, Any]) -> dict[str, str]:
    return {**request["account"].get("tags", {}), **request.get("tags", {})}


def _loses_zones(old: int | list[str], new: int | list[str]) -> bool:
    if isinstance(new, int):
        return new < (old if isinstance(old, int) else len(old))
    return len(new) < old if isinstance(old, int) else not set(old) <= set(new)
