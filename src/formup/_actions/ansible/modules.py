"""Finds the files that a task's module reads on the controller, and those that it writes there."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from formup._actions.ansible.locations import Locations, from_top
from formup._actions.ansible.outline import ANY, HERE, Mention, Outline
from formup._actions.ansible.references import Reference, References, Site
from formup._actions.ansible.syntax import Task, is_templated, scalars_in, truth, words_of
from formup._actions.ansible.variables import written
from formup._inventory.ansible.patterns import LOCALHOST
from formup._source.tree import Pairs

# For each module, the subdirectory that Ansible tries, and the arguments that name a file.
_READERS: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(
        ("assemble", "copy", "patch", "synchronize", "unarchive", "uri"), ("files", ("src",))
    ),
    "script": ("files", ("cmd", "")),
    "template": ("templates", ("src",)),
    "include_vars": ("vars", ("file", "dir", "")),
}
_WRITERS = re.compile(r"assemble|copy|get_url|(block|line)infile|ini_file|openss[hl]_\w+|template")
_COMMANDS = ("command", "shell", "raw", "script")
_WITHOUT_FILES = ("assert", "debug", "fail", "set_fact", "set_stats")
_SHIPPED_MODES = (0o644, 0o755)
_REDIRECTION = re.compile(r""">>? *['"]?([^\s'";&|]+)""")
_IN_PROJECT = re.compile(rf"""{HERE}[^{HERE}]*{HERE}/[^\s'";&|]+""")


class ModuleFiles:
    """Looks into the arguments of tasks."""

    def __init__(self, locations: Locations, references: References, outline: Outline) -> None:
        self._locations = locations
        self._references = references
        self._outline = outline

    def add(self, task: Task, site: Site) -> None:
        """Have a task's files found. Variables from a file that it names outright count at once."""
        texts = [each.text for value in task.arguments.values() for each in scalars_in(value)]
        texts += (word.text for word in task.words)
        if task.module == "include_vars" and not any(map(is_templated, texts)):
            self._reads(task, site)
        if task.module in _READERS:
            self._references.later(self._reads, task, site)
        if any(map(is_templated, texts)) or task.module == "fetch" or _is_on_controller(task, site):
            self._references.later(self._other_files, task, texts, site)

    def read(self, given: Any, kind: str, site: Site) -> list[Reference]:
        """Take the files that a written value may name. Of several choices, none is certain."""
        names = self._references.values(site).texts(given)
        scope = site.scope if len(names) == 1 else replace(site.scope, is_certain=False)
        references = [Reference(name, kind, site.place, scope) for name in names]
        for each in references:
            self._references.take(each)
        return references

    def _reads(self, task: Task, site: Site) -> None:
        kind, keys = _READERS[task.module]
        given, flag = task.argument(*keys), task.argument("remote_src")
        is_remote = truth(flag) if flag else task.module == "assemble"
        if not given or is_remote or truth(task.argument("copy")) is False:
            return
        scope = replace(site.scope, is_certain=site.scope.is_certain and is_remote is False)
        site, name = replace(site, place=given.place, scope=scope), written(given)
        if task.module == "script":  # Its arguments follow, and may come from one expression.
            commands = self._references.values(site).texts(
                [each.text for each in words_of(given)[:1]]
            )
            name = [re.sub(rf"^({HERE}.*{HERE})?(\S*).*", r"\1\2", each) for each in commands]
        modes = self._references.values(site).texts(written(task.argument("mode")))
        for each in self.read(name, kind, site):
            found = self._references.found[each]
            if "preserve" in modes and scope.is_certain:
                self._note_lost_modes(found, site)
            if kind == "templates" and not found and each.scope.is_certain:
                self._outline.note_missing("file", Mention(each.name, each.place, each.scope))
            for tree in map(self._locations.tree, found) if kind == "vars" else ():
                self._outline.fact_names.update(tree.pairs if isinstance(tree, Pairs) else ())

    def _note_lost_modes(self, sources: list[Path], site: Site) -> None:
        for source in sources:
            inside = (source / name for name in self._locations.files_under(source))
            for path in filter(Path.is_file, (source, *inside)):
                if (mode := stat.S_IMODE(path.stat().st_mode)) not in _SHIPPED_MODES:
                    shown = f"'{os.path.relpath(path, site.scope.top)}', {mode:04o}"
                    self._outline.lost_modes.append(Mention(shown, site.place, site.scope))

    def _other_files(self, task: Task, texts: list[str], site: Site) -> None:
        """Find what a task writes, and what any argument names by way of `playbook_dir`."""
        is_local = task.module == "fetch" or _is_on_controller(task, site)
        if not (is_local or self._references.may_name_project(texts, site)):
            return
        if _WRITERS.fullmatch(task.module) or task.module in (*_COMMANDS, "fetch"):
            self._writes(task, site, is_local=is_local)
        is_told = task.module in _READERS or task.module in _WITHOUT_FILES
        for text in self._references.values(site).texts([] if is_told else texts):
            for name in _IN_PROJECT.findall(text):
                if ANY not in name and os.path.isfile(from_top(name, site.scope)):
                    self._references.take(Reference(name, "files", site.place, site.scope))

    def _writes(self, task: Task, site: Site, *, is_local: bool) -> None:
        for name in self._destinations(task, site):
            if name.startswith(HERE) or (is_local and not name.startswith(("/", "~", ANY))):
                path = from_top(name, site.scope)
                self._outline.written.add(path)
                if site.scope.is_certain and not is_local:
                    shown = os.path.relpath(path, site.scope.top).replace(ANY, "*")
                    self._outline.own_writes.append(Mention(shown, site.place, site.scope))

    def _destinations(self, task: Task, site: Site) -> Iterator[str]:
        values = self._references.values(site)
        if task.module in _COMMANDS:
            words = [written(task.argument("cmd")), " ".join(each.text for each in task.words)]
            for command in values.texts([each for each in words if ">" in each]):
                yield from _REDIRECTION.findall(command)
            yield from values.texts(written(task.argument("creates")))
            return
        for name in values.texts(written(task.argument("dest", "path"))):
            if task.module == "fetch" and not truth(task.argument("flat")):
                self._outline.fetched_into.add(from_top(name, site.scope))
            if task.module != "fetch" or task.argument("flat"):
                is_directory = name.endswith(("/", HERE))
                sources = values.texts(written(task.argument("src", "url"))) if is_directory else []
                yield from (f"{name}/{os.path.basename(each)}" for each in sources)
                yield from () if is_directory else [name]


def _is_on_controller(task: Task, site: Site) -> bool:
    keywords = {name: given.text for name, given in site.scope.keywords}
    terms = site.scope.play.terms if site.scope.play else None
    hosts = [keywords["delegate_to"]] if "delegate_to" in keywords else terms or []
    is_local = "local_action" in task.written.pairs or keywords.get("connection") == "local"
    return is_local or any(host in LOCALHOST for host in hosts)
