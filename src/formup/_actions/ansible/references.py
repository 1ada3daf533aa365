"""Finds the files that the expressions and the lookups of a playbook name."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jinja2 import nodes
from msgspec import Struct
from msgspec.structs import replace

from formup._actions.ansible.locations import Locations, from_top, is_outside, marked
from formup._actions.ansible.outline import ANY, HERE, Definition, Mention, Outline, Scope
from formup._actions.ansible.syntax import (
    FILE_TESTS,
    TELLING,
    is_templated,
    scalars_in,
    templates_in,
    words_in,
)
from formup._actions.ansible.values import Values, is_lookup, parsed
from formup._actions.ansible.variables import Variables
from formup._model.diagnostics import Place
from formup._runner.hooks.ansible_rules import FILE_LOOKUPS, PLAY_HOSTS
from formup._source.tree import Scalar, Tree

_INCLUDES = (nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)
_DIRECTORIES = ("playbook_dir", "role_path", "inventory_dir")
_OPTIONS = re.compile(r"(^| +)\w+=.*", re.DOTALL)
_FILE_OPTION = re.compile(r"\bfile=(\S+)")


class Site(Struct, frozen=True):
    """The place of an expression, with the variables that its task has for itself."""

    place: Place
    scope: Scope
    own: Mapping[str, Any] = {}


class Reference(Struct, frozen=True):
    """One name that is looked for. It may hold `ANY`."""

    name: str
    kind: str  # the subdirectory that Ansible tries first
    place: Place
    scope: Scope
    reader: str = ""  # the lookup, if it is one

    @property
    def is_glob(self) -> bool:
        """Whether stars in the name are wildcards."""
        return self.reader == "fileglob"


class _Search(Struct):
    """A search that waits for the variables, with what it has last asked for and found."""

    run: Callable[[], object]
    versions: dict[str, int] | None = None
    found: dict[Reference, list[Path]] = {}


class References:
    """Follows expressions to the variables and files that they name.

    That waits until `settle` is called, since a variable may be given its value further on.
    `follow` is called for each file that is found, to look into it.
    """

    def __init__(
        self,
        locations: Locations,
        variables: Variables,
        outline: Outline,
        follow: Callable[[Path, str, Scope], None],
    ) -> None:
        self._locations = locations
        self._variables = variables
        self._outline = outline
        self._follow = follow
        self._searches: list[_Search] = []
        self._scopes: dict[object, int] = {}  # A number is quicker to look up than a scope.
        self._uses: dict[tuple[str, int], Scope] = {}  # each variable, in each scope that names it
        self._followed: dict[tuple[str, int], int] = {}  # the variable's version at that time
        self._examined: dict[object, Mapping[str, Any]] = {}
        self._unused: set[Definition] = set()
        self.found: dict[Reference, list[Path]] = {}

    def later(self, search: Callable[..., object], *arguments: Any) -> None:
        """Have a search made when the variables are known, and again if they get more values."""
        self._searches.append(_Search(functools.partial(search, *arguments)))

    def settle(self) -> None:
        """Make the searches until they find nothing new. Then look at the unused variables too."""
        variables = self._variables
        for takes_unused in (False, True):
            state = None
            while state != (state := (len(self._searches), len(self._uses), variables.count)):
                self._follow_variables()
                if takes_unused:
                    self._follow_unused()
                for search in self._searches:  # The list grows as files are followed.
                    if search.versions is None or not variables.has_versions(search.versions):
                        # Its earlier finds are dropped: for lack of a value, they may be too many.
                        self.found = search.found = {}
                        variables.asked = search.versions = {}
                        search.run()
        self.found = {each: paths for s in self._searches for each, paths in s.found.items()}
        self._outline.names = variables.reached_from(self._outline.names)
        self._outline.defined_names.update(variables.definitions)
        self._outline.has_unread_variables = variables.has_unread

    def _follow_variables(self) -> None:
        """Look into the values of the variables that are named, as seen from where they are."""
        variables, done = self._variables, 0
        telling = variables.leading_to(TELLING) - variables.inputs.keys()
        while uses := list(self._uses.items())[done:]:
            done += len(uses)
            for use, scope in uses:
                if use[0] in telling and self._followed.get(use) != variables.version(use[0]):
                    self._followed[use] = variables.version(use[0])
                    rivals = variables.seen_from(use[0], scope)
                    for each in rivals:
                        self.tree(each.value, _seen_from(scope, each, rivals))

    def _follow_unused(self) -> None:
        """Look into the variables that nothing names, since a name can be made up at run time.

        An inventory's are left alone if all of the playbook is known, since it serves others too.
        """
        variables, outline = self._variables, self._outline
        for name in sorted(variables.leading_to(TELLING) - variables.reached_from(outline.names)):
            for each in variables.definitions[name]:
                if each not in self._unused and (each.scope.hosts is None or outline.is_partial):
                    self._unused.add(each)
                    self.tree(each.value, replace(each.scope, is_certain=False))

    def values(self, site: Site) -> Values:
        """Return an evaluator for the expressions at a site."""
        variable = functools.partial(self._variables.values, scope=site.scope, own=site.own)
        # A lookup on the way is judged where it is written.
        passing = replace(site, scope=replace(site.scope, is_certain=False))
        return Values(
            variable, lambda name, terms, values: self.lookup(name, terms, values, passing)
        )

    def may_name_project(self, texts: Iterable[str], site: Site) -> bool:
        """Return whether a text may hold one of the project's directories, as `playbook_dir`."""
        words = {word for text in texts for word in words_in(text)}
        if not words.isdisjoint(site.own):
            words |= words_in(repr(site.own))
        leading = self._variables.leading_to(*_DIRECTORIES)
        return not (words.isdisjoint(leading) and words.isdisjoint(_DIRECTORIES))

    def tree(self, tree: Tree | None, scope: Scope, own: Mapping[str, Any] | None = None) -> None:
        """Look into all the expressions in a tree."""
        for scalar in templates_in(tree):
            self.template(scalar, scope, own or {})

    def condition(self, tree: Tree | None, scope: Scope, own: Mapping[str, Any]) -> None:
        """Look into expressions that are written without braces, as under `when`."""
        for scalar in scalars_in(tree):
            if not is_templated(scalar.text):
                self.template(replace(scalar, text=f"{{{{ {scalar.text} }}}}"), scope, own)

    def template(self, text: Scalar, scope: Scope, own: Mapping[str, Any]) -> None:
        """Look into a text with expressions, which may be a whole file."""
        names = words_in(text.text)
        self._outline.names |= names
        # The variables that are found are followed once for each role of a play, not each task.
        wide = replace(scope, here=scope.here[:1], keywords=(), conditions=())
        number = self._scopes.setdefault(wide.identity, len(self._scopes))
        for name in names:
            self._uses.setdefault((name, number), wide)
        key = (text, number, scope.here, id(own) if own else 0)
        template = parsed(text.text) if TELLING in names and key not in self._examined else None
        if not template:
            return
        self._examined[key] = own
        for node in template.find_all((nodes.Expr, *_INCLUDES)):
            self._node(node, Site(text.line(node.lineno), scope, own))

    def _node(self, node: nodes.Node, site: Site) -> None:
        outline = self._outline
        match node:
            case nodes.Call() if is_lookup(node):
                self.later(self._called, node, site)
            case nodes.Name(name=name) if name in PLAY_HOSTS:
                _mention(outline.play_hosts, name, site)
            case nodes.Test(name=name) if re.fullmatch(rf"(\w+\.)*({FILE_TESTS})", name):
                _mention(outline.file_tests, f"is {name}", site)
            case nodes.Filter(name=name) if name.rpartition(".")[2] == "fileglob":
                _mention(outline.file_tests, f"| {name}", site)
            case nodes.Compare() if _tells_local_from_ssh(node):
                _mention(outline.connection_tests, "", site)
            case nodes.Include() | nodes.Import() | nodes.FromImport() | nodes.Extends():
                self.later(self._included, node.template, site)
        for key in _keys_of_other_hosts(node):
            for name in _texts(key):
                _mention(outline.foreign_variables, name, site)

    def _called(self, call: nodes.Call, site: Site) -> None:
        values = self.values(site)
        for name in values.texts(values.of(call.args[0])):
            self.lookup(name, values.terms(call), values, site)

    def _included(self, name: nodes.Node, site: Site) -> None:
        values = self.values(site)
        for text in values.texts(values.of(name)):
            self.take(Reference(text, "templates", site.place, site.scope))

    def lookup(self, full_name: str, terms: list[Any], values: Values, site: Site) -> list[Any]:
        """Take the files that a lookup reads. Return its results, as far as they can be told."""
        name = full_name.rpartition(".")[2]
        if ANY not in full_name:
            _mention(self._outline.lookups, full_name, site)
        if name in ("items", "list", "flattened", "random_choice"):
            return values.flat(terms)
        if name == "dict":
            return list(values.entries(terms))
        if name == "vars":
            names = (each for each in values.texts(terms) if each.isidentifier())
            return [value for each in names for value in values.resolved(f"{{{{ {each} }}}}")]
        if name not in FILE_LOOKUPS:
            return [ANY]
        kinds = {"template": ["templates"], "password": [""]}.get(name, ["files"])
        found = [
            path
            for text in _file_names(name, terms, values)
            for kind in (["files", "vars", "templates"] if name == "first_found" else kinds)
            for path in self.take(Reference(text, kind, site.place, site.scope, name))
        ]
        if name not in ("first_found", "fileglob"):
            return [ANY]
        return [f"{marked(path.parent)}/{path.name}" for path in found] or [[]]

    def take(self, reference: Reference) -> list[Path]:
        """Return the files that a reference stands for, and follow them the first time."""
        if reference not in self.found:
            name, kind, scope = reference.name, reference.kind, reference.scope
            if is_outside(name):
                _mention(self._outline.outside_files, name, Site(reference.place, scope))
            paths = self._locations.files(name, scope, kind, is_glob=reference.is_glob)
            self.found[reference] = paths
            for path in paths if reference.reader in ("", "template") else ():
                self._follow(path, kind, replace(scope, is_certain=False) if ANY in name else scope)
        return self.found[reference]

    def passwords(self) -> Iterator[tuple[Reference, str]]:
        """Yield each `password` lookup of a file in the project, with that file's absolute name."""
        for each in self.found:
            if each.reader == "password" and not each.name.startswith(("/", "~")):
                yield each, from_top(each.name, each.scope)


