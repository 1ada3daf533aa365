"""Reads the words that an inventory adds to the command line of ssh."""

import getopt
import re
import shlex

from formup._model.errors import InputError
from formup._source.tree import Scalar

_FLAGS = "1246ab:c:e:fgi:kl:m:no:p:qstvxAB:CD:E:F:GI:J:KL:MNO:P:Q:R:S:TVw:W:XYy"
_LONG_NAMES = {
    "-B": "BindInterface",
    "-b": "BindAddress",
    "-i": "IdentityFile",
    "-J": "ProxyJump",
    "-l": "User",
    "-p": "Port",
}
_FAMILIES = {"-4": "inet", "-6": "inet6"}
_OPTION = re.compile(r"\s*(\w+)[\s=]*(.*)", re.DOTALL)
_FORWARDING = r"(?: +-q| +-W +%h:%p)"
_PLAIN_JUMP = re.compile(rf"ssh{_FORWARDING}* +(\w[\w.@-]*){_FORWARDING}*")
# The options that have a key of their own under a node's `ssh`.
_KEYS = {"proxyjump": "jump", "port": "port", "user": "user", "-F": "config"}
# The others that decide which machine answers.
_ROUTING = re.compile(r"proxy\w+|hostname|hostkeyalias|addressfamily|bind\w+|canonical\w+|tag")


class SshArguments:
    """Collects what decides which machine answers. As in ssh, an option's first value counts."""

    def __init__(self) -> None:
        self.settings: dict[str, Scalar] = {}  # by their keys under `ssh`
        self.options: list[Scalar] = []
        self._given: set[str] = set()

    def read(self, words: Scalar) -> list[str]:
        """Take a command line's options, and return the names of those that are of no use here."""
        try:
            flags, rest = getopt.getopt(shlex.split(words.text), _FLAGS)
        except (ValueError, getopt.GetoptError) as error:
            message = f"these are not options of ssh: {error}"
            raise InputError(message, "correct them", words.place) from None
        if rest:
            remedy = "put quotes around an option's value, as in -o ProxyCommand='...'"
            raise InputError(f"ssh would take '{rest[0]}' for the host", remedy, words.place)
        unused = []
        for flag, value in flags:
            name, text = _spelled_out(flag, value)
            if not self.add(name, Scalar(text, words.place)):
                unused.append(name)
        return unused

    def add(self, name: str, value: Scalar) -> bool:
        """Take one option, and return whether it is of the kind that is used."""
        key = name if name.startswith("-") else name.lower()
        jump = "-W" in value.text and _PLAIN_JUMP.fullmatch(value.text.strip())
        if key == "proxycommand" and jump:  # Logins to a jump host can be shared.
            key, value = "proxyjump", Scalar(jump[1], value.place)
        if key not in _KEYS and not _ROUTING.fullmatch(key):
            return False
        subject = "proxycommand" if key == "proxyjump" else key  # Either rules the other out.
        if subject in self._given and name != "-F":
            return True
        self._given.add(subject)
        if key in _KEYS:
            self.settings[_KEYS[key]] = value
        else:
            self.options.append(Scalar(f"{name}={value.text}", value.place))
        return True


def _spelled_out(flag: str, value: str) -> tuple[str, str]:
    """Return a flag as an option's name and value. One that has no such name stays as it is."""
    if flag == "-o" and (option := _OPTION.fullmatch(value)):
        return option[1], option[2]
    if flag in _FAMILIES:
        return "AddressFamily", _FAMILIES[flag]
    return _LONG_NAMES.get(flag, flag), value
