"""The values that are worked out from others: `vars`, a service's given `params`, and items.

Whoever reads one also reads what it reads. So its waits, and whether it differs by node, become
the reader's own.
"""

import graphlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from formup._clusterfile.params import Params
from formup._clusterfile.services import Service
from formup._expressions.expression import Expression, Expressions
from formup._expressions.references import Step, VariableUse, may_name_primary
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.graph import with_ancestors
from formup._model.secrecy import judged
from formup._model.values import Value
from formup._source.cycles import Edge, describe_cycles
from formup._source.tree import Scalar, Tree, plain

# The variables whose first subscript may decide what a reader waits for.
_NAMING = ("tasks", "services", "vars", "params", "previous")


class Derived(Struct, eq=False):
    """A value that an expression gives, in the scope of a service or of the cluster file."""

    name: str  # for messages
    tree: Tree
    expression: Expression
    service: str | None
    finish: Callable[[Value], Value] = lambda value: value  # checks it, and finds its secrets
    within: str = ""  # the group or service, whose tasks it may name briefly
    sources: Sequence["Derived"] = ()  # those that it names outright
    # What it reads, also through others, with one use for all that mean the same to a reader.
    uses: dict[object, VariableUse] = {}
    # Until all that it reads is known, the worst is assumed.
    varies_by_node: bool = True
    roots: frozenset[str] = frozenset(["tasks"])  # the variables in `uses`
    flawed: bool = False
    is_previous: bool = False  # it reads the parameters as they were before their rotation

    def sum_up(self) -> None:
        """Tell from `uses` what its value depends on."""
        uses = self.uses.values()
        self.roots = frozenset(use.root for use in uses)
        self.varies_by_node = any(
            use.root == "node"
            or (use.root == "tasks" and {"primary", "nodes"}.isdisjoint(use.path))
            for use in uses
        )


