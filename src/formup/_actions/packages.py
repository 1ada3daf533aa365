"""The `packages` action."""

import re
from collections.abc import Iterator
from typing import Any

from formup._actions.base import Holding
from formup._actions.declared import DeclaredAction, Settings
from formup._model.diagnostics import Diagnostics
from formup._model.values import as_text
from formup._source.shapes import (
    FLAG,
    Choice,
    Either,
    Fields,
    Key,
    ListOf,
    MapOf,
    Record,
    Templated,
    Text,
)
from formup._source.tree import Scalar, texts

# apt would take a `-` at the start for an option, and one at the end as an order to remove.
_NAME = r"[A-Za-z0-9](?:[\w+.-]*[\w+])?(?::[a-z0-9]+)?"
_VERSION = r"[0-9*][\w.+~:^*?-]*"
_WORD = Text("one word", r"[^\s#]+")
_FLAGS = ("hold", "start", "recommends", "manager")

PACKAGE_LIST = ListOf(
    Either(
        Text("a package's name, or NAME=VERSION", rf"{_NAME}(?:={_VERSION})?"),
        MapOf(
            "package",
            Text("a package's name", _NAME),
            Text("absent, present or a version", rf"absent|present|{_VERSION}"),
        ),
    )
)
REPOSITORY = Record(
    {
        "url": Key(Text("a URL", r"[a-z+]+:/\S+"), "Where it is: apt's URI, or dnf's `baseurl`"),
        "suite": Key(_WORD, "For apt, such as `bookworm`. Without it the repository is flat."),
        "components": Key(ListOf(_WORD), "For apt, with a `suite`. By default `main`."),
        "key": Key(
            Text(
                "the key in ASCII armor, or its absolute path on the node",
                r"/\S+|\s*-----BEGIN PGP PUBLIC KEY BLOCK-----[\s\S]+",
            ),
            "The public key that signs it, in ASCII armor, or the path of that on the node."
            " Without it, apt goes by the node's own keys.",
        ),
        "trusted": Key(FLAG, "`true` takes its packages without any signature"),
    },
    dict.fromkeys(("baseurl", "uri", "uris"), "write 'url'")
    | dict.fromkeys(("gpgkey", "signed_by"), "write 'key'"),
)
PACKAGES = Record(
    {
        "install": Key(PACKAGE_LIST, "The list of packages"),
        "repositories": Key(
            MapOf("repository", Text("a name", r"[A-Za-z0-9][\w.-]{0,99}"), REPOSITORY),
            "Further repositories, by name",
        ),
        "hold": Key(
            FLAG,
            "`true` keeps the system's own upgrades away from these packages, and `false` lets"
            " them in again. With either, a version that you name replaces a held one.",
        ),
        "start": Key(FLAG, "`false` keeps packages from starting or restarting their services"),
        "recommends": Key(
            FLAG, "Whether what the packages recommend comes along. By default the node decides."
        ),
        "manager": Key(Choice("apt", "dnf"), "`apt` or `dnf`, for a node that has both"),
    },
    {"name": "write 'install'", "state": "list the package as '{NAME: absent}'"}
    | {"update_cache": "leave it out: the index is refreshed when it has to be"},
)


class PackagesAction(DeclaredAction):
    """Installs and removes the system's packages, with apt or dnf."""

    shape = Either(PACKAGE_LIST, PACKAGES)
    key = Key(Templated(shape), "[Packages](actions.md#packages) to install or remove")
    hook = "packages"

    def settings(self, given: Any, diagnostics: Diagnostics) -> Settings:
        """Return what each package is to be: "absent", "present", or the pattern of a version."""
        fields = self._context.long_form(given, "install")
        packages: dict[str, str] = {}
        for name, wanted in _packages(fields):
            earlier = packages.setdefault(name.text, wanted)
            if earlier == "present" and wanted != "absent":
                packages[name.text] = wanted
            elif wanted != earlier and (wanted != "present" or earlier == "absent"):
                message = f"{name.text} is listed as {earlier} and as {wanted}"
                diagnostics.error(message, name.place, "keep one of the two")
        repositories = {
            name.text: _repository(name, each, diagnostics)
            for name, each in fields.get("repositories", ())
            if each is not None
        }
        flags = {key: fields[key] for key in _FLAGS if key in fields}
        return {"packages": packages, "repositories": repositories, **flags}

    def describe(self, settings: Settings) -> Iterator[str]:
        """Yield a line for each package and setting. The order of the list does not count."""
        for name, wanted in sorted(settings["packages"].items()):
            yield name if wanted == "present" else f"{name}: {wanted}"
        yield from (f"({key}: {as_text(settings[key])})" for key in _FLAGS if key in settings)
        for name, repository in sorted(settings["repositories"].items()):
            for key, value in repository.items():
                yield f"(repository {name} {key}: {as_text(value)})"

    def holds(self, given: Any) -> Iterator[Holding]:
        """Yield each package, which another task may list unless only one wants it absent."""
        for name, wanted in _packages(self._context.long_form(given, "install")):
            phrase = f"decides whether {name.text} is installed"
            yield Holding(phrase, name.place, can_overwrite=True, value=str(wanted == "absent"))


def _packages(fields: Fields) -> Iterator[tuple[Scalar, str]]:
    """Yield the name of each listed package, and what it is to be."""
    for item in fields.get("install", ()):
        if isinstance(item, Scalar):
            name, _, version = item.text.partition("=")
            yield Scalar(name, item.place), version or "present"
        else:
            yield from ((key, value.text) for key, value in item if value)


def _repository(name: Scalar, fields: Fields, diagnostics: Diagnostics) -> dict[str, Any]:
    if "url" not in fields and not fields.flawed:
        diagnostics.error(f"repository '{name.text}' has no 'url'", name.place, "add it")
    if fields.get("components") and "suite" not in fields:
        message = "'components' belong to a 'suite'"
        diagnostics.error(message, fields.place("components"), "add that, or leave them out")
    if fields.get("trusted") and "key" in fields:
        message = "with 'trusted', the 'key' would never be used"
        diagnostics.error(message, fields.place("trusted"), "remove one of them")
    key = re.sub(r"(?m)^[ \t]+|\r", "", fields.text("key") or "").strip()
    given = {
        "url": fields.text("url"),
        "suite": fields.text("suite"),
        "components": texts(fields.get("components", ())),
        "key": key,
        "trusted": fields.get("trusted"),
    }
    return {word: value for word, value in given.items() if value}
