"""Real databases, each of which evaluates expressions on a table."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pandas as pd

TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP", "m": "INTERVAL"}


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection, self.table = dialect, connection, None

    def load(self, table):
        if table is self.table:
            return
        self.table, run = table, self.connection.execute
        columns = [f'"{name.replace(chr(34), chr(34) * 2)}" {_type(table[name])}' for name in table]
        run("DROP TABLE IF EXISTS t")
        run(f"CREATE TABLE t (place INTEGER, {', '.join(columns)})")
        rows = [[place, *map(self._plain, row)] for place, row in enumerate(table.astype(object).to_numpy())]
        marks = ", ".join(["%s" if self.dialect == "postgres" else "?"] * len(rows[0]))
        run(
            f"INSERT INTO t VALUES {', '.join([f'({marks})'] * len(rows))}",
            [cell for row in rows for cell in row],
        )

    def _plain(self, cell):
        if pd.isna(cell):
            return None
        if isinstance(cell, pd.Timestamp):
            return str(cell) if self.dialect == "sqlite" else cell.to_pydatetime()
        return cell.to_pytimedelta() if isinstance(cell, pd.Timedelta) else cell

    def select(self, expression, table):
        self.load(table)
        return [
            row[0] for row in self.connection.execute(f"SELECT {expression} FROM t ORDER BY place").fetchall()
        ]


def _type(column):
    if getattr(column.dtype, "tz", None):
        return "TIMESTAMPTZ"
    return "REAL" if column.dtype == "float32" else TYPES.get(column.dtype.kind, "TEXT")


@contextmanager
def connect(dialect):
    if dialect == "postgres":
        import psycopg

        with (
            postgres_server() as folder,
            psycopg.connect(host=folder, user="test", dbname="postgres", autocommit=True) as connection,
        ):
            yield Database(dialect, connection)
    else:
        with closing(
            duckdb.connect(config={"threads": 1}) if dialect == "duckdb" else sqlite3.connect(":memory:")
        ) as connection:
            yield Database(dialect, connection)


@contextmanager
def postgres_server():
    """A server of its own, which listens only on a socket in the temporary folder that this yields."""
    places = [
        os.environ.get("PG_BIN", ""),
        os.environ["PATH"],
        *map(str, Path("/usr/lib/postgresql").glob("*/bin")),
    ]
    initdb = shutil.which("initdb", path=os.pathsep.join(filter(None, places)))
    assert initdb, "Install PostgreSQL, and put its programs on PATH or name their folder in PG_BIN."
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", f"{folder}/data", *arguments]
            done = subprocess.run(command, user=user, cwd=folder, capture_output=True, text=True, timeout=120)
            assert done.returncode == 0, done.stdout + done.stderr

        run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        try:
            run(
                "pg_ctl",
                "-l",
                f"{folder}/log",
                "-o",
                f"-k {folder} -c listen_addresses='' -c fsync=off",
                "start",
            )
            yield folder
        finally:
            if Path(folder, "data", "postmaster.pid").exists():
                run("pg_ctl", "-m", "immediate", "stop")
