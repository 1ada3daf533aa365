"""The versions of HOT, and what each one has. A version is its date, so they compare as text."""

from formup._model.diagnostics import Place, suggest
from formup._model.errors import InputError

FIRST = "2013-05-23"
JUNO = "2014-10-16"
KILO = "2015-04-30"
LIBERTY = "2015-10-15"
MITAKA = "2016-04-08"
_NAMED = {
    "newton": "2016-10-14",
    "ocata": "2017-02-24",
    "pike": "2017-09-01",
    "queens": "2018-03-02",
    "rocky": "2018-08-31",
    "wallaby": "2021-04-16",
}
NEWTON, OCATA, PIKE, QUEENS, _, WALLABY = _NAMED.values()
_ALL = {date: date for date in (FIRST, JUNO, KILO, LIBERTY, MITAKA, *_NAMED.values())} | _NAMED

_ADDED = {
    FIRST: "get_attr get_file get_param get_resource list_join resource_facade str_replace",
    KILO: "digest repeat",
    LIBERTY: "str_split",
    MITAKA: "map_merge",
    NEWTON: "if map_replace yaql",
    OCATA: "filter str_replace_strict",
    PIKE: "contains list_concat list_concat_unique make_url str_replace_vstrict",
}
SINCE = {name: version for version, names in _ADDED.items() for name in names.split()}
# CloudFormation's functions, each with the version that dropped it and what took its place.
REMOVED = {
    "Fn::Base64": (JUNO, "the text itself"),
    "Fn::GetAZs": (JUNO, "a parameter"),
    "Fn::Join": (JUNO, "list_join"),
    "Fn::MemberListToMap": (JUNO, "a json parameter"),
    "Fn::Replace": (JUNO, "str_replace"),
    "Fn::ResourceFacade": (JUNO, "resource_facade"),
    "Fn::Select": (LIBERTY, "a path in get_param or get_attr"),
    "Fn::Split": (JUNO, "str_split"),
    "Ref": (JUNO, "get_param or get_resource"),
}
IN_CONDITIONS = {
    **dict.fromkeys(("and", "equals", "get_param", "not", "or"), NEWTON),
    **dict.fromkeys(("contains", "yaql"), PIKE),
}


def version_of(text: str, place: Place) -> str:
    """Return the date for a version, which may be a release's name. Raises InputError."""
    if text not in _ALL:
        raise InputError(f"there is no heat_template_version '{text}'", suggest("", _ALL), place)
    return _ALL[text]
