"""The store in one SQLite file."""

import json
import sqlite3
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from clipshift.service.errors import SetupError, unavailable_on
from clipshift.service.store.base import FORMAT, Shelf, Writes, check_format

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS heads (task TEXT PRIMARY KEY, head BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS items (
    task TEXT, shelf TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (task, shelf, key)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""

_guarded = unavailable_on(sqlite3.OperationalError, "store")


class SqliteStore:
    def __init__(self, path: Path | None) -> None:
        """Without a path the store lives in memory."""
        self._lock = threading.Lock()
        try:
            if path:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.touch(mode=0o600)
            self._db = sqlite3.connect(
                path or ":memory:", check_same_thread=False, isolation_level=None, timeout=30
            )
            if found := self._db.execute("PRAGMA user_version").fetchone()[0]:
                check_format(found)
            else:
                self._db.executescript(_SCHEMA)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
            )
        except (OSError, sqlite3.Error) as error:
            raise SetupError(f"Cannot open the store {path}: {error}") from error

    @_guarded
    def _query(self, sql: str, *parameters: str) -> list[Any]:
        with self._lock:
            return self._db.execute(sql, parameters).fetchall()

    def heads(self) -> dict[str, bytes]:
        return dict(self._query("SELECT task, head FROM heads"))

    def head(self, task: str) -> bytes | None:
        return dict(self._query("SELECT task, head FROM heads WHERE task = ?", task)).get(task)

    def keys(self, task: str, shelf: Shelf) -> list[str]:
        rows = self._query("SELECT key FROM items WHERE task = ? AND shelf = ?", task, shelf)
        return [key for (key,) in rows]

    def read(self, task: str, shelf: Shelf, keys: Iterable[str] | None = None) -> dict[str, bytes]:
        sql = "SELECT key, value FROM items WHERE task = ? AND shelf = ?"
        if keys is None:
            return dict(self._query(sql, task, shelf))
        sql += " AND key IN (SELECT value FROM json_each(?))"
        return dict(self._query(sql, task, shelf, json.dumps(list(keys))))

    @_guarded
    def commit(self, task: str, expected: bytes | None, head: bytes | None, writes: Writes) -> bool:
        with self._lock:
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                found = db.execute("SELECT head FROM heads WHERE task = ?", [task]).fetchone()
                if (found and found[0]) != expected:
                    return False
                if head is not None:
                    db.execute("REPLACE INTO heads VALUES (?, ?)", [task, head])
                    self._write(task, writes)
                    return True
                db.execute("DELETE FROM heads WHERE task = ?", [task])
                db.execute("DELETE FROM items WHERE task = ?", [task])
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds the deleted data
            return True

    def _write(self, task: str, writes: Writes) -> None:
        rows = [(task, shelf, *item) for shelf, items in writes.items() for item in items.items()]
        self._db.executemany(
            "DELETE FROM items WHERE task = ? AND shelf = ? AND key = ?",
            [row[:3] for row in rows if row[3] is None],
        )
        self._db.executemany(
            "REPLACE INTO items VALUES (?, ?, ?, ?)", [row for row in rows if row[3] is not None]
        )

    def close(self) -> None:
        with self._lock:
            self._db.close()