class Item(Struct, frozen=True, eq=False):
    """One item of a `for_each`. Its value is worked out only when a unit reads it."""

    key: str
    loop: str  # the name of the task that has the `for_each`
    source: Derived  # gives all items, or just this one if it `is_alone`
    is_alone: bool = False
    nodes: frozenset[str] | None = None  # those that have it, if the items differ by node
    outer: "Item | None" = None

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of the items that it is inside of, and then its own."""
        return (*(self.outer.keys if self.outer else ()), self.key)


class Loop(Struct, eq=False):
    """What a `for_each` has given."""

    items: list[Item]
    failures: dict[str, InputError] = {}  # by node; they count only where the task is


class Derivations:
    """All `vars` and derived parameters of a cluster, by the service that has them."""

    def __init__(self, params: Params | None = None) -> None:
        self.vars: dict[str | None, dict[str, Derived]] = {None: {}}
        self.params: dict[str, Derived] = {}  # by full name
        self._declared = params or Params()

    def __iter__(self) -> Iterator[Derived]:
        yield from self.params.values()
        for own in self.vars.values():
            yield from own.values()

    def read(
        self,
        entries: Iterable[tuple[Scalar, Tree]],
        services: Mapping[str, Service],
        expressions: Mapping[str | None, Expressions],
    ) -> None:
        """Compile the cluster's `vars`, those of its services, and the derived parameters."""
        listed = {n: each.fields.get("vars", ()) for n, each in services.items() if each.fields}
        for service, pairs in [(None, entries), *listed.items()]:
            own = self.vars.setdefault(service, {})
            for key, tree in pairs:
                name = f"services.{service}.vars.{key.text}" if service else f"vars.{key.text}"
                compiled, finish = expressions[service].value(tree), judging(key.text)
                own[key.text] = Derived(name, tree, compiled, service, finish, service or "")
                expressions[None].folder.has_secrets |= bool(judged(key.text, plain(tree)).secrets)
        for name, (tree, finish) in self._declared.derived.items():
            compiled = expressions[None].value(tree)
            self.params[name] = Derived(f"parameter {name}", tree, compiled, None, finish)

    def visible_vars(self, service: str | None) -> Mapping[str, Derived]:
        """Return the `vars` that a service sees: its own, and then the cluster's."""
        return self.vars[None] | self.vars.get(service, {})

    def params_in(self, derived: Derived) -> set[str]:
        """Return the full names of the parameters that a value names, also through others."""
        values = with_ancestors([derived], lambda each: each.sources)
        named = (self._params_named(each.expression.references, each.service) for each in values)
        return set().union(*named)

    def params_read(self, uses: Iterable[VariableUse], service: str | None) -> set[str]:
        """Return the full names of the parameters that a task's uses name, also through others."""
        uses = list(uses)
        found = self._params_named(uses, service)
        for use in uses:
            values, is_exact = self.reached(use, service)
            found.update(*map(self.params_in, values if is_exact else ()))
        return found

    def _params_named(self, uses: Iterable[VariableUse], service: str | None) -> set[str]:
        found, visible = set(), self._declared.visible(service)
        for use in uses:
            path = (use.root, *use.path, None, None, None)
            if path[0] == "params":
                found.add(visible.get(str(path[1]), ""))
            elif (path[0], path[2]) == ("services", "params"):
                found.add(self._declared.visible(str(path[1])).get(str(path[3]), ""))
        return {self._declared.aliases.get(name, name) for name in found}

    def link(self, name_of: Callable[[Step, str | None], Step], diagnostics: Diagnostics) -> None:
        """Find out what each value reads through the others, and report cycles.

        `name_of` works out a subscript as a service sees it, if that can be done beforehand.
        """
        reached: dict[Derived, list[Derived]] = {}
        edges: dict[str, dict[str, Edge]] = {}
        for each in self:
            uses = [named(use, name_of, each.service) for use in each.expression.references]
            each.expression = replace(each.expression, references=uses)
            reached[each], sources, edges[each.name] = [], [], {}
            for use in uses:
                found, is_exact = self.reached(use, each.service)
                reached[each] += found
                for source in found if is_exact else ():
                    sources.append(source)
                    edges[each.name].setdefault(source.name, Edge("reads", use.place))
            each.sources, each.uses = sources, summary(uses, each.within)
        by_name = {each.name: each for each in self}
        remedy = "break the cycle, by writing one of these values out"
        for cycle, mistake in describe_cycles(edges, "values are made from each other", remedy):
            diagnostics.add(mistake)
            for name in cycle:
                by_name[name].flawed, by_name[name].sources = True, ()
        order = list(graphlib.TopologicalSorter({d: d.sources for d in self}).static_order())
        size = -1
        # A subscript that only a run can work out may lead to any value, so once may not do.
        while size < (size := sum(len(each.uses) for each in order)):
            for each in order:
                for source in reached[each]:
                    each.uses = source.uses | each.uses
        for each in order:
            each.sum_up()

    def reached(self, use: VariableUse, service: str | None) -> tuple[list[Derived], bool]:
        """Return the values that a use may read, and whether it names one outright."""
        path: tuple[Step, ...] = (use.root, *use.path, None, None, None)
        if use.root in ("vars", "params", "previous"):
            return self._among(use.root, path[1], service, is_own=False)
        if use.root == "service":
            path = ("services", service or "", *path[1:])
        if path[0] != "services" or path[2] in ("nodes", "primary", "name"):
            return [], True
        owners = [path[1]] if isinstance(path[1], str) else filter(None, self.vars)
        kinds = [path[2]] if isinstance(path[2], str) else ["vars", "params"]
        found = [self._among(k, path[3], owner, is_own=True) for owner in owners for k in kinds]
        is_exact = isinstance(path[1], str) and len(found) == 1 and found[0][1]
        return [each for values, _ in found for each in values], is_exact

    def _among(
        self, kind: str, name: Step, service: str | None, *, is_own: bool
    ) -> tuple[list[Derived], bool]:
        if kind == "vars":
            tables = [self.vars.get(service, {}), {} if is_own else self.vars[None]]
            if found := [table[name] for table in tables if name in table]:
                return found[:1], True
            every = [each for table in tables for each in table.values()]
        else:
            full = f"{service}.{name}" if f"{service}.{name}" in self._declared.declared else name
            if isinstance(name, str) and full in self.params:
                return [self.params[str(full)]], True
            prefix = f"{service}." if is_own else ""
            every = [each for key, each in self.params.items() if key.startswith(prefix)]
        is_named = isinstance(name, str) and name not in ("items", "keys", "values", "get")
        return ([], True) if is_named else (every, False)


def named(
    use: VariableUse, name_of: Callable[[Step, str | None], Step], service: str | None
) -> VariableUse:
    """Return a use such as `services[params.db]` with the name in place of its subscript."""
    if use.root in _NAMING and use.path and callable(use.path[0]):
        name = name_of(use.path[0], service)
        # `when` may keep a task from ever reading what is not there.
        is_checked = use.checked and (use.root == "tasks" or name is use.path[0])
        return replace(use, path=(name, *use.path[1:]), checked=is_checked)
    return use


def summary(uses: Iterable[VariableUse], within: str) -> dict[object, VariableUse]:
    """Return what a reader takes over of these uses. Their mistakes are not its own."""
    found: dict[object, VariableUse] = {}
    for use in uses:
        path = tuple(step if isinstance(step, str) else None for step in use.path)
        where = within if use.within is None else use.within
        if use.root != "tasks":
            path, where = ("primary",) if may_name_primary(use) else (), ""
        found.setdefault(
            (use.root, path, where), VariableUse(use.root, path, use.place, False, where)
        )
    return found


def judging(name: str) -> Callable[[Value], Value]:
    """Return a function that adds the secrets which a value has by this name, and by its keys."""

    def judge(value: Value) -> Value:
        found = judged(name, value.data).secrets
        if not found:
            return value
        return Value(value.data, judged(name, value.shown).shown, value.secrets | found)

    return judge
