"""Where the runner for `at: localhost` keeps its journal, and where it works."""

import hashlib
import os

from formup._model.errors import NodeError
from formup._model.hosts import LOCALHOST
from formup._runner import machine
from formup._transport.settings import Settings

STARTED_ELSEWHERE = "it was started from another machine or folder, where it may still be running"


def folders(settings: Settings) -> tuple[str, bytes]:
    """Return the name of the runner's own folder, and the path of the project's.

    The name tells this machine and this place on it. A copy of the journal has not seen the
    attempts since, and would call one void that has run.
    """
    if settings.project_folder is None:
        raise NodeError("a stack that was submitted to the server cannot run anything there")
    place = f"{machine.machine_id() or machine.hostname()} {settings.local_home}"
    digest = hashlib.sha256(os.fsencode(place)).hexdigest()[:12]
    return f"{LOCALHOST}{digest}", os.fsencode(settings.project_folder)
