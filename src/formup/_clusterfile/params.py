"""Gives each parameter its value."""

import errno
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from formup._clusterfile.services import Service
from formup._expressions.expression import has_expression
from formup._model.diagnostics import Command, Diagnostic, Diagnostics, Place, Source, suggest
from formup._model.errors import InputError
from formup._model.kept import ASSIGNED, OF_THE_FILE, Kept, KeptResolver, Offer, predecessor
from formup._model.secrecy import (
    UNSEEN,
    UNSEEN_TEXT,
    evident_secrets,
    judged,
    names_a_secret,
    secret,
)
from formup._model.values import NotYetKnown, Value, as_boolean, as_text, is_unicode
from formup._source.collecting import collecting
from formup._source.document import parse
from formup._source.former_names import check_former_names, former_task_names
from formup._source.shapes import Fields
from formup._source.text import decode, read_bytes, unreadable
from formup._source.tree import Items, Pairs, Scalar, Tree, is_null, plain, tree_of, typed

_INFERRED = {str: "string", bool: "boolean", list: "list", dict: "map"}
_EXAMPLES: dict[str | None, str] = {
    "list": ", like [a, b]",
    "map": ", like {a: 1}",
    "string": ", in UTF-8",
}
_UNFIT = object()
_LONE_PARAM = re.compile(r"\{\{\s*params\.(\w+)\s*\}\}")


class ParamInputs(Struct, frozen=True):
    """The values for parameters that come from outside the cluster file."""

    assignments: Mapping[str, Any] = {}  # text from -P, or a program's data
    files: Sequence[tuple[str, Path]] = ()  # -e, each with its name as a source
    env: Mapping[str, str] = {}
    settled: Mapping[str, Any] | None = None  # those of an earlier run, in place of all else
    kept: Kept = Kept()
    reset: Collection[str] = ()
    lacks_key: bool = False  # then a secret may be missing too
    rotated: Collection[str] = ()  # since the `settled` values were given, which no longer count
    foreign: Collection[str] = ()  # a procedure's own, whose values are not for the stack
    ignores_unknown: bool = False  # they are a procedure's, and the rest is for the stack
    may_lack: bool = False  # they are only checked, so one without a value is no mistake
    # Gives the output of a script in a folder, or None if none may run. The flag tells of a secret.
    run: Callable[[str, Path, bool], str | None] = lambda script, folder, is_secret: None


class Params(Struct):
    """The parameters of a cluster and its services, with the values known without the state.

    One that is declared, but is not in `values`, `to_generate`, `aliases`, `derived` or `unasked`,
    has had its mistake reported.
    """

    declared: set[str] = set()
    values: dict[str, Value] = {}
    secrecy: dict[str, bool] = {}  # by `secret`, where that is given
    to_generate: dict[str, tuple[int, bool]] = {}  # length, and whether it is secret
    aliases: dict[str, str] = {}  # a service's parameter, to the cluster's that sets it
    # Those that a `use` gives by an expression, each with the function that checks its value.
    derived: dict[str, tuple[Tree, Callable[[Value], Value]]] = {}
    files: list[Path] = []  # those that `file` names
    formers: dict[str, list[str]] = {}  # of every one, by `was` on it or on its service
    places: dict[str, Place] = {}
    generable: dict[str, int] = {}  # with their lengths, also if a value is given
    given: set[str] = set()  # this command has their values from outside
    unasked: set[str] = set()  # this command has no need of their values
    missed: set[str] = set()  # those of them that `offline_value` was asked for
    kept: Kept = Kept()  # for the next command
    retired: Collection[str] = ()  # as the stack has kept them so far
    held: list[str] = []  # they have their value only because it is kept
    defaults: dict[str, Offer] = {}  # what each would be, if nothing were given

    def waived(self) -> frozenset[str]:
        """Return what would be secret by its form, in the values that are declared to be none."""
        public = (name for name in self.values if self.secrecy.get(name) is False)
        return evident_secrets([self.values[name].data for name in public])

    def visible(self, service: str | None) -> dict[str, str]:
        """Return the names that a service's tasks see, and the parameter that each stands for."""
        names = {name: name for name in sorted(self.declared)}
        prefix = f"{service}."
        own = {n.removeprefix(prefix): n for n in names if service and n.startswith(prefix)}
        return names | own

    def offline_value(self, name: str, wanted_at: Place) -> Value:
        """Return a parameter's value, or raise InputError if only the state has it."""
        source = self.aliases.get(name, name)
        if source in self.to_generate:
            message = f"parameter '{name}' is generated, which is too late for this"
            raise InputError(message, "give it a value", wanted_at)
        if source in self.derived:
            message = f"parameter '{name}' is given by an expression, which is too late for this"
            raise InputError(message, "read the cluster's own parameters here", wanted_at)
        if source in self.unasked:
            self.missed.add(source)
            raise InputError(f"parameter '{name}' has no value for this command", "", wanted_at)
        if source not in self.values:
            raise NotYetKnown.mistake()
        if self.values[source] is UNSEEN:
            message = f"parameter '{name}' may be kept in the state, which takes the key to read"
            raise InputError(message, "give its value, or the key in FORMUP_KEY", wanted_at)
        return self.values[source]

    def stored_name(self, name: str, stored: Mapping[str, str]) -> str | None:
        """Return the name under which the state has a generated parameter's value, if any."""
        # A name that comes back by a renaming does not bring its value of long ago.
        formers = self.formers[name] if name in self.retired else ()
        renamed = next((old for old in formers if old in stored), None)
        return renamed or predecessor(name, stored, self.formers)

    def possible_renamings(
        self, stored: Mapping[str, str], reset: Collection[str]
    ) -> Iterator[Diagnostic]:
        """Yield a refusal for each value that would be made up while a stored one has lost its
        name.

        So a renaming does not replace a generated value, such as a password that the nodes have.
        """
        olds = {name: self.stored_name(name, stored) for name in self.declared}
        # A value stays stored under its earlier names too, for a rollback.
        in_use = {stored[old] for old in olds.values() if old}
        settled = {*self.retired, *reset}
        left = [old for old, text in stored.items() if text not in in_use and old not in settled]
        for name in self.to_generate if left else ():
            if olds[name] is None:
                yield Diagnostic(
                    f"parameter '{name}' would be generated anew, while the generated"
                    f" {', '.join(map(repr, left))} has left the file",
                    self.places[name],
                    f"if it is renamed, give it 'was: {left[-1]}', which keeps the value",
                    commands=(Command("if it is another", Command.each("--reset", left)),),
                )