def _mention(mentions: list[Mention], name: str, site: Site) -> None:
    if site.scope.is_certain:
        mentions.append(Mention(name, site.place, site.scope))


def _seen_from(scope: Scope, definition: Definition, rivals: list[Definition]) -> Scope:
    """Return the scope in which a variable's value is evaluated, where the variable is named."""
    theirs = definition.scope
    is_outranked = definition.is_weak and any(each.value is not definition.value for each in rivals)
    counts = theirs.is_certain and theirs.play in (None, scope.play) and not is_outranked
    hosts = scope.hosts if theirs.hosts is None else theirs.hosts
    return replace(scope, is_certain=scope.is_certain and counts, hosts=hosts)


def _texts(key: nodes.Node | str) -> list[str]:
    """Return what a subscript says without the help of any variable."""
    if isinstance(key, str):
        return [key]
    values = Values(lambda _: [ANY], lambda *_: [ANY])
    return values.texts(values.of(key))[:1]


def _keys_of_other_hosts(node: nodes.Node) -> Iterator[nodes.Node | str]:
    """Yield the variable that an expression reads from `hostvars`, unless the host is its own."""
    match node:
        case nodes.Getattr(node=holder, attr=name) if _is_other_host(holder):
            yield name
        case nodes.Getitem(node=holder, arg=key) if _is_other_host(holder):
            yield key
        case nodes.Filter(name="map", args=[nodes.Const(), nodes.Name(name="hostvars"), key, *_]):
            yield key
        case nodes.Filter(name="extract", args=[nodes.Name(name="hostvars"), key, *_]):
            yield key


