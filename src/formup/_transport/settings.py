"""How nodes are reached, beyond what each one's entry says."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct

from formup._model.options import LinkOptions
from formup._transport.pins import PinnedHostKeys

# Puts a question to the user, hiding the answer if told to. None means that there is no answer.
Ask: TypeAlias = Callable[[str, bool], str | None]

# For a node's name: the words before a command that run it on the node's stand-in, its environment,
# and its Python unless that has to be looked for.
StandInEntry = Callable[[str], tuple[list[str], dict[str, str], str | None]]


class Settings(Struct, frozen=True, kw_only=True):
    """All that a transport needs to reach any node of one stack."""

    stack: str
    local_home: Path  # local nodes live here
    env: Mapping[str, str]
    cwd: Path  # for ssh, whose config may have relative paths
    ssh_config: Path | None
    links: LinkOptions
    sudo_password: str | None
    ask: Ask | None
    relay: Callable[[], str]  # the path of the server's socket, which a restart changes
    pins: PinnedHostKeys
    stand_in: StandInEntry | None = None  # in a rehearsal
    project_folder: Path | None = None  # where `at: localhost` runs. Without one it cannot.

    def made_local_home(self) -> Path:
        """Make the folder of the local nodes, and return it.

        It keeps itself out of git, since a local node's files may hold secrets.
        """
        with contextlib.suppress(OSError):
            self.local_home.mkdir(0o700)
            (self.local_home / ".gitignore").write_text("*\n")
        return self.local_home