def read_params(
    entries: list[tuple[Scalar, Any]],
    services: Mapping[str, Service],
    given: ParamInputs,
    locate: Callable[[Scalar, str], Path],
    home: Callable[[Place, str], Path],
    diagnostics: Diagnostics,
) -> Params:
    """Give each parameter its value, and report those that have none or a bad one.

    A service's parameter `x` is `SERVICE.x`. Where that is not set, a plain `x` sets it.
    `locate` gives the file that a path names in a service, or with no service in the cluster file.
    `home` likewise gives the folder of the file that has a place.
    """
    own = {key.text for key, _ in entries}
    declarations = [(key.text, key, entry) for key, entry in entries]
    for prefix, service in services.items():
        for key, entry in service.fields.get("params", ()) if service.fields else ():
            declarations.append((f"{prefix}.{key.text}", key, entry))
    formers = _formers(declarations, services, diagnostics)
    places = {name: key.place for name, key, _ in reversed(declarations)}
    params = Params(set(formers), formers=formers, places=places, retired=given.kept.retired)
    known = params.declared | {key.text for _, key, _ in declarations}
    supplied = _supplied(given, known, diagnostics)
    kept_values = KeptResolver(given.kept, given.reset, [source for source, _ in given.files])
    kept_values.declared = params.formers
    for name, key, entry in declarations:
        of_service = name != key.text
        owner = name.removesuffix(f".{key.text}") if of_service else ""
        beside_use = services[owner].given.get(key.text) if of_service else None
        if of_service and name in own:
            if beside_use:
                message = f"parameter '{name}' is defined twice, first at {places[name]}"
                diagnostics.error(message, beside_use.place, "remove one of the two")
            continue
        fields = entry if isinstance(entry, Fields) else Fields.of(key.place, default=entry)
        file = locate(fields["file"], owner) if "file" in fields else None
        params.files += [file] if file else []
        param = _Param(name, key.place, fields, file, beside_use, home(key.place, owner))
        param.warn_of_text_default(diagnostics)
        if param.declared is not None:
            params.secrecy[name] = param.declared
        is_kept = any(each in given.kept.values for each in (name, *formers[name]))
        is_own = name in supplied or (is_kept and name not in given.reset)
        is_rotated = name in given.rotated and "generate" in fields
        if given.settled is not None and name in given.settled and not is_rotated:
            params.values[name] = param.judged(given.settled[name])
        elif of_service and key.text in own and not (is_own or beside_use):
            params.aliases[name] = key.text
            if param.declared and params.values.get(key.text, UNSEEN) is not UNSEEN:
                params.values[key.text] = secret(params.values[key.text].data)
        else:
            takes_plain = of_service and not beside_use
            offers = [*supplied.get(name, ()), *(supplied.get(key.text, ()) if takes_plain else ())]
            # What follows from a mistake in the declaration is not reported.
            with collecting(Diagnostics() if fields.flawed else diagnostics):
                if value := param.resolve(params, offers, kept_values, given):
                    params.values[name] = value
    _hide_sources_of_secrets(params)
    with collecting(diagnostics):
        kept_values.refuse_renamed()
    hidden = [name for name, value in params.values.items() if value.secrets]
    params.kept, params.held = kept_values.result(hidden), kept_values.held
    return params


