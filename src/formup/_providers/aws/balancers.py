"""Network load balancers, with a target group for each listener."""

import functools
import hashlib
from collections.abc import Iterable
from typing import Any

from formup._model.errors import FormupError
from formup._providers.aws import tags
from formup._providers.aws.cloud import Answer, Cloud
from formup._providers.aws.credentials import certificate_arn
from formup._providers.aws.firewall import group_ids
from formup._providers.aws.network import subnets_of, vpc_of
from formup._providers.aws.resource import Resource, first
from formup._providers.aws.surveying import scaling_groups
from formup._providers.aws.values import Balancer, Listener

_TLS_POLICY = "ELBSecurityPolicy-TLS13-1-2-2021-06"
_TAGGED_AT_ONCE = 20
_ACTIVE_WITHIN = 900


def target_groups(cloud: Cloud, stack: str) -> dict[str, Answer]:
    """The stack's, by ARN, each with its tags."""
    listed = cloud.every("elbv2.describe_target_groups", "TargetGroups")
    prefix = _prefix(stack)
    found = {g["TargetGroupArn"]: g for g in listed if g["TargetGroupName"].startswith(prefix)}
    return {
        arn: found[arn] | {"Tags": tags.listed(its)}
        for arn, its in tags_by_arn(cloud, list(found)).items()
        if its.get(tags.STACK) == stack
    }


def tags_by_arn(cloud: Cloud, arns: list[str]) -> dict[str, dict[str, str]]:
    """The tags of these balancers or target groups."""
    found: dict[str, dict[str, str]] = {}
    for start in range(0, len(arns), _TAGGED_AT_ONCE):
        some = cloud.read("elbv2.describe_tags", ResourceArns=arns[start : start + _TAGGED_AT_ONCE])
        found |= {each["ResourceArn"]: tags.of(each) for each in some["TagDescriptions"]}
    return found


def add_tags(cloud: Cloud, arn: str, new: dict[str, str]) -> None:
    cloud.write("elbv2.add_tags", ResourceArns=[arn], Tags=tags.listed(new))


def _prefix(stack: str) -> str:
    return f"fu{_digest(stack)}-"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _forwards(targets: Iterable[str]) -> list[Answer]:
    return [{"Type": "forward", "TargetGroupArn": target} for target in targets]


