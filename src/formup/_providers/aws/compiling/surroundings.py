"""Reads the resources around the nodes."""

import base64
from collections.abc import Iterator, Mapping

from formup._expressions.settings import Path
from formup._model.errors import InputError
from formup._providers.aws import schema as schema, values
from formup._providers.aws.compiling.section import Declared, Section
from formup._providers.aws.values import CLUSTER_GROUP, hyphened, resource_name
from formup._source.shapes import Fields, Text
from formup._source.tree import Scalar, plain

_VPC = resource_name("vpc")
_SECURITY_GROUP = Text("no name that starts with 'sg-'", "(?![Ss][Gg]-).*")
_GIVE_NAME = "give it a 'name'"
_STATEMENT_KEYS = ("Sid", "Effect", "Action", "NotAction", "Resource", "NotResource", "Condition")


class Surroundings:
    """`has_machines` tells whether the stack needs a network even if it declares none."""

    def __init__(
        self, section: Section, secrets: Mapping[Path, frozenset[str]], *, has_machines: bool
    ) -> None:
        self._section = section
        self._error = section.diagnostics.error
        self._secrets = secrets
        self._rules: dict[str, list[values.Rule]] = {}
        fields = section.fields
        self.declared = [*self._key_pairs(), *self._buckets(), *self._certificates()]
        self.declared += self._iam_roles()
        has_groups = has_machines or any(
            map(fields.get, ("security_groups", "load_balancers", "ssh_from"))
        )
        if has_groups or "vpc" in fields:
            self.declared.insert(
                0, Declared("vpc", "", section.account.network, fields.place("vpc"))
            )
        if has_groups:
            self.declared += [*self._security_groups(), *self._balancers()]
            rules = {key: tuple(sorted(set(its))) for key, its in self._rules.items()}
            after = tuple(each.name for each in self.declared if each.kind == "security_groups")
            place = fields.place("security_groups")
            self.declared.append(Declared("ingress", "", values.Ingress(rules), place, after))
        self._refuse_twins()

    def spec_of(self, kind: str, key: str) -> object:
        return next((d.spec for d in self.declared if (d.kind, d.key) == (kind, key)), None)

    def _refuse_twins(self) -> None:
        seen: dict[tuple[str, str], Declared] = {}
        for each in self.declared:
            name = getattr(each.spec, "name", each.name)
            if (other := seen.setdefault((each.kind, name.lower()), each)) is not each:
                raise InputError(f"{other.name} is named '{name}' too", "rename one", each.place)

    def _key_pairs(self) -> Iterator[Declared]:
        for key, fields in self._section.entries("key_pairs"):
            if not self._section.require(fields, f"key pair '{key.text}'", "public_key"):
                continue
            words = fields["public_key"].text.split()[:2]
            if _is_public_key(words):
                pair = values.KeyPair(f"{self._section.stack}-{key.text}", " ".join(words))
                yield Declared("key_pairs", key.text, pair, key.place)
            else:
                self._error(
                    "this is no RSA or Ed25519 public key, and AWS takes no other",
                    fields.place("public_key"),
                    "give the text of a .pub file; a parameter with 'file' can read it",
                )

    def _buckets(self) -> Iterator[Declared]:
        section = self._section
        for key, fields in section.entries("buckets"):
            usual = hyphened(f"{section.stack}-{key.text}-{{account}}-{section.region}").lower()
            sample = usual.replace("{account}", "0" * 12)
            name = fields.text("name") or usual
            if section.region and "name" not in fields.tree.pairs:
                section.derived(usual, schema.BUCKET_NAME, key, _GIVE_NAME, sample)
            bucket = values.Bucket(name, fields.get("versioning", False))
            yield Declared("buckets", key.text, bucket, key.place)

    def _certificates(self) -> Iterator[Declared]:
        for key, fields in self._section.entries("certificates"):
            if self._section.require(fields, f"certificate '{key.text}'", "certificate", "key"):
                from formup._providers.aws.compiling.pem import read_certificate

                if spec := read_certificate(fields, self._section.diagnostics):
                    secrets = self._secrets.get(("certificates", key.text, "key"), frozenset())
                    yield Declared(
                        "certificates", key.text, spec, key.place, secrets=secrets | {spec.key}
                    )

    def _iam_roles(self) -> Iterator[Declared]:
        section = self._section
        for key, fields in section.entries("iam_roles"):
            # IAM has one set of names for all regions.
            usual, shape = f"{section.stack}-{key.text}-{section.region}", schema.IAM_NAME
            name = fields.text("name") or section.derived(usual, shape, key, _GIVE_NAME)
            for statement in fields.get("statements", ()):
                unknown = [word for word in statement.pairs if word not in _STATEMENT_KEYS]
                if unknown or plain(statement).get("Effect") not in ("Allow", "Deny"):
                    problem = f"an unknown key, '{unknown[0]}'" if unknown else "no good 'Effect'"
                    remedy = "write it like {Effect: Allow, Action: ..., Resource: ...}"
                    self._error(f"this statement has {problem}", statement.place, remedy)
            keys = [section.refer("buckets", each) for each in fields.get("buckets", ())]
            buckets = (self.spec_of("buckets", each) for each in keys)
            role = values.IamRole(
                name,
                tuple(map(plain, fields.get("statements", ()))),
                tuple(sorted(each.text for each in fields.get("managed_policies", ()))),
                tuple(each.name for each in buckets if isinstance(each, values.Bucket)),
            )
            yield Declared("iam_roles", key.text, role, key.place)

    def _security_groups(self) -> Iterator[Declared]:
        section = self._section
        own = Scalar(CLUSTER_GROUP, section.fields.tree.place)
        given = {own.text: (own, Fields.of(own.place))}
        given |= {key.text: (key, fields) for key, fields in section.entries("security_groups")}
        for key, fields in given.values():
            if is_shared := fields.get("kubernetes", False):
                section.exclude(fields, "kubernetes", "ingress")
                if key.text == CLUSTER_GROUP:
                    message = f"the rules of '{CLUSTER_GROUP}' are formup's"
                    self._error(message, key.place, "add another group for Kubernetes")
            else:
                rules = fields.get("ingress", ())
                self._rules[key.text] = [rule for each in rules for rule in self._ingress(each)]
            yield self._security_group(key, key.text, is_shared)
        self._rules.setdefault(CLUSTER_GROUP, []).append(values.Rule("-1", -1, -1, CLUSTER_GROUP))
        for source in section.fields.get("ssh_from", ()):
            self._rules[CLUSTER_GROUP].append(values.Rule("tcp", 22, 22, section.source(source)))

    def _security_group(self, key: Scalar, name: str, is_shared: bool = False) -> Declared:
        section, cluster = self._section, self._section.account.cluster_id
        full = section.derived(f"{section.stack}-{name}", _SECURITY_GROUP, key, "rename the stack")
        tags = {f"kubernetes.io/cluster/{cluster}": cluster} if is_shared else {}
        return Declared(
            "security_groups", name, values.SecurityGroup(full, is_shared), key.place, (_VPC,), tags
        )

    def _ingress(self, rule: Fields) -> Iterator[values.Rule]:
        protocol = rule.get("protocol", "tcp")
        has_ports = protocol in ("tcp", "udp")
        if not has_ports:
            self._section.exclude(rule, "protocol", "ports")
        if self._section.require(rule, "this rule", "from", *["ports"] * has_ports):
            for source in map(self._section.source, rule["from"]):
                for low, high in rule["ports"] if has_ports else [(-1, -1)]:
                    yield values.Rule("-1" if protocol == "all" else protocol, low, high, source)

    def _balancers(self) -> Iterator[Declared]:
        section = self._section
        for key, fields in section.entries("load_balancers"):
            usual = hyphened(f"{section.stack}-{key.text}")
            if "name" not in fields.tree.pairs:
                section.derived(usual, schema.BALANCER_NAME, key, _GIVE_NAME)
            scheme, listeners = fields.get("scheme", "internal"), self._listeners(key, fields)
            if scheme != "internal" and "from" not in fields.tree.pairs:
                message = f"nothing says who may reach '{key.text}'"
                self._error(message, key.place, "add 'from'; the whole world is 0.0.0.0/0")
            sources = list(map(section.source, fields["from"])) if "from" in fields else ["vpc"]
            own = f"{key.text}-balancer"
            self._rules[own] = [
                values.Rule("tcp", each.port, each.port, s) for each in listeners for s in sources
            ]
            yield self._security_group(key, own)
            balancer = values.Balancer(
                fields.text("name") or usual,
                scheme,
                listeners,
                # The nodes let in what comes from their own group.
                (CLUSTER_GROUP, own),
                self._health_check(fields.get("health_check")),
                self._seconds(fields, "idle_timeout", 60, 6000) or 350,
                fields.get("cross_zone", True),
            )
            certificates = {each.certificate for each in listeners} & section.keys["certificates"]
            after = [resource_name("certificates", each) for each in sorted(certificates)]
            after += [resource_name("security_groups", each) for each in (CLUSTER_GROUP, own)]
            yield Declared("load_balancers", key.text, balancer, key.place, tuple(after))

    def _listeners(self, key: Scalar, balancer: Fields) -> tuple[values.Listener, ...]:
        listeners: dict[int, values.Listener] = {}
        place = balancer.place("listeners")
        for given in balancer.get("listeners", ()):
            fields = given if isinstance(given, Fields) else Fields.of(place, port=given)
            if not self._section.require(fields, "this listener", "port"):
                continue
            if fields.get("target_tls"):
                self._section.require(fields, "a listener with 'target_tls'", "certificate")
            certificate = fields.text("certificate") or ""
            if certificate and not certificate.startswith("arn:"):
                self._section.refer("certificates", fields["certificate"], ", or give an ARN")
            if (port := fields["port"]) in listeners:
                self._error(f"two listeners have port {port}", fields.place("port"), "remove one")
            listeners[port] = values.Listener(
                port,
                fields.get("target_port", port),
                certificate,
                fields.get("target_tls", False),
                fields.get("proxy_protocol", False),
            )
        if not (balancer.get("listeners") or balancer.flawed):
            self._error(f"'{key.text}' has no listener", key.place, "add 'listeners: [443]'")
        return tuple(listeners[port] for port in sorted(listeners))

    def _health_check(self, fields: Fields | None) -> values.HealthCheck:
        if fields is None:
            return values.HealthCheck()
        if fields.get("protocol") == "tcp":
            self._section.exclude(fields, "protocol", "path")
        check = values.HealthCheck(
            fields.get("port"),
            fields.get("protocol", "http" if "path" in fields else "tcp"),
            fields.text("path") or "/",
            self._seconds(fields, "interval", 5, 300) or 30,
            self._seconds(fields, "timeout", 2, 120) or 5,
            fields.get("healthy", 2),
            fields.get("unhealthy", 2),
        )
        if check.timeout > check.interval:
            message = "a check cannot take longer than its 'interval'"
            self._error(message, fields.place("timeout"), "lower 'timeout'")
        return check

    def _seconds(self, fields: Fields, key: str, least: int, most: int) -> int | None:
        if key in fields and (fields[key] % 1 or not least <= fields[key] <= most):
            remedy = f"write whole seconds from {least} to {most:,}"
            self._error(f"'{key}' cannot be {fields[key]:g}s", fields.place(key), remedy)
            return None
        return int(fields[key]) if key in fields else None


def _is_public_key(words: list[str]) -> bool:
    try:
        kind, blob = words[0], base64.b64decode(words[1], validate=True)
    except (IndexError, ValueError):
        return False
    return kind in ("ssh-rsa", "ssh-ed25519") and blob[4:].startswith(kind.encode())