def _hide_sources_of_secrets(params: Params) -> None:
    """Make a parameter secret if a `use` hands it, as it is, to one that is declared so."""
    for name, (tree, _) in params.derived.items():
        lone = _LONE_PARAM.fullmatch(tree.text) if isinstance(tree, Scalar) else None
        if lone and params.secrecy.get(name) and params.values.get(lone[1], UNSEEN) is not UNSEEN:
            params.values[lone[1]] = secret(params.values[lone[1]].data)


def _formers(
    declarations: Sequence[tuple[str, Scalar, Any]],
    services: Mapping[str, Service],
    diagnostics: Diagnostics,
) -> dict[str, list[str]]:
    """Return every parameter, with the full names that it may have had."""
    formers: dict[str, list[str]] = {name: [] for name, _, _ in declarations}
    spelled: dict[str, list[Scalar]] = {}
    for name, key, entry in declarations:
        was = entry.get("was", ()) if isinstance(entry, Fields) else ()
        prefix = name.removesuffix(key.text)
        service = prefix.removesuffix(".")
        outer = [old.text for old in services[service].was] if service else []
        olds = former_task_names(key.text, was, service, outer)
        formers[name] += [old for old in olds if old not in formers]
        spelled.setdefault(name, []).extend(Scalar(prefix + old.text, old.place) for old in was)
    check_former_names("parameter", spelled, formers, diagnostics)
    return formers


def _supplied(
    given: ParamInputs, declared: set[str], diagnostics: Diagnostics
) -> dict[str, list[Offer]]:
    """Return what `-P` and the files offer for each parameter. The one that wins comes first."""
    found: list[tuple[str, Place | None, Offer]] = []
    for source, path in given.files:
        with collecting(diagnostics):
            pairs = _values(path, declared, diagnostics)
            found += [(key.text, key.place, Offer(source, value)) for key, value in pairs]
    found += [(name, None, Offer(ASSIGNED, text)) for name, text in given.assignments.items()]
    offers: dict[str, list[Offer]] = {}
    for name, place, offer in found:
        if name in given.foreign or (given.ignores_unknown and name not in declared):
            continue
        if name not in declared:
            remedy = suggest(
                name, {*declared, *given.foreign}, "declare it under 'params', or leave it out"
            )
            message = f"unknown parameter '{name}'"
            diagnostics.error(message if place else f"-P: {message}", place, remedy)
        # A key with nothing after it gives nothing. Above all, it gives no empty password.
        if not is_null(offer.data):
            offers.setdefault(name, []).insert(0, offer)
    return offers


def _values(path: Path, declared: set[str], diagnostics: Diagnostics) -> list[tuple[Scalar, Tree]]:
    tree = parse(decode(read_bytes(path, None), path, quotable=False), diagnostics)
    if isinstance(tree, Pairs) and len(tree.pairs) == 1:
        ((name, (_, inner)),) = tree.pairs.items()
        if name in ("params", "parameters") and name not in declared:
            tree = inner
    if is_null(tree):
        return []
    if not isinstance(tree, Pairs):
        raise InputError("this is not a map of parameters", "write 'NAME: VALUE' lines", tree.place)
    return list(tree.pairs.values())