class LoadBalancer(Resource[Balancer]):
    Spec = Balancer

    def ensure(self) -> dict[str, Any]:
        balancer = self._balancer()
        arn = balancer["LoadBalancerArn"]
        listed = self.cloud.every("elbv2.describe_listeners", "Listeners", LoadBalancerArn=arn)
        listeners = {listener["Port"]: listener for listener in listed}
        targets = {listener: self._targets(listener) for listener in self.spec.listeners}
        earlier = self._own_targets().keys() - targets.values()
        self._hand_over(set(targets.values()))
        for listener, target in targets.items():
            self._listen(arn, listener, target, listeners.pop(listener.port, None))
        for stale in listeners.values():
            self.cloud.write("elbv2.delete_listener", ListenerArn=stale["ListenerArn"])
        self._delete_targets(set(earlier))
        if not self.cloud.is_dry:
            self.cloud.until(self._is_active, "the balancer to be active", _ACTIVE_WITHIN)
        return {
            "name": self.spec.name,
            "arn": arn,
            "dns_name": balancer["DNSName"],
            "zone_id": balancer["CanonicalHostedZoneId"],
        }

    def delete(self) -> None:
        if (found := self._find()) and self.is_own(self._tags(found["LoadBalancerArn"])):
            self.cloud.write("elbv2.delete_load_balancer", LoadBalancerArn=found["LoadBalancerArn"])
            self.cloud.until(lambda: not self._find(), "the balancer to go", _ACTIVE_WITHIN)
        self._delete_targets(set(self._own_targets()))

    def _find(self) -> Answer | None:
        return first(
            self.cloud.every(
                "elbv2.describe_load_balancers",
                "LoadBalancers",
                ["LoadBalancerNotFound"],
                Names=[self.spec.name],
            )
        )

    def _is_active(self) -> bool:
        state = (self._find() or {}).get("State", {})
        if state.get("Code") == "failed":
            message = f"the balancer has failed: {state.get('Reason', '')}"
            raise FormupError(message, "delete it in AWS, and apply again")
        return state.get("Code") in ("active", "active_impaired")

    def _tags(self, arn: str) -> dict[str, str]:
        return tags_by_arn(self.cloud, [arn])[arn]

    def _retag(self, arn: str, found: dict[str, str]) -> None:
        write, named = self.cloud.write, [arn]
        self.retag(
            found,
            self.tagged(),
            lambda new: add_tags(self.cloud, arn, new),
            lambda old: write("elbv2.remove_tags", ResourceArns=named, TagKeys=old),
        )

    def _balancer(self) -> Answer:
        spec, write = self.spec, self.cloud.write
        subnets = [subnet["SubnetId"] for subnet in subnets_of(self)]
        groups = group_ids(self, spec.security_groups)
        found = self.have(
            "the balancer",
            self._find,
            lambda: write(
                "elbv2.create_load_balancer",
                Name=spec.name,
                Type="network",
                Scheme=spec.scheme,
                Subnets=subnets,
                SecurityGroups=groups,
                Tags=tags.listed(self.tagged()),
            ),
        )
        named: Answer = {"LoadBalancerArn": (arn := found["LoadBalancerArn"])}
        self.require_own(f"the balancer {spec.name}", its := self._tags(arn))
        if found["Scheme"] != spec.scheme:
            message = f"the balancer {spec.name} is {found['Scheme']}, and cannot change that"
            raise FormupError(message, "add another under a new key")
        self._retag(arn, its)
        if {zone["SubnetId"] for zone in found["AvailabilityZones"]} != set(subnets):
            write("elbv2.set_subnets", Subnets=subnets, **named)
        if set(found.get("SecurityGroups", ())) != set(groups):
            write("elbv2.set_security_groups", SecurityGroups=groups, **named)
        self._set("load_balancer", named, {"load_balancing.cross_zone.enabled": spec.cross_zone})
        return found

    def _set(self, kind: str, named: Answer, attributes: dict[str, bool | int]) -> None:
        found = tags.of(self.cloud.read(f"elbv2.describe_{kind}_attributes", **named), "Attributes")
        texts = {key: str(value).lower() for key, value in attributes.items()}
        if new := {key: text for key, text in texts.items() if found.get(key) != text}:
            self.cloud.write(
                f"elbv2.modify_{kind}_attributes", Attributes=tags.listed(new), **named
            )

    def _own_targets(self) -> dict[str, Answer]:
        found = target_groups(self.cloud, self.account.stack)
        return {arn: g for arn, g in found.items() if self.is_own(tags.of(g))}

    def _target_named(self, name: str) -> Answer | None:
        return first([g for g in self._own_targets().values() if g["TargetGroupName"] == name])

    def _targets(self, listener: Listener) -> str:
        """What a target group cannot change is in its name, so a change makes another."""
        protocol = "TLS" if listener.target_tls else "TCP"
        fixed = _digest(f"{self.request.resource} {protocol} {listener.target_port}")
        name = f"{_prefix(self.account.stack)}{listener.port}-{fixed}"
        check = self._health_check()
        found = self.have(
            f"the target group for port {listener.port}",
            functools.partial(self._target_named, name),
            lambda: self.cloud.write(
                "elbv2.create_target_group",
                Name=name,
                Protocol=protocol,
                Port=listener.target_port,
                VpcId=vpc_of(self)["VpcId"],
                TargetType="instance",
                Tags=tags.listed(self.tagged()),
                **check,
            ),
        )
        arn: str = found["TargetGroupArn"]
        self._retag(arn, tags.of(found))
        if any(found.get(key) != value for key, value in check.items()):
            self.cloud.write("elbv2.modify_target_group", TargetGroupArn=arn, **check)
        attributes: dict[str, bool | int] = {
            "proxy_protocol_v2.enabled": listener.proxy_protocol,
            # With the client's address kept, a node could not reach itself through the balancer.
            "preserve_client_ip.enabled": self.spec.scheme != "internal",
        }
        self._set("target_group", {"TargetGroupArn": arn}, attributes)
        return arn

    def _health_check(self) -> Answer:
        check = self.spec.health_check
        return {
            "HealthCheckProtocol": check.protocol.upper(),
            "HealthCheckPort": str(check.port or "traffic-port"),
            **({} if check.protocol == "tcp" else {"HealthCheckPath": check.path}),
            "HealthCheckIntervalSeconds": check.interval,
            "HealthCheckTimeoutSeconds": check.timeout,
            "HealthyThresholdCount": check.healthy,
            "UnhealthyThresholdCount": check.unhealthy,
        }

    def _hand_over(self, targets: set[str]) -> None:
        """The nodes behind this balancer join a new target group before a listener turns to it."""
        own = self._own_targets().keys()
        for group in scaling_groups(self.cloud, {tags.STACK: self.account.stack}):
            attached = set(group["TargetGroupARNs"])
            if attached & own and (new := targets - attached) and not group.get("Status"):
                attach(self, group["AutoScalingGroupName"], new)

    def _listen(self, arn: str, listener: Listener, target: str, found: Answer | None) -> None:
        wanted: Answer = {
            "Protocol": "TLS" if listener.certificate else "TCP",
            "DefaultActions": _forwards([target]),
        }
        certificates = [certificate_arn(self, listener.certificate)] if listener.certificate else []
        if certificates:
            wanted["Certificates"] = [{"CertificateArn": certificates[0]}]
            wanted["SslPolicy"] = _TLS_POLICY
        if found is None:
            found = self.cloud.write(
                "elbv2.create_listener", LoadBalancerArn=arn, Port=listener.port, **wanted
            )["Listeners"][0]
        else:
            has = {
                "Protocol": found["Protocol"],
                "DefaultActions": _forwards(
                    a.get("TargetGroupArn") for a in found["DefaultActions"]
                ),
                "Certificates": [
                    {"CertificateArn": c["CertificateArn"]} for c in found.get("Certificates") or ()
                ],
                "SslPolicy": found.get("SslPolicy"),
            }
            if new := {key: value for key, value in wanted.items() if has[key] != value}:
                self.cloud.write("elbv2.modify_listener", ListenerArn=found["ListenerArn"], **new)
        if not certificates:
            idle: dict[str, bool | int] = {"tcp.idle_timeout.seconds": self.spec.idle_timeout}
            self._set("listener", {"ListenerArn": found["ListenerArn"]}, idle)

    def _delete_targets(self, arns: set[str]) -> None:
        """A group that names a deleted target group launches nothing."""
        for group in scaling_groups(self.cloud, {tags.STACK: self.account.stack}) if arns else ():
            detach(self, group["AutoScalingGroupName"], arns & set(group["TargetGroupARNs"]))
        for arn in sorted(arns):
            self.cloud.write("elbv2.delete_target_group", TargetGroupArn=arn)


def attach(user: Resource[Any], group: str, arns: set[str]) -> None:
    _in_tens(user, "autoscaling.attach_load_balancer_target_groups", group, arns)


def detach(user: Resource[Any], group: str, arns: set[str]) -> None:
    _in_tens(user, "autoscaling.detach_load_balancer_target_groups", group, arns)


def _in_tens(user: Resource[Any], operation: str, group: str, arns: set[str]) -> None:
    for start in range(0, len(arns), 10):
        some = sorted(arns)[start : start + 10]
        user.cloud.write(operation, AutoScalingGroupName=group, TargetGroupARNs=some)
