"""The shapes that several schemas share: names, paths, scripts and a map of tasks."""

from formup._model.values import as_boolean
from formup._source.shapes import Key, MapOf, Numbers, Parsed, Record, Text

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

# A forward declaration, for the shapes that hold tasks: a group, and a provider's settings.
# `_clusterfile.schema.tasks` defines its keys.
TASK = Record({})
TASKS = MapOf("task", TASK_NAME, TASK)


def _sudo(text: str) -> str:
    """Return the user to become, or an empty text for no sudo."""
    flag = as_boolean(text)
    if flag is None:
        return text
    return "root" if flag else ""


SUDO = Parsed("true, false or a user name", USER_PATTERN, _sudo, Numbers())
