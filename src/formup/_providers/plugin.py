"""A provider that another package adds: a module with `nodes`, `apply` and `delete`."""

import functools
import importlib
from types import ModuleType
from typing import Any

import msgspec
from msgspec import Struct

from formup._inventory.nodes import Provided
from formup._model.blueprint import Shrink
from formup._model.errors import FormupError, InputError
from formup._model.names import is_host
from formup._model.providing import Discovery, ProviderContext, key_of, queries_in
from formup._model.records import Snapshot, Spec
from formup._model.work import Digest, Job, Origin, Teardown, Work
from formup._providers import base
from formup._source.plugins import PROVIDERS, installed
from formup._source.tree import plain

_BOOT_TIMEOUT = 300


class Role(Struct, frozen=True):
    """The first argument of the module's functions. Its fields are public."""

    stack: str
    name: str
    log: Any
    sleep: Any


class _Machine(Struct, frozen=True, forbid_unknown_fields=True):
    """One item of what the module's `nodes` returns."""

    name: str
    address: str
    data: dict[str, Any] = {}
    launched: float = 0.0


class PluginProvider(base.Provider):
    """Calls a plug-in's functions. Its module is not imported until the first call."""

    def compiler(self, inputs: base.ProviderInputs) -> base.ProviderCompiler:
        """Evaluate the expressions under the plug-in's key. What stands there is not checked."""
        return _PluginCompiler(self.name, inputs)

    def discover(self, query: Any, context: ProviderContext) -> Discovery:
        """Ask the module's `nodes` for the machines of each role."""
        found: dict[str, list[_Machine]] = {}
        for role, value in query["roles"].items():
            listed = self._call("nodes", context, query["stack"], role, value)
            try:
                found[role] = msgspec.convert(listed, list[_Machine])
            except msgspec.ValidationError as error:
                raise FormupError(f"{self.name} gave bad nodes: {error}", "mend it") from None
            for text in (text for each in found[role] for text in (each.name, each.address)):
                if not is_host(text):
                    raise FormupError(f"{self.name} gave '{text}' for a host", "mend it")
        alive = frozenset(each.name for machines in found.values() for each in machines)
        return Discovery(alive, found, precious=frozenset({"delete"}), lends=True)

    def act(self, job: Job, context: ProviderContext) -> tuple[bool, Any]:
        """Call the module's `apply` or `delete`, which always counts as a change."""
        self._call(job.hook, context, **job.args)
        return True, {}

    @functools.cached_property
    def _module(self) -> ModuleType:
        try:
            return importlib.import_module(installed(PROVIDERS)[self.name])
        except Exception as error:
            message = f"the provider '{self.name}' cannot be loaded: {error!r}"
            raise InputError(message, "install its package") from None

    def _call(self, name: str, context: ProviderContext, stack: str, role: str, value: Any) -> Any:
        module = self._module
        try:
            return getattr(module, name)(Role(stack, role, context.log, context.pause), value)
        except Exception as error:
            raise FormupError(f"{name} of {self.name} failed: {error!r}") from None


class _PluginCompiler:
    """Makes one resource of each role whose nodes come from a plug-in."""

    def __init__(self, name: str, inputs: base.ProviderInputs) -> None:
        self._name = name
        self._stack = inputs.stack
        expand = inputs.expander.settled
        trees = {key.text: expand(role["nodes"][name]) for key, role in inputs.roles}
        self._values = {role: plain(tree) for role, tree in trees.items() if tree}

    def query(self, snapshot: Snapshot) -> Any:
        """Ask for the file's roles, and for those that have left it and are not yet torn down."""
        earlier = queries_in(snapshot.metadata).get(self._name, {}).get("roles", {})
        made = {role: value for role, value in earlier.items() if self._key(role) in snapshot.units}
        return {"stack": self._stack, "roles": made | self._values}

    def plan(self, snapshot: Snapshot, digest: Digest) -> base.ProviderPlan:
        """Have `apply` called for each role whose value has changed, or that lacks nodes."""
        plan = base.ProviderPlan(self.query(snapshot))
        discovery = snapshot.discoveries.get(self._name)
        for role, value in self._values.items():
            arguments, key = {"stack": self._stack, "role": role, "value": value}, self._key(role)
            found = discovery.details[role] if discovery else []
            count = value.get("count") if isinstance(value, dict) else None
            lacking = max(0, count - len(found)) if type(count) is int else 0
            work = Work(
                job=Job("apply", arguments),
                fingerprints={**base.fingerprints_of({self._name: value}, digest)},
                teardown=Teardown(Job("delete", arguments)),
                idempotent=True,
                due=f"it has {len(found)} of {count} nodes" if lacking else "",
            )
            last = snapshot.units.get(key)
            is_done = last and last.status == "done" and last.spec.parts == Spec.of(work).parts
            plan.is_staged |= bool(lacking) or not is_done
            if type(count) is int and count < len(found) and not is_done:
                plan.shrinks[role] = Shrink(key, count)
            plan.resources.append(base.ResourceUnit(key[0], work))
            if count is None and not (is_done or found):
                lacking = 1  # Without a count, one placeholder stands for whatever will come.
            coming = base.expected_machines(role, lacking, {})
            plan.machines[role] = [*map(self._node, found), *coming]
        return plan

    def _key(self, role: str) -> tuple[str, str]:
        return key_of(self._name, f"{self._name}.{role}")

    def _node(self, found: _Machine) -> Provided:
        boots_until = found.launched + _BOOT_TIMEOUT if found.launched else 0
        origin = Origin(self._name, "", found.address, found.address, boots_until)
        return Provided(found.name, found.address, origin, found.data)
