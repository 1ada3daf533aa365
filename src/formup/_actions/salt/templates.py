"""Renders a pillar's templates for one minion, so that what is other minions' drops out.

Every choice is made here. What is merely printed may stay an expression, for the node's own Salt:
a grain that only it has, or one of Salt's many filters.
"""

import functools
import json
import os
import pickle
import re
import traceback
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from formup._actions.salt import dialect, functions
from formup._actions.salt.deferred import Deferred, arguments_as_code, as_code, cause_in
from formup._actions.salt.minion import Minion, Undecided
from formup._actions.salt.roots import Roots, beside
from formup._model.diagnostics import Place
from formup._model.errors import InputError

# It stands for a deferred expression in the text, and is a plain word to YAML.
MARK = f"formup{os.urandom(8).hex()}"
_MARKED = re.compile(MARK + r"_([0-9a-f]*)_")
_JINJA = re.compile(r"\{[{%#]")
_HEADER = re.compile(r"\A(#!.*\n)?#jinja2:(.*)\n")
_OPTIONS = ("trim_blocks", "lstrip_blocks")
# Salt has its own of these, or they would come out otherwise in each plan.
_LEFT_TO_SALT = ("tojson", "random")
# These print all that they are given, so none of it is another node's.
_SERIALIZERS = ("yaml", "json", "tojson", "python", "yaml_encode")
_CHOICES = (
    *(nodes.If, nodes.For, nodes.CondExpr, nodes.And, nodes.Or),
    *(nodes.Dict, nodes.List, nodes.Tuple),
    *(nodes.Import, nodes.FromImport, nodes.Include, nodes.Extends, nodes.Macro, nodes.AssignBlock),
)


def has_jinja(text: str) -> bool:
    """Return whether Jinja would do anything to a text."""
    return bool(_JINJA.search(text))


def for_the_node(rendered: str) -> str:
    """Return a template that gives this text, with the deferred expressions worked out."""
    if MARK in rendered or has_jinja(rendered):
        rendered = rendered.replace("{", "{{ '{' }}")
    return _MARKED.sub(lambda found: f"{{{{ {bytes.fromhex(found[1]).decode()} }}}}", rendered)


class PillarTemplates:
    """The templates in a task's pillar roots."""

    def __init__(self, roots: Roots, config: Mapping[str, Any]) -> None:
        self._roots = roots
        self._options = {k: config[f"jinja_{k}"] for k in _OPTIONS if f"jinja_{k}" in config}
        self._config = config
        self._environments: dict[str, _Environment] = {}
        self.loaded: set[str] = set()  # the files that the latest rendering has read

    def render(self, path: str, sls: str, minion: Minion, defaults: Mapping[str, Any]) -> str:
        """Return a file's text, with a mark for each deferred expression. Raises Undecided."""
        text = self._roots.source(path, quotable=False).text
        self.loaded.clear()
        try:
            environment = self._environment(text, sls)
            # Salt makes them globals, which imported templates see too.
            environment.start(functions.variables(minion, sls, path) | dict(defaults))
            rendered = environment.get_template(path).render()
        except InputError:
            raise
        except Undecided as undecided:
            undecided.place = self._place_of(undecided, path)
            raise
        except Exception as error:
            # A template can raise anything, and its words may hold a secret.
            cause = f"Jinja that formup cannot render ({type(error).__name__})"
            raise Undecided(cause, place=self._place_of(error, path)) from None
        return rendered + "\n" if text.endswith("\n") else rendered

    def chooses_nothing(self, path: str, sls: str) -> bool:
        """Return whether all of a template is for whoever gets it, whatever its values are."""
        text = self._roots.source(path, quotable=False).text
        try:
            return not self._environment(text, sls).parse(text).find(_CHOICES)  # type: ignore[arg-type]
        except (jinja2.TemplateError, Undecided, ValueError):
            return False

    def _environment(self, text: str, sls: str) -> "_Environment":
        options = self._options | (self._config.get("jinja_sls_env" if sls else "jinja_env") or {})
        if header := _HEADER.match(text):
            options |= json.loads(header[2])
        if others := sorted(options.keys() - _OPTIONS):
            raise Undecided(f"Jinja's option {others[0]}")
        if (key := repr(options)) not in self._environments:
            self._environments[key] = _Environment(_Loader(self._roots, self.loaded), options)
        return self._environments[key]

    def _place_of(self, error: Exception, path: str) -> Place:
        """Return the innermost line of a template that an error has come through."""
        frames = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        ours = [(name, line or 1) for name, line in frames if name in self._roots.files]
        name, line = ours[-1] if ours else (path, 1)
        return self._roots.source(name, quotable=False).place(line)


