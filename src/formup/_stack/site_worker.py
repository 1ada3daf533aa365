"""A site's worker as a program sees it."""

import os
import re
from collections.abc import Callable

from formup._clusterfile.schema import NAME
from formup._model.errors import InputError
from formup._model.events import Notice
from formup._stack.arguments import PathName, as_path, checked_callback
from formup._stack.executors.sites import require_temporal, version
from formup._stack.options import Options, anchored, current_folder
from formup._stack.serving import Serving


class Worker:
    """`formup worker`: it reaches the nodes of one site, for any run that has the site's key."""

    def __init__(self, site: str, *, ssh_config: PathName | None = None) -> None:
        if not re.fullmatch(NAME.pattern, site, re.ASCII):
            raise InputError(f"--site: '{site}' is not a site's name", f"write {NAME.expected}")
        self._site = site
        ssh_config = ssh_config or os.environ.get("FORMUP_SSH_CONFIG")
        self._options = anchored(Options(ssh_config=as_path(ssh_config), cwd=current_folder()))
        self._serving = Serving()

    def serve(
        self,
        *,
        on_ready: Callable[[], object] = lambda: None,
        on_event: Callable[[Notice], object] = lambda _: None,
    ) -> None:
        """Work until `stop` is called, or a signal comes."""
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
                options.cwd,
                options.env.get("FORMUP_SUDO_PASSWORD"),
                lambda opened: tell(f"working on stack {opened.stack} for {opened.who}"),
            )

        worker = SiteWorker(self._site, Seal(self._site, options.env), version(), new_session, tell)
        self._serving.run(lambda stop: worker.serve(stop, checked_callback("on_ready", on_ready)))

    def stop(self) -> None:
        """Have `serve` return, from any thread. If it has yet to begin, it returns once it has."""
        self._serving.stop()
