"""A site's worker as a program sees it."""

import asyncio
import os
import re
from collections.abc import Callable

from formup._clusterfile.schema import NAME
from formup._model.errors import InputError
from formup._model.events import Notice
from formup._stack.arguments import PathName, as_path, checked_callback
from formup._stack.cancel import borrowed_signals
from formup._stack.executors.sites import require_temporal, version
from formup._stack.options import Options


class Worker:
    """`formup worker`: it reaches the nodes of one site, for any run that has the site's key."""

    def __init__(self, site: str, *, ssh_config: PathName | None = None) -> None:
        if not re.fullmatch(NAME.pattern, site, re.ASCII):
            raise InputError(f"--site: '{site}' is not a site's name", f"write {NAME.expected}")
        self._site = site
        ssh_config = ssh_config or os.environ.get("FORMUP_SSH_CONFIG")
        self._options = Options(ssh_config=as_path(ssh_config))

    def serve(
        self,
        *,
        on_ready: Callable[[], object] = lambda: None,
        on_event: Callable[[Notice], object] = lambda _: None,
    ) -> None:
        """Work until a signal comes."""
        require_temporal(InputError)
        from formup._transport.sites.calls import Seal
        from formup._transport.sites.session import LineSession
        from formup._transport.sites.worker import SiteWorker

        options = self._options
        options.require_ssh_config()

        def tell(message: str) -> None:
            checked_callback("on_event", on_event)(Notice(None, message))

        def new_session() -> LineSession:
            return LineSession(
                options.ssh_config,
                options.inherited_env,
                options.env.get("FORMUP_SUDO_PASSWORD"),
                lambda opened: tell(f"working on stack {opened.stack} for {opened.who}"),
            )

        worker = SiteWorker(self._site, Seal(self._site, options.env), version(), new_session, tell)
        with borrowed_signals() as signals:
            asyncio.run(worker.serve(signals, checked_callback("on_ready", on_ready)))
