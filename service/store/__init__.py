"""Everything that must survive a restart."""

from clipshift.service.store.base import Shelf, Store, Writes
from clipshift.service.store.records import Head, Part, Records
from clipshift.service.store.redis import RedisStore
from clipshift.service.store.sqlite import SqliteStore

__all__ = ["Head", "Part", "Records", "RedisStore", "Shelf", "SqliteStore", "Store", "Writes"]
