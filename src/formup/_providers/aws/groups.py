"""A role's nodes: an Auto Scaling group for each generation, with a launch template of its own."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

from formup._model.errors import FormupError
from formup._providers.aws import launching, surveying, tags
from formup._providers.aws.balancers import attach, detach, target_groups
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.network import subnets_of
from formup._providers.aws.resource import Resource, first
from formup._providers.aws.values import Group, resource_name

_GRACE = 60
_REBALANCING = "AZRebalance"
_GONE_WITHIN = 1800
_UNPROPAGATED = (tags.LAUNCH, tags.COUNT, tags.SIZE, tags.READY)


def put_tags(cloud: Cloud, group: str, new: Mapping[str, str]) -> None:
    cloud.write("autoscaling.create_or_update_tags", Tags=_group_tags(group, new))


def remove_tags(user: Resource[Any], group: str, keys: Iterable[str]) -> None:
    named = {"ResourceId": group, "ResourceType": "auto-scaling-group"}
    user.cloud.write("autoscaling.delete_tags", Tags=[{**named, "Key": key} for key in keys])


def _group_tags(group: str, given: Mapping[str, str]) -> list[Answer]:
    named = {"ResourceId": group, "ResourceType": "auto-scaling-group"}
    return [
        {**named, "Key": key, "Value": value, "PropagateAtLaunch": key not in _UNPROPAGATED}
        for key, value in given.items()
    ]


def tell_of_kept_volumes(user: Resource[Any], machines: Iterable[Answer]) -> None:
    kept = [
        disk["Ebs"]["VolumeId"]
        for machine in machines
        for disk in machine.get("BlockDeviceMappings", ())
        if not disk["Ebs"]["DeleteOnTermination"]
    ]
    if kept:
        user.cloud.errand.tell(f"these volumes outlive their instances: {', '.join(sorted(kept))}")


def delete_groups(user: Resource[Any], identity: dict[str, str], groups: list[Answer]) -> None:
    """With their instances, and then every template of the role that no group has."""
    cloud = user.cloud
    names = {group["AutoScalingGroupName"] for group in groups}
    ids = {each["InstanceId"] for group in groups for each in group["Instances"]}
    machines = surveying.instances(cloud, identity)
    tell_of_kept_volumes(user, (machines[each] for each in ids & machines.keys()))
    for group in groups:
        if not group.get("Status"):
            cloud.write(
                "autoscaling.delete_auto_scaling_group",
                AutoScalingGroupName=group["AutoScalingGroupName"],
                ForceDelete=True,
            )

    def left() -> set[str]:
        return {g["AutoScalingGroupName"] for g in surveying.scaling_groups(cloud, identity)}

    def are_gone() -> bool:
        living = surveying.instances(cloud, identity, "shutting-down")
        return names.isdisjoint(left()) and ids.isdisjoint(living)

    cloud.until(are_gone, f"{' and '.join(sorted(names))} to go", _GONE_WITHIN)
    staying = left()
    for template in cloud.every(
        "ec2.describe_launch_templates", "LaunchTemplates", Filters=tags.filters(identity)
    ):
        if template["LaunchTemplateName"] not in staying:
            cloud.write("ec2.delete_launch_template", LaunchTemplateId=template["LaunchTemplateId"])


class NodeGroup(Resource[Group]):
    Spec = Group

    def ensure(self) -> dict[str, Any]:
        self._name = f"{self.spec.prefix}-{self.spec.serial}"
        self._subnets = ",".join(subnet["SubnetId"] for subnet in subnets_of(self))
        self._targets = target_groups(self.cloud, self.account.stack)
        group = self.have(f"the group {self._name}", self._find, self._create)
        self.require_own(f"the group {self._name}", its := tags.of(group))
        if its.get(tags.LAUNCH) != self.spec.digest or group.get("Status"):
            raise FormupError(f"the group {self._name} has changed since the plan", "apply again")
        if _REBALANCING not in (each["ProcessName"] for each in group["SuspendedProcesses"]):
            # To even the zones out, it would end nodes that nobody has drained.
            self.cloud.write(
                "autoscaling.suspend_processes",
                AutoScalingGroupName=self._name,
                ScalingProcesses=[_REBALANCING],
            )
        self._resize(group)
        self._retag(group)
        attached, wanted = set(group["TargetGroupARNs"]), self._wanted_targets()
        attach(self, self._name, wanted - attached)
        detach(self, self._name, (attached & self._targets.keys()) - wanted)
        if not self.cloud.is_dry:
            self._await_capacity()
        return {"name": self._name, "serial": self.spec.serial}

    def delete(self) -> None:
        delete_groups(self, self.identity(), surveying.scaling_groups(self.cloud, self.identity()))

    def _find(self) -> Answer | None:
        """By name, since making a group under the name of somebody else's must never be tried."""
        return first(
            self.cloud.every(
                "autoscaling.describe_auto_scaling_groups",
                "AutoScalingGroups",
                AutoScalingGroupNames=[self._name],
            )
        )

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
        return {arn for arn, g in self._targets.items() if tags.of(g)[tags.RESOURCE] in balancers}

    def _create(self) -> None:
        spec = self.spec
        if len(others := surveying.scaling_groups(self.cloud, self.identity())) > 1:
            names = " and ".join(group["AutoScalingGroupName"] for group in others)
            raise FormupError(f"{names} exist, and there is never a third", "apply again")
        self.cloud.write(
            "autoscaling.create_auto_scaling_group",
            AutoScalingGroupName=self._name,
            LaunchTemplate={"LaunchTemplateId": self._template(), "Version": "1"},
            MinSize=spec.least,
            MaxSize=spec.most,
            DesiredCapacity=spec.count if spec.size is None else spec.size,
            VPCZoneIdentifier=self._subnets,
            TargetGroupARNs=sorted(self._wanted_targets()),
            TerminationPolicies=list(spec.termination_policy),
            # By the balancer's check, it would end instances before their tasks have run.
            HealthCheckType="EC2",
            HealthCheckGracePeriod=_GRACE,
            Tags=_group_tags(self._name, self._group_tags()),
        )

    def _find_template(self) -> Answer | None:
        return first(
            self.cloud.every(
                "ec2.describe_launch_templates",
                "LaunchTemplates",
                ["InvalidLaunchTemplateName.NotFoundException"],
                LaunchTemplateNames=[self._name],
            )
        )

    def _template(self) -> str:
        if found := self._find_template():
            self.require_own(f"the launch template {self._name}", tags.of(found))
            if tags.of(found).get(tags.LAUNCH) != self.spec.digest:
                self.cloud.write("ec2.delete_launch_template", LaunchTemplateName=self._name)
                self.cloud.until(lambda: not self._find_template(), "an unused template to go")
        made = self.have("the launch template", self._find_template, self._create_template)
        return str(made["LaunchTemplateId"])

    def _create_template(self) -> None:
        data = launching.settings(self, self.spec.launch)
        if text := launching.user_data(self.spec.launch):
            data["UserData"] = base64.b64encode(text.encode()).decode()
        self.cloud.write(
            "ec2.create_launch_template",
            LaunchTemplateName=self._name,
            LaunchTemplateData=data,
            TagSpecifications=tags.at_creation(
                self.tagged() | {tags.LAUNCH: self.spec.digest}, "launch-template"
            ),
        )

    def _resize(self, group: Answer) -> None:
        """Those that leave count on top of the size until they are drained, so AWS ends nobody."""
        spec, its = self.spec, tags.of(group)
        wanted: Answer = {"MinSize": spec.least, "MaxSize": spec.most}
        if spec.size is not None:
            listed = {each.id for each in surveying.generation(group, {}).instances}
            leaving = sorted(listed.intersection(spec.leaving))
            # The size first: without it, a later run could not tell how many were to stay.
            if (leaving or tags.SIZE in its) and its.get(tags.SIZE) != str(spec.size):
                put_tags(self.cloud, self._name, {tags.SIZE: str(spec.size)})
            desired = spec.size + len(leaving)
            wanted |= {"DesiredCapacity": desired, "MaxSize": max(spec.most, desired)}
        else:
            wanted["MaxSize"] = max(spec.most, group["DesiredCapacity"])
        wanted["TerminationPolicies"] = list(spec.termination_policy)
        moved = set(group["VPCZoneIdentifier"].split(",")) != set(self._subnets.split(","))
        if moved or any(group[key] != value for key, value in wanted.items()):
            self.cloud.write(
                "autoscaling.update_auto_scaling_group",
                AutoScalingGroupName=self._name,
                VPCZoneIdentifier=self._subnets,
                **wanted,
            )

    def _retag(self, group: Answer) -> None:
        """A group hands its tags on only at launch."""
        self.retag(
            tags.of(group),
            self._group_tags(),
            lambda new: put_tags(self.cloud, self._name, new),
            lambda old: remove_tags(self, self._name, old),
        )
        machines = surveying.instances(self.cloud, self.identity())
        for each in machines.keys() & {listed["InstanceId"] for listed in group["Instances"]}:
            self.retag_ec2(each, machines[each], self._instance_tags())

    def _await_capacity(self) -> None:
        progress = ""

        def is_full() -> bool:
            nonlocal progress
            if not (group := self._find()):
                return False
            now = surveying.generation(group, surveying.instances(self.cloud, self.identity()))
            staying = [i for i in now.instances if i.id not in self.spec.leaving]
            serving = sum(each.serving for each in staying)
            wanted = now.desired - (len(now.instances) - len(staying))
            if self.spec.size is not None:
                wanted = self.spec.size
            if progress != (progress := f"{serving} of {wanted} instances are in service"):
                self.cloud.errand.log(progress)
            return serving >= wanted

        if not self.cloud.within(self.spec.timeout, is_full, "capacity"):
            message = f"{progress} in {self._name} after {self.spec.timeout:g}s"
            raise FormupError(f"{message}: {self._reason()}", "mend that, or raise 'timeout'")

    def _reason(self) -> str:
        """From the first page, which has the latest."""
        activities = self.cloud.read(
            "autoscaling.describe_scaling_activities", AutoScalingGroupName=self._name
        )["Activities"]
        failed = [each for each in activities if each["StatusCode"] in ("Failed", "Cancelled")]
        if latest := first(failed or activities):
            return str(latest.get("StatusMessage") or latest["Description"]).rstrip(".")
        return "AWS lists no scaling activity"
