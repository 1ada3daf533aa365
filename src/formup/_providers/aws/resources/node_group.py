"""A role's nodes: an Auto Scaling group for each generation, with a launch template of its own.

A role compiles to this and to the two steps in `retirement`, so `roles` has the schema of all
three, and declares them.
"""

import base64
import functools
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from formup._model.errors import FormupError
from formup._providers.aws import discovery, machines, tags, target_groups, traffic
from formup._providers.aws.cloud import Answer, Cloud, first
from formup._providers.aws.network import subnets_of
from formup._providers.aws.resources.base import Resource, ec2_holdings
from formup._providers.aws.scaling_groups import GroupTags, ScalingGroup, scaling_groups
from formup._providers.aws.user_data import with_joining
from formup._providers.aws.values import Query, resource_name

_GRACE = 60
_REBALANCING = "AZRebalance"
_GONE_WITHIN = 1800


class GroupSpec(Struct, frozen=True, omit_defaults=True):
    """One generation of a role's nodes, as it is to be."""

    prefix: str  # of the names of all generations
    serial: int
    launch: machines.Launch
    digest: str  # of `launch`
    count: int
    least: int
    most: int
    size: int | None = None  # how many are to stay. None leaves it to the autoscaler.
    leaving: tuple[str, ...] = ()
    load_balancers: tuple[str, ...] = ()
    termination_policy: tuple[str, ...] = ("Default",)
    timeout: float = 600.0


