"""The `users` action."""

import re
from collections.abc import Iterator
from typing import Any

from formup._actions.base import Holding, WorkBuilder
from formup._actions.declared import DeclaredAction, Settings, entries
from formup._model.diagnostics import Diagnostics
from formup._model.values import as_text
from formup._model.work import PEERS
from formup._source.shapes import (
    FLAG,
    Either,
    Fields,
    Key,
    ListOf,
    MapOf,
    Record,
    Templated,
    Text,
    whole,
)
from formup._source.tree import Scalar, texts

_NAME = Text(
    "a name of at most 32 letters, digits, '_', '.' and '-', which starts with a letter or '_'",
    r"[A-Za-z_][\w.-]{0,31}\$?",
)
_PATH = Text("an absolute path without ':'", r"/[^:\x00-\x1f]*")
# sshd(8): options if any, the key's type, the key in base64, and a comment if any.
_PUBLIC_KEY = re.compile(r"(\S.* )?(ssh|ecdsa|sk)-\S+ AAAA[A-Za-z0-9+/]+=*( .*)?")
_LISTS = ("groups", "authorized_keys")

USER = Record(
    {
        "system": Key(
            FLAG,
            "A new user is a service's: it gets a low number, no shell, and no home unless you"
            " name one",
        ),
        "uid": Key(whole(0, 2**32 - 2), "The user's number"),
        "group": Key(_NAME, "The primary group. A new user's is by default named like the user."),
        "groups": Key(ListOf(_NAME), "Further groups. The user stays in those that others add."),
        "home": Key(_PATH, "The home directory, which is made if it is missing"),
        "shell": Key(_PATH, "The login shell"),
        "authorized_keys": Key(
            ListOf(Text("a public key")),
            "Public keys, as lines of `~/.ssh/authorized_keys`. The other lines there stay.",
        ),
        "absent": Key(FLAG, "`true` removes the user, and leaves the home and all other files"),
    },
    {
        "state": "to remove the user, write 'absent: true'",
        "append": "leave it out: 'groups' always appends",
        "create_home": "write 'home'",
        "password": "set it in a script: hand it over as an input, and pipe it to chpasswd",
    },
)


class UsersAction(DeclaredAction):
    """Makes, changes and removes local users, with their groups and SSH keys."""

    shape = Either(ListOf(_NAME), MapOf("user", _NAME, USER))
    key = Key(Templated(shape), "[Users](actions.md#users) to make or remove")
    hook = "users"
    works_elsewhere = True
    varies_by_node = True

    def settings(self, given: Any, diagnostics: Diagnostics) -> Settings:
        """Return each user's settings, by name."""
        return {"users": {n.text: _user(n, each, diagnostics) for n, each in entries(given)}}

    def describe(self, settings: Settings) -> Iterator[str]:
        """Yield a line for each user, and one for each setting, group and key."""
        for name, user in sorted(settings["users"].items()):
            yield name
            for key, value in sorted(user.items()):
                values = sorted(value) if key in _LISTS else [value]
                yield from (f"{name} {key}: {as_text(each)}" for each in values)

    def holds(self, given: Any) -> Iterator[Holding]:
        """Yield each setting that only one value can have."""
        for name, fields in entries(given):
            phrase = f"decides whether {name.text} exists"
            value = str(fields.get("absent", False))
            yield Holding(phrase, name.place, can_overwrite=True, value=value)
            for key in fields.keys() & {"uid", "group", "home", "shell"}:
                value = str(getattr(fields[key], "text", fields[key]))
                yield Holding(f"sets the {key} of {name.text}", fields.place(key), value=value)

    def arguments(self, builder: WorkBuilder) -> Settings:
        """Add what is `revoked`: the groups and keys that a user had in the task's last run.

        They stay on that list until a run has succeeded.
        """
        arguments = super().arguments(builder)
        for name, user in arguments.get("users", {}).items():
            for home in filter(None, [f"~{name}", user.get("home")]):
                builder.add_path(home)
                if user.get("authorized_keys"):
                    builder.add_path(f"{home}/.ssh/authorized_keys")
        earlier, is_done = builder.last_audit()
        revoked: dict[str, dict[str, list[str]]] = {}
        for part in ("users",) if is_done else ("users", "revoked"):
            for name, old in earlier.get(part, {}).items():
                if (new := arguments.get("users", {}).get(name)) is not None:
                    for key in old.keys() & _LISTS:
                        if gone := [each for each in old[key] if each not in new.get(key, ())]:
                            revoked.setdefault(name, {}).setdefault(key, []).extend(gone)
        return arguments | {"revoked": revoked} | ({PEERS: []} if revoked else {})


def _user(name: Scalar, fields: Fields, diagnostics: Diagnostics) -> dict[str, Any]:
    if fields.get("absent"):
        if name.text == "root":
            diagnostics.error("root cannot be absent", name.place, "take it out of the task")
        return {"absent": True}
    user: dict[str, Any] = {key: fields.text(key) for key in ("group", "home", "shell")}
    user |= {"system": fields.get("system"), "groups": texts(fields.get("groups", ()))}
    user["authorized_keys"] = [
        line for each in fields.get("authorized_keys", ()) for line in _keys(each, diagnostics)
    ]
    if user["home"]:
        user["home"] = user["home"].rstrip("/") or "/"
    number = {"uid": fields["uid"]} if "uid" in fields else {}
    return {key: value for key, value in user.items() if value} | number


def _keys(given: Scalar, diagnostics: Diagnostics) -> Iterator[str]:
    """Yield the public keys in a text, which may be a whole file with comments."""
    for line in map(str.strip, given.text.split("\n")):
        if _PUBLIC_KEY.fullmatch(line):
            yield line
        elif line and not line.startswith("#"):
            remedy = (
                "give the text of a .pub file, as in 'ssh-ed25519 AAAA...';"
                " a parameter with 'file' reads one"
            )
            diagnostics.error("this is not a public key", given.place, remedy)
            return
