"""Says in words what a run does about the rotations of parameters."""

from collections.abc import Collection, Iterator, Mapping

from formup._model.rotation import Rotation

_BOTH = "'previous' is the old value until a whole apply has succeeded; the next one drops it."
_SENTENCES = {
    "pending": f"Rotating {{}} to a new value. {_BOTH}",
    "begun": f"Still rotating {{}}. {_BOTH}",
    "reversed": "Taking the rotation of {} back. The old value is in force again, and the apply"
    " after a whole one drops the new value.",
    "dropping": "Ending the rotation of {}: 'previous' is the value in force now, so the nodes"
    " drop the other.",
    "cancelled": "Taking the rotation of {} back, before any node has had the new value.",
}


def sentences(
    planned: Mapping[str, Rotation], stored: Mapping[str, Rotation], names: Collection[str]
) -> Iterator[str]:
    """Yield what a plan means for the rotations of these parameters. Like ones share a line."""
    by_stage: dict[str, list[str]] = {}
    for name in sorted(planned.keys() & names):
        stage: str = planned[name].stage
        if stage == "over" and name in stored and stored[name].is_open:
            stage = "cancelled"
        by_stage.setdefault(stage, []).append(name)
    for stage, alike in by_stage.items():
        if stage in _SENTENCES:
            yield _SENTENCES[stage].format(", ".join(alike))
