"""The variables as the files alone tell them, with no facts, no outputs and no state."""

import contextlib
import functools

from formup._clusterfile.derived import Item
from formup._clusterfile.derived_values import bound
from formup._clusterfile.placement import Placer
from formup._clusterfile.scope import NOTHING_YET, ClusterScope
from formup._clusterfile.spec import ClusterSpec
from formup._expressions.expression import Expression
from formup._expressions.references import Step
from formup._model.diagnostics import Diagnostics, Place, Source
from formup._model.errors import InputError
from formup._model.moves import role_scope
from formup._model.records import Snapshot
from formup._model.secrecy import secret
from formup._model.values import NotYetKnown, Value

_NOWHERE = Place(Source("", ""), 0)


class EarlyScope:
    """Evaluates expressions while the tasks are read, in a `cluster` that has none yet."""

    def __init__(self, cluster: ClusterSpec) -> None:
        self._cluster = cluster
        self._scope = functools.cache(self._new_scope)
        self.derived = cluster.derived
        self.inventory = cluster.inventory
        self.has_read_nodes = False  # then other nodes may make for other tasks

    def _new_scope(self, has_failed_over: bool) -> ClusterScope:
        cluster, inventory = self._cluster, self.inventory
        groups = {role_scope(name): nodes for name, nodes in inventory.roles.items()}
        groups |= {f"service {name}": nodes for name, nodes in inventory.services.items()}
        last = {scope: nodes[-1] for scope, nodes in groups.items() if nodes and has_failed_over}
        snapshot = Snapshot(primaries=last)
        scope = ClusterScope(cluster, Placer(cluster, snapshot, Diagnostics()), snapshot)
        # Only the state has these. As secrets, they are refused wherever they would matter.
        params = cluster.params
        for name in scope.params:
            if params.aliases.get(name, name) in params.to_generate:
                scope.params[name] = secret(scope.params[name].data)
        return scope

    def evaluate(
        self,
        expression: Expression,
        service: str | None,
        node: str | None,
        *,
        has_failed_over: bool = False,
    ) -> Value:
        """Return an expression's value, as `Early.evaluate` describes."""
        roots = {use.root for use in expression.references}
        if "tasks" in roots:
            raise NotYetKnown("the outputs of a task")
        if "rotations" in roots:
            raise NotYetKnown("how often a parameter has been rotated")
        self.has_read_nodes |= not roots <= {"params", "previous", "vars", "each"}
        scope = self._scope(has_failed_over)
        variables = scope.shared(service) | scope.varying(NOTHING_YET)
        variables |= {"node": scope.node(node)} if node else {}
        return scope.evaluator.evaluate(expression, variables)

    def name_of(self, step: Step, service: str | None, item: Item | None = None) -> Step:
        """Return the name that a subscript gives, or the subscript if only a run can tell."""
        if callable(step):
            with contextlib.suppress(NotYetKnown, InputError):
                subscript = bound(Expression(_NOWHERE, step), item)
                value = self.evaluate(subscript, service, None)
                later = self.evaluate(subscript, service, None, has_failed_over=True)
                if isinstance(value.data, str) and value.data == value.shown == later.data:
                    return value.data
        return step
