"""Works out a node's own part of the pillar, as files for its Salt to merge."""

import fnmatch
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import yaml
from msgspec import Struct

from formup._actions.salt import dialect
from formup._actions.salt.functions import NeedsMaster
from formup._actions.salt.minion import Minion, Undecided
from formup._actions.salt.outline import certain_text
from formup._actions.salt.roots import Roots
from formup._actions.salt.templates import MARK, PillarTemplates, for_the_node, has_jinja
from formup._actions.salt.top import Top, TopEntry, merged_entries
from formup._model.diagnostics import Source
from formup._model.errors import InputError

_TOP = "top.sls"
_INCLUDE = re.compile(r"""\binclude["']?\s*:""")


class NotShared(Undecided):
    """It cannot be told what of a file is a node's own, and not every node may have it."""

    def __init__(self, why: Undecided, path: str) -> None:
        super().__init__(why.cause, why.grain, why.place)
        self.path = path


class Part(Struct, frozen=True):
    """One minion's part of the pillar."""

    files: dict[str, str]  # the texts for its Salt to merge, by path
    sources: set[str]  # the files that those are made from, with the imported ones


class Pillar:
    """A task's pillar roots. `shared` has globs for the files that any of its nodes may have."""

    def __init__(
        self, roots: Roots, config: Mapping[str, Any], shared: Sequence[str], *, is_strict: bool
    ) -> None:
        """Unless it `is_strict`, a function that needs a master is left to the node."""
        self.refused = (NeedsMaster,) if is_strict else ()
        self.roots = roots
        self.config = config
        self.templates = PillarTemplates(roots, config)
        self.shared = {p for p in roots.files if any(fnmatch.fnmatchcase(p, g) for g in shared)}
        # Most files read the same for all nodes.
        self.load = functools.lru_cache(maxsize=256)(dialect.load_yaml)
        self.last_top: tuple[list[tuple[Source, Any]], Top] = ([], Top(()))

    def part_of(self, minion: Minion, can_learn: Callable[[str], bool]) -> Part:
        """Return a minion's part. Raises Undecided and InputError.

        A grain that the caller `can_learn` is asked for in that way even for a shared file.
        """
        if _TOP not in self.roots.files:
            return Part({}, set())
        selection = _Selection(self, minion, can_learn)
        files = selection.files()
        return Part(files, selection.imported.union(files))