class NodeGroup(Resource[GroupSpec]):
    """The generation that a role is to have. Its teardown deletes every generation of the role."""

    kind, Spec, layer = "groups", GroupSpec, 5
    attributes = ("name", "serial")
    spans_subnets = is_precious = True

    @classmethod
    def holdings(cls, cloud: Cloud, query: Query) -> list[tags.TagSet]:
        """Find the stack's launch templates. The groups are among what every discovery reads."""
        return ec2_holdings(cloud, query, "ec2.describe_launch_templates", "LaunchTemplateId")

    def ensure(self) -> dict[str, Any]:
        """Make the group, set its size, tags and target groups, and wait for its instances."""
        self._name = f"{self.spec.prefix}-{self.spec.serial}"
        if known := self._find():
            self.require_own(f"the group {self._name}", known.tags)
        having = known.described["VPCZoneIdentifier"].split(",") if known else ()
        subnets = subnets_of(self, private=self.spec.launch.private, having=having)
        self._subnets = ",".join(subnet["SubnetId"] for subnet in subnets)
        # A stack without balancers needs no right to look at them.
        is_balanced = self.spec.load_balancers or (known and known.target_groups)
        self._targets = (
            target_groups.of_stack(self.cloud, self.account.stack) if is_balanced else {}
        )
        group = self.find_or_make(f"the group {self._name}", self._find, self._create)
        self.require_own(f"the group {self._name}", group.tags)
        if group.tags.get(tags.LAUNCH) != self.spec.digest or group.is_deleting:
            raise FormupError(f"the group {self._name} has changed since the plan", "apply again")
        if _REBALANCING not in (p["ProcessName"] for p in group.described["SuspendedProcesses"]):
            # To even the zones out, it would end nodes that nobody has drained.
            group.write("autoscaling.suspend_processes", ScalingProcesses=[_REBALANCING])
        self._resize(group)
        self._retag(group)
        wanted = self._wanted_targets()
        group.attach(wanted)
        if self.cloud.is_dry:
            # It counts as drift, but to detach is for the cutover, once others can take over.
            group.detach(self._targets.keys() - wanted)
        else:
            self._await_capacity()
        return {"name": self._name, "serial": self.spec.serial}

    def delete(self) -> None:
        """Delete all the role's groups, with their instances and templates."""
        delete_groups(self.cloud, self.identity(), scaling_groups(self.cloud, self.identity()))

    def _find(self) -> ScalingGroup | None:
        """Find the group by name, since making one under somebody else's must never be tried."""
        listing = "autoscaling.describe_auto_scaling_groups"
        found = self.cloud.one(listing, AutoScalingGroupNames=[self._name])
        return ScalingGroup(self.cloud, found) if found else None

    def _instance_tags(self) -> dict[str, str]:
        cluster = self.account.cluster_id
        return {
            f"kubernetes.io/cluster/{cluster}": cluster,
            **self.tagged(self.spec.prefix),
            tags.SERIAL: str(self.spec.serial),
            "ami": self.spec.launch.image,
        }

    def _group_tags(self) -> dict[str, str]:
        own = {tags.LAUNCH: self.spec.digest, tags.COUNT: str(self.spec.count)}
        return self._instance_tags() | own

    def _wanted_targets(self) -> set[str]:
        balancers = {resource_name("load_balancers", key) for key in self.spec.load_balancers}
        return {arn for arn, g in self._targets.items() if g["TagSet"][tags.RESOURCE] in balancers}

    def _create(self) -> None:
        spec = self.spec
        if len(others := scaling_groups(self.cloud, self.identity())) > 1:
            names = " and ".join(group.name for group in others)
            raise FormupError(f"{names} exist, and there is never a third", "apply again")
        with machines.launching(self, spec.launch, self._undo) as image:
            self._create_group(self._template(image))

    def _undo(self) -> None:
        made = self.cloud.until(self._find, f"the group {self._name} to show")
        delete_groups(self.cloud, self.identity(), [made])

    def _create_group(self, template: str) -> None:
        spec = self.spec
        self.cloud.write(
            "autoscaling.create_auto_scaling_group",
            AutoScalingGroupName=self._name,
            LaunchTemplate={"LaunchTemplateId": template, "Version": "1"},
            MinSize=spec.least,
            MaxSize=spec.most,
            DesiredCapacity=spec.count if spec.size is None else spec.size,
            VPCZoneIdentifier=self._subnets,
            TargetGroupARNs=sorted(self._wanted_targets()),
            TerminationPolicies=list(spec.termination_policy),
            # By the balancer's check, it would end instances before their tasks have run.
            HealthCheckType="EC2",
            HealthCheckGracePeriod=_GRACE,
            Tags=GroupTags(self.cloud, self._name, {}).listed(self._group_tags()),
        )

    def _find_template(self) -> Answer | None:
        absent, named = ["InvalidLaunchTemplateName.NotFoundException"], [self._name]
        return self.cloud.one("ec2.describe_launch_templates", absent, LaunchTemplateNames=named)

    def _template(self, image: Answer) -> str:
        """Ensure the generation's launch template, and return its id.

        One that was made while EC2 did not list the image has no root disk, and is made anew.
        """
        digest = self.spec.digest if image else f"{self.spec.digest}-unlisted"
        if found := self._find_template():
            self.require_own(f"the launch template {self._name}", tags.of(found))
            if tags.of(found).get(tags.LAUNCH) not in (digest, self.spec.digest):
                self.cloud.write("ec2.delete_launch_template", LaunchTemplateName=self._name)
                self.cloud.until(lambda: not self._find_template(), "an unused template to go")
        create = functools.partial(self._create_template, image, digest)
        made = self.find_or_make("the launch template", self._find_template, create)
        return str(made["LaunchTemplateId"])

    def _create_template(self, image: Answer, digest: str) -> None:
        data = machines.settings(self, self.spec.launch, image)
        if user_data := with_joining(self.spec.launch.user_data, self.spec.launch.join):
            data["UserData"] = base64.b64encode(user_data).decode()
        wanted = self.tagged() | {tags.LAUNCH: digest}
        self.create(
            "ec2.create_launch_template",
            wanted,
            LaunchTemplateName=self._name,
            LaunchTemplateData=data,
        )

    def _resize(self, group: ScalingGroup) -> None:
        """Set the group's size, limits, subnets and termination policy.

        Those that leave count on top of the size until they are drained, so that AWS ends nobody.
        """
        spec, tagged, has = self.spec, group.tags, group.described
        wanted: Answer = {"MinSize": spec.least, "MaxSize": spec.most}
        if spec.size is not None:
            leaving = set(group.members).intersection(spec.leaving)
            # The size first: without it, a later run could not tell how many were to stay.
            if (leaving or tags.SIZE in tagged) and tagged.get(tags.SIZE) != str(spec.size):
                tagged.add({tags.SIZE: str(spec.size)})
            desired = spec.size + len(leaving)
            wanted |= {"DesiredCapacity": desired, "MaxSize": max(spec.most, desired)}
        else:
            wanted["MaxSize"] = max(spec.most, has["DesiredCapacity"])
        wanted["TerminationPolicies"] = list(spec.termination_policy)
        moved = set(has["VPCZoneIdentifier"].split(",")) != set(self._subnets.split(","))
        if moved or any(has[key] != value for key, value in wanted.items()):
            wanted["VPCZoneIdentifier"] = self._subnets
            group.write("autoscaling.update_auto_scaling_group", **wanted)

    def _retag(self, group: ScalingGroup) -> None:
        """Tag the group and its instances, since a group hands its tags on only at launch."""
        self.retag(group.tags, self._group_tags())
        found = discovery.instances(self.cloud, self.identity())
        for each in found.keys() & group.instances.keys():
            self.retag(tags.in_ec2(self.cloud, found[each], "InstanceId"), self._instance_tags())

    def _await_capacity(self) -> None:
        progress = ""

        def is_full() -> bool:
            nonlocal progress
            if not (group := self._find()):
                return False
            now = discovery.generation(group, discovery.instances(self.cloud, self.identity()))
            staying = [i for i in now.instances if i.id not in self.spec.leaving]
            serving = sum(each.serving for each in staying)
            wanted = now.desired - (len(now.instances) - len(staying))
            if self.spec.size is not None:
                wanted = self.spec.size
            if (line := f"{serving} of {wanted} instances are in service") != progress:
                progress = line
                self.cloud.context.log(progress)
            return serving >= wanted

        if not self.cloud.within(self.spec.timeout, is_full, "capacity"):
            message = f"{progress} in {self._name} after {self.spec.timeout:g}s"
            raise FormupError(f"{message}: {self._reason()}", "mend that, or raise 'timeout'")

    def _reason(self) -> str:
        """Return why instances are lacking. The first page of activities has the latest."""
        activities = self.cloud.read(
            "autoscaling.describe_scaling_activities", AutoScalingGroupName=self._name
        )["Activities"]
        failed = [each for each in activities if each["StatusCode"] in ("Failed", "Cancelled")]
        if latest := first(failed or activities):
            return str(latest.get("StatusMessage") or latest["Description"]).rstrip(".")
        return "AWS lists no scaling activity"


