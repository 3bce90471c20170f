"""Limits on requests' bodies: on the size and the pace of each, and on the memory of all."""

import asyncio
import re
import time

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive

from clipshift.service import limits
from clipshift.service.settings import Settings

_IMAGES = re.compile(r"/classify|/hf|/tasks/[^/]+/(hf|examples)")
_SNAPSHOT = re.compile(r"/tasks/[^/]+/snapshots/[^/]+")
LAGGING = 1.0  # seconds behind the slowest pace, from which an upload gives way to any other

# Refusals are HTTPExceptions, because FastAPI turns any other error in reading a body into a 400.
_BUSY = 429, "Too many uploads are in progress. Try again shortly."
_SLOW = 408, "The request's body stopped coming, or came too slowly."


class Budget:
    """Memory that the bodies of requests in progress share."""

    def __init__(self, size: int) -> None:
        self._size, self._used = size, 0
        self._held: dict[Body, int] = {}

    def make_room(self, body: Body, more: int) -> None:
        """If need be, at the cost of unfinished uploads that are larger or lagging.

        So those cannot keep out real photos, even before their deadlines.
        """
        own = self._held.get(body, 0)
        # A lone body is bound by its own limit only.
        lacking = min(self._used + more - self._size, self._used - own)
        if not more or lacking <= 0:
            return
        size = max(body.declared, own + more)
        yielding = [other for other in self._held if other is not body and other.yields_to(size)]
        if sum(self._held[other] for other in yielding) < lacking:
            raise HTTPException(*_BUSY)
        yielding.sort(key=lambda other: other.lag)
        while lacking > 0:
            slowest = yielding.pop()
            lacking -= self.release(slowest)
            slowest.evict()

    def hold(self, body: Body, more: int) -> None:
        self.make_room(body, more)
        self._held[body] = self._held.get(body, 0) + more
        self._used += more

    def release(self, body: Body) -> int:
        freed = self._held.pop(body, 0)
        self._used -= freed
        return freed


class Body:
    """Counts and times a body as it arrives, since a chunked one declares no length."""

    def __init__(self, receive: Receive, limit: int, budget: Budget, settings: Settings) -> None:
        self._receive, self._limit, self._budget = receive, limit, budget
        self._patience = settings.client_timeout
        self._time_left = settings.request_timeout
        self.declared = self._received = 0
        self._complete = self._evicted = False
        self._lag = 0.0
        self._waiting: tuple[float, asyncio.Timeout] | None = None  # since when, and until when

    def declare(self, size: int) -> None:
        self.declared = size
        self._check_size(size)
        self._budget.make_room(self, size)

    @property
    def lag(self) -> float:
        """Seconds by which the sender is behind the slowest pace. An early burst earns nothing."""
        return self._lag + (time.monotonic() - self._waiting[0] if self._waiting else 0)

    def yields_to(self, size: int) -> bool:
        return not self._complete and (self._received > size or self.lag > LAGGING)

    def evict(self) -> None:
        self._evicted = True
        if self._waiting and not self._waiting[1].expired():
            self._waiting[1].reschedule(0)

    async def receive(self) -> Message:
        if self._complete:  # all that is left to hear is that the caller has gone
            return await self._receive()
        message = await self._receive_in_time()
        size = len(message.get("body", b""))
        self._check_size(self._received + size)
        self._budget.hold(self, size)
        self._received += size
        self._lag = max(0, self._lag - size / limits.SLOWEST_BYTES_PER_SECOND)
        self._complete = not message.get("more_body")
        return message

    async def _receive_in_time(self) -> Message:
        started = time.monotonic()
        seconds = 0 if self._evicted else min(self._patience - self._lag, self._time_left)
        try:
            async with asyncio.timeout(seconds) as timeout:
                self._waiting = started, timeout
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(*(_BUSY if self._evicted else _SLOW)) from None
        finally:
            self._lag, self._waiting = self.lag, None
            self._time_left -= time.monotonic() - started
        if self._evicted:
            raise HTTPException(*_BUSY)
        return message

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            megabytes = self._limit // limits.MB
            raise HTTPException(413, f"The body exceeds the limit of {megabytes} MB.")

    def close(self) -> None:
        self._budget.release(self)


class Bodies:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._common = Budget(settings.max_pending_mb * limits.MB)
        # Apart, since one snapshot could take all the room of photos, and they all of its room.
        self._snapshots = Budget(limits.SNAPSHOT_BYTES)

    def open(self, path: str, receive: Receive) -> Body:
        if _SNAPSHOT.fullmatch(path):
            return Body(receive, limits.SNAPSHOT_BYTES, self._snapshots, self._settings)
        limit = limits.REQUEST_BYTES if _IMAGES.fullmatch(path) else limits.SPEC_BYTES
        return Body(receive, limit, self._common, self._settings)
