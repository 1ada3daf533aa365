"""The state, as the server and its workers open it."""

import contextlib
from collections.abc import Iterator

from formup._stack.options import Options
from formup._state.access import Access
from formup._state.database import Database, Store
from formup._state.signals import SignalStore
from formup._state.submissions import Submissions


class ServerState:
    """An open state with the server's key: its credentials, signals and submitted stacks."""

    def __init__(self, options: Options, store: Store, database: Database) -> None:
        self.store = store
        self.options = options
        self.database = database
        vault = options.server_vault(database)
        self.access = Access(database, vault)
        self.signals = SignalStore(database, vault)
        self.submissions = Submissions(database, vault)


@contextlib.contextmanager
def open_state(options: Options, *, create: bool = False) -> Iterator[ServerState]:
    """Open the state for a block. Raises InputError if it is a rehearsal's."""
    store = options.store()
    with contextlib.closing(store.open(create=create)) as database:
        options.refuse_rehearsal_state(lambda: database)
        yield ServerState(options, store, database)
