"""S3 buckets, closed to the public."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from formup._model.errors import FormupError
from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.resources.base import Declared, Resource
from formup._providers.aws.section import Section
from formup._providers.aws.values import Query, hyphened
from formup._source.shapes import FLAG, Key, Record, Text

_CLOSED = dict.fromkeys(
    ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"), True
)
_GONE = "NoSuchBucket"  # A deleted bucket stays in the listing for a while.
BUCKET_NAME = Text(
    "3 to 63 small letters, digits, and inner dots and hyphens, with no prefix or suffix of S3's",
    r"(?!xn--|sthree-|amzn-s3-demo-|.*(-s3alias|--ol-s3|\.mrap|--x-s3|--table-s3)$)"
    r"(?!.*\.\.|\d+\.\d+\.\d+\.\d+$)[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]",
)
BUCKET = Record(
    {
        "name": Key(BUCKET_NAME, "By default `STACK-KEY-ACCOUNT-REGION`"),
        "versioning": Key(FLAG, "Keep every version of each object"),
    }
)


class BucketSpec(Struct, frozen=True, omit_defaults=True):
    """A bucket as it is to be."""

    name: str  # `{account}` stands for the account's number
    versioning: bool = False


class _BucketTags(tags.TagSet):
    """The tags of a bucket, which S3 only ever sets as a whole."""

    def __init__(self, cloud: Cloud, name: str, *bear: str) -> None:
        found = cloud.read("s3.get_bucket_tagging", ["NoSuchTagSet", *bear], Bucket=name)
        super().__init__(cloud, tags.of(found, "TagSet"), Bucket=name)

    def add(self, new: Mapping[str, str]) -> None:
        """Set these tags beside those that the bucket has by now."""
        self.put({**_BucketTags(self.cloud, self.target["Bucket"]), **new})

    def put(self, wanted: Mapping[str, str]) -> None:
        """Give the bucket these tags, in place of all that it has."""
        tagging = {"TagSet": tags.listed(wanted)}
        self.cloud.write("s3.put_bucket_tagging", **self.target, Tagging=tagging)


class Bucket(Resource[BucketSpec]):
    """An S3 bucket. formup never deletes an object in it."""

    kind, noun, schema, Spec = "buckets", "bucket", BUCKET, BucketSpec
    attributes = ("name", "arn")
    fixed = ("name",)
    is_precious = True

    @classmethod
    def declare(cls, section: Section) -> Iterator[Declared]:
        """Read `buckets`. All accounts share S3's names, so the default one has the account."""
        for key, fields in section.entries(cls.kind):
            usual = hyphened(f"{section.stack}-{key.text}-{{account}}-{section.region}").lower()
            sample = usual.replace("{account}", "0" * 12)
            name = section.named(key, fields, usual, BUCKET_NAME, sample)
            spec = BucketSpec(name, fields.get("versioning", False))
            yield Declared(cls, key.text, spec, key.place)

    @classmethod
    def holdings(cls, cloud: Cloud, query: Query) -> Iterator[tags.TagSet]:
        """Find the buckets that the file names, and those with one of the stack's default names."""

        def listed(prefix: str) -> list[str]:
            found = cloud.every("s3.list_buckets", Prefix=prefix, BucketRegion=query.region)
            return [bucket["Name"] for bucket in found]

        named = [_full_name(cloud, name) for name in query.declared(cls.kind).values()]
        yield from (_BucketTags(cloud, name, _GONE) for name in named if name in listed(name))
        ending = f"-{cloud.caller['Account']}-{query.region}"
        for name in listed(hyphened(f"{query.stack}-").lower()):
            if name.endswith(ending) and name not in named:
                with contextlib.suppress(FormupError):  # It may be somebody else's, and closed.
                    yield _BucketTags(cloud, name, _GONE)

    def ensure(self) -> dict[str, Any]:
        """Make the bucket, tag it, block public access and set its versioning."""
        cloud, name = self.cloud, _full_name(self.cloud, self.spec.name)
        named: Answer = {"Bucket": name}
        # In us-east-1, creating a bucket that exists succeeds, and resets its ACLs.
        if is_new := not self._exists(name):
            self._create(name)
            cloud.until(lambda: self._exists(name), "the bucket to show")
        found = _BucketTags(cloud, name)
        # A store that ignores tags at creation leaves a moment in which the bucket has none.
        if found or not (is_new or (self.request.resumed and self._is_empty(name))):
            self.require_own(f"the bucket {name}", found)
        kept = {k: v for k, v in found.items() if k not in self.request.dropped_tags}
        if (wanted := kept | self.tagged()) != found:
            found.put(wanted)
        key = "PublicAccessBlockConfiguration"
        if cloud.read("s3.get_public_access_block", [f"NoSuch{key}"], **named).get(key) != _CLOSED:
            cloud.write("s3.put_public_access_block", **named, **{key: _CLOSED})
        status = cloud.read("s3.get_bucket_versioning", **named).get("Status")
        if (status == "Enabled") != self.spec.versioning:
            setting = {"Status": "Enabled" if self.spec.versioning else "Suspended"}
            cloud.write("s3.put_bucket_versioning", VersioningConfiguration=setting, **named)
        return {"name": name, "arn": bucket_arn(cloud, name)}

    def delete(self) -> None:
        """Delete the bucket if it is empty. Otherwise keep it, tagged as belonging to no state."""
        name = _full_name(self.cloud, self.spec.name)
        if not (self._exists(name) and self.is_own(found := _BucketTags(self.cloud, name, _GONE))):
            return
        is_empty = self._is_empty(name)
        if not (is_empty and self.cloud.write("s3.delete_bucket", ["BucketNotEmpty"], Bucket=name)):
            found.put(found | {tags.STATE: tags.RELEASED})
            self.cloud.context.tell(f"the bucket {name} is kept, since it is not empty")

    def _create(self, name: str) -> None:
        region = self.account.region
        where = {} if region == "us-east-1" else {"LocationConstraint": region}
        configuration = where | {"Tags": tags.listed(self.tagged())}
        bucket: Answer = {"Bucket": name, "CreateBucketConfiguration": configuration}
        if not self.cloud.write("s3.create_bucket", ["BucketAlreadyExists"], **bucket):
            raise FormupError(f"another account has the bucket {name}", "choose another 'name'")

    def _exists(self, name: str) -> bool:
        """Return whether this account has the bucket. Asking the bucket would find others' too."""
        buckets = self.cloud.every("s3.list_buckets", Prefix=name)
        return any(bucket["Name"] == name for bucket in buckets)

    def _is_empty(self, name: str) -> bool:
        listing = self.cloud.read("s3.list_object_versions", Bucket=name, MaxKeys=1)
        return not (listing.get("Versions") or listing.get("DeleteMarkers"))


def _full_name(cloud: Cloud, name: str) -> str:
    return name.replace("{account}", cloud.caller["Account"])


def bucket_arn(cloud: Cloud, name: str) -> str:
    """Return the ARN of the bucket whose spec has this name."""
    partition = cloud.caller["Arn"].split(":")[1]
    return f"arn:{partition}:s3:::{_full_name(cloud, name)}"
