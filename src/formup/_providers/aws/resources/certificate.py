"""Certificates that are imported into ACM, for balancers to end TLS with."""

import contextlib
import datetime
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from msgspec import Struct

from formup._model.errors import FormupError
from formup._model.secrecy import secret
from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud, first
from formup._providers.aws.resources.base import Declared, Resource
from formup._providers.aws.section import Section
from formup._providers.aws.values import Query, resource_name
from formup._providers.base import stored
from formup._source.shapes import Fields, Key, Record, Text
from formup._source.tree import Scalar

# All that ACM imports. It lists only RSA keys of 2,048 bits unless it is asked for the rest.
_KEY_TYPES = [
    *(f"RSA_{bits}" for bits in (1024, 2048, 3072, 4096)),
    *("EC_prime256v1", "EC_secp384r1", "EC_secp521r1"),
]
_NOT_FOR_BALANCERS = "RSA_4096"
_TOO_LONG = "key has 4,096 bits, and a network load balancer takes at most 3,072"
_MOST_KEY_BYTES = 5120
_ANOTHER_KEY = "have it issued for an RSA key of 2,048 or 3,072 bits, or an ECDSA key on P-256"
_FROM_A_FILE = "give the text of the file; a parameter with 'file' can read it"
CERTIFICATE = Record(
    {
        "certificate": Key(Text("a certificate in PEM"), "In PEM. Its chain may follow it."),
        "key": Key(Text("a private key in PEM"), "In PEM, from a secret parameter"),
    }
)


class CertificateSpec(Struct, frozen=True, omit_defaults=True):
    """A certificate, its private key and its chain, each in PEM."""

    certificate: str
    key: str
    chain: str = ""


class Certificate(Resource[CertificateSpec]):
    """An imported certificate. It has no name in AWS, so only its tags find it."""

    kind, noun, schema, Spec = "certificates", "certificate", CERTIFICATE, CertificateSpec
    attributes = ("arn",)
    holds_secrets = True

    @classmethod
    def declare(cls, section: Section) -> Iterator[Declared]:
        """Read `certificates`. The key is a secret, however it was given."""
        for key, fields in section.entries(cls.kind, "certificate", "key"):
            if spec := _read(fields, section):
                _check_key(key.text, spec, fields, section)
                within = section.inputs.expander.secrets.get((cls.kind, key.text, "key"), ())
                secrets = frozenset({spec.key, *within})
                shown = stored(spec) | {"key": secret(spec.key)}
                yield Declared(cls, key.text, spec, key.place, secrets=secrets, shown=shown)

    @classmethod
    def forbidden_changes(cls, old: Answer, new: Answer) -> dict[str, Any]:
        """Forbid another type or size of key, which ACM does not import under the same ARN."""
        if old["certificate"] == new["certificate"]:
            return {}
        then, now = (_key_type(each["certificate"]) for each in (old, new))
        return {"key": then} if then in _KEY_TYPES and then != now else {}

    @classmethod
    def holdings(cls, cloud: Cloud, query: Query) -> Iterable[tags.TagSet]:
        """Find the stack's certificates, by asking for the tags of each imported one."""
        return _having(cloud, {tags.STACK: query.stack}).values()

    def ensure(self) -> dict[str, Any]:
        """Import the certificate, and import it again if ACM has another or another chain."""
        write, spec = self.cloud.write, self.spec
        material: Answer = {
            "Certificate": spec.certificate.encode(),
            "PrivateKey": spec.key.encode(),
            **({"CertificateChain": spec.chain.encode()} if spec.chain else {}),
        }
        arn, found = self.find_or_make(
            "the certificate",
            lambda: first(_having(self.cloud, self.identity()).items()),
            lambda: write("acm.import_certificate", Tags=tags.listed(self.tagged()), **material),
        )
        self.require_own(f"the certificate {arn}", found)
        named: Answer = {"CertificateArn": arn}
        served = self.cloud.read("acm.get_certificate", **named)
        same_chain = not spec.chain or _bare(spec.chain) == _bare(served.get("CertificateChain"))
        if _bare(served["Certificate"]) != _bare(spec.certificate) or not same_chain:
            # Under the same ARN, so the listeners that have it go on serving.
            write("acm.import_certificate", **named, **material)
            found = _tags(self.cloud, arn)
        self.retag(found, self.tagged())
        return {"arn": arn}

    def delete(self) -> None:
        """Delete every certificate that has this resource's tags."""
        for arn in _having(self.cloud, self.identity()):
            self.cloud.write("acm.delete_certificate", CertificateArn=arn)


def certificate_arn(resource: Resource[Any], certificate: str) -> str:
    """Return the ARN of a certificate. It is one already, or the key of one of the stack's."""
    if certificate.startswith("arn:"):
        return certificate
    identity = resource.identity(resource_name(Certificate.kind, certificate))
    what = f"certificate '{certificate}'"
    return resource.cloud.until(lambda: first(_having(resource.cloud, identity)), what)


def arns_at_listeners(section: Section) -> tuple[str, ...]:
    """Return the certificates in ACM that the file's listeners name by their ARNs."""
    given = {each.text for each in _at_listeners(section)}
    return tuple(sorted(text for text in given if text.split(":")[2:3] == ["acm"]))