class _Selection:
    """One walk from the top file through the includes, in Salt's order."""

    def __init__(self, pillar: Pillar, minion: Minion, can_learn: Callable[[str], bool]) -> None:
        self._pillar = pillar
        self._roots = pillar.roots
        self._minion = minion
        self._can_learn = can_learn
        self._files: dict[str, str] = {}
        self.imported: set[str] = set()
        self._needs_shared = False  # some file is left for the node to render, with its imports

    def files(self) -> dict[str, str]:
        """Return the minion's files, with a top file that names only those."""
        try:
            self._files[_TOP] = self._own_top()
        except NotShared as undecided:
            if not self._pillar.shared.issuperset(self._roots.files) or self._is_asked(undecided):
                raise
            self._needs_shared = True
            self._files[_TOP] = self._source(_TOP).text
        shared = self._pillar.shared - {_TOP} if self._needs_shared else ()
        return self._files | {path: text for path in sorted(shared) if (text := self._text(path))}

    def _own_top(self) -> str:
        top: dict[str, dict[str, list[Any]]] = {}
        wanted: list[tuple[str, Undecided | None]] = []
        for entry in self._merged_top().candidates(self._minion):
            answer = entry.matches(self._minion)
            if answer is False:
                continue
            target, items = entry.target, entry.items
            if answer is True:
                # The number keeps the keys apart.
                target = f"* or {sum(map(len, top.values()))}"
                items = [*entry.names, {"ignore_missing": entry.option("ignore_missing", False)}]
                doubt = None
            else:
                doubt = Undecided(answer.cause, answer.grain, entry.place)
            top.setdefault(entry.environment, {})[target] = items
            for pattern in entry.names if entry.environment == "base" else ():
                wanted += ((name, doubt) for name in self._roots.matching(pattern))
        # A file that is the node's own for certain is in no doubt through another entry.
        for name, doubt in sorted(wanted, key=lambda each: each[1] is not None):
            self._add(name, {}, doubt)
        return "#!json\n" + json.dumps(top)

    def _merged_top(self) -> Top:
        """Return the entries of the top file, and of those that it includes, in order."""
        first = self._top(_TOP)
        included = first.get("include") if isinstance(first, dict) else None
        paths = [self._roots.path_of(str(name)) for name in included or ()]
        try:
            if None in paths:
                raise ValueError(self._source(_TOP).name)
            tops = [(self._source(_TOP), first)]
            tops += ((self._source(path), self._top(path)) for path in paths if path)
            if [id(data) for _, data in tops] != [id(d) for _, d in self._pillar.last_top[0]]:
                self._pillar.last_top = (tops, Top(sorted(merged_entries(tops), key=_order)))
            return self._pillar.last_top[1]
        except ValueError as error:
            remedy = "write it as `base: {TARGET: [NAME, ...]}`, and include only files that exist"
            place = self._source(_TOP).place(1)
            raise InputError(f"{error} is no top file that Salt can use", remedy, place) from None

    def _top(self, path: str) -> Any:
        try:
            return self._data(path, self._rendered(path, "", {}), is_needed_whole=True)
        except self._pillar.refused:
            raise
        except Undecided as undecided:
            raise NotShared(undecided, "*") from None

    def _add(self, name: str, defaults: Mapping[str, Any], doubt: Undecided | None) -> None:
        """Add an SLS and what it includes. With a `doubt`, it may be another node's."""
        path = self._roots.path_of(name)
        if path is None or path in self._files:
            return  # Salt reports one that is missing.
        if doubt and (path not in self._pillar.shared or self._is_asked(doubt)):
            raise NotShared(doubt, path)
        try:
            text = self._rendered(path, name, defaults)
            data = self._data(path, text) if _INCLUDE.search(text) else None
            is_template = dialect.template_engine(text, self._pillar.config) == "jinja"
            self._files[path] = for_the_node(text) if is_template else text
        except self._pillar.refused:
            raise
        except Undecided as undecided:
            self._add_unrendered(name, path, undecided)
            return
        for included, given in self._includes(name, path, data):
            self._add(included, given, doubt)

    def _add_unrendered(self, name: str, path: str, why: Undecided) -> None:
        """Leave a file for the node to render, if all of it may go there."""
        text, pillar = self._source(path).text, self._pillar
        is_jinja = dialect.template_engine(text, pillar.config) == "jinja"
        if is_jinja and not _INCLUDE.search(text) and pillar.templates.chooses_nothing(path, name):
            self._files[path] = text
            return
        if path not in pillar.shared or self._is_asked(why):
            raise NotShared(why, path)
        self._files[path], self._needs_shared = text, True
        try:
            data = dialect.load_yaml(certain_text(text))
        except yaml.YAMLError:
            return  # Salt reports an include that is not shared as missing.
        for included, given in self._includes(name, path, data):
            self._add(included, given, None)

    def _includes(self, name: str, path: str, data: Any) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the names that an SLS includes, each with the variables that it is given."""
        items = data.get("include") if isinstance(data, dict) else None
        package = name.split(".") if path.endswith("/init.sls") else name.split(".")[:-1]
        defaults: dict[str, Any] = {}  # Salt keeps them for the next item that has no options.
        for item in items if isinstance(items, list) else ():
            pattern = item
            if isinstance(item, dict) and item:
                pattern, options = next(iter(item.items()))
                defaults = (options.get("defaults") or {}) if isinstance(options, dict) else {}
            patterns = [str(pattern).lstrip(".").replace("/", ".")]
            if str(pattern).startswith("."):
                # Salt takes such a name from the root too.
                patterns.append(".".join([*package, str(pattern)[1:]]))
            yield from ((n, defaults) for each in patterns for n in self._roots.matching(each))

    def _rendered(self, path: str, name: str, defaults: Mapping[str, Any]) -> str:
        source = self._source(path)
        engine = dialect.template_engine(source.text, self._pillar.config)
        if engine not in ("", "jinja"):
            raise Undecided(f"the renderer '{engine}'", place=source.place(1))
        is_customized = any(key.startswith("jinja_") for key in self._pillar.config)
        if not (engine and (has_jinja(source.text) or is_customized)):
            return source.text
        text = self._pillar.templates.render(path, name, self._minion, defaults)
        self.imported |= self._pillar.templates.loaded
        return text

    def _data(self, path: str, text: str, *, is_needed_whole: bool = False) -> Any:
        """Return a rendered file's data, in which at least the includes must be known."""
        place = self._source(path).place(1)
        try:
            data = self._pillar.load(text)
        except yaml.YAMLError:
            raise Undecided("text that formup cannot read as YAML", place=place) from None
        needed = data.get("include") if isinstance(data, dict) and not is_needed_whole else data
        if MARK in text and MARK in repr(needed):
            grain = re.search(r"grains\W+(?:get\W+)?(\w+)", for_the_node(repr(needed)))
            why = Undecided.by_grain(grain[1]) if grain else Undecided("what only Salt can tell")
            raise Undecided(why.cause, why.grain, place)
        return data

    def _is_asked(self, undecided: Undecided) -> bool:
        return self._can_learn(undecided.grain)

    def _source(self, path: str) -> Source:
        return self._roots.source(path, quotable=False)

    def _text(self, path: str) -> str:
        """Return a shared file's text, or nothing for one that no template could import."""
        try:
            return self._source(path).text
        except InputError:
            return ""


def _order(entry: TopEntry) -> int:
    order = str(entry.option("order", 0))
    return int(order) if re.fullmatch(r"[-+]?\d+", order) else 0
