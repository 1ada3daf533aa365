"""The `run` and `script` actions, which run a script that is given inline or in a file."""

from typing import Any

from formup._actions.base import ActionContext, TaskAction, WorkBuilder
from formup._expressions import verbatim
from formup._model.errors import InputError
from formup._model.values import Value
from formup._source.common_shapes import PATH, SCRIPT
from formup._source.shapes import Key
from formup._source.tree import Scalar


class RunAction(TaskAction):
    """Runs a script that the task spells out."""

    key = Key(
        SCRIPT,
        "A script. Without a shebang it runs under [a shell](ssh.md#the-shell) with `-e` and"
        " `pipefail`. It runs in the node's work directory,"
        " with no input. Its text is **not** templated.",
    )
    hook = "script"
    idempotent = False
    always_changes = inputs_are_variables = gives_outputs = works_elsewhere = True

    def __init__(self, given: Scalar, context: ActionContext) -> None:
        self._script = Value.public(self._text(given, context))

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Return the script, whose fingerprint is named after the hook."""
        builder.add_fingerprint(self.hook, self._script)
        return {"script": self._script.data}

    def _text(self, given: Scalar, context: ActionContext) -> str:
        """Return the script that the action's value stands for."""
        context.verbatim.extend(verbatim.of_tree(verbatim.SCRIPT, given))
        return given.text


class ScriptFileAction(RunAction):
    """Runs a script from a file of the project."""

    key = Key(PATH, "The same as `run`, from a file")

    def _text(self, given: Scalar, context: ActionContext) -> str:
        if "\n" in given.text:
            raise InputError("'script' names a file", "for the text, write 'run'", given.place)
        source = context.expressions.folder.read(context.expressions.locate(given), given.place)
        context.verbatim.extend(verbatim.of_text(verbatim.SCRIPT, source.text, source.place))
        return source.text
