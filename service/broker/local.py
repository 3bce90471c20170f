"""The broker for an API and a worker in one process."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, InvalidStateError
from typing import cast

from clipshift.service.broker.base import Delivery, Lane, Pool


class LocalBroker:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queues: dict[Lane, dict[Future[bytes], bytes]] = {lane: {} for lane in Lane}
        self._unanswered = dict.fromkeys(Lane, 0)
        self._workers: dict[str, bytes] = {}
        self._pixels = {pool: OrderedDict[str, bytes]() for pool in Pool}
        self._pixel_bytes = dict.fromkeys(Pool, 0)

    def submit(self, lane: Lane, body: bytes) -> Future[bytes]:
        def withdraw(future: Future[bytes]) -> None:
            with self._changed:
                self._queues[lane].pop(future, None)
                self._unanswered[lane] -= 1

        future: Future[bytes] = Future()
        future.add_done_callback(withdraw)
        with self._changed:
            self._queues[lane][future] = body
            self._unanswered[lane] += 1
            self._changed.notify_all()
        return future

    def take(self, lane: Lane, worker: str, wait: float) -> Delivery | None:
        queue = self._queues[lane]
        with self._changed:
            if not self._changed.wait_for(lambda: queue, wait):
                return None
            future = next(iter(queue))
            return Delivery(lane, queue.pop(future), future)

    def reply(self, delivery: Delivery, body: bytes) -> None:
        with contextlib.suppress(InvalidStateError):  # the caller has gone
            cast(Future[bytes], delivery.receipt).set_result(body)

    def depth(self, lane: Lane) -> int:
        return self._unanswered[lane]

    def announce(self, worker: str, info: bytes) -> None:
        self._workers[worker] = info  # with no expiry: however busy, it lives while its API does

    def retire(self, worker: str) -> None:
        self._workers.pop(worker, None)

    def workers(self) -> dict[str, bytes]:
        return self._workers.copy()

    def keep_pixels(
        self, pixels: Mapping[str, bytes], budget: int, pool: Pool = Pool.INPUTS
    ) -> None:
        kept = self._pixels[pool]
        with self._changed:
            for key in [key for key in pixels if key not in kept]:
                kept[key] = pixels[key]
                self._pixel_bytes[pool] += len(pixels[key])
            while self._pixel_bytes[pool] > budget:
                self._pixel_bytes[pool] -= len(kept.popitem(last=False)[1])

    def pixels(self, keys: Iterable[str], pool: Pool = Pool.INPUTS) -> dict[str, bytes]:
        kept = self._pixels[pool]
        with self._changed:
            return {key: kept[key] for key in keys if key in kept}

    def has_pixels(self, keys: Iterable[str], pool: Pool) -> set[str]:
        return set(self.pixels(keys, pool))

    def drop_pixels(self, prefix: str, pool: Pool = Pool.INPUTS) -> None:
        kept = self._pixels[pool]
        with self._changed:
            for key in [key for key in kept if key.startswith(prefix)]:
                self._pixel_bytes[pool] -= len(kept.pop(key))

    def close(self) -> None:
        for pool in Pool:
            self.drop_pixels("", pool)
