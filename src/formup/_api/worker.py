"""A site's worker as a program sees it."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path

from formup._api.arguments import PathName, called
from formup._clusterfile.schema import NAME
from formup._model.errors import InputError
from formup._model.events import Notice
from formup._stack.options import Options


class Worker:
    """`formup worker`: it reaches the nodes of one site, for any run that has the site's key."""

    def __init__(self, site: str, *, ssh_config: PathName | None = None) -> None:
        if not re.fullmatch(NAME.pattern, site, re.ASCII):
            raise InputError(f"--site: '{site}' is not a site's name", f"write {NAME.expected}")
        self._site = site
        ssh_config = ssh_config or os.environ.get("FORMUP_SSH_CONFIG")
        self._options = Options(ssh_config=Path(ssh_config) if ssh_config else None)

    def serve(
        self,
        *,
        on_ready: Callable[[], object] = lambda: None,
        on_event: Callable[[Notice], object] = lambda _: None,
    ) -> None:
        """Work until a signal comes."""
        from formup._stack.sites import serve

        ready = functools.partial(called, "on_ready", on_ready)
        serve(
            self._site,
            self._options,
            ready,
            lambda t: called("on_event", on_event, Notice(None, t)),
        )
