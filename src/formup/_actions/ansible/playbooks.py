"""Follows a playbook through its plays, roles and includes, in the order that Ansible would."""

import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from formup._actions.ansible.entry import Entry
from formup._actions.ansible.locations import QUALIFIED, Locations, absolute
from formup._actions.ansible.modules import ModuleFiles
from formup._actions.ansible.outline import ANY, Mention, Outline, Play, Scope, Step
from formup._actions.ansible.references import Reference, References, Site
from formup._actions.ansible.syntax import (
    Task,
    is_playbook,
    is_templated,
    maps_in,
    scalars_in,
    truth,
)
from formup._actions.ansible.variables import Variables, written
from formup._actions.base import ActionContext
from formup._inventory.ansible.patterns import split_pattern
from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._runner.hooks.ansible_rules import FILE_LOOKUPS
from formup._source.folder import Folder
from formup._source.tree import Items, Pairs, Scalar, Tree, listed

_BESIDE = ("group_vars", "host_vars", "library", "module_utils", "collections", "*_plugins")
_INCLUDES = re.compile(r"include|(include|import)_(tasks|role)")
_TERMS = "formup_terms"  # stands for what a task loops over
_INHERITED = ("run_once", "delegate_to", "any_errors_fatal", "throttle", "connection")
_CONDITIONS = ("when", "changed_when", "failed_when", "until")
_SECTIONS = ("pre_tasks", "tasks", "post_tasks", "handlers", "block", "rescue", "always")
_SUFFIXES = (".yml", ".yaml", ".json", "")


