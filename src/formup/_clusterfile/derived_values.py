"""Works out derived values when they are read, and each only once."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from formup._clusterfile.derived import Derived, Item
from formup._expressions.evaluator import Evaluator
from formup._expressions.expression import Expression
from formup._expressions.views import View
from formup._model.errors import InputError
from formup._model.graph import Results
from formup._model.masking import MASK, is_maskable
from formup._model.secrecy import UNSEEN_TEXT, derived_secrets
from formup._model.values import NotYetKnown, Value, as_text

# The keys, among an expression's variables, of the `Moment` and of the function that gives `each`.
MOMENT, EACH = "(moment)", "(each)"
_Key: TypeAlias = tuple[Derived, str | None]
_Outcome: TypeAlias = Value | NotYetKnown | InputError
_NO_KEY = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Moment(Struct):
    """The results that a task reads, and what has been worked out from them."""

    results: Results
    outcomes: dict[_Key, _Outcome] = {}


class DerivedValues:
    """Hands derived values to the evaluation under way, for its node and its results.

    `variables` gives what a derived value's own expression sees. Those that are `varying` change
    with the results.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        variables: Callable[[Derived, Results, str | None], dict[str, Any]],
        varying: Collection[str],
    ) -> None:
        self._varying = varying
        self._evaluator = evaluator
        self._variables = variables
        self._lasting: dict[_Key, _Outcome] = {}
        self._passing: dict[_Key, _Outcome] = {}  # unknown now, and perhaps no longer next time
        self._active: set[Derived] = set()
        self._items: dict[_Key, tuple[Value, dict[str, tuple[Any, Any]]]] = {}

    def read(self, derived: Derived) -> Any:
        """Hand over a value. One that is not known yet makes the result unknown."""
        return self._handed(lambda: self._value(derived))

    def each(self, item: Item) -> View:
        """Return the variable `each` for an item."""

        def fetch(field: str) -> Any:
            return item.key if field == "key" else self._handed(lambda: self._value_of(item))

        return View("field of 'each' named", ("key", "value"), fetch)

    def _handed(self, fetch: Callable[[], Value]) -> Any:
        try:
            value = fetch()
        except NotYetKnown as unknown:
            return self._evaluator.pending(unknown)
        if isinstance(value.data, dict | list) and UNSEEN_TEXT not in value.secrets:
            return self._evaluator.offer(value)
        return self._evaluator.read(lambda: value)

    def _value_of(self, item: Item) -> Value:
        """Return an item's value, with only those secrets of the whole that it has a share in."""
        whole, place = self._value(item.source), item.source.expression.place
        if item.is_alone:
            return whole
        key = self._key(item.source)
        if key not in self._items or self._items[key][0] is not whole:
            self._items[key] = (whole, items_of(whole, item.source))
        if item.key not in self._items[key][1]:
            message = f"this 'for_each' has no item '{item.key}' here"
            raise InputError(message, "make its keys from parameters and the nodes' data", place)
        data, shown = self._items[key][1][item.key]
        secrets = {UNSEEN_TEXT} & whole.secrets if MASK in as_text(shown) else set()
        if data != shown:
            secrets |= whole.secrets.intersection(_texts(data))
            secrets.update(filter(is_maskable, derived_secrets(data, shown, secrets)))
            if len(_texts(data) & secrets) < as_text(shown).count(MASK) or not secrets:
                texts = "\0".join(_texts(data))
                secrets.update([text for text in whole.secrets if text in texts] or whole.secrets)
        return Value(data, shown, frozenset(secrets))

    def _key(self, derived: Derived) -> _Key:
        node = self._evaluator.variables.get("node") if derived.varies_by_node else None
        return derived, None if node is None else str(node)

    def _known(self, derived: Derived) -> _Outcome | None:
        key, moment = self._key(derived), self._evaluator.variables[MOMENT]
        return self._lasting.get(key) or moment.outcomes.get(key) or self._passing.get(key)

    def _value(self, wanted: Derived) -> Value:
        """Return a value. Its sources go first, so that a long chain needs no deep stack."""
        if wanted in self._active:
            place = wanted.expression.place
            raise InputError(f"{wanted.name} is made from itself", "break the cycle", place)
        stack, seen = [(wanted, iter(wanted.sources))], {wanted}
        while (outcome := self._known(wanted)) is None:
            derived, sources = stack[-1]
            source = next(sources, None)
            if source is None:
                self._work_out(derived)
                stack.pop()
            elif not (source in seen or source in self._active or self._known(source)):
                seen.add(source)
                stack.append((source, iter(source.sources)))
        if not self._active:
            self._passing.clear()
        if isinstance(outcome, Exception):
            raise outcome.with_traceback(None)
        return outcome

    def _work_out(self, derived: Derived) -> None:
        key, moment = self._key(derived), self._evaluator.variables[MOMENT]
        variables = self._variables(derived, moment.results, key[1]) | {MOMENT: moment}
        self._active.add(derived)
        try:
            if derived.flawed:
                raise NotYetKnown.mistake()
            value = derived.finish(self._evaluator.evaluate(derived.expression, variables))
        except (NotYetKnown, InputError) as failure:
            (moment.outcomes if moment.results.is_forecast else self._passing)[key] = failure
        else:
            is_lasting = derived.roots.isdisjoint(self._varying)
            (self._lasting if is_lasting else moment.outcomes)[key] = value
        finally:
            self._active.remove(derived)


