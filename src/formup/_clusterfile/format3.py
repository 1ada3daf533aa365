"""Keeps a unit of format 3 done, though its templates come out otherwise now.

That format's formup dropped carriage returns, and took a `#jinja2:` header for text.
"""

import contextlib
import functools
from typing import ClassVar

from msgspec.structs import replace

from formup._clusterfile.resolver import Resolver
from formup._expressions.expression import AS_FORMAT_3
from formup._model.errors import InputError
from formup._model.graph import Results
from formup._model.values import NotYetKnown
from formup._model.work import Work


class _FormerResolver(Resolver):
    """Resolves a task's units with the templates rendered as format 3 did."""

    _flags: ClassVar[dict[str, bool]] = {AS_FORMAT_3: True}


class Format3Resolver(Resolver):
    """Resolves a task's units, and marks as unedited those that differ only by their rendering."""

    @functools.cached_property
    def _former(self) -> Resolver:
        return _FormerResolver(self.task, self.context)

    def __call__(self, node: str, results: Results) -> Work | None:
        work = super().__call__(node, results)
        record = self.context.snapshot.units.get((self.task.name, node))
        if work and record and not (record.spec.is_exact or record.spec.has_parts_of(work)):
            with contextlib.suppress(NotYetKnown, InputError):
                then = self._former(node, results)
                if then and (then.is_unedited or record.spec.has_parts_of(then)):
                    return replace(work, is_unedited=True)
        return work
