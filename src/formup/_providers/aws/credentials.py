"""Key pairs and certificates."""

from typing import Any

from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.resource import Resource, first
from formup._providers.aws.values import Certificate, KeyPair, resource_name

# ACM lists only RSA keys of 2,048 bits unless it is asked for the rest.
_KEY_TYPES = [
    *(f"RSA_{bits}" for bits in (1024, 2048, 3072, 4096)),
    *("EC_prime256v1", "EC_secp384r1", "EC_secp521r1"),
]


class Key(Resource[KeyPair]):
    Spec = KeyPair

    def ensure(self) -> dict[str, Any]:
        if found := self._find():
            self.require_own(f"the key pair {self.spec.name}", tags.of(found))
            if found.get("PublicKey", "").split()[:2] not in ([], self.spec.public_key.split()[:2]):
                self.delete()
                self.cloud.until(lambda: not self._find(), "the old key pair to go")
        found = self.have("the key pair", self._find, self._import)
        self.retag_ec2(found["KeyPairId"], found, self.tagged())
        return {"name": self.spec.name}

    def delete(self) -> None:
        if (found := self._find()) and self.is_own(tags.of(found)):
            self.cloud.write("ec2.delete_key_pair", KeyName=self.spec.name)

    def _find(self) -> Answer | None:
        return first(
            self.cloud.every(
                "ec2.describe_key_pairs",
                "KeyPairs",
                ["InvalidKeyPair.NotFound"],
                KeyNames=[self.spec.name],
                IncludePublicKey=True,
            )
        )

    def _import(self) -> None:
        self.cloud.write(
            "ec2.import_key_pair",
            KeyName=self.spec.name,
            PublicKeyMaterial=self.spec.public_key.encode(),
            TagSpecifications=tags.at_creation(self.tagged(), "key-pair"),
        )


def certificate_arn(user: Resource[Any], certificate: str) -> str:
    """It is one already, or the key of one of the stack's."""
    if certificate.startswith("arn:"):
        return certificate
    identity = user.identity(resource_name("certificates", certificate))
    return user.cloud.until(
        lambda: first(list(certificates(user.cloud, identity))), f"certificate '{certificate}'"
    )


def certificates(cloud: Cloud, having: dict[str, str]) -> dict[str, dict[str, str]]:
    """The tags of each imported certificate that has these, by its ARN."""
    found = {}
    for summary in cloud.every(
        "acm.list_certificates", "CertificateSummaryList", Includes={"keyTypes": _KEY_TYPES}
    ):
        if summary.get("Type", "IMPORTED") == "IMPORTED":
            arn, gone = summary["CertificateArn"], ["ResourceNotFoundException"]
            its = tags.of(cloud.read("acm.list_tags_for_certificate", gone, CertificateArn=arn))
            if having.items() <= its.items():
                found[arn] = its
    return found


def tag_certificate(cloud: Cloud, arn: str, new: dict[str, str]) -> None:
    cloud.write("acm.add_tags_to_certificate", CertificateArn=arn, Tags=tags.listed(new))


class Imported(Resource[Certificate]):
    Spec = Certificate

    def ensure(self) -> dict[str, Any]:
        write, spec = self.cloud.write, self.spec
        material: Answer = {
            "Certificate": spec.certificate.encode(),
            "PrivateKey": spec.key.encode(),
            **({"CertificateChain": spec.chain.encode()} if spec.chain else {}),
        }
        arn, its = self.have(
            "the certificate",
            lambda: first(list(certificates(self.cloud, self.identity()).items())),
            lambda: write("acm.import_certificate", Tags=tags.listed(self.tagged()), **material),
        )
        self.require_own(f"the certificate {arn}", its)
        named: Answer = {"CertificateArn": arn}
        served = self.cloud.read("acm.get_certificate", **named)
        same_chain = not spec.chain or _bare(spec.chain) == _bare(served.get("CertificateChain"))
        if _bare(served["Certificate"]) != _bare(spec.certificate) or not same_chain:
            # Under the same ARN, so the listeners that have it go on serving.
            write("acm.import_certificate", **named, **material)
            its = tags.of(self.cloud.read("acm.list_tags_for_certificate", **named))
        self.retag(
            its,
            self.tagged(),
            lambda new: tag_certificate(self.cloud, arn, new),
            lambda old: write(
                "acm.remove_tags_from_certificate", Tags=[{"Key": key} for key in old], **named
            ),
        )
        return {"arn": arn}

    def delete(self) -> None:
        for arn in certificates(self.cloud, self.identity()):
            self.cloud.write("acm.delete_certificate", CertificateArn=arn)


def _bare(pem: str | None) -> str:
    return "".join((pem or "").split())