def unfit_for_listeners(cloud: Cloud, arns: Iterable[str]) -> frozenset[str]:
    """Return those of these certificates whose keys a listener cannot use."""
    unfit, unread = set(), ["ResourceNotFoundException", "RequestInProgressException"]
    for arn in arns:
        # To name a certificate in a listener takes no right to read it.
        with contextlib.suppress(FormupError):
            found = cloud.read("acm.get_certificate", unread, CertificateArn=arn)
            if found and _key_type(found["Certificate"]) == _NOT_FOR_BALANCERS:
                unfit.add(arn)
    return frozenset(unfit)


def refuse_at_listeners(section: Section, unfit: Collection[str]) -> None:
    """Report each listener that names one of these ARNs."""
    for given in _at_listeners(section):
        if given.text in unfit:
            section.error(f"this certificate's {_TOO_LONG}", given.place, _ANOTHER_KEY)


def _having(cloud: Cloud, wanted: dict[str, str]) -> dict[str, tags.TagSet]:
    """Return the tags of each imported certificate that has these, by its ARN."""
    listed = cloud.every("acm.list_certificates", Includes={"keyTypes": _KEY_TYPES})
    arns = [each["CertificateArn"] for each in listed if each.get("Type", "IMPORTED") == "IMPORTED"]
    return {arn: found for arn in arns if wanted.items() <= (found := _tags(cloud, arn)).items()}


def _tags(cloud: Cloud, arn: str) -> tags.TagSet:
    gone = ["ResourceNotFoundException"]
    found = tags.of(cloud.read("acm.list_tags_for_certificate", gone, CertificateArn=arn))
    operations = ("acm.add_tags_to_certificate", "acm.remove_tags_from_certificate")
    return tags.TagSet(cloud, found, *operations, CertificateArn=arn)


def _read(fields: Fields, section: Section) -> CertificateSpec | None:
    """Check a certificate and its key, and split off its chain. Returns None after a mistake."""
    from cryptography import exceptions, x509
    from cryptography.hazmat.primitives import serialization

    text = fields["key"].text
    try:
        leaf, *chain = x509.load_pem_x509_certificates(fields["certificate"].text.encode())
    except ValueError:
        section.error("this is no certificate in PEM", fields.place("certificate"), _FROM_A_FILE)
        return None
    try:
        key = serialization.load_pem_private_key(text.encode(), None)
    except (ValueError, TypeError, exceptions.UnsupportedAlgorithm):
        message = "this is no private key in PEM, or it has a password"
        section.error(message, fields.place("key"), _FROM_A_FILE)
        return None
    if key.public_key() != leaf.public_key():
        remedy = "give its own key, and put the certificate before its chain"
        section.error("this key is not the certificate's", fields.place("key"), remedy)
        return None
    # One that is in place already must not stop a change to something else.
    if (end := leaf.not_valid_after_utc) < datetime.datetime.now(datetime.UTC):
        message = f"this certificate expired on {end:%Y-%m-%d}"
        section.inputs.diagnostics.warn(message, fields.place("certificate"), "renew it")
    if (start := leaf.not_valid_before_utc) > datetime.datetime.now(datetime.UTC):
        message = f"ACM does not import this certificate before {start:%Y-%m-%d %H:%M} UTC"
        section.inputs.diagnostics.warn(message, fields.place("certificate"), "apply after that")
    pems = [each.public_bytes(serialization.Encoding.PEM).decode() for each in (leaf, *chain)]
    return CertificateSpec(pems[0], text, "".join(pems[1:]))


def _check_key(name: str, spec: CertificateSpec, fields: Fields, section: Section) -> None:
    """Check that ACM imports a certificate's key, and that a listener which has it can use it."""
    kind, place = _key_type(spec.certificate), fields.place("certificate")
    if kind not in _KEY_TYPES:
        section.error(f"ACM imports no certificate whose key is {kind}", place, _ANOTHER_KEY)
    elif kind == _NOT_FOR_BALANCERS and name in (each.text for each in _at_listeners(section)):
        section.error(f"this {_TOO_LONG}", place, _ANOTHER_KEY)
    elif len(spec.key.encode()) > _MOST_KEY_BYTES:
        message = f"ACM takes a key of at most {_MOST_KEY_BYTES:,} bytes"
        section.error(message, fields.place("key"), "leave out all but the key's own PEM block")


def _at_listeners(section: Section) -> list[Scalar]:
    """Return the certificates that the file's balancers end TLS with."""
    balancers = (fields for _, fields in section.fields.get("load_balancers", ()) if fields)
    listeners = (each for fields in balancers for each in fields.get("listeners", ()))
    return [e["certificate"] for e in listeners if isinstance(e, Fields) and "certificate" in e]


def _key_type(pem: str) -> str:
    """Return the type and size of a certificate's key, as ACM spells those that it knows."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

    key = x509.load_pem_x509_certificate(pem.encode()).public_key()
    if isinstance(key, rsa.RSAPublicKey):
        return f"RSA_{key.key_size}"
    if isinstance(key, ec.EllipticCurvePublicKey):
        return f"EC_{key.curve.name.replace('secp256r1', 'prime256v1')}"
    return type(key).__name__.removesuffix("PublicKey")


def _bare(pem: str | None) -> str:
    return "".join((pem or "").split())
