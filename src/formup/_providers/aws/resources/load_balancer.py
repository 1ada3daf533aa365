"""Network load balancers, with a target group for each listener."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from formup._model.errors import FormupError
from formup._providers.aws import tags, target_groups, traffic
from formup._providers.aws.cloud import Answer, Cloud, first
from formup._providers.aws.network import subnets_of, vpc_of
from formup._providers.aws.resources import security_group
from formup._providers.aws.resources.balancer_spec import (
    BALANCER,
    BALANCER_NAME,
    HIGHEST_PORT,
    BalancerSpec,
    Listener,
    read_health_check,
    read_listeners,
    read_seconds,
)
from formup._providers.aws.resources.base import Declared, Resource
from formup._providers.aws.resources.certificate import certificate_arn
from formup._providers.aws.resources.security_group import Rule, group_ids, read_source
from formup._providers.aws.scaling_groups import ScalingGroup, scaling_groups
from formup._providers.aws.section import Section
from formup._providers.aws.values import CLUSTER_GROUP, Query, hyphened, resource_name
from formup._source.tree import Scalar

_TLS_POLICY = "ELBSecurityPolicy-TLS13-1-2-2021-06"
_ACTIVE_WITHIN = 900
_DRAIN_TIME = 300
# It is among the attributes of a balancer that has left a listener for its switch to turn.
SWITCHING = "switching"


class LoadBalancer(Resource[BalancerSpec]):
    """A network load balancer, with its listeners and their target groups."""

    kind, noun, schema, Spec = "load_balancers", "load balancer", BALANCER, BalancerSpec
    layer = 2
    attributes = ("name", "arn", "dns_name", "zone_id")
    fixed = ("name", "scheme")
    needs_network = spans_subnets = True

    @classmethod
    def declare(cls, section: Section) -> Iterator[Declared]:
        """Read `load_balancers`. Each brings a security group, which opens its listeners."""
        for key, fields in section.entries(cls.kind):
            scheme = fields.get("scheme", "internal")
            listeners = read_listeners(section, key, fields)
            if scheme != "internal" and "from" not in fields.tree.pairs:
                message = f"nothing says who may reach '{key.text}'"
                section.error(message, key.place, "add 'from'; the whole world is 0.0.0.0/0")
            vpc = Scalar("vpc", key.place)
            sources = [read_source(each, section) for each in fields.get("from", [vpc])]
            own, ports = f"{key.text}-balancer", [each.port for each in listeners]
            section.rules[own] = [Rule("tcp", port, port, s) for port in ports for s in sources]
            yield security_group.declare_group(section, Scalar(own, key.place))
            spec = BalancerSpec(
                section.named(key, fields, hyphened(f"{section.stack}-{key.text}"), BALANCER_NAME),
                scheme,
                listeners,
                # The nodes let in what comes from their own group.
                (CLUSTER_GROUP, own),
                read_health_check(section, fields.get("health_check")),
                read_seconds(section, fields, "idle_timeout", 60, 6000) or 350,
                fields.get("cross_zone", True),
                read_seconds(section, fields, "drain_time", 0, 3600),
            )
            certificates = {each.certificate for each in listeners} & section.keys["certificates"]
            after = [resource_name("certificates", each) for each in sorted(certificates)]
            after += [resource_name("security_groups", each) for each in spec.security_groups]
            yield Declared(cls, key.text, spec, key.place, tuple(after))

    @classmethod
    def holdings(cls, cloud: Cloud, query: Query) -> Iterator[tags.TagSet]:
        """Find the tags of the region's balancers, and of the stack's target groups."""
        arns = [each["LoadBalancerArn"] for each in cloud.every("elbv2.describe_load_balancers")]
        yield from target_groups.tag_sets(cloud, arns).values()
        yield from (each["TagSet"] for each in target_groups.of_stack(cloud, query.stack).values())

    def ensure(self) -> dict[str, Any]:
        """Make the balancer, its listeners and their target groups, and delete what is unused.

        A listener that serves is not turned to another target group here, but by `switch`.
        """
        balancer = self._balancer()
        arn = balancer["LoadBalancerArn"]
        left = self._arrange(arn, may_turn=self.cloud.is_dry)
        if not self.cloud.is_dry:
            self.cloud.until(self._is_active, "the balancer to be active", _ACTIVE_WITHIN)
        return {
            "name": self.spec.name,
            "arn": arn,
            "dns_name": balancer["DNSName"],
            "zone_id": balancer["CanonicalHostedZoneId"],
            **({SWITCHING: True} if left else {}),
        }

    def switch(self, going: set[str], timeout: float) -> None:
        """Turn the listeners to their new target groups, once all but the `going` are healthy."""
        if not (balancer := self._find()):
            raise FormupError(f"the balancer {self.spec.name} is gone", "apply with --repair")
        remedy = "the listener is as it was; have the nodes answer on the new 'target_port'"
        for arn in self._arrange(balancer["LoadBalancerArn"], may_turn=False):
            staying = functools.partial(traffic.staying, self.cloud, self.account.stack, arn, going)
            traffic.await_health(self.cloud, arn, staying, timeout, remedy)
        self._arrange(balancer["LoadBalancerArn"], may_turn=True)

    def _arrange(self, arn: str, *, may_turn: bool) -> list[str]:
        """Ensure the listeners and their target groups. Return those that none is turned to yet.

        AWS checks only the targets of a listener. So each of those gets one on a spare port, which
        the balancer's security group does not open.
        """
        listed = self.cloud.every("elbv2.describe_listeners", LoadBalancerArn=arn)
        found = {listener["Port"]: listener for listener in listed}
        targets = {listener: self._targets(listener) for listener in self.spec.listeners}
        unused = self._own_targets().keys() - targets.values()
        self._hand_over(set(targets.values()))
        taken = {listener.port for listener in targets}
        spare = (port for port in range(HIGHEST_PORT, 0, -1) if port not in taken)
        left = []
        for listener, target in targets.items():
            current = found.pop(listener.port, None)
            earlier = unused.intersection(_sends_to(current) if current else ())
            if not may_turn and any(traffic.healthy(self.cloud, each) for each in earlier):
                unused -= earlier
                left.append(target)
                trial = replace(listener, port=next(spare))
                self._listen(arn, trial, target, found.pop(trial.port, None))
            else:
                self._listen(arn, listener, target, current)
        for stale in found.values():
            self.cloud.write("elbv2.delete_listener", ListenerArn=stale["ListenerArn"])
        self._delete_targets(unused)
        return left

    def _groups(self) -> list[ScalingGroup]:
        found = scaling_groups(self.cloud, {tags.STACK: self.account.stack})
        return [group for group in found if not group.is_deleting]

    def delete(self) -> None:
        """Delete the balancer, unless it is somebody else's, and then its target groups."""
        if (found := self._find()) and self.is_own(self._tags(found)):
            self.cloud.write("elbv2.delete_load_balancer", LoadBalancerArn=found["LoadBalancerArn"])
            self.cloud.until(lambda: not self._find(), "the balancer to go", _ACTIVE_WITHIN)
        self._delete_targets(set(self._own_targets()))

    def _find(self) -> Answer | None:
        absent = ["LoadBalancerNotFound"]
        return self.cloud.one("elbv2.describe_load_balancers", absent, Names=[self.spec.name])

    def _is_active(self) -> bool:
        state = (self._find() or {}).get("State", {})
        if state.get("Code") == "failed":
            message = f"the balancer has failed: {state.get('Reason', '')}"
            raise FormupError(message, "delete it in AWS, and apply again")
        return state.get("Code") in ("active", "active_impaired")

    def _tags(self, balancer: Answer) -> tags.TagSet:
        arn = balancer["LoadBalancerArn"]
        look = functools.partial(target_groups.tag_sets, self.cloud, [arn])
        return self.cloud.until(look, "the balancer's tags")[arn]

    def _balancer(self) -> Answer:
        """Ensure the balancer itself, without its listeners, and return its description."""
        spec, write = self.spec, self.cloud.write
        # It cannot move to another subnet within a zone.
        having = [zone["SubnetId"] for zone in (self._find() or {}).get("AvailabilityZones", ())]
        private = spec.scheme == "internal" and bool(self.account.network.nat)
        subnets = [each["SubnetId"] for each in subnets_of(self, private=private, having=having)]
        groups = group_ids(self, spec.security_groups)
        found = self.find_or_make(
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
        named: Answer = {"LoadBalancerArn": found["LoadBalancerArn"]}
        self.require_own(f"the balancer {spec.name}", tagged := self._tags(found))
        if found["Scheme"] != spec.scheme:
            message = f"the balancer {spec.name} is {found['Scheme']}, and cannot change that"
            raise FormupError(message, "add another under a new key")
        self.retag(tagged, self.tagged())
        if {zone["SubnetId"] for zone in found["AvailabilityZones"]} != set(subnets):
            write("elbv2.set_subnets", Subnets=subnets, **named)
        if set(found.get("SecurityGroups", ())) != set(groups):
            write("elbv2.set_security_groups", SecurityGroups=groups, **named)
        self._set("load_balancer", named, {"load_balancing.cross_zone.enabled": spec.cross_zone})
        return found

    def _set(self, kind: str, named: Answer, attributes: Mapping[str, int]) -> None:
        """Set those attributes of a balancer, a target group or a listener that differ."""
        found = tags.of(self.cloud.read(f"elbv2.describe_{kind}_attributes", **named), "Attributes")
        texts = {key: str(value).lower() for key, value in attributes.items()}
        if new := {key: text for key, text in texts.items() if found.get(key) != text}:
            operation = f"elbv2.modify_{kind}_attributes"
            self.cloud.write(operation, Attributes=tags.listed(new), **named)

    def _own_targets(self) -> dict[str, Answer]:
        found = target_groups.of_stack(self.cloud, self.account.stack)
        return {arn: g for arn, g in found.items() if self.is_own(g["TagSet"])}

    def _target_named(self, name: str) -> Answer | None:
        return first([g for g in self._own_targets().values() if g["TargetGroupName"] == name])

    def _targets(self, listener: Listener) -> str:
        """Ensure the target group of a listener, and return its ARN."""
        protocol = "TLS" if listener.target_tls else "TCP"
        fixed = f"{self.request.resource} {protocol} {listener.target_port}"
        name = target_groups.name_for(self.account.stack, listener.port, fixed)
        check = self._health_check()
        found = self.find_or_make(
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
        self.retag(found["TagSet"], self.tagged())
        if any(found.get(key) != value for key, value in check.items()):
            self.cloud.write("elbv2.modify_target_group", TargetGroupArn=arn, **check)
        drain_time = _DRAIN_TIME if self.spec.drain_time is None else self.spec.drain_time
        attributes = {
            "deregistration_delay.timeout_seconds": drain_time,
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
        """Join this balancer's nodes to new target groups, before a listener turns to those."""
        own = self._own_targets().keys()
        for group in self._groups():
            if own & group.target_groups:
                group.attach(targets)

    def _listen(self, arn: str, listener: Listener, target: str, found: Answer | None) -> None:
        """Make a listener that sends to `target`, or change the one that is `found` on its port."""
        wanted: Answer = {"Protocol": "TCP", "DefaultActions": _forwards([target])}
        if listener.certificate:
            certificates = [{"CertificateArn": certificate_arn(self, listener.certificate)}]
            wanted |= {"Protocol": "TLS", "Certificates": certificates, "SslPolicy": _TLS_POLICY}
        if found is None:
            found = self.cloud.write(
                "elbv2.create_listener", LoadBalancerArn=arn, Port=listener.port, **wanted
            )["Listeners"][0]
        else:
            # AWS describes these two with more keys than it is given.
            listed = found.get("Certificates") or ()
            served = [{"CertificateArn": each["CertificateArn"]} for each in listed]
            has = found | {"DefaultActions": _forwards(_sends_to(found)), "Certificates": served}
            if new := {key: value for key, value in wanted.items() if has.get(key) != value}:
                self.cloud.write("elbv2.modify_listener", ListenerArn=found["ListenerArn"], **new)
        if not listener.certificate:
            idle = {"tcp.idle_timeout.seconds": self.spec.idle_timeout}
            self._set("listener", {"ListenerArn": found["ListenerArn"]}, idle)

    def _delete_targets(self, arns: set[str]) -> None:
        """Detach target groups and delete them. A group with a deleted one launches nothing."""
        if arns:
            traffic.detach(self.cloud, self._groups(), arns)
        for arn in sorted(arns):
            self.cloud.write("elbv2.delete_target_group", TargetGroupArn=arn)


def _sends_to(listener: Answer) -> list[str]:
    return [each.get("TargetGroupArn", "") for each in listener["DefaultActions"]]


def _forwards(targets: Iterable[str]) -> list[Answer]:
    return [{"Type": "forward", "TargetGroupArn": target} for target in targets]
