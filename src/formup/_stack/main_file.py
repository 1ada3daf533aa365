"""The file that `-f` names. It is parsed once, and its keys tell which kind of file it is."""

import functools
from typing import Any

from formup._clusterfile import schema
from formup._clusterfile.cluster import read_document, top_key
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._source.folder import Folder
from formup._source.tree import Pairs, Scalar
from formup._stack.options import Options

_JINJA = ".j2.yaml"
_VERSION_KEYS = {"heat_template_version", "HeatTemplateFormatVersion", "AWSTemplateFormatVersion"}
_TEMPLATE_KEYS = {"resources", "parameters", "parameter_groups", "conditions"}
_KEYS_OF_BOTH = {"description", "outputs"}


class MainFile:
    """A stack's cluster file or Heat template. It is read only when something is asked of it.

    Nothing here raises for a broken file, since `status` and `destroy` must work without one.
    """

    def __init__(self, options: Options, folder: Folder | None = None) -> None:
        self.folder = folder or Folder(documents=options.documents)
        self.mistakes = Diagnostics()  # those that have been met in it as a cluster file
        self._path = options.file
        self._is_submitted = options.is_submitted

    @functools.cached_property
    def is_template(self) -> bool:
        """Whether it is a Heat template, which Heat's front end then reads by Heat's rules."""
        path = self._path
        is_rendered = not path.exists() and path.with_suffix(_JINJA).exists()
        if self._is_submitted or is_rendered or path.name.endswith(_JINJA):
            return True
        return self._parsed is not None and _is_template(self._parsed, path.stem)

    @property
    def document(self) -> Pairs | None:
        """The parsed cluster file. None for a template, and for a file that cannot be parsed."""
        return None if self.is_template else self._parsed

    @functools.cached_property
    def stated_name(self) -> Scalar | None:
        """The cluster file's own `name`."""
        name: Scalar | None = self.top_key("name", self.mistakes)
        return name

    def top_key(self, key: str, diagnostics: Diagnostics) -> Any:
        """Return one value of the cluster file that is needed before the rest can be read."""
        return top_key(self.document, key, diagnostics) if self.document else None

    @functools.cached_property
    def _parsed(self) -> Pairs | None:
        try:
            return read_document(self._path, self.folder, self.mistakes)
        except InputError as error:
            self.mistakes.add(*error.diagnostics)
            return None


def _is_template(document: Pairs, stem: str) -> bool:
    """Judge by the top-level keys. A template that lacks its version is to be told just that."""
    keys = document.pairs.keys()
    if keys & _VERSION_KEYS:
        return True
    if keys & (schema.CLUSTER.keys.keys() - _KEYS_OF_BOTH):
        return False
    if keys & _TEMPLATE_KEYS:
        return True
    outputs = document.get("outputs")
    if stem == "formup" or not (isinstance(outputs, Pairs) and outputs.pairs):
        return False
    return all(
        isinstance(body, Pairs) and "value" in body.pairs for _, body in outputs.pairs.values()
    )
