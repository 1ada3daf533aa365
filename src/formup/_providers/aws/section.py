"""The top-level `aws` of a cluster file, as each kind of resource reads its part of it.

botocore checks almost no limit before it sends, so the schemas' patterns and ranges are AWS's own.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from formup._model.diagnostics import suggest
from formup._providers.aws.values import Account, Network
from formup._providers.base import ProviderInputs
from formup._source.shapes import Fields, MapOf, Text
from formup._source.tree import Scalar

HEX_ID = "[0-9a-f]{8,17}"  # what follows the prefix in an id of EC2's
TAG_KEY = Text(
    "up to 127 letters, digits, spaces and _.:/=+-@, not starting with 'aws:' or 'formup:'",
    r"(?![Aa][Ww][Ss]:|formup:)[\w .:/=+@-]{1,127}",
)
# These go on every kind of resource, and some services take fewer characters than EC2 does.
_SHARED = Text("up to 256 letters, digits, spaces and _.:/=+-@", r"[\w .:/=+@-]{0,256}", empty=True)
SHARED_TAGS = MapOf("tag", TAG_KEY, _SHARED)
# AWS takes 50, and formup has some of its own.
_MOST_TAGS = 38


class Section:
    """The keys under `aws`, what has been declared of them so far, and the checks that all share.

    `nouns` tells what an entry of each kind is called. `has_network` is whether the stack needs a
    VPC and security groups. A check reports its mistake, so that reading can go on.
    """

    def __init__(
        self, fields: Fields, inputs: ProviderInputs, nouns: Mapping[str, str], has_network: bool
    ) -> None:
        self.fields = fields
        self.inputs = inputs
        self.has_network = has_network
        self.stack = inputs.stack
        self.error = inputs.diagnostics.error
        self._nouns = nouns
        # What may be referred to, by kind. A key whose entry has a mistake is here too.
        self.keys = {kind: {key.text for key, _ in fields.get(kind, ())} for kind in nouns}
        self.specs: dict[tuple[str, str], Any] = {}  # of what is declared, by kind and key
        self.rules: dict[str, list[Any]] = {}  # what each security group lets in, by its key
        self.require(fields, "'aws'", "region")
        self.region = fields.text("region") or ""
        cluster_id = fields.text("cluster_id") or self.stack
        self.account = Account(self.region, self.stack, cluster_id, self.tags(fields), Network())

    def entries(self, kind: str, *required: str) -> Iterator[tuple[Scalar, Fields]]:
        """Yield the entries of a kind that could be read, and that have the required keys."""
        for key, entry in self.fields.get(kind, ()):
            what = f"{self._nouns[kind]} '{key.text}'"
            if entry is not None and self.require(entry, what, *required):
                yield key, entry

    def require(self, fields: Fields, what: str, *keys: str) -> bool:
        """Check that all these keys are given, and return whether they could be read."""
        missing = [key for key in keys if key not in fields]
        for key in missing:
            if key not in fields.tree.pairs and not fields.flawed:
                self.error(f"{what} has no '{key}'", fields.tree.place, "add it")
        return not missing

    def exclude(self, fields: Fields, key: str, *others: str) -> None:
        """Check that none of the others is given along with `key`."""
        for other in others:
            if key in fields and other in fields:
                message = f"'{other}' does not go with '{key}'"
                self.error(message, fields.place(other), "remove one of them")

    def refer(self, kind: str, given: Scalar, otherwise: str = "") -> str:
        """Check that a kind has an entry with this key, and return the key."""
        is_unreadable = kind in self.fields.tree.pairs and kind not in self.fields
        if given.text not in self.keys[kind] and not is_unreadable:
            remedy = suggest(given.text, self.keys[kind], f"add it under 'aws.{kind}'{otherwise}")
            self.error(f"there is no {self._nouns[kind]} '{given.text}'", given.place, remedy)
        return given.text

    def derived(self, name: str, shape: Text, key: Scalar, remedy: str, sample: str = "") -> str:
        """Check and return a name that formup has put together. `sample` is what AWS would get."""
        if not re.fullmatch(shape.pattern, sample or name, re.ASCII):
            message = f"this would be named '{name}', and AWS takes {shape.expected}"
            self.error(message, key.place, remedy)
        return name

    def named(self, key: Scalar, entry: Fields, usual: str, shape: Text, sample: str = "") -> str:
        """Return an entry's `name`, or else check and return the one that it has by default."""
        if "name" not in entry.tree.pairs and self.region:
            self.derived(usual, shape, key, "give it a 'name'", sample)
        return entry.text("name") or usual

    def tags(self, fields: Fields) -> dict[str, str]:
        """Return the `tags` of an entry or of the section, and check that AWS has room for them."""
        tags = {key.text: value.text for key, value in fields.get("tags", ()) if value}
        shared = {} if fields is self.fields else self.account.tags
        if tags and len(shared | tags) > _MOST_TAGS:
            message = f"there are more than {_MOST_TAGS} tags"
            self.error(message, fields.place("tags"), "leave some out")
        return tags