def _tells_local_from_ssh(comparison: nodes.Compare) -> bool:
    """Return whether `ansible_connection` is compared with just one of those two."""
    names = {each.name for each in comparison.find_all(nodes.Name)}
    constants = (each for operand in comparison.ops for each in operand.find_all(nodes.Const))
    kinds = {each.value for each in constants} & {"local", "ssh"}
    return "ansible_connection" in names and len(kinds) == 1


def _is_other_host(node: nodes.Node) -> bool:
    match node:
        case nodes.Getitem(arg=nodes.Name(name="inventory_hostname")):
            return False
        case nodes.Getitem(node=nodes.Name(name=name)) | nodes.Getattr(node=nodes.Name(name=name)):
            return name == "hostvars"
    return False


def _file_names(lookup: str, terms: list[Any], values: Values) -> Iterator[str]:
    """Yield the names of the files in a lookup's terms."""
    for term in values.flat(terms):
        if lookup == "first_found":
            given = term if isinstance(term, dict) else {"files": term}
            files = _split(values.texts(given.get("files", [])), "[,;]")
            for path in _split(values.texts(given.get("paths", [])), "[,;:]") or [""]:
                yield from (n if n.startswith(HERE) else os.path.join(path, n) for n in files)
        elif not isinstance(term, str):
            yield from values.texts(term.get("file", []))
        elif lookup in ("csvfile", "ini"):
            yield from _FILE_OPTION.findall(term) or [f"ansible.{lookup[:3]}"]
        else:
            yield _OPTIONS.sub("", term) if lookup == "password" else term


def _split(texts: list[str], separator: str) -> list[str]:
    return [part for text in texts for part in re.split(separator, text) if part]
