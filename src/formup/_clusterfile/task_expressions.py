"""Compiles the expressions of tasks, and evaluates those that decide the tasks themselves.

Those are their items, their paths on the controller, their `at`, and the names of tasks in them.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from formup._clusterfile.derived import Derivations, Derived, Item, Loop, judging, named, summary
from formup._clusterfile.derived_values import bound, items_of
from formup._expressions.expression import Expression, Expressions, is_jinja
from formup._expressions.references import Step, VariableUse, may_name_primary
from formup._inventory.nodes import Inventory
from formup._model.errors import InputError
from formup._model.masking import MASK
from formup._model.secrecy import judged
from formup._model.values import NotYetKnown, Value, as_text
from formup._source.collecting import collecting
from formup._source.shapes import Fields
from formup._source.tree import Pairs, Scalar, Tree, plain

_ONE_NAME = re.compile(r"\s*\{\{\s*(vars|params)\.\w+\s*\}\}\s*")
_SEGMENT = re.compile(r"(?:^|(?<=/))\{\{[^{}]*\}\}(?=/|$)")
# A task's own name may have braces in it.
_TEMPLATED_NAME = re.compile(r"""\{[{%].*(\b(params|vars|each|services?)\b|['"].*[}%]\})""")


class Early(Protocol):
    """What is known while the tasks are read."""

    derived: Derivations
    inventory: Inventory
    has_read_nodes: bool

    def evaluate(
        self,
        expression: Expression,
        service: str | None,
        node: str | None,
        *,
        has_failed_over: bool = False,
    ) -> Value:
        """Return an expression's value. Raise NotYetKnown or InputError.

        Only the state knows the primaries. They are the first nodes, or the last if the cluster
        `has_failed_over`.
        """

    def name_of(self, step: Step, service: str | None, item: Item | None = None) -> Step:
        """Return the name that a subscript gives, or the subscript if only a run can tell."""


def is_templated(name: Scalar) -> bool:
    """Return whether a mention of a task is an expression."""
    return bool(_TEMPLATED_NAME.search(name.text))


class TaskExpressions(Expressions):
    """Compiles the expressions of tasks, which may read derived values and their `item`."""

    def __init__(
        self, file: Expressions, early: Early, service: str | None, item: Item | None = None
    ) -> None:
        super().__init__(file.folder, file.bases, file._diagnostics)
        self._templates = file._templates  # A text is compiled once for all items.
        self._file = file
        self._early = early
        self._service = service
        self.item = item
        self.inventory = early.inventory

    def of_item(self, item: Item) -> "TaskExpressions":
        """Return the compiler in which `each` is this item."""
        return TaskExpressions(self._file, self._early, self._service, item)

    def names(self, listed: Sequence[Scalar]) -> list[Scalar]:
        """Return the names of tasks. An expression may give one, a list of them, or none."""
        found = []
        for name in listed:
            with collecting(self._diagnostics):
                data = (
                    self._settled(self.value(name), "a task's name")
                    if is_templated(name)
                    else name.text
                )
                texts = map(as_text, data if isinstance(data, list) else [data])
                found += [Scalar(text, name.place) for text in texts if text]
        return found

    def location(self, given: Scalar | Fields | None) -> Scalar | Fields | None:
        """Return a value of `at` with its expressions filled in, or None after a mistake."""
        if isinstance(given, Fields) and "primary" in given:
            name = self.location(given["primary"])
            return Fields.of(given.tree.place, primary=name) if name else None
        if not (isinstance(given, Scalar) and is_jinja(given.text)):
            return given
        with collecting(self._diagnostics):
            if text := self._settled(self.text(given), "'at'").strip():
                return Scalar(text, given.place)
            raise InputError("'at' is empty", "for the task's own node, give 'node'", given.place)
        return None

    def _filled_in(self, path: Scalar) -> str:
        """Evaluate a path. An empty part is refused, since it would name a whole folder."""
        parts = [path, *(Scalar(part, path.place) for part in _SEGMENT.findall(path.text))]
        texts: list[str] = [self._settled(self.text(part), "this path") for part in parts]
        if not all(text.strip() for text in texts) or "\0" in texts[0]:
            message = f"a part of this path is empty, which leaves {texts[0]!r}"
            raise InputError(message, "give that expression a value", path.place)
        return texts[0]

    def _settled(self, expression: Expression, noun: str) -> Any:
        """Return a value that is public, and the same for all units. Raise InputError."""
        place, nodes = expression.place, sorted(self.item.nodes or ()) if self.item else []
        remedy = "make it from 'params', 'vars' and 'each', with the same value for all nodes"
        is_local = _reads(expression, "node")
        for root in ("inputs", "primary", *(() if nodes else ("node",))):
            if _reads(expression, root):
                raise InputError(f"{noun} cannot depend on '{root}'", remedy, place)
        values = [self._known(expression, n, noun, remedy) for n in (nodes if is_local else [None])]
        if any(value.data != value.shown or MASK in as_text(value.data) for value in values):
            remedy = "use a parameter that is given, and has 'secret: false' if it is none"
            raise InputError(f"{noun} cannot hold a secret or a generated value", remedy, place)
        if any(value.data != values[0].data for value in values):
            raise InputError(f"{noun} cannot differ between nodes", remedy, place)
        return values[0].data

    def loop(self, tree: Tree, name: str, within: str, roles: Sequence[Scalar] | None) -> Loop:
        """Return the items of a `for_each`, on the nodes of these roles. Raise InputError."""
        self.folder.has_secrets |= bool(judged("", plain(tree)).secrets)
        # Inside an item that only some nodes have, so are these.
        item = functools.partial(
            Item, loop=name, nodes=self.item.nodes if self.item else None, outer=self.item
        )
        if isinstance(tree, Pairs):
            # Each value stands by itself, so an item waits only for what its own value reads.
            sources = {
                key: self._source(value, name, within, key)
                for key, (_, value) in tree.pairs.items()
            }
            whole = self._source(Pairs({}, tree.place), name, within)
            items_of(Value.public(dict.fromkeys(sources)), whole)
            return Loop([item(key, source=own, is_alone=True) for key, own in sources.items()])
        source = self._source(tree, name, within)
        if (written := self._written_map(tree, source)) is not None:
            keys = items_of(Value.public(dict.fromkeys(written.pairs)), source)
            return Loop([item(key, source=source) for key in keys])
        if not source.varies_by_node:
            keys = self._items(source, None)
            return Loop([item(key, source=source) for key in keys])
        holders: dict[str, list[str]] = {}
        loop = Loop([])
        for node in self._candidates(roles):
            try:
                for key in self._items(source, node):
                    holders.setdefault(key, []).append(node)
            except InputError as error:
                loop.failures[node] = error
        for key, nodes in holders.items():
            loop.items.append(item(key, source=source, nodes=frozenset(nodes)))
        return loop

    def _candidates(self, roles: Sequence[Scalar] | None) -> list[str]:
        """Return the nodes that may have a task, before its target has had its say."""
        inventory, self._early.has_read_nodes = self._early.inventory, True
        nodes = list(inventory.services.get(self._service or "", inventory.members))
        listed = {node for role in roles or () for node in inventory.roles.get(role.text, ())}
        nodes = nodes if roles is None else [node for node in nodes if node in listed]
        outer = self.item.nodes if self.item else None
        return nodes if outer is None else [node for node in nodes if node in outer]

    def _items(self, source: Derived, node: str | None) -> dict[str, Any]:
        remedy = "make the keys from parameters and the nodes' data, and read the rest in 'inputs'"
        value = source.finish(self._known(source.expression, node, "'for_each'", remedy))
        return items_of(value, source)

    def _written_map(self, tree: Tree, source: Derived) -> Pairs | None:
        """Return the map that a lone `{{ vars.x }}` stands for, whose keys need no evaluation."""
        is_lone = isinstance(tree, Scalar) and _ONE_NAME.fullmatch(tree.text)
        found = source.sources[0].tree if is_lone and source.sources else None
        return found if isinstance(found, Pairs) else None

    def _source(self, tree: Tree, name: str, within: str, key: str = "") -> Derived:
        expression, table = self.value(tree), self._early.derived
        own = (use for use in expression.references if use.within is None)
        reached = [table.reached(use, self._service) for use in own]
        source = Derived(f"the items of {name}", tree, expression, self._service, judging(key))
        source.within, source.uses = within, summary(expression.references, within)
        source.sources = [each for found, is_exact in reached if is_exact for each in found]
        source.sum_up()
        return source

    def _known(self, expression: Expression, node: str | None, noun: str, remedy: str) -> Value:
        try:
            value = later = self._early.evaluate(expression, self._service, node)
            if any(map(may_name_primary, expression.references)):
                later = self._early.evaluate(expression, self._service, node, has_failed_over=True)
        except NotYetKnown as unknown:
            if unknown.reason == NotYetKnown.mistake().reason and self._diagnostics.errors:
                errors = [each for each in self._diagnostics.sorted() if each.severity == "error"]
                raise InputError.of(errors[:1]) from None  # This repeats it, and so adds nothing.
            if unknown.reason == NotYetKnown.unasked().reason:
                untold = InputError(unknown.reason)
                untold.diagnostics = []  # It is no mistake, and what hangs on it goes unchecked.
                raise untold from None
            message = f"{noun} must be known beforehand, and this depends on {unknown.reason}"
            raise InputError(message, remedy, expression.place) from None
        if _names_in(value) != _names_in(later):
            message = f"{noun} cannot depend on a primary, which may change"
            raise InputError(message, remedy, expression.place)
        return value

    def _linked(self, expression: Expression) -> Expression:
        """Add what the expression reads through derived values, and bind `each`."""
        table, item = self._early.derived, self.item
        name_of = functools.partial(self._early.name_of, item=item)
        uses = [named(use, name_of, self._service) for use in expression.references]
        inherited: dict[object, VariableUse] = {}
        for use in uses:
            for derived in table.reached(use, self._service)[0]:
                inherited |= derived.uses
            if item and use.root == "each" and use.path[:1] != ("key",):
                inherited |= item.source.uses
        return bound(replace(expression, references=[*uses, *inherited.values()]), item)


def _reads(expression: Expression, root: str) -> bool:
    return any(use.root == root for use in expression.references)


def _names_in(value: Value) -> object:
    """Return as much of a value as becomes names: all of it, or of a map its keys."""
    return list(value.shown) if isinstance(value.shown, dict) else value.shown
