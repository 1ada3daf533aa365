"""Finds which state a stack's resources are tagged as belonging to, and gives them to another."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec import Struct

from formup._model.errors import FormupError
from formup._providers.aws import balancers, buckets, credentials, groups, iam, surveying, tags
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.values import Question, hyphened, resource_name

_IDS_AT_ONCE = 200
# For each kind of resource, EC2's listings: the word in the call, its answer's key, and the id's.
_LISTINGS = {
    "vpc": (
        ("vpcs", "Vpcs", "VpcId"),
        ("subnets", "Subnets", "SubnetId"),
        ("internet_gateways", "InternetGateways", "InternetGatewayId"),
    ),
    "security_groups": (("security_groups", "SecurityGroups", "GroupId"),),
    "key_pairs": (("key_pairs", "KeyPairs", "KeyPairId"),),
    "groups": (("launch_templates", "LaunchTemplates", "LaunchTemplateId"),),
}


class _Holding(Struct, frozen=True):
    """Something that exists in AWS: the tags that it has, and a way to add more."""

    tags: Mapping[str, str]
    add_tags: Callable[[dict[str, str]], object]

    @property
    def state(self) -> str:
        return self.tags.get(tags.STATE, "")


class Holdings:
    """All that exists under a stack's name in its region.

    A group's instances and an image's snapshots carry the tag too, but only their owner's counts.
    An instance that somebody has detached, or a backup of one, is no longer the stack's.
    """

    def __init__(self, cloud: Cloud, question: Question, fleet: surveying.Fleet) -> None:
        self._cloud = cloud
        self._question = question
        self._fleet = fleet
        self._own = {tags.STACK: question.stack}
        self._images = [image for image in fleet.images if _is_of_an_image(image)]

    def claims(self) -> frozenset[str]:
        """The states that the groups, images and builders name, or else the first other resource.

        A stack is claimed as a whole, so a plan need not pay for a look at every resource.
        """
        if states := frozenset(each.state for each in self._surveyed()):
            return states
        held = (each.state for each in self._others() if each.state != tags.RELEASED)
        return frozenset() if (state := next(held, None)) is None else frozenset({state})

    def claim(self, state: str) -> None:
        """Tag it all as that state's, but for what was left behind and the file does not want."""
        mark = {tags.STATE: state}
        wanted = {resource_name("buckets", key) for key in self._question.declared("buckets")}
        # What `claims` reads goes last, so a takeover that is cut short does not pass for done.
        for each in reversed([*self._surveyed(), *self._others()]):
            is_left = each.state == tags.RELEASED and each.tags.get(tags.RESOURCE) not in wanted
            if each.state != state and not is_left:
                each.add_tags(mark)
        # From here on, the groups hand the new tag to what they launch.
        now = surveying.fleet(self._cloud, self._question.stack)
        members = {each["InstanceId"] for group in now.groups for each in group["Instances"]}
        ids = [n for n, its in now.machines.items() if n in members and _lacks(its, state)]
        ids += [each for image in self._images for each in surveying.snapshots(image)]
        for start in range(0, len(ids), _IDS_AT_ONCE):
            self._tag_ec2(ids[start : start + _IDS_AT_ONCE], mark)

    def _surveyed(self) -> Iterator[_Holding]:
        """Those that every survey has read already."""
        for group in self._fleet.groups:
            if not group.get("Status"):
                name = group["AutoScalingGroupName"]
                yield _Holding(
                    tags.of(group), functools.partial(groups.put_tags, self._cloud, name)
                )
        yield from self._in_ec2(self._images, "ImageId")
        yield from self._in_ec2(
            filter(_is_of_an_image, self._fleet.machines.values()), "InstanceId"
        )

    def _others(self) -> Iterator[_Holding]:
        """The kinds that the file has come first, since one of those is likely to exist."""
        finders: dict[str, Callable[[], Iterable[_Holding]]] = {
            **{kind: functools.partial(self._listed, kind) for kind in _LISTINGS},
            "buckets": self._buckets,
            "iam_roles": self._roles,
            "certificates": self._certificates,
            "load_balancers": self._balancers,
        }
        for kind in sorted(finders, key=lambda kind: not self._question.declared(kind)):
            try:
                yield from (h for h in finders[kind]() if self._own.items() <= h.tags.items())
            except FormupError:
                # Nobody has to allow, or to have a route to, a service that the file does not use.
                if self._question.declared(kind):
                    raise

    def _listed(self, of: str) -> Iterator[_Holding]:
        wanted = tags.filters(self._own)
        for kind, key, identifier in _LISTINGS[of]:
            found = self._cloud.every(f"ec2.describe_{kind}", key, Filters=wanted)
            yield from self._in_ec2(found, identifier)

    def _in_ec2(self, found: Iterable[Answer], identifier: str) -> Iterator[_Holding]:
        for each in found:
            yield _Holding(tags.of(each), functools.partial(self._tag_ec2, [each[identifier]]))

    def _tag_ec2(self, ids: list[str], new: dict[str, str]) -> None:
        self._cloud.write("ec2.create_tags", Resources=ids, Tags=tags.listed(new))

    def _buckets(self) -> Iterator[_Holding]:
        """Those that the file names, and those that are named as formup would name the stack's."""
        cloud, question = self._cloud, self._question

        def add_tags(name: str, new: dict[str, str]) -> None:
            buckets.set_tags(cloud, name, buckets.tags_of(cloud, name) | new)

        def holding(name: str) -> _Holding:
            return _Holding(buckets.tags_of(cloud, name), functools.partial(add_tags, name))

        def listed(prefix: str) -> list[str]:
            found = cloud.every(
                "s3.list_buckets", "Buckets", Prefix=prefix, BucketRegion=question.region
            )
            return [bucket["Name"] for bucket in found]

        named = [buckets.full_name(cloud, name) for name in question.declared("buckets").values()]
        yield from (holding(name) for name in named if name in listed(name))
        ending = f"-{cloud.caller['Account']}-{question.region}"
        for name in listed(hyphened(f"{question.stack}-").lower()):
            if name.endswith(ending) and name not in named:
                with contextlib.suppress(FormupError):  # It may be somebody else's, and closed.
                    yield holding(name)

    def _roles(self) -> Iterator[_Holding]:
        """Likewise for roles and profiles. IAM has no regions, and its listings have no tags."""
        cloud, question = self._cloud, self._question

        def holdings(name: str) -> Iterator[_Holding]:
            if role := iam.role_named(cloud, name):
                yield _Holding(tags.of(role), functools.partial(iam.tag_role, cloud, name))
            if profile := iam.profile_named(cloud, name):
                yield _Holding(tags.of(profile), functools.partial(iam.tag_profile, cloud, name))

        named = list(question.declared("iam_roles").values())
        for name in named:
            yield from holdings(name)
        # A policy that does not allow these listings is enough for all that the file names.
        with contextlib.suppress(FormupError):
            roles = cloud.every("iam.list_roles", "Roles")
            profiles = cloud.every("iam.list_instance_profiles", "InstanceProfiles")
            names = {r["RoleName"] for r in roles} | {p["InstanceProfileName"] for p in profiles}
            for name in sorted(names.difference(named)):
                if name.startswith(f"{question.stack}-") and name.endswith(f"-{question.region}"):
                    yield from holdings(name)

    def _certificates(self) -> Iterator[_Holding]:
        for arn, its in credentials.certificates(self._cloud, self._own).items():
            yield _Holding(its, functools.partial(credentials.tag_certificate, self._cloud, arn))

    def _balancers(self) -> Iterator[_Holding]:
        cloud = self._cloud
        listed = cloud.every("elbv2.describe_load_balancers", "LoadBalancers")
        found = balancers.tags_by_arn(cloud, [each["LoadBalancerArn"] for each in listed])
        targets = balancers.target_groups(cloud, self._question.stack)
        for arn, its in (found | {arn: tags.of(each) for arn, each in targets.items()}).items():
            yield _Holding(its, functools.partial(balancers.add_tags, cloud, arn))


def _is_of_an_image(described: Answer) -> bool:
    """Whether it is a baked image or a builder."""
    return tags.of(described).get(tags.RESOURCE, "").startswith(resource_name("images") + ".")


def _lacks(described: Answer, state: str) -> bool:
    return tags.of(described).get(tags.STATE) != state
