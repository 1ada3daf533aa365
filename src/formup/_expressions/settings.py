"""Evaluates the expressions in settings that see parameters and nothing else, as a provider's do.

So the settings are checked offline, as strictly as if they had been written out.
"""

import contextlib
from collections.abc import Callable, Collection
from typing import Any, Protocol

from formup._expressions.evaluator import Evaluator
from formup._expressions.expression import Expressions, is_jinja
from formup._expressions.references import KnownKeys, check_names, flat
from formup._expressions.views import View
from formup._model.diagnostics import Diagnostics, Place
from formup._model.errors import InputError
from formup._model.values import NotYetKnown, Value
from formup._source.collecting import collecting
from formup._source.tree import Items, Pairs, Scalar, Tree, tree_of

Path = tuple[str, ...]


class ParamSource(Protocol):
    """The parameters of a cluster, as far as they are known without its state."""

    @property
    def declared(self) -> Collection[str]:
        """The names of all parameters."""

    def offline_value(self, name: str, wanted_at: Place) -> Value:
        """Return a parameter's value, or raise InputError if only the state has it."""

    def waived(self) -> frozenset[str]:
        """Return the passwords and keys in the values that are declared to be no secret."""


class ParamExpander:
    """Replaces the expressions in a tree of settings with their values.

    `secrets` then has the secrets that went into each value, by its path.
    """

    def __init__(
        self, params: ParamSource, expressions: Expressions, diagnostics: Diagnostics
    ) -> None:
        self._params = params
        self._evaluator = Evaluator(waived=params.waived())
        self._expressions = expressions
        self._diagnostics = diagnostics
        self.secrets: dict[Path, frozenset[str]] = {}

    def settled(
        self,
        tree: Tree,
        *,
        is_raw: Callable[[Path], bool] = lambda _: False,
        may_be_secret: Callable[[Path], bool] = lambda _: False,
    ) -> Tree | None:
        """Return the tree with values in place of expressions, or None after reporting a mistake.

        An expression that gives null leaves its key out. What `is_raw` stays as it is written, and
        a secret parameter is refused except where it `may_be_secret`.
        """
        faulty: list[Path] = []

        def walk(tree: Tree, path: Path) -> Tree | None:
            if is_raw(path):
                return tree
            if isinstance(tree, Items):
                items = (walk(item, (*path, "")) for item in tree.items)
                return Items([item for item in items if item], tree.place)
            if isinstance(tree, Pairs):
                pairs = {n: (k, walk(v, (*path, n))) for n, (k, v) in tree.pairs.items()}
                return Pairs({n: (k, v) for n, (k, v) in pairs.items() if v}, tree.place)
            with collecting(self._diagnostics), contextlib.suppress(NotYetKnown):
                return self._scalar(tree, path, may_be_secret(path))
            faulty.append(path)
            return None

        result = walk(tree, ())
        return None if faulty else result or Pairs({}, tree.place)

    def _scalar(self, scalar: Scalar, path: Path, may_be_secret: bool) -> Tree | None:
        if not is_jinja(scalar.text):
            return scalar
        expression, errors = self._expressions.value(scalar), self._diagnostics.errors
        names = sorted(self._params.declared)
        known = KnownKeys("variable here", {"params": flat("parameter", names)})
        check_names(expression.references, known, self._diagnostics)
        if self._diagnostics.errors > errors:
            raise NotYetKnown.mistake()

        def fetch(name: str) -> Any:
            value = self._params.offline_value(name, scalar.place)
            # A stored definition has been accepted once, and cannot be edited.
            if value.secrets and not (may_be_secret or self._expressions.folder.is_mirrored):
                raise InputError(
                    f"parameter '{name}' is secret, and others could read it here",
                    "hand it to the nodes as a task's input, or if it is none: 'secret: false'",
                    scalar.place,
                )
            return self._evaluator.read(lambda: value)

        value = self._evaluator.evaluate(expression, {"params": View("parameter", names, fetch)})
        if value.secrets:
            self.secrets[path] = self.secrets.get(path, frozenset()) | value.secrets
        return None if value.data is None else tree_of(value.data, scalar.place)
