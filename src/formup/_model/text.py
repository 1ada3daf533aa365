"""Makes text from nodes and files fit to be shown."""

import re

# Colours and cursor movements are dropped. Any other control character is spelled out.
_SEQUENCE = re.compile(r"\x1b\[[0-?]{0,40}[ -/]?[@-~]|\r(?=\n|\Z)")
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def harmless(text: str) -> str:
    """Return a text without anything that could control a terminal."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], _SEQUENCE.sub("", text))


def without_password(url: str) -> str:
    """Return a database's URL without its password."""
    url = re.sub(r"(?<=[?&])(ssl)?password=[^&]*&?", "", url).rstrip("?&")
    return re.sub(r"^(\w+://[^:/@]*):[^?]*@", r"\1@", url)