class PlaybookSearch:
    """Finds all that a playbook may read, and makes its outline."""

    def __init__(self, context: ActionContext, locations: Locations, top: Path) -> None:
        self._layout = context.inventory.layout
        self._locations = locations
        self._seen: set[tuple[Path, str, object]] = set()
        self._sources: set[Path] = set()
        self.outline = Outline()
        self.variables = Variables(context, top, self.outline.result_names)
        self.references = References(locations, self.variables, self.outline, self._file)
        self.paths: dict[Path, None] = {}  # the playbooks, roles and so on, beside the references
        self._modules = ModuleFiles(locations, self.references, self.outline)

    def run(self, entry: Entry, *, is_certain: bool) -> None:
        """Search from a playbook. Unless it `is_certain`, the outline stays without tasks."""
        self.paths |= dict.fromkeys(self._locations.config.code())
        self._playbook(entry.tree, Scope(absolute(entry.path).parent, is_certain=is_certain))
        self.references.settle()
        for home in (path for each in self.paths for path in (each, each / "lookup_plugins")):
            if home.name == "lookup_plugins":
                self.outline.own_lookups.update(plugin.stem for plugin in home.glob("*.py"))

    def has_read(self, path: Path) -> bool:
        """Return whether a file is one of the playbook's sources, as a task list or a template."""
        return path in self._sources or path in self.paths

    def _is_new(self, path: Path, purpose: str, scope: Scope) -> bool:
        count = len(self._seen)
        self._seen.add((path, purpose, scope.identity))
        return len(self._seen) > count

    def _playbook(self, tree: Tree | None, scope: Scope, chain: tuple[Path, ...] = ()) -> None:
        if self._is_new(scope.top, "beside", Scope(scope.top)):
            self._beside(Scope(scope.top, is_certain=scope.is_certain))
        for entry in maps_in(tree):
            keys = {name.rpartition(".")[2]: value for name, (_, value) in entry.pairs.items()}
            if isinstance(name := keys.get("import_playbook"), Scalar):
                self._import(name, self._inherit(entry, scope), chain)
            elif "hosts" in keys:
                self._play(entry, keys["hosts"], scope)

    def _beside(self, scope: Scope) -> None:
        """Take what Ansible loads from a playbook's directory without being asked."""
        for path in (found for pattern in _BESIDE for found in sorted(scope.top.glob(pattern))):
            self.paths[path] = None
            for each in sorted(path.glob("*")) if path.name.endswith("_vars") else ():
                name = re.sub(r"\.(ya?ml|json)$", "", each.name)
                is_group = path.name == "group_vars" and name in self._layout.groups
                hosts = frozenset(self._layout.members(name) if is_group else [name])
                self._file(each, "vars", replace(scope, hosts=hosts))

    def _import(self, given: Scalar, scope: Scope, chain: tuple[Path, ...]) -> None:
        names = self.references.values(Site(given.place, scope)).texts(given.text)
        for name in names:
            found = self._locations.files(name, scope, "")
            if ANY in name:
                found = self._locations.possible(name, scope, "", is_glob=False)
                found = [path for path in found if path.suffix in _SUFFIXES[:2]]
                found = [path for path in found if is_playbook(self._locations.tree(path))]
            elif not found and (path := self._locations.playbook(name, scope.top)):
                found = [path]
                self._collection(name, given.place, scope)
            if not found or ANY in name:
                self._miss("playbook", name, given.place, scope)
            for path in (path for path in found if path not in chain):
                self.paths[path] = None
                is_certain = scope.is_certain and len(names) == 1 and ANY not in name
                inner = replace(scope, top=path.parent, is_certain=is_certain)
                if is_certain or self._is_new(path, "playbook", inner):
                    self._playbook(self._locations.tree(path), inner, (*chain, path))

    def _play(self, entry: Pairs, hosts: Tree, scope: Scope) -> None:
        self.variables.define_all(entry.get("vars"), replace(scope, is_certain=False))
        values = self.references.values(Site(hosts.place, scope))
        choices = [values.texts(each.text) for each in scalars_in(hosts)]
        texts = [text for choice in choices for text in choice]
        is_known = all(len(choice) == 1 for choice in choices) and ANY not in "".join(texts)
        shown = Scalar(", ".join(each.text for each in scalars_in(hosts)), hosts.place)
        play = Play(entry, shown, split_pattern(texts) if is_known else None, scope.top)
        self.outline.plays.append(play)
        scope = self._inherit(entry, replace(scope, play=play))
        for name in scalars_in(entry.get("vars_files")):
            if not is_templated(name.text):
                self._modules.read(name.text, "vars", Site(name.place, scope))
            self.references.later(self._modules.read, name.text, "vars", Site(name.place, scope))
        self._sections(entry, ["pre_tasks"], scope)
        for role in listed(entry.get("roles")):
            self._listed_role(role, scope)
        self._sections(entry, _SECTIONS[1:], scope)

    def _inherit(self, entry: Pairs, scope: Scope) -> Scope:
        """Return the scope inside a play, a block or a role's entry, and look into its keywords."""
        scope = self._scope_of(entry, scope)
        self.variables.define_all(entry.get("vars"), scope)
        self.references.condition(entry.get("when"), scope, {})
        for key in ("environment", "module_defaults", "name", *_INHERITED):
            self.references.tree(entry.get(key), scope)
        return scope

    def _scope_of(self, entry: Pairs, scope: Scope) -> Scope:
        own = {key: given for key in _INHERITED if isinstance(given := entry.get(key), Scalar)}
        tags = [
            tag.strip() for each in scalars_in(entry.get("tags")) for tag in each.text.split(",")
        ]
        collections = [each.text for each in scalars_in(entry.get("collections"))]
        when = entry.get("when")
        by_name = (each for each in scalars_in(when) if "inventory_hostname" in each.text)
        scope = replace(
            scope,
            is_certain=scope.is_certain and truth(when) is not False,
            is_conditional=scope.is_conditional or when is not None,
            conditions=tuple(dict.fromkeys((*scope.conditions, *by_name))),
            tags=scope.tags.union(tags),
            keywords=tuple((dict(scope.keywords) | own).items()),
            collections=tuple(dict.fromkeys((*collections, *scope.collections))),
        )
        variables = entry.get("vars")
        connection = variables.get("ansible_connection") if isinstance(variables, Pairs) else None
        if isinstance(connection, Scalar) and scope.is_certain:
            self.outline.connections.append(Mention(connection.text, connection.place, scope))
        return scope

    def _sections(self, entry: Pairs, keys: Iterable[str], scope: Scope) -> None:
        for key in keys:
            inner = replace(scope, is_conditional=True) if key == "rescue" else scope
            self._tasks(entry.get(key), _of_handlers(inner) if key == "handlers" else inner)

    def _tasks(self, tree: Tree | None, scope: Scope) -> None:
        for entry in maps_in(tree):
            if "block" in entry.pairs:
                self._sections(entry, _SECTIONS, self._inherit(entry, scope))
            elif task := Task.read(entry):
                self._task(task, scope)

    def _task(self, task: Task, outer: Scope) -> None:
        entry, references = task.written, self.references
        scope = self._scope_of(entry, outer)
        site = self._site_of(task, scope)
        references.tree(entry, scope, site.own)
        for condition in (*map(entry.get, _CONDITIONS), task.argument("that", "var")):
            references.condition(condition, scope, site.own)
        self._collection(task.full_name, task.place, scope)
        self._note_set_names(task, scope)
        if scope.is_certain:
            self.outline.steps.append(Step(task, scope))
        if _INCLUDES.fullmatch(task.module):
            self.variables.define_all(entry.get("vars"), scope)
            self._include(task, outer, site)
        else:
            self._modules.add(task, site)

    def _site_of(self, task: Task, scope: Scope) -> Site:
        """Return a task's site, which has its `vars` and the variable of its loop."""
        entry = task.written
        own = written(entry.get("vars")) if isinstance(entry.get("vars"), Pairs) else {}
        for name, (key, value) in entry.pairs.items():
            if name == "loop" or name.startswith("with_"):
                lookup = "list" if name == "loop" else name.removeprefix("with_")
                items = f"{{{{ lookup({lookup!r}, {_TERMS}) }}}}"
                own |= {_TERMS: written(value), _loop_variable(task): items}
                if lookup.rpartition(".")[2] in FILE_LOOKUPS:
                    self.references.later(self._loop, lookup, Site(key.place, scope, own))
                elif scope.is_certain:
                    self.outline.lookups.append(Mention(lookup, key.place, scope))
        return Site(task.place, scope, own)

    def _loop(self, lookup: str, site: Site) -> None:
        self.references.lookup(lookup, [site.own[_TERMS]], self.references.values(site), site)

    def _note_set_names(self, task: Task, scope: Scope) -> None:
        if isinstance(register := task.written.get("register"), Scalar):
            self.outline.result_names.add(register.text)
        for name, value in task.arguments.items() if task.module == "set_fact" else ():
            if name != "cacheable":
                self.outline.fact_names.add(name)
                self.variables.define(name, value, scope)

    def _include(self, task: Task, outer: Scope, site: Site) -> None:
        """Follow an include or an import. Only an import hands its keywords and tags down."""
        scope, is_role = site.scope, task.module.endswith("_role")
        if task.module.startswith("include_"):
            # Its tasks have only the tags from further out, which must select the include too.
            gates = scope.gates | {scope.tags}
            scope = replace(scope, keywords=outer.keywords, tags=outer.tags, gates=gates)
            if isinstance(applied := task.arguments.get("apply"), Pairs):
                scope = self._inherit(applied, scope)
        given = task.argument("name", "role") if is_role else task.argument("file", "")
        if not isinstance(given, Scalar):
            return
        site = replace(site, scope=scope, place=given.place)
        if _TERMS in site.own:
            self.references.later(self._pass_on_items, task, site)
            loops = tuple(dict.fromkeys((*scope.loops, task.place)))
            site = replace(site, scope=replace(scope, loops=loops))
        follow = self._included_role if is_role else self._included_tasks
        if any(
            is_templated(each.text) for each in (given, *scalars_in(task.argument("tasks_from")))
        ):
            self.references.later(follow, task, given, site)
        else:
            follow(task, given, site)

    def _pass_on_items(self, task: Task, site: Site) -> None:
        name = _loop_variable(task)
        self.variables.pass_on(name, task.place, self.references.values(site).flat(site.own[name]))

    def _included_tasks(self, task: Task, given: Scalar, site: Site) -> None:
        names = self.references.values(site).texts(given.text)
        scope = self._narrowed(names, site.place, site.scope)
        for name in names:
            found = self.references.take(Reference(name, "tasks", site.place, scope))
            self.paths |= dict.fromkeys(found)
            if name.startswith(ANY) and not scope.roles:
                for path in self._locations.files(
                    name.replace(ANY, "*"), scope, "tasks", is_glob=True
                ):
                    tree = self._locations.tree(path) if path.is_file() else None
                    if isinstance(tree, Items) and not is_playbook(tree):
                        self.paths[path] = None
                        self._file(path, "tasks", scope)
            elif not found and len(names) == 1:
                self._miss("file", name, site.place, site.scope)

    def _included_role(self, task: Task, given: Scalar, site: Site) -> None:
        values = self.references.values(site)
        names = values.texts(given.text)
        entries = {
            part: values.texts(written(task.argument(f"{part}_from")) or "main")
            for part in ("defaults", "vars", "tasks", "handlers")
        }
        scope = self._narrowed(
            [n + e for n in names for e in entries["tasks"]], site.place, site.scope
        )
        for name in names:
            self._role(name, site.place, scope, entries)

    def _narrowed(self, names: list[str], place: Place, scope: Scope) -> Scope:
        """Return the scope for what an include names. Of several choices, none is certain."""
        if len(names) == 1 and ANY not in names[0]:
            return scope
        self._add_opaque_step(place, scope)
        return replace(scope, is_certain=False)

    def _add_opaque_step(self, place: Place, scope: Scope) -> None:
        if scope.is_certain:
            unknown = Task(Pairs({}, place), place, "", {}, ())
            self.outline.steps.append(Step(unknown, scope, is_opaque=True))

    def _listed_role(self, entry: Tree, scope: Scope) -> None:
        """Follow a role under `roles` or `dependencies`, whose other keys may be its variables."""
        given: Tree | None = entry
        if isinstance(entry, Pairs):
            given, scope = entry.get("role") or entry.get("name"), self._inherit(entry, scope)
            self.variables.define_all(entry, scope)
        if isinstance(given, Scalar):
            names = self.references.values(Site(given.place, scope)).texts(given.text)
            inner = self._narrowed(names, given.place, scope)
            for name in names:
                self._role(name, given.place, inner, {})

    def _role(self, name: str, place: Place, scope: Scope, entries: dict[str, list[str]]) -> None:
        found = self._locations.roles(name, scope)
        if QUALIFIED.fullmatch(name):
            self._collection(name, place, scope)
        if not found:
            self._miss("role", name, place, scope)
        for role in found:
            self.paths[role] = None
            inner = replace(scope, roles=tuple(dict.fromkeys((role, *scope.roles))), here=())
            inner = replace(
                inner, collections=self._locations.collection_of(role) or scope.collections
            )
            if inner.collections:
                self._collection(f"{inner.collections[0]}.{role.name}", place, scope)
            if not self._is_new(role, repr(entries), inner):
                continue
            for part in ("defaults", "vars", "meta", "tasks", "handlers"):
                for entry in entries.get(part, ["main"]):
                    at = replace(inner, is_certain=False) if ANY in entry else inner
                    for path in _role_files(role / part, entry):
                        self._file(path, part, at)

    def _collection(self, name: str, place: Place, scope: Scope) -> None:
        """Take the collection of a qualified name, or note that the project lacks it."""
        match = QUALIFIED.fullmatch(name)
        if not match or match[1] in ("ansible.builtin", "ansible.legacy"):
            return
        if not self._is_new(scope.top, match[1], Scope(scope.top)):
            return
        if home := self._locations.collection(match[1], scope.top):
            is_own = self._locations.own_collection == (match[1], home)
            # An installed collection may need any of those beside it.
            parts = [home / part for part in ("galaxy.yml", "meta", "plugins")]
            self.paths |= dict.fromkeys(filter(Path.exists, parts) if is_own else [home.parents[1]])
        else:
            self.outline.missing["collection", match[1]] = place

    def _miss(self, noun: str, name: str, place: Place, scope: Scope) -> None:
        """Note that something cannot be followed. The nodes may have it."""
        self.outline.is_partial = True
        self._add_opaque_step(place, scope)
        if scope.is_certain and not (noun == "role" and QUALIFIED.fullmatch(name)):
            self.outline.note_missing(noun, Mention(name, place, scope))

    def _file(self, path: Path, kind: str, scope: Scope) -> None:
        """Look into a file, or into all those of a directory, as one of a kind."""
        if kind == "files" or not self._is_new(path, kind, scope):
            return
        if path.is_dir():
            for name in self._locations.files_under(path):
                if kind == "templates" or Path(name).suffix in _SUFFIXES:
                    self._file(path / name, kind, scope)
            return
        self._sources.add(path)
        scope = replace(scope, here=tuple(dict.fromkeys((path.parent, *scope.here))))
        if kind == "templates":
            self._template(path, scope)
        elif (tree := self._locations.tree(path)) is None:
            self.variables.has_unread |= kind in ("vars", "defaults")
        elif kind in ("vars", "defaults"):
            self.variables.define_all(tree, scope, is_weak=kind == "defaults")
        elif kind == "meta":
            for role in listed(tree.get("dependencies")) if isinstance(tree, Pairs) else ():
                self._listed_role(role, scope)
        else:
            self._tasks(tree, _of_handlers(scope) if kind == "handlers" else scope)

    def _template(self, path: Path, scope: Scope) -> None:
        try:
            source = Folder().read(path)
        except InputError:
            return  # It is no text, and so no template.
        self.references.template(Scalar(source.text, Place(source, 0), block=True), scope, {})


def _loop_variable(task: Task) -> str:
    control = task.written.get("loop_control")
    name = control.get("loop_var") if isinstance(control, Pairs) else None
    return name.text if isinstance(name, Scalar) else "item"


def _role_files(directory: Path, entry: str) -> list[Path]:
    """Return the file or directory that a role starts from, or all if that cannot be told."""
    paths = [directory] if ANY in entry else [directory / f"{entry}{end}" for end in _SUFFIXES]
    return list(filter(Path.exists, paths))[:1]


def _of_handlers(scope: Scope) -> Scope:
    """Return the scope of handlers, which run where they are notified, whatever the tags."""
    return replace(scope, is_conditional=True, tags=frozenset(["always"]), gates=frozenset())
