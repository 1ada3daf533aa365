"""Evaluates expressions, keeping track of the secrets and the unknown values that they touch."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from formup._clusterfile.cluster import ClusterSpec
from formup._clusterfile.placement import Placement, Placer
from formup._expressions.expression import Expression
from formup._expressions.references import SELECTORS
from formup._expressions.views import Absent, GroupView, NodeView, Pending, View
from formup._model.diagnostics import Place, suggest
from formup._model.errors import InputError
from formup._model.facts import GATHERED
from formup._model.graph import Results
from formup._model.masking import MASK, is_maskable
from formup._model.secrecy import (
    NO_KEY,
    UNSEEN_TEXT,
    derived_secrets,
    evident_secrets,
    judged_map,
    with_evident_secrets,
)
from formup._model.values import NotYetKnown, Value, as_text

_UNMADE = NotYetKnown("a machine that has yet to be made")


class _Trace:
    """What one evaluation has touched. With `redact`, it sees no secret."""

    def __init__(self, place: Place, *, redact: bool) -> None:
        self.place = place
        self.redact = redact
        self.secrets: set[str] = set()
        self.nearby: set[str] = set()  # those in a value of which it may have used only the rest
        self.pending: list[tuple[Pending, NotYetKnown]] = []

    def unknown(self) -> NotYetKnown:
        facts_of = frozenset().union(*(unknown.facts_of for _, unknown in self.pending))
        return NotYetKnown(self.pending[0][1].reason, facts_of)


class Scope:
    """The variables that all tasks of a cluster share."""

    def __init__(
        self,
        cluster: ClusterSpec,
        params: Mapping[str, Value],
        placer: Placer,
        placements: Mapping[str, Placement],
        gathered: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self._cluster = cluster
        self._params = params
        self._placer = placer
        self._placements = placements
        self.gathered = gathered
        self.providers = cluster.provided.keys()
        self._traces: list[_Trace] = []
        self.node = functools.cache(self._node)
        self.shared = functools.cache(self._shared)
        self._selected: dict[str, list[NodeView]] = {}
        # Passwords and keys in values that are declared to be no secret.
        self.waived = cluster.params.waived().union(
            *(evident_secrets(value.shown) for value in cluster.inventory.judged_data())
        )

    def _shared(self, service: str | None) -> dict[str, Any]:
        inventory, primaries = self._cluster.inventory, self._placer.primaries

        def role(name: str) -> View:
            return self._group(
                f"role '{name}'", inventory.roles[name], primaries.role_scopes[name], None
            )

        def of_service(name: str) -> View:
            scope = primaries.service_scopes[name]
            return self._group(f"service '{name}'", inventory.services[name], scope, name)

        return {
            "params": self._param_view(service),
            "roles": View("role", inventory.roles, functools.cache(role)),
            "services": View("service", inventory.services, functools.cache(of_service)),
            "nodes": self._nodes,
        }

    def evaluate(self, expression: Expression, variables: Mapping[str, Any]) -> Value:
        """Raises NotYetKnown or InputError.

        What is shown for a value that touched a secret is a second evaluation without it. So no
        filter, however it mangles a secret, brings it into a plan or the state.
        """
        trace = _Trace(expression.place, redact=False)
        try:
            data = self._compute(expression, variables, trace)
        except InputError as error:
            if UNSEEN_TEXT in trace.secrets:
                raise NotYetKnown(NO_KEY.reason) from None
            if trace.nearby and not trace.secrets:
                # If it fails without the secrets too, that error can be told in full.
                self._compute(expression, variables, _Trace(expression.place, redact=True))
            is_tainted = trace.secrets or trace.nearby
            raise (
                self._without_values(error, expression, variables) if is_tainted else error
            ) from None
        value = Value.public(data)
        if trace.secrets or trace.nearby:
            try:
                shown = self._compute(expression, variables, _Trace(expression.place, redact=True))
            except (InputError, NotYetKnown):
                shown = MASK
            if trace.secrets or shown != data:
                known = trace.secrets | trace.nearby
                made = filter(is_maskable, derived_secrets(data, shown, known))
                value = Value(data, shown, frozenset(known.union(made)))
        return with_evident_secrets(value, self.waived)

    def _without_values(
        self, error: InputError, expression: Expression, variables: Mapping[str, Any]
    ) -> InputError:
        """Some messages quote values, and a secret may be among them in any disguise."""
        first = error.diagnostics[0]
        if not first.message.startswith(("the expression failed", "there is no key")):
            return error
        try:
            self._compute(expression, variables, _Trace(expression.place, redact=True))
        except (InputError, NotYetKnown) as masked:
            if str(masked) == first.message:
                return error
        remedy = "correct it, or the values that it is given"
        return InputError("the expression failed on a secret value", remedy, first.place)

    def named(self, name: str, value: Value) -> Value:
        """Judge a value that the file spells out by its name, as a datum is."""
        whole = judged_map({name: value.data}, self._cluster.inventory.secrecy)
        return Value(value.data, whole.shown[name], whole.secrets)

    def read(self, fetch: Callable[[], Value]) -> Any:
        """Hand a value to the evaluation under way."""
        try:
            value = fetch()
        except NotYetKnown as unknown:
            return self._pending(unknown)
        trace = self._traces[-1]
        trace.secrets |= value.secrets
        return value.shown if trace.redact else value.data

    def _offer(self, value: Value) -> Any:
        """Hand over a value that may be secret only in part, such as a node's data.

        Its secrets count only if the result would be another without them.
        """
        if value.shown == MASK:
            return self.read(lambda: value)
        trace = self._traces[-1]
        trace.nearby |= value.secrets
        return value.shown if trace.redact else value.data

    def tasks(self, results: Results, node: str | None, find: Callable[[str], str | None]) -> View:
        return _Tasks("", self._cluster.tasks, find, lambda task: self._task(task, results, node))

    def provided(self, results: Results) -> dict[str, Any]:
        def view(value: Any, path: str) -> Any:
            if isinstance(value, dict):
                return View(f"key of {path} named", value, lambda k: view(value[k], f"{path}.{k}"))
            return self.read(lambda: Value.public(value(results))) if callable(value) else value

        return {name: view(value, name) for name, value in self._cluster.provided.items()}

    def _compute(self, expression: Expression, variables: Mapping[str, Any], trace: _Trace) -> Any:
        self._traces.append(trace)
        try:
            data = expression.compute(variables)
            if b'{"__ansible_vault": ' in as_text(data).encode():
                message = "this reads a vault-encrypted variable of the inventory"
                raise InputError(message, "give it as a secret parameter", expression.place)
        except NotYetKnown as unknown:
            self._pending(unknown)
        except UnicodeEncodeError:
            raise InputError(
                "the result is not valid Unicode", "correct it", expression.place
            ) from None
        except InputError:
            if all(pending.printed for pending, _ in trace.pending):
                raise
        finally:
            self._traces.pop()
        if trace.pending:
            raise trace.unknown()
        return data

    def _pending(self, unknown: NotYetKnown) -> Pending:
        self._traces[-1].pending.append((Pending(), unknown))
        return self._traces[-1].pending[-1][0]

    def _param(self, name: str) -> Any:
        if name not in self._params:
            return self._pending(NotYetKnown.mistake())
        return self._offer(self._params[name])

    def _param_view(self, service: str | None) -> View:
        names = self._cluster.params.visible(service)
        return View("parameter", names, lambda name: self._param(names[name]))

    def _group(self, label: str, names: tuple[str, ...], scope: str, service: str | None) -> View:
        nodes = [self.node(name) for name in names]

        def fetch(field: str) -> Any:
            if field != "primary":
                return nodes if field == "nodes" else self._param_view(service)
            if primary := self._placer.primaries.chosen.get(scope):
                return self.node(primary)
            if self._cluster.inventory.flawed:
                return self._pending(NotYetKnown.mistake())
            raise Absent(f"{label} has no nodes, so no primary", "add one, or use 'when'")

        return GroupView("field", ("nodes", "primary", *["params"] * bool(service)), fetch)

    def _nodes(self, target: object) -> list[NodeView]:
        if (text := str(target)) not in self._selected:
            selection = self._placer.select(text, self._traces[-1].place)
            if selection.undecided:
                raise NotYetKnown.facts(*selection.undecided)
            self._selected[text] = [self.node(n) for n in self._placer.in_order(selection.certain)]
        return self._selected[text]

    def _node(self, name: str) -> NodeView:
        member = self._placer.primaries.members[name]

        def fact(key: str) -> Any:
            if key in member.facts:
                return member.facts[key]
            if not member.address:
                return self._pending(_UNMADE)
            if name not in self.gathered:
                return self._pending(NotYetKnown.facts(name))
            return self.gathered[name].get(key)

        fields = {
            "name": name,
            "address": member.address,
            "roles": list(member.roles),
            "facts": View("fact", sorted(GATHERED | member.facts.keys()), fact),
        }

        data = functools.cache(member.judged_data)

        def field(key: str) -> Any:
            if key == "data":
                return self._offer(data())
            return self._pending(_UNMADE) if key == "address" and not fields[key] else fields[key]

        return NodeView(name, field)

    def _task(self, task: str, results: Results, here: str | None) -> View:
        placement = self._placements[task]
        declared = self._cluster.tasks[task].outputs

        def outputs(node: str | None) -> View:
            node = placement.founder or node
            if node is None or not (placement.founder or node in placement.members):
                where = f"on {node}" if node else "on any node"
                raise Absent(f"task '{task}' does not run {where}", "read a node that it runs on")

            def stored(name: str) -> Value:
                values = results.outputs(task, node)
                if values is None:
                    remedy = "add '| default(...)', or give this task the same 'when'"
                    raise Absent(f"task '{task}' is skipped on {node}", remedy)
                return values[name]

            return View(
                f"output of {task} named", declared, lambda name: self.read(lambda: stored(name))
            )

        def fetch(selector: str) -> Any:
            if placement.flawed or placement.undecided:
                return self._pending(NotYetKnown(f"the outputs of {task}", placement.undecided))
            if selector == "nodes":
                return _Units(task, placement, results, outputs)
            if selector == "here" and here is None:
                raise Absent("'here' means nothing outside a task", "read 'primary' or 'nodes'")
            return outputs(here if selector == "here" else placement.primary)

        return View("part of a task named", SELECTORS, fetch)


class _Tasks(View):
    """Lets `tasks.a.b` reach the task named `a.b`."""

    def __init__(
        self,
        prefix: str,
        names: Mapping[str, object],
        find: Callable[[str], str | None],
        fetch: Callable[[str], View],
    ) -> None:
        super().__init__("task", names, fetch)
        self._prefix = prefix
        self._all = names
        self._find = find

    def __getitem__(self, name: str) -> Any:
        name = f"{self._prefix}{name}"
        if task := self._find(name):
            return self._fetch(task)
        if any(f".{name}." in f".{task}" for task in self._all):
            return _Tasks(f"{name}.", self._all, self._find, self._fetch)
        raise Absent(f"there is no task '{name}'", suggest(name, self._all))


class _Units(View):
    """Outputs by node. Only listing them needs to know which units were skipped."""

    def __init__(
        self, task: str, placement: Placement, results: Results, fetch: Callable[[str], View]
    ) -> None:
        self._nodes = (placement.founder,) if placement.founder else placement.nodes
        names = self._nodes if placement.founder else placement.members
        super().__init__(f"unit of {task} on", names, fetch)
        self._task = task
        self._results = results

    def __contains__(self, node: object) -> bool:
        return node in self._names and self._results.outputs(self._task, str(node)) is not None

    def __iter__(self) -> Iterator[str]:
        return iter([node for node in self._nodes if node in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)
