"""The state, as the server and its workers open it."""

import contextlib
from collections.abc import Iterator

from formup._stack.options import Options
from formup._state.access import Access
from formup._state.database import Database
from formup._state.post import Post
from formup._state.submissions import Submissions


class Site:
    def __init__(self, options: Options, database: Database) -> None:
        self.options = options
        self.database = database
        vault = options.server_vault(database)
        self.access = Access(database, vault)
        self.post = Post(database, vault)
        self.submissions = Submissions(database, vault)


@contextlib.contextmanager
def opened(options: Options, *, create: bool = False) -> Iterator[Site]:
    with contextlib.closing(Database(options.state_path, create=create)) as database:
        options.refuse_a_rehearsals_state(lambda: database)
        yield Site(options, database)
