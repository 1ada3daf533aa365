"""Evaluates the expressions in a provider's settings. They see parameters, and nothing else.

So the settings are checked offline, as strictly as if they had been written out.
"""

from collections.abc import Callable, Mapping
from typing import Any

from formup._clusterfile.params import Params
from formup._expressions import references
from formup._expressions.expression import Expressions, is_jinja
from formup._expressions.views import View
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.secrecy import UNSEEN
from formup._model.values import NotYetKnown, Value
from formup._source.tree import Items, Pairs, Scalar, Tree, tree_of

Path = tuple[str, ...]


class ParamExpander:
    def __init__(self, params: Params, expressions: Expressions, diagnostics: Diagnostics) -> None:
        self._params = params
        self._values: Mapping[str, Value] = params.values | {
            name: params.values[other]
            for name, other in params.aliases.items()
            if other in params.values
        }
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
        """None after a mistake. An expression that gives null leaves its key out."""
        flawed = False

        def walk(tree: Tree, path: Path) -> Tree | None:
            nonlocal flawed
            if is_raw(path):
                return tree
            if isinstance(tree, Items):
                items = (walk(item, (*path, "")) for item in tree.items)
                return Items([item for item in items if item], tree.place)
            if isinstance(tree, Pairs):
                pairs = {n: (k, walk(v, (*path, n))) for n, (k, v) in tree.pairs.items()}
                return Pairs({n: (k, v) for n, (k, v) in pairs.items() if v}, tree.place)
            try:
                return self._scalar(tree, path, may_be_secret(path))
            except InputError as error:
                self._diagnostics.add(*error.diagnostics)
            except NotYetKnown:
                pass
            flawed = True
            return None

        result = walk(tree, ())
        return None if flawed else result or Pairs({}, tree.place)

    def _scalar(self, scalar: Scalar, path: Path, may_be_secret: bool) -> Tree | None:
        if not is_jinja(scalar.text):
            return scalar
        expression, errors = self._expressions.value(scalar), self._diagnostics.errors
        names = self._params.visible(None)
        known = references.Names("variable here", {"params": references.flat("parameter", names)})
        references.check_names(expression.references, known, self._diagnostics)
        if self._diagnostics.errors > errors:
            raise NotYetKnown.mistake()

        def fetch(name: str) -> Any:
            if self._params.aliases.get(name, name) in self._params.to_generate:
                message = f"parameter '{name}' is generated, which is too late for this"
                raise InputError(message, "give it a value", scalar.place)
            if name not in self._values:
                raise NotYetKnown.mistake()
            if self._values[name] is UNSEEN:
                message = (
                    f"parameter '{name}' may be kept in the state, which takes the key to read"
                )
                raise InputError(message, "give its value, or the key in FORMUP_KEY", scalar.place)
            if secrets := self._values[name].secrets:
                # A stored definition has been accepted once, and cannot be edited.
                if not (may_be_secret or self._expressions.folder.is_mirrored):
                    raise InputError(
                        f"parameter '{name}' is secret, and others could read it here",
                        "hand it to the nodes as a task's input, or if it is none: 'secret: false'",
                        scalar.place,
                    )
                self.secrets[path] = self.secrets.get(path, frozenset()) | secrets
            return self._values[name].data

        data = expression.compute({"params": View("parameter", names, fetch)})
        return None if data is None else tree_of(data, scalar.place)
