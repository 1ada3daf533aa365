"""The names, paths and other single values that keys in several places take."""

from formup._model.values import as_boolean
from formup._source.shapes import Key, Numbers, Parsed, Text

NAME_PATTERN = r"\w[\w.-]{0,99}"
USER_PATTERN = r"\w[\w.@\\$-]*"

NAME = Text("a name of letters, digits, '_', '-' and '.'", NAME_PATTERN)
TASK_NAME = Text(
    "one line of text that does not start with '-'", r"(?!-)[^\x00-\x1f\x7f-\x9f]{1,200}"
)
SCRIPT = Text("a script")
PATH = Text("a path")
TARGET = Text("a target, such as 'web* and not web1'")
EXPRESSION = Text("an expression")
DESCRIPTION = Key(Text(), "A remark on the file, a parameter, a task or a service")


def _sudo(text: str) -> str:
    """The user to become, or nothing."""
    flag = as_boolean(text)
    return text if flag is None else "root" if flag else ""


SUDO = Parsed("true, false or a user name", USER_PATTERN, _sudo, Numbers())
