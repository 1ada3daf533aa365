"""Finds PEM private keys in the content of a file. The controller uses it too."""

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import List

# A larger file is an archive or a program, and is not searched.
LARGEST_KEY_FILE = 1 << 20
# A key has a body, unlike its first line in a manual or in a program that reads keys.
# In JSON, and in a variable, its line ends are spelled out.
_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----"
    rb"(?:[\w\s\\+/=:,]|-(?!-)){16,}"
    rb"-----END [A-Z0-9 ]*PRIVATE KEY-----"
)


def private_keys(content: bytes) -> "List[str]":
    """Return each key with its first and last line. A program's built-in test keys are none."""
    return [] if b"\0" in content else [key.decode() for key in _KEY.findall(content)]
