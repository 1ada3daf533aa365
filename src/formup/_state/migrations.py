"""The schema, as the steps that build it. A state's version is the number of steps it has had.

Never edit a released step: add one, with a test that opens a state of the release before.
"""

MIGRATIONS: tuple[str, ...] = (
    """
    CREATE TABLE stacks (
        stack TEXT PRIMARY KEY,
        id TEXT NOT NULL,
        file TEXT NOT NULL,
        key_id TEXT
    );
    CREATE TABLE entries (
        stack TEXT NOT NULL,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (stack, kind, name)
    );
    CREATE TABLE blobs (
        stack TEXT NOT NULL,
        digest TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (stack, digest)
    );
    CREATE TABLE units (
        stack TEXT NOT NULL,
        task TEXT NOT NULL,
        node TEXT NOT NULL,
        status TEXT NOT NULL,
        action TEXT NOT NULL,
        spec TEXT NOT NULL,
        outputs BLOB,
        attempt INTEGER NOT NULL,
        succeeded INTEGER NOT NULL,
        changed INTEGER NOT NULL,
        PRIMARY KEY (stack, task, node)
    ) WITHOUT ROWID;
    CREATE TABLE runs (
        stack TEXT NOT NULL,
        run INTEGER NOT NULL,
        command TEXT NOT NULL,
        who TEXT NOT NULL,
        started REAL NOT NULL,
        ended REAL,
        summary BLOB,
        PRIMARY KEY (stack, run)
    ) WITHOUT ROWID;
    CREATE TABLE attempts (
        stack TEXT NOT NULL,
        attempt INTEGER NOT NULL,
        run INTEGER NOT NULL,
        token TEXT NOT NULL,
        task TEXT NOT NULL,
        node TEXT NOT NULL,
        host TEXT NOT NULL,
        journal TEXT NOT NULL,
        action TEXT NOT NULL,
        spec TEXT NOT NULL,
        job BLOB,
        started REAL NOT NULL,
        ended REAL,
        status TEXT,
        changed INTEGER,
        exit_code INTEGER,
        message TEXT,
        PRIMARY KEY (stack, attempt)
    ) WITHOUT ROWID;
    CREATE TABLE definitions (
        stack TEXT NOT NULL,
        run INTEGER NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (stack, run)
    );
    CREATE TABLE files (
        stack TEXT NOT NULL,
        sha256 TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (stack, sha256)
    );
    CREATE TABLE logs (
        stack TEXT NOT NULL,
        attempt INTEGER NOT NULL,
        start INTEGER NOT NULL,
        stop INTEGER NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (stack, attempt, start)
    );
    """,
)
