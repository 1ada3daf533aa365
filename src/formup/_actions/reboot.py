"""The `reboot` action."""

from collections.abc import Iterable

from formup._actions.base import ActionContext
from formup._actions.script import RunAction
from formup._model.diagnostics import Diagnostics, Place
from formup._model.errors import InputError
from formup._model.values import as_boolean
from formup._model.work import Node
from formup._source.shapes import Key, Text
from formup._source.tree import Scalar

_REBOOT = 'PATH="$PATH:/sbin:/usr/sbin"; exec reboot'


class RebootAction(RunAction):
    """Runs a command that restarts the node, and ends once the node is back."""

    key = Key(
        Text("true, or the command that restarts the node"),
        "`true`, or a command that restarts the node. It ends when the boot id has changed, the"
        " node answers, and systemd has finished booting. Its default `timeout` is 10 minutes.",
    )
    hook = "reboot"
    default_timeout = 600.0
    outlives_boot = True
    works_elsewhere = False

    def check_nodes(self, nodes: Iterable[Node], place: Place, diagnostics: Diagnostics) -> None:
        """Refuse the default command on a local node, which is the controller itself."""
        if self._script.data == _REBOOT and any(node.transport == "local" for node in nodes):
            message = "rebooting a local node would reboot this machine"
            diagnostics.error(message, place, "keep the task off local nodes")

    def _text(self, given: Scalar, context: ActionContext) -> str:
        flag = as_boolean(given.text)
        if flag is False:
            remedy = "remove the task, or skip it with 'when'"
            raise InputError("'reboot' cannot be false", remedy, given.place)
        return _REBOOT if flag else super()._text(given, context)
