"""Turns a declared resource into a unit: its jobs, and the fingerprints that make it run."""

from typing import Any

from msgspec.structs import replace

from formup._model.providing import ATTRIBUTES, key_of
from formup._model.records import Snapshot, UnitRecord
from formup._model.values import as_text
from formup._model.work import Digest, Job, Teardown, Work
from formup._providers.aws.discovery import Findings
from formup._providers.aws.resources.base import Declared
from formup._providers.aws.section import Section
from formup._providers.aws.values import PROVIDER, Request
from formup._providers.base import ResourceUnit, fingerprints_of, stored


class ResourceWorkBuilder:
    """Builds the units of one plan. `findings` is what exists in AWS, or None in a check."""

    def __init__(self, section: Section, snapshot: Snapshot, digest: Digest) -> None:
        self._section = section
        self.snapshot = snapshot
        self.digest = digest
        discovery = snapshot.discoveries.get(PROVIDER)
        self.findings: Findings | None = discovery.details if discovery else None

    def record(self, name: str) -> UnitRecord | None:
        """Return what the state has of a resource's unit."""
        return self.snapshot.units.get(key_of(PROVIDER, name))

    def is_unfinished(self, name: str) -> bool:
        """Return whether a resource's latest attempt has not ended well, or has not ended."""
        record = self.record(name)
        return self._is_open(name) or bool(record and record.status != "done")

    def unit(self, declared: Declared, due: str = "", settled: object = None) -> ResourceUnit:
        """Return a resource's unit, and report the changes that it cannot undergo.

        `due` is a reason to run it whatever the state says. `settled` is its spec once it has run,
        if that is another, for the teardown and for the comparison that looks for drift.
        """
        kind, spec = declared.type, stored(declared.spec)
        request = Request(self._section.account, declared.name, spec, tags=declared.tags)
        at_rest = replace(request, spec=stored(settled)) if settled else request
        dropped: set[str] = set()
        record = self.record(declared.name)
        if record and (audit := record.spec.audit):
            dropped = _tags(audit.args).keys() - _tags(stored(request)).keys()
            changes = kind.forbidden_changes(audit.args["spec"], spec) if record.succeeded else {}
            for key, then in changes.items():
                was = f"the '{key}' of {declared.name} was {as_text(then)}"
                message = f"{was}, and cannot change like this"
                self._section.error(message, declared.place, kind.fixed_remedy)
        # What `adopt` could not prove is unknown too, but no try of this state's has touched it.
        is_in_doubt = bool(record and record.status == "unknown" and record.changed)
        resumed = is_in_doubt or self._is_open(declared.name)
        ensure = replace(request, dropped_tags=tuple(sorted(dropped)), resumed=resumed)
        delete = Job(kind.kind, stored(replace(at_rest, mode="delete")))
        work = Work(
            job=Job(kind.kind, stored(ensure), outputs=() if kind.is_step else (ATTRIBUTES,)),
            fingerprints={**fingerprints_of(self._shown(declared), self.digest)},
            teardown=Teardown(delete) if declared.is_made else None,
            secrets=declared.secrets,
            audit=None
            if kind.is_step
            else Job(kind.kind, stored(replace(at_rest, mode="compare"))),
            idempotent=True,
            passive=kind.is_step and not due,
            due=due,
        )
        return ResourceUnit(declared.name, work, declared.after, kind.layer)

    def _is_open(self, name: str) -> bool:
        return key_of(PROVIDER, name) in self.snapshot.open_attempts

    def _shown(self, declared: Declared) -> dict[str, Any]:
        """Return the values whose change makes the unit run. Their names are stored."""
        account = self._section.account
        values = dict(stored(declared.spec) if declared.shown is None else declared.shown)
        if declared.is_made and not declared.type.is_step:
            tags = {"clusterid": account.cluster_id, **account.tags, **declared.tags}
            values |= {f"tag {key}": text for key, text in tags.items()}
        if declared.type.spans_subnets:
            network = account.network
            values |= stored({"zones": network.zones} if network.cidr else network)
        return values


def _tags(request: dict[str, Any]) -> dict[str, str]:
    """Return the tags that the file gives a resource, from a stored request."""
    return {**request["account"].get("tags", {}), **request.get("tags", {})}
