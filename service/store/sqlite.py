"""The store in one SQLite file."""

import json
import logging
import sqlite3
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from clipshift.service.errors import SetupError, unavailable_on
from clipshift.service.store.base import FORMAT, Shelf, Writes, is_outdated

logger = logging.getLogger(__name__)

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS heads (task TEXT PRIMARY KEY, head BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS items (
    task TEXT, shelf TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (task, shelf, key)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# Answers replace values on these, even for a repeated image, and must not wait for the log.
_ROUTINE = (Shelf.TALLY, Shelf.SIGHTINGS, Shelf.RECENT, Shelf.THUMBNAILS)
BUSY_TIMEOUT_MS = 5000  # longer than any read of our own

_guarded = unavailable_on(sqlite3.OperationalError, "store")


class SqliteStore:
    def __init__(self, path: Path | None) -> None:
        """Without a path the store lives in memory."""
        self._path, self._lock = path, threading.Lock()
        self._idle_readers: deque[sqlite3.Connection] = deque()
        self._log_is_held = False
        try:
            with ExitStack() as stack:
                if path:
                    stack.enter_context(_sole_use(path))
                self._db = stack.enter_context(closing(self._connect()))
                self._prepare()
                self._resources = stack.pop_all()
        except (OSError, sqlite3.Error) as error:
            raise SetupError(f"Cannot open the store {path}: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self._path or ":memory:",
            check_same_thread=False,
            isolation_level=None,
            timeout=BUSY_TIMEOUT_MS / 1000,
        )

    def _prepare(self) -> None:
        if is_outdated(self._db.execute("PRAGMA user_version").fetchone()[0]):
            self._db.executescript(_SCHEMA)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
        )
        if not self._db.execute("PRAGMA auto_vacuum").fetchone()[0]:
            try:  # a file must be rebuilt once before it can give back its free pages
                self._db.executescript("PRAGMA auto_vacuum = FULL; VACUUM;")
            except sqlite3.OperationalError as error:
                logger.warning("the store will not shrink until a later start: %s", error)
        self._empty_log()

    @contextmanager
    def _reader(self) -> Iterator[sqlite3.Connection]:
        """A connection of its own, so that a read waits for no other task's large commit."""
        if not self._path:
            with self._lock:
                yield self._db
            return
        try:
            reader = self._idle_readers.pop()
        except IndexError:
            reader = self._resources.enter_context(closing(self._connect()))
        try:
            yield reader
        finally:
            self._idle_readers.append(reader)

    @_guarded
    def _query(self, sql: str, *parameters: str) -> list[Any]:
        with self._reader() as reader:
            return reader.execute(sql, parameters).fetchall()

    def ping(self) -> None:
        self.record("")

    def records(self) -> dict[str, bytes]:
        return dict(self._query("SELECT task, head FROM heads"))

    def record(self, task: str) -> bytes | None:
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
    def commit(
        self, task: str, expected: bytes | None, record: bytes | None, writes: Writes
    ) -> bool:
        with self._lock:
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                found = db.execute("SELECT head FROM heads WHERE task = ?", [task]).fetchone()
                if (found and found[0]) != expected:
                    return False
                if record is None:
                    db.execute("DELETE FROM heads WHERE task = ?", [task])
                    erased = db.execute("DELETE FROM items WHERE task = ?", [task]).rowcount
                else:
                    db.execute("REPLACE INTO heads VALUES (?, ?)", [task, record])
                    erased = self._write(task, writes)
            if erased or self._log_is_held:
                self._empty_log()
            return True

    def _write(self, task: str, writes: Writes) -> int:
        """Returns how many values that tell of images were deleted or replaced."""
        rows = [(task, shelf, *item) for shelf, items in writes.items() for item in items.items()]
        delete = "DELETE FROM items WHERE task = ? AND shelf = ? AND key = ?"
        self._db.executemany(delete, [row[:3] for row in rows if row[1] in _ROUTINE and row[3]])
        erased = self._db.executemany(delete, [row[:3] for row in rows]).rowcount
        self._db.executemany(
            "INSERT INTO items VALUES (?, ?, ?, ?)", [row for row in rows if row[3] is not None]
        )
        return erased

    def _empty_log(self) -> None:
        """Until then the write-ahead log holds what was erased, and the file keeps its size.

        Another program's read, such as a backup, can prevent it. Each commit then tries again,
        without waiting.
        """
        if self._log_is_held:
            self._db.execute("PRAGMA busy_timeout = 0")
        try:
            self._log_is_held = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        except sqlite3.OperationalError:  # a full disk, though the commit is safe
            self._log_is_held = True
        self._db.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_MS}")

    def close(self) -> None:
        with self._lock:
            self._resources.close()


@contextmanager
def _sole_use(path: Path) -> Iterator[None]:
    """Two services on one file could not see each other's workers, and would take their leases."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(f"{path.resolve()}.lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise SetupError(
            f"Another clipshift is using the data folder {path.parent}. "
            "Connect to that one, stop it, or choose another folder."
        ) from None
    try:
        path.touch(mode=0o600)
        yield
    finally:
        lock.release()
