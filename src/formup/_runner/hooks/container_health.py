"""Gives a container a health check that runs without a shell, as Compose's `[CMD, ...]` does.

The option `--health-cmd` has the same words quoted for a shell, which not every image has.
"""

import hashlib
import json

from formup._runner.hooks.container_engine import ContainerEngine, repository

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Tuple

_OPTION = "--health-cmd="


def without_shell(
    engine: ContainerEngine, spec: "Dict[str, Any]", image_id: str, options: "List[str]"
) -> "Tuple[str, List[str]]":
    """Return the image and the options that make a container run its `health_words` directly."""
    words, image = spec["health_words"], spec["image"]
    others = [option for option in options if not option.startswith(_OPTION)]
    if engine.is_podman:
        # It takes a list of one word for a script, and before version 5 it garbles a list that
        # begins with CMD.
        if len(words) > 1:
            return image, [*others, _OPTION + json.dumps(words)]
        has_blank = words[0].split() != words
        return image, options if has_blank else [*others, _OPTION + "CMD " + words[0]]
    # Docker's client can give a container only a script. An image can have the other form.
    own = [option for option in options if option.startswith(("--entrypoint=", "--platform="))]
    material = json.dumps([image_id, words, own, spec["command"]])
    digest = hashlib.sha256(material.encode()).hexdigest()[:24]
    derived = "localhost/formup-health/%s:%s" % (repository(image), digest)
    if not engine.image(derived):
        create = ("create", "--network=none", *own, image, *spec["command"])
        probe = engine.command("look into " + image, *create).strip()
        try:
            if not engine.run(
                ["cp", "--follow-link", probe + ":/bin/sh", "-"], None, lambda *_: None
            ):
                return image, options  # A shell that is given quoted words runs just those.
            change = "--change=HEALTHCHECK CMD " + json.dumps(words)
            engine.command("add a health check to " + image, "commit", change, probe, derived)
        finally:
            engine.try_command("rm", "--volumes", probe)
    return derived, others
