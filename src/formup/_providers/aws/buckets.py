"""S3 buckets, closed to the public."""

from typing import Any

from formup._model.errors import FormupError
from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.resource import Resource
from formup._providers.aws.values import Bucket

_CLOSED = dict.fromkeys(
    ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"), True
)


def full_name(cloud: Cloud, name: str) -> str:
    return name.replace("{account}", cloud.caller["Account"])


def bucket_arn(cloud: Cloud, name: str) -> str:
    partition = cloud.caller["Arn"].split(":")[1]
    return f"arn:{partition}:s3:::{full_name(cloud, name)}"


def tags_of(cloud: Cloud, name: str) -> dict[str, str]:
    return tags.of(cloud.read("s3.get_bucket_tagging", ["NoSuchTagSet"], Bucket=name), "TagSet")


def set_tags(cloud: Cloud, name: str, wanted: dict[str, str]) -> None:
    """Give the bucket these tags, in place of all that it has."""
    cloud.write("s3.put_bucket_tagging", Bucket=name, Tagging={"TagSet": tags.listed(wanted)})


class Store(Resource[Bucket]):
    Spec = Bucket

    def ensure(self) -> dict[str, Any]:
        cloud, name = self.cloud, full_name(self.cloud, self.spec.name)
        named: Answer = {"Bucket": name}
        # In us-east-1, creating a bucket that exists succeeds, and resets its ACLs.
        if is_new := not self._exists(name):
            self._create(name)
            cloud.until(lambda: self._exists(name), "the bucket to show")
        found = tags_of(cloud, name)
        # A store that ignores tags at creation leaves a moment in which the bucket has none.
        if found or not (is_new or (self.request.resumed and self._is_empty(name))):
            self.require_own(f"the bucket {name}", found)
        kept = {k: v for k, v in found.items() if k not in self.request.dropped_tags}
        if (wanted := kept | self.tagged()) != found:
            set_tags(cloud, name, wanted)
        key = "PublicAccessBlockConfiguration"
        if cloud.read("s3.get_public_access_block", [f"NoSuch{key}"], **named).get(key) != _CLOSED:
            cloud.write("s3.put_public_access_block", **named, **{key: _CLOSED})
        status = cloud.read("s3.get_bucket_versioning", **named).get("Status")
        if (status == "Enabled") != self.spec.versioning:
            setting = {"Status": "Enabled" if self.spec.versioning else "Suspended"}
            cloud.write("s3.put_bucket_versioning", VersioningConfiguration=setting, **named)
        return {"name": name, "arn": bucket_arn(cloud, name)}

    def delete(self) -> None:
        name = full_name(self.cloud, self.spec.name)
        if not (self._exists(name) and self.is_own(found := tags_of(self.cloud, name))):
            return
        if not (
            self._is_empty(name)
            and self.cloud.write("s3.delete_bucket", ["BucketNotEmpty"], Bucket=name)
        ):
            set_tags(self.cloud, name, found | {tags.STATE: tags.RELEASED})
            self.cloud.errand.tell(f"the bucket {name} is kept, since it is not empty")

    def _create(self, name: str) -> None:
        region = self.account.region
        where = {} if region == "us-east-1" else {"LocationConstraint": region}
        configuration = where | {"Tags": tags.listed(self.tagged())}
        if not self.cloud.write(
            "s3.create_bucket",
            ["BucketAlreadyExists"],
            Bucket=name,
            CreateBucketConfiguration=configuration,
        ):
            raise FormupError(f"another account has the bucket {name}", "choose another 'name'")

    def _exists(self, name: str) -> bool:
        """In this account: asking the bucket itself would also find other people's."""
        buckets = self.cloud.every("s3.list_buckets", "Buckets", Prefix=name)
        return any(bucket["Name"] == name for bucket in buckets)

    def _is_empty(self, name: str) -> bool:
        listing = self.cloud.read("s3.list_object_versions", Bucket=name, MaxKeys=1)
        return not (listing.get("Versions") or listing.get("DeleteMarkers"))
