"""Finds the images of a task's containers, and pulls them as their policies say."""

import time

from formup._runner.context import Context, Failure
from formup._runner.hooks.container_engine import ContainerEngine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Tuple

    Map = Dict[str, Any]

_NEVER = -1  # as `pull_after`, which else has the seconds for which a pull holds


def find_images(
    context: Context, engine: ContainerEngine, specs: "List[Map]", memory: "Map"
) -> "Dict[str, str]":
    """Return the id of each container's image, by the container's name. Raises Failure.

    A dry run pulls nothing, and has "" for a missing image. `memory` gets the times of pulls.
    """
    users: "Dict[Tuple[str, str], List[Map]]" = {}
    for spec in specs:
        given = [
            word.partition("=")[2] for word in spec["options"] if word.startswith("--platform=")
        ]
        users.setdefault((spec["image"], "".join(given[-1:])), []).append(spec)
    ids, before = {}, memory.get("pulled", {})
    memory["pulled"] = pulled = {image: before[image] for image, _ in users if image in before}
    for (image, platform), group in sorted(users.items()):
        identity = engine.image(image, platform)
        periods = [spec.get("pull_after", float("inf")) for spec in group]
        periods = [period for period in periods if period != _NEVER]
        if not (context.dry or identity or periods):
            message = "%s is not on %s, and its pull_policy is never; load it in an earlier task"
            raise Failure(message % (image, context.spool.node))
        is_stale = any(time.time() - pulled.get(image, 0) >= period for period in periods)
        if not context.dry and (is_stale or not identity):
            identity, pulled[image] = engine.pull(image, platform), time.time()
        ids.update({spec["name"]: identity for spec in group})
    return ids