def bound(expression: Expression, item: Item | None) -> Expression:
    """Return an expression in which `each` is this item, whichever task inherits it."""
    if item is None:
        return expression

    def compute(variables: Mapping[str, Any]) -> Any:
        return expression.compute({**variables, "each": variables[EACH](item)})

    return replace(expression, compute=compute)


def items_of(whole: Value, source: Derived) -> dict[str, tuple[Any, Any]]:
    """Return the items of a `for_each` by key, each as it is and as it is shown.

    Raise InputError unless every key is public, unique and fit for a task's name.
    """
    data, shown, place = whole.data, whole.shown, source.expression.place
    secret = InputError(
        "the keys of this 'for_each' would tell a secret, since they become names of tasks",
        "give a map from public names to the secret values; if it is none: 'secret: false'",
        place,
    )
    if UNSEEN_TEXT in whole.secrets and not isinstance(shown, dict | list):
        message = "the items of this 'for_each' are kept in the state, which takes the key to read"
        raise InputError(message, "give their parameter, or the key in FORMUP_KEY", place)
    if whole.secrets and not isinstance(shown, dict | list):
        raise secret
    if not isinstance(data, Mapping | list):
        found = f"'{as_text(data)[:60]}'" if as_text(data) else "nothing"
        remedy = 'give a map or a list, as in "{{ params.names }}"; for no items, that is []'
        raise InputError(f"'for_each' gives {found}", remedy, place)
    if list(data) != list(shown) or (whole.secrets and any(MASK in as_text(k) for k in shown)):
        raise secret
    items: dict[str, tuple[Any, Any]] = {}
    for entry in data:
        if isinstance(entry, dict | list):
            remedy = "give a map from each item's name to its value; of nodes, take their names"
            raise InputError("the items of a list need names, and this has none", remedy, place)
        key = as_text(entry)
        if not key.strip() or len(key) > 200 or _NO_KEY.search(key):
            remedy = "give one line of up to 200 characters, which is to be part of a task's name"
            raise InputError(f"an item cannot have the key {key[:60]!r}", remedy, place)
        if key in items:
            remedy = "list it once, or add '| unique'"
            raise InputError(f"'for_each' has the item '{key}' twice", remedy, place)
        items[key] = (entry, entry) if isinstance(data, list) else (data[entry], shown[entry])
    return items


def _texts(data: Any) -> set[str]:
    """Return the single values in some data, as text."""
    if isinstance(data, dict | list):
        return set().union(*map(_texts, data.values() if isinstance(data, dict) else data))
    return {as_text(data)}
