"""Where thumbnails live: in the broker's bounded memory, and in the store only if a task asks."""

import contextlib
from collections.abc import Collection, Iterable, Mapping

from clipshift.service.broker import Broker, Pool
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import Image, pixel_key, pixel_prefix
from clipshift.service.limits import MB
from clipshift.service.settings import Settings
from clipshift.service.store import Shelf, Store, Writes

_SHARES = {Pool.PASSING: 0.75, Pool.CHOSEN: 0.25}  # of the budget


class Thumbnails:
    def __init__(self, broker: Broker, store: Store, settings: Settings) -> None:
        self._broker, self._store = broker, store
        self._budget = settings.thumbnail_cache_mb * MB
        self.wanted = self._budget > 0

    def get(self, task_id: str, image_id: str) -> bytes | None:
        # The store decides, so an image that it has let go is gone even if memory lags behind.
        if not self._store.read(task_id, Shelf.SIGHTINGS, [image_id]):
            return None
        stored = self._store.read(task_id, Shelf.THUMBNAILS, [image_id])
        return (stored or self._in_memory(task_id, [image_id])).get(image_id)

    def having(self, task_id: str, image_ids: Collection[str]) -> set[str]:
        keys = {pixel_key(task_id, image_id): image_id for image_id in image_ids}
        found = {keys[key] for pool in _SHARES for key in self._broker.has_pixels(keys, pool)}
        if lacking := set(image_ids) - found:
            found |= lacking.intersection(self._store.keys(task_id, Shelf.THUMBNAILS))
        return found

    def keep(self, task_id: str, images: Iterable[Image], pool: Pool) -> None:
        self._keep(task_id, {i.id: i.thumbnail for i in images if i.thumbnail}, pool)

    def choose(self, task_id: str, image_ids: Collection[str]) -> None:
        """Put them where the stream cannot push them out."""
        with contextlib.suppress(ServiceError):
            self._keep(task_id, self._in_memory(task_id, image_ids, [Pool.PASSING]), Pool.CHOSEN)

    def drop(self, task_id: str, image_id: str | None = None) -> None:
        """From memory: one, or all of a task's."""
        prefix = pixel_prefix(task_id) if image_id is None else pixel_key(task_id, image_id)
        for pool in _SHARES:
            self._broker.drop_pixels(prefix, pool)

    def prune(self, task_id: str) -> None:
        """Drop from memory those of the images that the task no longer lists."""
        listed = self._store.keys(task_id, Shelf.SIGHTINGS)
        kept = {pool: self._in_memory(task_id, listed, [pool]) for pool in _SHARES}
        self.drop(task_id)
        for pool, thumbnails in kept.items():
            self._keep(task_id, thumbnails, pool)

    def shelve(self, task_id: str, keep: bool, writes: Writes) -> None:
        """Store those that are still in memory, or erase all that are stored."""
        stored = self._store.keys(task_id, Shelf.THUMBNAILS)
        if keep:
            lacking = set(self._store.keys(task_id, Shelf.SIGHTINGS)).difference(stored)
            writes[Shelf.THUMBNAILS] |= self._in_memory(task_id, lacking)
        else:
            writes[Shelf.THUMBNAILS] |= dict.fromkeys(stored)

    def _in_memory(
        self, task_id: str, image_ids: Iterable[str], pools: Iterable[Pool] = _SHARES
    ) -> dict[str, bytes]:
        keys = {pixel_key(task_id, image_id): image_id for image_id in image_ids}
        found = (self._broker.pixels(keys, pool) for pool in pools)
        return {keys[key]: thumbnail for some in found for key, thumbnail in some.items()}

    def _keep(self, task_id: str, thumbnails: Mapping[str, bytes], pool: Pool) -> None:
        if not thumbnails:
            return
        keyed = {pixel_key(task_id, image_id): data for image_id, data in thumbnails.items()}
        with contextlib.suppress(ServiceError):  # no request fails for want of a thumbnail
            self._broker.keep_pixels(keyed, int(_SHARES[pool] * self._budget), pool)
            if self._store.record(task_id) is None:  # deleted meanwhile
                self.drop(task_id)
