"""Key pairs, imported from a public key."""

import base64
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud, first
from formup._providers.aws.resources.base import Declared, Resource
from formup._providers.aws.section import Section
from formup._providers.aws.values import Query
from formup._source.shapes import Key, Record, Text

KEY_PAIR = Record(
    {"public_key": Key(Text("a public key"), "An RSA or Ed25519 key, as in `authorized_keys`")}
)


class KeyPairSpec(Struct, frozen=True):
    """A key pair as it is to be. The key has no comment."""

    name: str
    public_key: str


class KeyPair(Resource[KeyPairSpec]):
    """A public key that instances can be launched with."""

    kind, noun, schema, Spec = "key_pairs", "key pair", KEY_PAIR, KeyPairSpec
    attributes = ("name",)

    @classmethod
    def declare(cls, section: Section) -> Iterator[Declared]:
        """Read `key_pairs`. Each is named `STACK-KEY`."""
        for key, fields in section.entries(cls.kind, "public_key"):
            words = fields["public_key"].text.split()[:2]
            if _is_public_key(words):
                spec = KeyPairSpec(f"{section.stack}-{key.text}", " ".join(words))
                yield Declared(cls, key.text, spec, key.place)
            else:
                message = "this is no RSA or Ed25519 public key, and AWS takes no other"
                remedy = "give the text of a .pub file; a parameter with 'file' can read it"
                section.error(message, fields.place("public_key"), remedy)

    @classmethod
    def holdings(cls, cloud: Cloud, query: Query) -> list[tags.TagSet]:
        """Find the stack's key pairs by their tag."""
        own = tags.filters({tags.STACK: query.stack})
        found = cloud.read("ec2.describe_key_pairs", Filters=own)
        return [tags.in_ec2(cloud, each, "KeyPairId") for each in found["KeyPairs"]]

    def ensure(self) -> dict[str, Any]:
        """Import the key. A pair cannot change its key, so one that has another goes first."""
        if found := self._find():
            self.require_own(f"the key pair {self.spec.name}", tags.of(found))
            if found.get("PublicKey", "").split()[:2] not in ([], self.spec.public_key.split()[:2]):
                self.delete()
                self.cloud.until(lambda: not self._find(), "the old key pair to go")
        found = self.find_or_make("the key pair", self._find, self._import)
        self.retag(tags.in_ec2(self.cloud, found, "KeyPairId"), self.tagged())
        return {"name": self.spec.name}

    def delete(self) -> None:
        """Delete the pair of this name, unless it is somebody else's."""
        if (found := self._find()) and self.is_own(tags.of(found)):
            self.cloud.write("ec2.delete_key_pair", KeyName=self.spec.name)

    def _find(self) -> Answer | None:
        named: Answer = {"KeyNames": [self.spec.name], "IncludePublicKey": True}
        found = self.cloud.read("ec2.describe_key_pairs", ["InvalidKeyPair.NotFound"], **named)
        return first(found.get("KeyPairs", ()))

    def _import(self) -> None:
        name, key = self.spec.name, self.spec.public_key.encode()
        self.create("ec2.import_key_pair", self.tagged(), KeyName=name, PublicKeyMaterial=key)


def _is_public_key(words: list[str]) -> bool:
    try:
        kind, blob = words[0], base64.b64decode(words[1], validate=True)
    except (IndexError, ValueError):
        return False
    return kind in ("ssh-rsa", "ssh-ed25519") and blob[4:].startswith(kind.encode())
