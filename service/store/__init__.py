"""Everything that must survive a restart."""

from service.store.base import Shelf, Store, Writes
from service.store.records import Head, Part, Records
from service.store.redis import RedisStore
from service.store.sqlite import SqliteStore

__all__ = ["Head", "Part", "Records", "RedisStore", "Shelf", "SqliteStore", "Store", "Writes"]