def tell_of_kept_volumes(cloud: Cloud, described: Iterable[Answer]) -> None:
    """Tell the operator which volumes will be left behind when these instances end."""
    kept = [
        disk["Ebs"]["VolumeId"]
        for machine in described
        for disk in machine.get("BlockDeviceMappings", ())
        if not disk["Ebs"]["DeleteOnTermination"]
    ]
    if kept:
        cloud.context.tell(f"these volumes outlive their instances: {', '.join(sorted(kept))}")


def delete_groups(cloud: Cloud, identity: dict[str, str], groups: list[ScalingGroup]) -> None:
    """Delete groups with their instances, and then every template of the role that no group has."""
    names = {group.name for group in groups}
    ids = {name for group in groups for name in group.instances}
    described = discovery.instances(cloud, identity)
    tell_of_kept_volumes(cloud, (described[each] for each in ids & described.keys()))
    traffic.detach(cloud, groups)  # To delete a group would cut its connections.
    for group in groups:
        if not group.is_deleting:
            group.write("autoscaling.delete_auto_scaling_group", ForceDelete=True)

    def left() -> set[str]:
        return {g.name for g in scaling_groups(cloud, identity)}

    def are_gone() -> bool:
        living = discovery.instances(cloud, identity, "shutting-down")
        return names.isdisjoint(left()) and ids.isdisjoint(living)

    cloud.until(are_gone, f"{' and '.join(sorted(names))} to go", _GONE_WITHIN)
    staying = left()
    for template in cloud.every("ec2.describe_launch_templates", Filters=tags.filters(identity)):
        if template["LaunchTemplateName"] not in staying:
            cloud.write("ec2.delete_launch_template", LaunchTemplateId=template["LaunchTemplateId"])
