"""The functions that need nothing but their arguments. Each raises InputError, without a place."""

import functools
import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode, urlunsplit

from formup._heat.language import versions
from formup._heat.language.properties import EMPTY_HINT
from formup._heat.language.syntax import brief
from formup._heat.language.unknown import shallow_known
from formup._model.errors import InputError

URL_PARTS = ("scheme", "username", "password", "host", "port", "path", "query", "fragment")
MAX_REPEATS = 1_000_000
MAX_TEXT = 64 << 20
_NOUNS: dict[type, str] = {str: "text", list: "a list", dict: "a map"}


def wrong_form(example: str) -> InputError:
    """Return the error for a call whose arguments do not have the form of this example."""
    return InputError("its arguments have the wrong form", f"write {example}")


def _expect(data: Any, kind: type, what: str) -> Any:
    if not isinstance(shallow_known(data), kind):
        hint = EMPTY_HINT if data == "" else ""
        raise InputError(f"{what} cannot be {brief(data)}", f"give {_NOUNS[kind]}{hint}")
    return data


def _or_empty(data: Any, kind: type, what: str) -> Any:
    return kind() if data is None else _expect(data, kind, what)


def _within_limit(size: int) -> None:
    if size > MAX_TEXT:
        raise InputError(f"the result exceeds the limit of {MAX_TEXT >> 20} MiB", "make it smaller")


def list_join(arguments: list[Any], version: str) -> str:
    """Join the items of lists with a delimiter. From Liberty on, maps and lists go in as JSON."""
    delimiter, *lists = arguments
    takes_json = version >= versions.LIBERTY
    given = [items for items in lists if items or not takes_json]
    texts = []
    for item in itertools.chain(*(_or_empty(items, list, "what is joined") for items in given)):
        if takes_json and isinstance(item, dict | list):
            item = json.dumps(item, sort_keys=True)
        texts.append(_or_empty(item, str, "an item"))
    _within_limit(sum(map(len, texts)) + len(texts) * len(_expect(delimiter, str, "the delimiter")))
    return str(delimiter.join(texts))


def str_replace(arguments: dict[str, Any], version: str, strictness: int = 0) -> str:
    """Replace each key of `params` in `template`.

    Longer keys go first, and what has been put in is not looked at again. With a `strictness` of 1
    every key has to be used, and with 2 no value may be empty either.
    """
    replacements = _expect(arguments["params"], dict, "'params'")
    pieces: list[tuple[str, bool]] = [(_expect(arguments["template"], str, "'template'"), False)]
    for key in sorted(replacements, key=lambda key: (-len(key), key)):
        text = _replacement(key, replacements[key], version, may_be_empty=strictness < 2)
        before, pieces = pieces, []
        for piece, is_final in before:
            first, *rest = [piece] if is_final else piece.split(key)
            pieces.append((piece if is_final else first, is_final))
            pieces += [pair for part in rest for pair in ((text, True), (part, False))]
        if strictness and len(pieces) == len(before):
            raise InputError(f"the template has no '{key}'", "use it, or remove it from 'params'")
    _within_limit(sum(len(piece) for piece, _ in pieces))
    return "".join(piece for piece, _ in pieces)


def _replacement(key: str, value: Any, version: str, *, may_be_empty: bool) -> str:
    if not key:
        raise InputError("a key of 'params' is empty", "name the text to replace")
    if not may_be_empty and value in (None, "", [], {}):
        raise InputError(f"the value for '{key}' is empty", "give one, or use str_replace_strict")
    if not isinstance(value, dict | list):
        return "" if value is None else str(value)
    if version < versions.LIBERTY:
        remedy = f"give text or a number, or use version {versions.LIBERTY} or later"
        raise InputError(f"the value for '{key}' cannot be {brief(value)}", remedy)
    return json.dumps(value, sort_keys=True)


def str_split(arguments: Any, version: str) -> Any:
    """Split a text at a delimiter, and return the pieces, or the one at an index."""
    if not isinstance(arguments, list) or len(arguments) < 2:
        raise wrong_form("[delimiter, text]")
    delimiter, text, *index = arguments
    if text is None:
        return None
    if delimiter is not None and not _expect(delimiter, str, "the delimiter"):
        raise InputError("the delimiter is empty", "give one")
    pieces = _expect(text, str, "what is split").split(delimiter)
    try:
        return pieces[int(index[0])] if index else pieces
    except (ValueError, TypeError, IndexError):
        remedy = f"give a number from 0 to {len(pieces) - 1}"
        raise InputError(f"there is no index {brief(index[0])}", remedy) from None


