"""A real PostgreSQL server, on a Unix socket, which tests reach from any network namespace."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.needs import need


class Postgres:
    """A running server in a temporary folder.

    With `tls`, a certificate and its key, it also takes TLS connections on loopback, at `port`.
    """

    def __init__(self, tls=None):
        programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        need(programs, "Debian's package postgresql")
        self._programs = programs[-1].parent
        self.path = Path(tempfile.mkdtemp(prefix="pg", dir="/tmp"))
        # It refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.path, self._user)
        self._numbers = itertools.count()
        self._run("initdb", "--no-sync", "--username=postgres", "--encoding=UTF8", "--locale=C")
        hba = "local all postgres trust\nlocal all all scram-sha-256\n"
        self._listening = "-c listen_addresses="
        if tls:
            hba += "hostssl all postgres 127.0.0.1/32 trust\n"
            for source, name in zip(tls, ("server.crt", "server.key"), strict=True):
                shutil.chown(
                    shutil.copy(source, self.path / "data" / name), self._user or os.geteuid()
                )
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.port = free.getsockname()[1]
            self._listening = f"-c listen_addresses=127.0.0.1 -p {self.port} -c ssl=on"
        (self.path / "data/pg_hba.conf").write_text(hba)
        self.control("start")

    def control(self, verb):
        """Run `pg_ctl` with a verb such as `stop`, which does not wait for clients."""
        options = f"-k {self.path} {self._listening}"
        self._run("pg_ctl", verb, "--log", self.path / "log", "-m", "immediate", "-o", options)

    def database(self):
        """Make a new database, and return its URL."""
        self.sql(self.url("postgres"), f"CREATE DATABASE {(name := f'db{next(self._numbers)}')}")
        return self.url(name)

    def url(self, database, user="postgres"):
        """Return the URL by which a user reaches a database."""
        return f"postgresql://{user}@/{database}?host={self.path}"

    def sql(self, url, statement):
        """Run a statement in formup's schema, and return its rows if it has any."""
        import psycopg

        with psycopg.connect(url, autocommit=True, options="-c search_path=formup") as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def close(self):
        """Stop the server, and remove its data."""
        self.control("stop")
        shutil.rmtree(self.path)

    def _run(self, program, *words):
        argv = [self._programs / program, "--pgdata", self.path / "data", *words]
        subprocess.run(argv, user=self._user, cwd="/", check=True, capture_output=True)
