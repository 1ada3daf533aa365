"""The other side of a run: whoever follows it, answers its questions, and may stop it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct, field

from formup._engine.removal.endings import Ending
from formup._model.events import Listener, UnitOutput
from formup._reports.plan import PlanReport
from formup._stack.cancel import CancelToken

if TYPE_CHECKING:
    from formup._reports.progress import Progress


class Callbacks(Struct, frozen=True, kw_only=True):
    """The callbacks of the person or program that has started a command."""

    listener: Listener
    approve: Callable[[PlanReport], bool] = lambda _: True
    confirm: Callable[[Ending], bool] | None = None  # Without it, an ending is refused.
    on_output: Callable[[UnitOutput], object] | None = None
    on_progress: "Callable[[Progress], object] | None" = None
    cancel: CancelToken = field(default_factory=CancelToken)