class _Environment(SandboxedEnvironment):
    """Jinja as Salt sets it up, in which a deferred value can be printed and can steer nothing."""

    intercepted_binops = frozenset(SandboxedEnvironment.default_binop_table)

    def __init__(self, loader: jinja2.BaseLoader, options: Mapping[str, Any]) -> None:
        super().__init__(
            loader=loader,
            extensions=dialect.EXTENSIONS,
            undefined=jinja2.StrictUndefined,
            finalize=_printed,
            optimized=False,
            cache_size=0,  # An imported template must not keep one minion's values for the next.
            **options,
        )
        self._usual = dict(self.globals)
        # Every minion imports the same files, and gets a copy that its template may change.
        pickled = functools.lru_cache(64)(lambda text: pickle.dumps(dialect.load_yaml(text)))
        known = {name: each for name, each in self.filters.items() if name not in _LEFT_TO_SALT}
        known |= dialect.FILTERS | {
            "load_yaml": lambda text: pickle.loads(pickled(_whole(str(text)))),
            "load_json": lambda text: json.loads(_whole(str(text))),
            "load_text": lambda text: _whole(str(text)),
        }
        self.filters = _Filters({name: _filter(name, each) for name, each in known.items()})
        self.tests["list"] = lambda value: isinstance(value, list)
        self.tests = {name: _test(each) for name, each in self.tests.items()}

    def start(self, variables: dict[str, Any]) -> None:
        """Set the globals for one rendering."""
        self.globals.clear()
        self.globals.update(self._usual | variables)

    def join_path(self, template: str, parent: str) -> str:
        """Resolve a relative import."""
        return beside(parent, template)

    def is_safe_callable(self, obj: Any) -> bool:
        """Allow a deferred call, whose object has every attribute."""
        return isinstance(obj, Deferred) or super().is_safe_callable(obj)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Defer arithmetic on a deferred value."""
        if isinstance(left, Deferred) or isinstance(right, Deferred):
            why = cause_in([left, right])
            assert why
            sides = (arguments_as_code((side,), {}, why) for side in (left, right))
            return Deferred(f"({f' {operator} '.join(sides)})", why)
        return super().call_binop(context, operator, left, right)


class _Loader(jinja2.BaseLoader):
    """Loads from the pillar roots, compiles each template only once, and adds it to `loaded`."""

    def __init__(self, roots: Roots, loaded: set[str]) -> None:
        self._roots = roots
        self._loaded = loaded
        self._code: dict[str, Any] = {}

    def load(
        self,
        environment: jinja2.Environment,
        name: str,
        globals: MutableMapping[str, Any] | None = None,
    ) -> jinja2.Template:
        """Return a new template, which has not been imported yet."""
        if name not in self._roots.files:
            raise jinja2.TemplateNotFound(name)
        self._loaded.add(name)
        if name not in self._code:
            # The header becomes a comment of one line, so that the others keep their numbers.
            text = self._roots.source(name, quotable=False).text
            self._code[name] = environment.compile(_HEADER.sub("\\1{#\n#}", text), name, name)
        return environment.template_class.from_code(environment, self._code[name], globals or {})


class _Filters(dict[str, Callable[..., Any]]):
    """Jinja's filters. Any other is taken for one of Salt's, and deferred."""

    def __missing__(self, name: str) -> Callable[..., Any]:
        return functools.partial(_deferred_filter, name)

    def get(self, name: str, _: Any = None) -> Callable[..., Any]:
        """Return a filter, which is never missing."""
        return self[name]


def _deferred_filter(name: str, value: Any, *args: Any, **kwargs: Any) -> Deferred:
    why = cause_in([value, args, kwargs]) or Undecided(f"the filter '{name}'")
    subject = as_code(value) if name in _SERIALIZERS else arguments_as_code((value,), {}, why)
    return Deferred(_whole(f"(({subject}) | {name}({arguments_as_code(args, kwargs, why)}))"), why)


def _filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    own = 1 if hasattr(function, "jinja_pass_arg") else 0  # the arguments that Jinja adds

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if cause_in([args[own:], kwargs]):
            return _deferred_filter(name, *args[own:], **kwargs)
        return function(*(_whole(each) for each in args), **kwargs)

    return guarded


def _test(function: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if why := cause_in([each for each in args if isinstance(each, Deferred)]):
            raise why
        return function(*map(_whole, args), **kwargs)

    return guarded


def _whole(value: Any) -> Any:
    """Return a value, unless it is a text with a deferred expression in it."""
    if isinstance(value, str) and MARK in value:
        raise Undecided("a text that only Salt itself can complete")
    return value


@jinja2.pass_context
def _printed(_: Context, value: Any) -> Any:
    """Return what is printed for a value. Salt has its own way with line ends in a map or list."""
    is_nested = isinstance(value, dict | list)
    if cause_in(value) or (is_nested and "\\" in repr(value)):
        return f"{MARK}_{_whole(as_code(value)).encode().hex()}_"
    return value
