"""Turns a balancer's listeners to a new port of the nodes, once the nodes answer there."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from formup._model.graph import Phase
from formup._model.providing import ATTRIBUTES
from formup._model.records import UnreadOutputs
from formup._providers.aws.resources.balancer_spec import BalancerSpec
from formup._providers.aws.resources.base import Declared, Resource
from formup._providers.aws.resources.load_balancer import SWITCHING, LoadBalancer
from formup._providers.aws.units import ResourceWorkBuilder
from formup._providers.base import ResourceUnit, stored


class SwitchSpec(Struct, frozen=True, omit_defaults=True):
    """A balancer as it is to be, and what its new target groups are waited for with."""

    resource: str  # the balancer's name as a task
    balancer: BalancerSpec
    going: tuple[str, ...] = ()  # instances that leave, and so need not answer
    timeout: float = 600.0


class Switch(Resource[SwitchSpec]):
    """The step after the nodes' tasks that finishes a change of `target_port` or `target_tls`."""

    kind, Spec, layer, is_step = "switch", SwitchSpec, 2, True

    def ensure(self) -> dict[str, Any]:
        """Wait for the new targets' health, turn the listeners, and delete the old targets."""
        spec = self.spec
        request = replace(self.request, resource=spec.resource, spec=stored(spec.balancer))
        LoadBalancer(self.cloud, request).switch(set(spec.going), spec.timeout)
        return {}


def switch_unit(
    balancer: Declared, going: tuple[str, ...], timeout: float, units: ResourceWorkBuilder
) -> ResourceUnit:
    """Return the switch of a balancer, which runs only if a listener may have to be turned."""
    spec = SwitchSpec(balancer.name, balancer.spec, going, timeout)
    step = Declared(Switch, balancer.key, spec, balancer.place, shown={}, is_made=False)
    is_due = units.is_unfinished(step.name) or _is_owed(balancer, step.name, units)
    due = "its listeners turn to the new targets, once those are healthy" if is_due else ""
    return replace(units.unit(step, due), phase=Phase.PUBLISH)


def _is_owed(balancer: Declared, step: str, units: ResourceWorkBuilder) -> bool:
    """Return whether the balancer's own unit has left a listener to the switch, or may do so."""
    record, switched = units.record(balancer.name), units.record(step)
    if not (record and record.spec.audit):
        return False
    if units.is_unfinished(balancer.name):
        return bool(record.succeeded) or record.status == "unknown"
    then, now = _targets(record.spec.audit.args["spec"]), _targets(stored(balancer.spec))
    if any(then[port] != now[port] for port in then.keys() & now.keys()):
        return True
    if isinstance(record.outputs, UnreadOutputs) or ATTRIBUTES not in record.outputs:
        return False
    is_left = SWITCHING in msgspec.json.decode(record.outputs[ATTRIBUTES].data)
    return is_left and not (switched and switched.succeeded > record.succeeded)


def _targets(spec: Mapping[str, Any]) -> dict[int, object]:
    """Return what tells the target group of each port, from a balancer's stored spec."""
    return {
        each["port"]: (each["target_port"], each.get("target_tls")) for each in spec["listeners"]
    }
