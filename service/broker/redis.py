"""The broker on Redis Streams: all workers form one consumer group per lane."""

import contextlib
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from typing import NamedTuple, cast

from redis import RedisError, ResponseError

from clipshift.service import redis_pieces
from clipshift.service.broker.base import Delivery, Lane, Pool
from clipshift.service.broker.presence import Presence
from clipshift.service.errors import ServiceError, unavailable_on
from clipshift.service.redis_client import connect

GROUP = "workers"
PIXELS = {pool: [f"clipshift:{pool}{part}" for part in ("", ":order", ":tally")] for pool in Pool}
REPLY_LIFETIME = 60  # seconds for which the replies to a dead API process linger
RECLAIM_INTERVAL = 1.0
TICKET_BYTES = 16

# Both scripts take a pool's PIXELS as their keys.
_FORGET = """
local function forget(key)
    redis.call('HINCRBY', KEYS[3], 'bytes', 0 - redis.call('HSTRLEN', KEYS[1], key))
    redis.call('HDEL', KEYS[1], key)
    redis.call('ZREM', KEYS[2], key)
end
"""
_KEEP_PIXELS = f"""{_FORGET}
for i = 2, #ARGV, 2 do
    if redis.call('HSETNX', KEYS[1], ARGV[i], ARGV[i + 1]) == 1 then
        redis.call('ZADD', KEYS[2], redis.call('HINCRBY', KEYS[3], 'count', 1), ARGV[i])
        redis.call('HINCRBY', KEYS[3], 'bytes', #ARGV[i + 1])
    end
end
while redis.call('HINCRBY', KEYS[3], 'bytes', 0) > tonumber(ARGV[1]) do
    forget(redis.call('ZRANGE', KEYS[2], 0, 0)[1])
end
"""
_DROP_PIXELS = f"""{_FORGET}
for _, key in ipairs(redis.call('ZRANGE', KEYS[2], 0, -1)) do
    if string.sub(key, 1, #ARGV[1]) == ARGV[1] and redis.call('ZREM', KEYS[2], key) == 1 then
        forget(key)
    end
end
"""

# A script, because a full Redis lets one go on writing once it has freed something.
_REPLY = """
redis.call('XDEL', KEYS[1], ARGV[2]); redis.call('XACK', KEYS[1], ARGV[1], ARGV[2])
redis.call('DEL', KEYS[3])
redis.call('RPUSH', KEYS[2], ARGV[3]); redis.call('EXPIRE', KEYS[2], ARGV[4])
"""

_guarded = unavailable_on(RedisError, "queue")


def _stream(lane: Lane) -> str:
    return f"clipshift:jobs:{lane}"


class _Receipt(NamedTuple):
    entry: bytes
    mailbox: bytes
    ticket: bytes
    pieces: bytes  # the list that holds a large body, if any


