"""The state, as the server and its workers open it."""

import contextlib
from collections.abc import Iterator

from formup._stack.options import Options
from formup._state.access import Access
from formup._state.database import Database, Store
from formup._state.signals import SignalStore
from formup._state.submissions import Submissions


class ServerState:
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
    store = options.store()
    with contextlib.closing(store.open(create=create)) as database:
        options.refuse_rehearsal_state(lambda: database)
        yield ServerState(options, store, database)