def digest(arguments: Any, version: str) -> str:
    """Return a text's digest in hexadecimal. As in Heat, the text has to be Latin-1."""
    if not isinstance(arguments, list) or len(arguments) != 2:
        raise wrong_form("[algorithm, text]")
    algorithm, text = (_expect(argument, str, "an argument") for argument in arguments)
    try:
        return str(hashlib.new(algorithm.lower(), text.encode("latin-1")).hexdigest())
    except UnicodeEncodeError:
        raise InputError("the text is not Latin-1", "Heat takes no other; replace it") from None
    except (ValueError, TypeError):
        message = f"there is no algorithm '{algorithm}'"
        raise InputError(message, "write one such as sha256") from None


def map_merge(arguments: Any, version: str) -> dict[str, Any]:
    """Merge maps at their top level. A later key wins."""
    maps = [] if arguments == "" else _expect(arguments, list, "its argument")
    return {k: v for item in maps for k, v in _or_empty(item, dict, "an item to merge").items()}


def map_replace(arguments: Any, version: str) -> dict[str, Any]:
    """Return a map with some of its keys and values replaced."""
    if not isinstance(arguments, list) or len(arguments) != 2:
        raise wrong_form("[map, {keys: ..., values: ...}]")
    given, changes = (_or_empty(argument, dict, "an argument") for argument in arguments)
    for key in changes.keys() - {"keys", "values"}:
        raise InputError(f"there is no section '{key}'", "write 'keys' or 'values'")
    keys, values = (_or_empty(changes.get(name), dict, f"'{name}'") for name in ("keys", "values"))
    result: dict[str, Any] = {}
    for key, value in given.items():
        new = key if keys.get(key) is None else keys[key]
        new = new if isinstance(new, str) else json.dumps(new)
        if new != key and (new in given or new in result):
            raise InputError(f"the new key '{new}' collides with another", "choose a free name")
        result[new] = values.get(value, value) if isinstance(value, str) else value
    return result


def list_concat(arguments: Any, version: str) -> list[Any]:
    """Join lists into one. A null counts as an empty list."""
    lists = _expect(arguments, list, "its argument")
    result = [item for items in lists for item in _or_empty(items, list, "an item")]
    _within_limit(8 * len(result))
    return result


def list_concat_unique(arguments: Any, version: str) -> list[Any]:
    """Join lists into one, with only the first of any equal items."""
    result: list[Any] = []
    texts: set[str] = set()
    for item in list_concat(arguments, version):
        if item not in (texts if isinstance(item, str) else result):
            result.append(item)
            if isinstance(item, str):
                texts.add(item)
    return result


def filter_out(arguments: list[Any], version: str) -> Any:
    """Return a list without the unwanted values. This is HOT's `filter`."""
    unwanted, items = arguments
    if not items or not _expect(items, list, "what is filtered") or not unwanted:
        return items
    _expect(unwanted, list, "the values to filter out")
    return [item for item in items if item not in unwanted]


def contains(arguments: list[Any], version: str) -> bool:
    """Return whether a value is in a list, or a text is in another."""
    value, within = arguments
    if isinstance(within, str):
        return _expect(value, str, "what is looked for in a text") in within
    return value in _expect(within, list, "the second argument")


def repeat(arguments: dict[str, Any], version: str) -> list[Any]:
    """Fill in `template` for each combination of `for_each`, or each row without permutations."""
    each = _expect(arguments["for_each"], dict, "'for_each'")
    if not each:
        raise InputError("'for_each' is empty", "give it a placeholder and a list")
    crossed = version < versions.PIKE or arguments.get("permutations", True)
    takes_maps = crossed and version >= versions.NEWTON
    lists = []
    for key, items in each.items():
        is_map = takes_maps and isinstance(items, dict)
        lists.append(list(items) if is_map else _or_empty(items, list, f"'{key}'"))
    if not crossed and len({len(items) for items in each.values() if items is not None}) > 1:
        raise InputError("the lists differ in length", "even them out, or allow permutations")
    if crossed and math.prod(map(len, lists)) > MAX_REPEATS:
        raise InputError(f"there are more than {MAX_REPEATS:,} combinations", "give fewer")
    rows = itertools.product(*lists) if crossed else zip(*lists, strict=False)
    return [_filled(arguments["template"], list(zip(each, row, strict=True))) for row in rows]