class _Param:
    """One parameter's declaration, which converts and checks the values offered for it."""

    def __init__(
        self,
        name: str,
        place: Place,
        fields: Fields,
        file: Path | None,
        beside_use: Tree | None,
        folder: Path,
    ) -> None:
        """Take the declaration. A value `beside_use` takes the place of all its own sources."""
        self._beside_use = beside_use
        self._name = name
        self._place = place
        self._fields = fields
        self.declared: bool | None = fields.get("secret", "generate" in fields or None)
        # As far as can be told without its value.
        self._is_secret = names_a_secret(name) if self.declared is None else self.declared
        self._default: Tree | None = fields.get("default")
        inferred = _INFERRED.get(type(plain(self._default))) if self._default else "string"
        self._type: str | None = fields.get("type", inferred)
        self._file = file
        self._folder = folder
        self._command = None if beside_use else fields.text("command")

    def warn_of_text_default(self, diagnostics: Diagnostics) -> None:
        """Warn of a default such as `yes`, which other tools take for a boolean."""
        default, is_text = self._default, self._type == "string" and "type" not in self._fields
        is_word = isinstance(default, Scalar) and default.plain and is_text
        if default and is_word and as_boolean(plain(default)) is not None:
            message = f"this is the text '{plain(default)}', and not a boolean"
            diagnostics.warn(message, default.place, "write true or false, or put it in quotes")

    def resolve(
        self, params: Params, given: list[Offer], kept_values: KeptResolver, outside: ParamInputs
    ) -> Value | None:
        """Return the value: a kept one, the first that is `given`, or the declaration's own.

        Return None if it is to be generated, and raise InputError if it has none or a bad one.
        """
        fields, name = self._fields, self._name
        self._refuse_rival_sources()
        # CI systems set a missing secret to nothing, which must not become the password.
        variable = fields.text("env")
        if variable and not self._beside_use and (text := outside.env.get(variable)):
            given = [*given, Offer(f"${variable}", text)]
        if "generate" in fields:
            params.generable[name] = fields["generate"]
        own = self._own_value()
        # A command does not run where it is overruled, so its text stands for what it would give.
        params.defaults[name] = Offer(OF_THE_FILE, self._command or self._comparable(own))
        offers = [Offer(offer.source, self._comparable(offer.data)) for offer in given]
        offers.append(params.defaults[name])
        if not fields.get("keep", True):
            kept_values.exempt(name)
        elif kept := kept_values.kept(name, offers, self._place, self.declared):
            return UNSEEN if kept.is_unread else self.judged(self._checked_again(kept.data))
        if not given and self._beside_use and has_expression(self._beside_use):
            params.derived[name] = (self._beside_use, self._checked_derived)
            return None
        supplied = given[0].data if given else own
        if given:
            params.given.add(name)
        elif self._command:
            supplied = self._output(self._command, outside)
        if supplied is None:
            return self._without_value(params, outside)
        if isinstance(supplied, Scalar) and is_null(supplied):
            return Value.public(None)
        data = self._checked(self._as_tree(supplied))
        if fields.get("keep", True):
            kept_values.keep(name, data, offers)
        return self.judged(data)

    def judged(self, data: Any) -> Value:
        """Return data as this parameter's value, which knows its secrets."""
        return judged(self._name, data, self.declared)

    def _refuse_rival_sources(self) -> None:
        fields, name = self._fields, self._name
        if "generate" in fields and (self._default or self._type != "string"):
            raise InputError(
                f"parameter '{name}' is generated, so it is text and has no default",
                "remove 'generate', or the 'default' and 'type'",
                self._place,
            )
        if "command" in fields and (others := fields.keys() & {"default", "file", "generate"}):
            message = f"parameter '{name}' has both a 'command' and '{min(others)}'"
            raise InputError(message, "keep one of the two", fields.place("command"))

    def _without_value(self, params: Params, outside: ParamInputs) -> Value | None:
        """Note why nothing has given it a value, or raise InputError if something should have."""
        if self._command or outside.may_lack:
            params.unasked.add(self._name)
        elif "generate" in self._fields:
            params.to_generate[self._name] = (self._fields["generate"], self._is_secret)
        elif outside.lacks_key and self._is_secret:
            return UNSEEN
        else:
            raise self._lacking()
        return None

    def _checked_derived(self, value: Value) -> Value:
        """Check what an expression has given. Secrets that went into it stay secret."""
        assert self._beside_use
        if value.data is None and self._default:
            value = Value.public(plain(self._default))
        if UNSEEN_TEXT in value.secrets or (value.data is None and self._default):
            return value
        if value.data is None:
            message = f"this gives nothing, and parameter '{self._name}' has no default"
            raise InputError(message, "make it give a value", self._beside_use.place)
        data = self._checked(tree_of(value.data, self._beside_use.place), bool(value.secrets))
        own = self.judged(data)
        if value.data == value.shown:
            return own
        shown = self.judged(value.shown).shown if own.secrets else value.shown
        return Value(data, shown, value.secrets | own.secrets)

    def _own_value(self) -> Tree | str | None:
        """Return what it is when nothing is given: by its `use`, its `file`, or its default."""
        if self._beside_use:
            return self._beside_use
        if self._file and self._file.exists():
            raw = read_bytes(self._file, self._fields.place("file"))
            return decode(raw, self._file, quotable=False).text.removesuffix("\n")
        return self._default

    def _output(self, command: str, outside: ParamInputs) -> str | None:
        """Return what its `command` prints. An error shows that only with `secret: false`."""
        try:
            return outside.run(command, self._folder, self.declared is not False)
        except InputError as error:
            raise InputError(
                f"the command of parameter '{self._name}' {error}",
                "mend that, or the command",
                self._fields.place("command"),
                notes=error.diagnostics[0].notes,
                commands=[Command("or, to give the value", ("-P", f"{self._name}=VALUE"))],
            ) from None

    def _lacking(self) -> InputError:
        if self._file:
            missing = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
            return unreadable(self._file, missing, self._fields.place("file"))
        variable = self._fields.text("env")
        remedy = f"set ${variable}, or add a default" if variable else "give it, or add a default"
        ways = [
            Command("to give it", ("-P", f"{self._name}=VALUE")),
            Command("or, to read it from a file of values", ("-e", "FILE")),
        ]
        message = f"parameter '{self._name}' has no value"
        return InputError(message, remedy, self._place, commands=ways)

    def _as_tree(self, supplied: Any) -> Tree | str:
        return supplied if isinstance(supplied, str | Tree) else tree_of(supplied, self._place)

    def _comparable(self, supplied: Any) -> Any:
        """Return the value that an offer would give, or if it is unfit its text."""
        if supplied is None or is_null(supplied):
            return None
        data = self._convert(self._as_tree(supplied))
        return _plain(self._as_tree(supplied)) if data is _UNFIT else data

    def _checked_again(self, data: Any) -> Any:
        """Check a kept value, since the type or the choices may have changed meanwhile."""
        try:
            return self._checked(tree_of(data, self._place))
        except InputError as error:
            reset = Command("to forget the kept value", ("--reset", self._name))
            raise InputError.of([replace(error.diagnostics[0], commands=(reset,))]) from None

    def _checked(self, supplied: Tree | str, has_secrets: bool = False) -> Any:
        place = self._place if isinstance(supplied, str) else supplied.place
        data = self._convert(supplied)
        text = supplied if isinstance(supplied, str) else as_text(plain(supplied))
        is_secret = has_secrets or self._is_secret or self.judged(_plain(supplied)).secrets
        shown = "this value" if is_secret else f"'{text[:60]}'"
        message = f"parameter '{self._name}' cannot be {shown}"
        if data is _UNFIT or not is_unicode(text):
            remedy = f"give a value of type {self._type or 'string'}{_EXAMPLES.get(self._type, '')}"
            raise InputError(message, remedy, place)
        choices = [self._convert(choice) for choice in self._fields.get("choices", ())]
        if choices and data not in choices:
            words = [as_text(choice) for choice in choices if choice is not _UNFIT]
            remedy = "choose one of its 'choices'" if is_secret else suggest(text, words)
            raise InputError(message, remedy, place)
        return data

    def _convert(self, supplied: Tree | str) -> Any:
        if self._type in ("list", "map"):
            if isinstance(supplied, str):
                try:
                    supplied = parse(Source(self._name, supplied, quotable=False), Diagnostics())
                except InputError:
                    return _UNFIT
            fits = isinstance(supplied, Items if self._type == "list" else Pairs)
            return plain(supplied) if fits else _UNFIT
        if self._type is None:
            return typed(supplied) if isinstance(supplied, str) and supplied else _plain(supplied)
        if isinstance(supplied, Items | Pairs):
            return _UNFIT if self._default or "type" in self._fields else plain(supplied)
        return _scalar(supplied if isinstance(supplied, str) else supplied.text, self._type)


def _plain(supplied: Tree | str) -> Any:
    return supplied if isinstance(supplied, str) else plain(supplied)


def _scalar(text: str, kind: str) -> Any:
    if kind == "string":
        return text
    if kind == "boolean":
        value = as_boolean(text)
        return _UNFIT if value is None else value
    for convert in (int,) if kind == "integer" else (int, float):
        try:
            if abs(number := convert(text)) < float("inf"):
                return number
        except ValueError:
            pass
    return _UNFIT
