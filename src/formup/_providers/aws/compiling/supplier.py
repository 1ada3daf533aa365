"""All that a cluster file asks of AWS."""

from typing import Any

from msgspec.structs import replace

from formup._expressions.settings import ParamExpander
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.hosts import provider_host
from formup._model.providing import PROVIDER_MARK
from formup._model.records import Snapshot
from formup._model.values import NotYetKnown
from formup._providers.aws import schema as schema, values
from formup._providers.aws.compiling.groups import NodeGroup
from formup._providers.aws.compiling.images import Images, Prepare, is_baked
from formup._providers.aws.compiling.machines import PROVIDER
from formup._providers.aws.compiling.section import Section
from formup._providers.aws.compiling.surroundings import Surroundings
from formup._providers.aws.compiling.works import ResourceWorkBuilder
from formup._providers.plan import Digest, ProviderPlan, attributes, stored
from formup._source.shapes import Fields
from formup._source.tree import Scalar, Tree

_ATTRIBUTES = {
    "vpc": ("id", "cidr", "subnets", "zones"),
    "security_groups": ("id", "name"),
    "key_pairs": ("name",),
    "iam_roles": ("name", "arn", "instance_profile"),
    "buckets": ("name", "arn"),
    "certificates": ("arn",),
    "load_balancers": ("name", "arn", "dns_name", "zone_id"),
    "groups": ("name", "serial"),
}


class AwsSupplier:
    """Raises InputError if an expression in its settings is faulty."""

    def __init__(
        self,
        top: Tree,
        roles: list[tuple[Scalar, Fields, Tree]],
        stack: str,
        settler: ParamExpander,
        prepare: Prepare,
        diagnostics: Diagnostics,
        *,
        needs_records: bool,
    ) -> None:
        """`roles` has each role's name, its keys, and what stands under its `aws`."""
        settled = settler.settled(
            top,
            is_raw=lambda path: path[::2] == ("images", "tasks"),
            may_be_secret=lambda path: path[:1] == ("certificates",) and len(path) == 3,
        )
        trees = [settler.settled(tree) for _, _, tree in roles]
        fields = schema.AWS.read(settled, "'aws'", diagnostics) if settled else None
        groups = [schema.GROUP.read(t, "'aws'", diagnostics) if t else None for t in trees]
        if fields is None:
            raise InputError.of(diagnostics.sorted())
        self._section = section = Section(fields, stack, diagnostics)
        has_machines = bool(roles) or any(is_baked(its) for _, its in section.entries("images"))
        self._around = around = Surroundings(section, settler.secrets, has_machines=has_machines)
        self._images = Images(section, around, prepare)
        self._roles = [key.text for key, _, _ in roles]
        self._groups = [
            NodeGroup(
                key,
                its,
                section,
                around,
                pulls=role.get("transport") == "pull",
                needs_records=needs_records,
            )
            for (key, role, _), its in zip(roles, groups, strict=True)
            if its is not None
            and section.require(its, f"role '{key.text}'", "count", "instance_type", "image")
        ]
        resources: dict[str, dict[str, str]] = {}
        for each in around.declared:
            resources.setdefault(each.kind, {})[each.key] = getattr(each.spec, "name", "")
        self._question = values.Question(
            section.region, stack, fields.text("account") or "", self._images.lookups, resources
        )

    def question(self, snapshot: Snapshot) -> Any:
        """While something is stored of a stack, it stays in its account and its region."""
        mark = snapshot.metadata.get(PROVIDER_MARK + PROVIDER)
        if not mark or all(node != provider_host(PROVIDER) for _, node in _begun(snapshot)):
            return stored(self._question)
        given = self._question
        for key, now, then in (
            ("region", given.region, mark["region"]),
            ("account", given.account_id or mark["account_id"], mark["account_id"]),
        ):
            if now != then:
                raise InputError(
                    f"the stack is in {key} {then}, and cannot move",
                    "put that back, or destroy the stack first",
                    self._section.fields.place(key),
                )
        # What has left the file is still looked for, until an apply has stored a file without it.
        earlier = mark.get("resources", {})
        resources = {
            kind: earlier.get(kind, {}) | given.declared(kind)
            for kind in (*earlier, *given.resources)
        }
        return stored(replace(given, account_id=mark["account_id"], resources=resources))

    def supply(self, snapshot: Snapshot, digest: Digest) -> ProviderPlan:
        survey = snapshot.discoveries.get(PROVIDER)
        findings: values.Findings | None = survey.details if survey else None
        account = findings.account_id if findings else ""
        # A destroy has no use for the images.
        supply = ProviderPlan(stored(replace(self._question, account_id=account, lookups={})))
        works = ResourceWorkBuilder(self._section, snapshot, digest)
        for declared in self._around.declared:
            shown = None
            if isinstance(declared.spec, values.Ingress):
                shown = {key: _in_words(rules) for key, rules in declared.spec.rules.items()}
            supply.resources.append(works.resource(declared, shown))
        ids, resources = self._images.supply(findings, works, snapshot)
        supply.resources += resources
        supply.is_staged = any(each.preparation for each in resources)
        for group in self._groups:
            group.add_to(supply, ids, findings, works, snapshot)
        supply.variables = self._variables(account) | {"images": self._images.variables(ids)}
        return supply

    def _variables(self, account: str) -> dict[str, Any]:
        def unknown(results: object) -> Any:
            raise NotYetKnown("the AWS account")

        section = self._section
        variables: dict[str, Any] = {
            "region": section.region,
            "cluster_id": section.account.cluster_id,
            "account": account or unknown,
        }
        keys = {**section.keys, "groups": self._roles}
        for kind, names in _ATTRIBUTES.items():
            variables[kind] = {
                key: attributes(PROVIDER, values.resource_name(kind, key), *names)
                for key in sorted(keys.get(kind, ()))
            }
        if self._around.spec_of("vpc", ""):
            variables["vpc"] = attributes(
                PROVIDER, values.resource_name("vpc"), *_ATTRIBUTES["vpc"]
            )
        if not self._around.spec_of("ingress", ""):
            variables["security_groups"] = {}
        return variables


def _begun(snapshot: Snapshot) -> set[tuple[str, str]]:
    return snapshot.units.keys() | snapshot.open_attempts.keys()


def _in_words(rules: tuple[values.Rule, ...]) -> str:
    def line(rule: values.Rule) -> str:
        ports = f" {rule.low}" + f"-{rule.high}" * (rule.high != rule.low) if rule.low >= 0 else ""
        return f"{'all' if rule.protocol == '-1' else rule.protocol}{ports} from {rule.source}\n"

    return "".join(map(line, rules))
