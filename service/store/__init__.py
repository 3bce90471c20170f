"""Everything that must survive a restart."""

from clipshift.service.store.base import Document, Shelf, Store, Writes
from clipshift.service.store.records import Records, TaskRecord
from clipshift.service.store.redis import RedisStore
from clipshift.service.store.sqlite import SqliteStore

__all__ = [
    "Document",
    "Records",
    "RedisStore",
    "Shelf",
    "SqliteStore",
    "Store",
    "TaskRecord",
    "Writes",
]