class RedisBroker:
    def __init__(self, url: str) -> None:
        self._redis = connect(url)
        self._keep_pixels = self._redis.register_script(_KEEP_PIXELS)
        self._drop_pixels = self._redis.register_script(_DROP_PIXELS)
        self._presence = Presence(self._redis)
        # One reader at a time, or a job on its way to one thread would look lost to another.
        self._reading = {lane: threading.Lock() for lane in Lane}
        self._in_hand: dict[Lane, set[bytes]] = {lane: set() for lane in Lane}
        self._next_reclaim = dict.fromkeys(Lane, 0.0)
        self._unsent: deque[tuple[Lane, _Receipt, bytes]] = deque()
        # All replies to this process arrive on one list, so that waiting costs one connection.
        self._mailbox = f"clipshift:replies:{uuid.uuid4().hex}"
        self._waiting: dict[bytes, Future[bytes]] = {}
        self._closed = threading.Event()
        self._withdrawals = ThreadPoolExecutor(1, "withdraw")
        threading.Thread(target=self._listen, name="replies", daemon=True).start()

    @_guarded
    def submit(self, lane: Lane, body: bytes) -> Future[bytes]:
        def withdraw(future: Future[bytes]) -> None:
            self._waiting.pop(ticket, None)
            if future.cancelled() or future.exception():
                self._withdrawals.submit(self._redis.xdel, _stream(lane), entry)
                self._withdrawals.submit(self._redis.unlink, pieces)

        pieces = redis_pieces.upload(self._redis, body) if redis_pieces.is_large(len(body)) else ""
        ticket = uuid.uuid4().bytes
        future = self._waiting[ticket] = Future()
        try:
            fields: dict[str, str | bytes] = {"pieces": pieces} if pieces else {"body": body}
            sender = {"mailbox": self._mailbox, "ticket": ticket}
            entry = self._redis.xadd(_stream(lane), fields | sender)
        except RedisError:
            del self._waiting[ticket]
            self._withdrawals.submit(self._redis.unlink, pieces)
            raise
        future.add_done_callback(withdraw)
        return future

    def _listen(self) -> None:
        while not self._closed.is_set():
            try:
                popped = self._redis.blpop([self._mailbox], timeout=1)
            except RedisError:
                # A restarted queue has lost its jobs, so their callers should try again now.
                lost = ServiceError("unavailable", "The queue was interrupted. Try again.")
                for future in list(self._waiting.values()):
                    with contextlib.suppress(InvalidStateError):
                        future.set_exception(lost)
                self._closed.wait(0.2)
                continue
            if popped and (waiter := self._waiting.get(popped[1][:TICKET_BYTES])):
                with contextlib.suppress(InvalidStateError):
                    waiter.set_result(popped[1][TICKET_BYTES:])
            for _ in range(len(self._unsent)):  # Redis has just answered, so these may now go
                self._send(*self._unsent.popleft())

    @_guarded
    def take(self, lane: Lane, worker: str, wait: float) -> Delivery | None:
        started = time.monotonic()
        if not self._reading[lane].acquire(timeout=wait):
            return None  # the thread that is reading gets the next job
        try:
            left = max(0.001, started + wait - time.monotonic()) if wait else 0
            if delivery := self._read(lane, worker, left):
                self._in_hand[lane].add(cast(_Receipt, delivery.receipt).entry)
            return delivery
        finally:
            self._reading[lane].release()

    def _read(self, lane: Lane, worker: str, wait: float) -> Delivery | None:
        try:
            # Only with a wait, so that an orphan starts a batch and never joins one.
            if wait and (orphan := self._reclaim(lane, worker)):
                return orphan
            block = round(1000 * wait) or None
            read = self._redis.xreadgroup(GROUP, worker, {_stream(lane): ">"}, 1, block)
        except ResponseError as error:
            if not str(error).startswith(("NOGROUP", "UNBLOCKED")):
                raise
            with contextlib.suppress(ResponseError):  # another worker was first
                self._redis.xgroup_create(_stream(lane), GROUP, id="0", mkstream=True)
            read = self._redis.xreadgroup(GROUP, worker, {_stream(lane): ">"}, 1)
        return self._delivery(lane, *read[0][1][0]) if read else None

    def _reclaim(self, lane: Lane, worker: str) -> Delivery | None:
        """Take over a dead worker's job, or one that was sent to this worker and never came."""
        if time.monotonic() < self._next_reclaim[lane]:
            return None
        stream, others = _stream(lane), self._presence.workers().keys() - {worker}
        in_hand = self._in_hand[lane].copy()  # first, since other threads go on replying
        holders = self._redis.xpending(stream, GROUP)["consumers"]
        for name in {holder["name"].decode() for holder in holders} - others:
            for job in self._redis.xpending_range(
                stream, GROUP, "-", "+", len(in_hand) + 100, name
            ):
                if (entry := job["message_id"]) in in_hand:
                    continue
                attempt = job["times_delivered"] + (name != worker)
                # The idle time makes the claim fail if another worker has just made it.
                idle = job["time_since_delivered"]
                for _, fields in self._redis.xclaim(
                    stream, GROUP, worker, idle, [entry], retrycount=attempt
                ):
                    return self._delivery(lane, entry, fields, attempt)
        for consumer in self._redis.xinfo_consumers(stream, GROUP):
            if not consumer["pending"] and consumer["idle"] > 1000 * REPLY_LIFETIME:
                self._redis.xgroup_delconsumer(stream, GROUP, consumer["name"])
        self._next_reclaim[lane] = time.monotonic() + RECLAIM_INTERVAL
        return None

    def _delivery(
        self, lane: Lane, entry: bytes, fields: dict[bytes, bytes], attempt: int = 1
    ) -> Delivery | None:
        pieces = fields.get(b"pieces", b"")
        body = redis_pieces.download(self._redis, pieces) if pieces else fields[b"body"]
        if body is None:  # withdrawn just now, or its caller is long dead
            self._redis.xdel(_stream(lane), entry)
            return None
        receipt = _Receipt(entry, fields[b"mailbox"], fields[b"ticket"], pieces)
        return Delivery(lane, body, receipt, attempt)

    def reply(self, delivery: Delivery, body: bytes) -> None:
        self._send(delivery.lane, cast(_Receipt, delivery.receipt), body)

    def _send(self, lane: Lane, receipt: _Receipt, body: bytes) -> None:
        """A caller ignores a second copy of a reply, whereas few jobs may be done twice."""
        arguments = GROUP, receipt.entry, receipt.ticket + body, REPLY_LIFETIME
        try:
            self._redis.eval(_REPLY, 3, _stream(lane), receipt.mailbox, receipt.pieces, *arguments)
        except RedisError:
            self._unsent.append((lane, receipt, body))
        else:
            self._in_hand[lane].discard(receipt.entry)

    @_guarded
    def depth(self, lane: Lane) -> int:
        return self._redis.xlen(_stream(lane))

    @_guarded
    def announce(self, worker: str, info: bytes) -> None:
        self._presence.announce(worker, info)

    @_guarded
    def retire(self, worker: str) -> None:
        self._presence.retire(worker)

    @_guarded
    def workers(self) -> dict[str, bytes]:
        return self._presence.workers()

    @_guarded
    def keep_pixels(
        self, pixels: Mapping[str, bytes], budget: int, pool: Pool = Pool.INPUTS
    ) -> None:
        pairs = (part for pair in pixels.items() for part in pair)
        self._keep_pixels(PIXELS[pool], [budget, *pairs])

    @_guarded
    def pixels(self, keys: Iterable[str], pool: Pool = Pool.INPUTS) -> dict[str, bytes]:
        keys = list(keys)
        values = self._redis.hmget(PIXELS[pool][0], keys) if keys else []
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    @_guarded
    def has_pixels(self, keys: Iterable[str], pool: Pool) -> set[str]:
        keys = list(keys)
        places = self._redis.zmscore(PIXELS[pool][1], keys) if keys else []
        return {key for key, place in zip(keys, places, strict=True) if place is not None}

    @_guarded
    def drop_pixels(self, prefix: str, pool: Pool = Pool.INPUTS) -> None:
        self._drop_pixels(PIXELS[pool], [prefix])

    def close(self) -> None:
        self._closed.set()
        self._withdrawals.shutdown()
        self._presence.close()