def _filled(template: Any, replacements: list[tuple[str, Any]]) -> Any:
    if isinstance(template, list):
        return [_filled(item, replacements) for item in template]
    if isinstance(template, dict):
        return {_filled(k, replacements): _filled(v, replacements) for k, v in template.items()}
    for key, value in replacements if isinstance(template, str) else ():
        template = template.replace(key, _expect(value, str, f"an item for '{key}'"))
    return template


def make_url(arguments: dict[str, Any], version: str) -> str:
    """Put a URL together from its parts, each quoted as its position needs."""
    names = [name for name in URL_PARTS if name not in ("port", "query")]
    scheme, user, password, host, path, fragment = (
        _expect(arguments.get(name, ""), str, f"'{name}'") for name in names
    )
    if ":" in scheme:
        raise InputError("the scheme has a colon", "leave it out")
    port = arguments.get("port")
    if "port" in arguments and not (re.fullmatch(r"\d{1,5}", str(port)) and 0 < int(port) < 65536):  # type: ignore[arg-type]
        raise InputError(f"the port cannot be {brief(port)}", "give one from 1 to 65535")
    host = quote(host[1:-1] if host[:1] + host[-1:] == "[]" else host, safe=":")
    location = f"[{host}]" if ":" in host else host
    if port:
        location += f":{port}"
    if user or password:
        login = (user, password) if password else (user,)
        location = ":".join(quote(part, safe="") for part in login) + f"@{location}"
    query = urlencode(_expect(arguments.get("query", {}), dict, "'query'"), safe="/")
    return urlunsplit((scheme, location, quote(path), query, quote(fragment)))


def select(arguments: list[Any], version: str) -> Any:
    """Return an item of a list or a map, which may be JSON, or "". This is `Fn::Select`."""
    index, among = arguments
    if among in ("", None):
        return ""
    try:
        among = json.loads(among) if isinstance(among, str) else among
        if isinstance(among, dict):
            return among.get(_expect(index, str, "a key"), "")
        return "" if among is None else _expect(among, list, "what is selected from")[int(index)]
    except IndexError:
        return ""
    except (ValueError, TypeError):
        raise InputError("it needs a number and a list, or a key and a map", "give them") from None


def member_list_to_map(arguments: list[Any], version: str) -> dict[str, Any]:
    """Return the map that texts such as `.member.0.Name=key` and `.member.0.Value=v` stand for."""
    key_name, value_name, members = arguments
    texts = [_expect(member, str, "a member") for member in _expect(members, list, "the members")]
    pairs = dict(text.partition("=")[::2] for text in texts)
    heads = [name.removesuffix(key_name) for name in pairs if name.endswith(f".{key_name}")]
    heads = [head for head in heads if re.fullmatch(r"\.member\.\d+\.", head)]
    return {pairs[h + key_name]: pairs[h + value_name] for h in heads if h + value_name in pairs}


def _query(arguments: Any, version: str) -> Any:
    from formup._heat.language.yaql_function import query

    return query(arguments, version)


FUNCTIONS: dict[str, Callable[[Any, str], Any]] = {
    "contains": contains,
    "digest": digest,
    "equals": lambda pair, _: pair[0] == pair[1],
    "filter": filter_out,
    "list_concat": list_concat,
    "list_concat_unique": list_concat_unique,
    "list_join": list_join,
    "make_url": make_url,
    "map_merge": map_merge,
    "map_replace": map_replace,
    "repeat": repeat,
    "str_replace": str_replace,
    "str_replace_strict": functools.partial(str_replace, strictness=1),
    "str_replace_vstrict": functools.partial(str_replace, strictness=2),
    "str_split": str_split,
    "yaql": _query,
    "Fn::Base64": lambda text, _: _expect(text, str, "its argument"),
    "Fn::GetAZs": lambda *_: ["nova"],
    "Fn::Join": list_join,
    "Fn::MemberListToMap": member_list_to_map,
    "Fn::Replace": lambda pair, v: str_replace({"params": pair[0], "template": pair[1]}, v),
    "Fn::Select": select,
    "Fn::Split": lambda pair, v: str_split([pair[0], _expect(pair[1], str, "what is split")], v),
}
# These only rearrange their items, so they can do with some that are not known yet.
REARRANGING = frozenset({"list_concat", "map_merge"})
# These can turn a secret into a text that no longer holds it.
DISGUISING = frozenset({"digest", "str_split", "yaql", "Fn::Select", "Fn::Split"})
