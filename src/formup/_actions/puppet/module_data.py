"""Finds Hiera data for single nodes inside modules, all of which every node of a task gets."""

from collections.abc import Iterator, Mapping

import yaml

from formup._actions.hiera.own_files import files_by_node
from formup._actions.puppet.exported import code_of
from formup._model.diagnostics import Diagnostic
from formup._model.work import FileEntry


def node_data_in_modules(files: Mapping[str, FileEntry]) -> Iterator[Diagnostic]:
    """Yield a refusal for each level of a module's hierarchy that has files for single nodes."""
    for path, entry in files.items():
        module, _, name = path.partition("/")
        if name != "hiera.yaml":
            continue
        text, place_of = code_of(entry)
        try:
            config = yaml.safe_load(text)
            usual = (config.get("defaults") or {}).get("datadir", "data")
            levels = [{"datadir": usual} | level for level in config.get("hierarchy") or ()]
        except (yaml.YAMLError, AttributeError, TypeError):
            continue  # Puppet reports it, if the module is used.
        for level in levels:
            if found := files_by_node(level | {"datadir": f"{module}/{level['datadir']}"}, files):
                lines = enumerate(text.split("\n"), 1)
                line = next((n for n, each in lines if str(level.get("name")) in each), 1)
                message = f"{found[0]} is one node's data, and every node gets the whole module"
                remedy = "move this level and its files out of the module, to a 'hiera' task"
                yield Diagnostic(message, place_of(line), remedy)
