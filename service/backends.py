"""Opens the store and the broker that the settings name."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from clipshift.service.broker import Broker, LocalBroker, RedisBroker
from clipshift.service.settings import Settings
from clipshift.service.store import Records, RedisStore, SqliteStore, migration


@contextmanager
def open_backends(settings: Settings) -> Iterator[tuple[Records, Broker]]:
    store_url = settings.store_url or settings.redis_url
    file = settings.data_dir and settings.data_dir / "store.sqlite"
    store = RedisStore(store_url) if store_url else SqliteStore(file)
    with closing(store):
        for task, stored in store.records().items():  # now, so that no request waits for it
            migration.current(store, task, stored)
        broker = RedisBroker(settings.redis_url) if settings.redis_url else LocalBroker()
        with closing(broker):
            yield Records(store), broker
