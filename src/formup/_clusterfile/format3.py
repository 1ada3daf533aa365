"""Keeps a unit of format 3 done, though its templates come out otherwise now.

That format's formup dropped carriage returns, and took a `#jinja2:` header for text.
"""

import contextlib
import functools
from collections.abc import Callable

from msgspec.structs import replace

from formup._clusterfile.resolver import Resolver
from formup._model.errors import InputError
from formup._model.graph import Results
from formup._model.values import NotYetKnown
from formup._model.work import Work


class Format3Resolver:
    """Resolves a task's units. `former` makes a resolver that renders as format 3 did."""

    def __init__(self, resolver: Resolver, former: Callable[[], Resolver]) -> None:
        self._resolver = resolver
        self._former = functools.cache(former)

    def __call__(self, node: str, results: Results) -> Work | None:
        work = self._resolver(node, results)
        record = self._resolver.context.snapshot.units.get((self._resolver.task.name, node))
        if work and record and not (record.spec.is_exact or record.spec.has_parts_of(work)):
            with contextlib.suppress(NotYetKnown, InputError):
                if (then := self._former()(node, results)) and record.spec.has_parts_of(then):
                    return replace(work, is_unedited=True)
        return work
