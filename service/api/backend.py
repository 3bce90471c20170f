"""The API's line to the workers and the store."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated, Any

from cachetools import TTLCache
from fastapi import Depends, Request
from msgspec import msgpack
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from clipshift.service import jobs
from clipshift.service.broker import Broker, Lane
from clipshift.service.errors import ServiceError
from clipshift.service.settings import Settings
from clipshift.service.store import Records, TaskRecord
from clipshift.service.thumbnails import Thumbnails

CHECK_INTERVAL = 0.5  # seconds between looks at whether a caller and the workers are still there
LEARNING_PATIENCE = 5  # seconds for which a call waits for the learning that is due
NO_WORKER = "No worker is running. It may still be loading its model."

# By task id and image id: whether a worker in this process can answer without the pixels.
Recognises = Callable[[str, str], bool]


class Backend:
    """One for each API process. Only the event loop calls it."""

    def __init__(
        self, settings: Settings, records: Records, broker: Broker, recognises: Recognises | None
    ) -> None:
        self.settings, self.records, self.broker = settings, records, broker
        self.recognises = recognises
        self.thumbnails = Thumbnails(broker, records.store, settings)
        self._recent: TTLCache[str, list[jobs.WorkerInfo]] = TTLCache(1, CHECK_INTERVAL)
        self._admitted: Counter[str] = Counter()  # images, by task
        self._queued: Counter[str] = Counter()
        self._queue_moved = asyncio.Condition()

    async def workers(self) -> list[jobs.WorkerInfo]:
        if not (workers := self._recent.get("workers")):
            infos = await run_in_threadpool(self.broker.workers)
            workers = [msgpack.decode(info, type=jobs.WorkerInfo) for info in infos.values()]
            self._recent["workers"] = workers
        if not workers:
            raise ServiceError("unavailable", NO_WORKER)
        return workers

    async def record(self, task: str) -> TaskRecord:
        return await run_in_threadpool(self.records.get, task)

    async def model_for(self, record: TaskRecord) -> jobs.ModelInfo:
        for worker in await self.workers():
            for model in worker.models:
                if model.fingerprint == record.fingerprint:
                    return model
        message = f"No worker runs the task's weights. Start one with --model {record.model}."
        raise ServiceError("model_unavailable", message)

    @contextmanager
    def admit(self, task: str, images: int) -> Iterator[None]:
        """Refuse at once what could not be answered soon. One task may take half of the room."""
        room, total, own = (
            self.settings.max_pending_images,
            self._admitted.total(),
            self._admitted[task],
        )
        if (total and total + images > room) or (own and own + images > room / 2):
            raise ServiceError("overloaded", "Too many images are waiting. Try again shortly.")
        self._admitted += Counter({task: images})
        try:
            yield
        finally:
            self._admitted -= Counter({task: images})

    @asynccontextmanager
    async def turn(self, task: str, images: int) -> AsyncIterator[None]:
        """Queue only enough of a task to keep the workers busy, so that others never wait long."""
        window = 2 * sum(worker.batch_size for worker in await self.workers())
        async with self._queue_moved:
            await self._queue_moved.wait_for(lambda: self._queued[task] < window)
            self._queued += Counter({task: images})
        try:
            yield
        finally:
            self._queued -= Counter({task: images})
            async with self._queue_moved:
                self._queue_moved.notify_all()


class Call:
    """One request's use of the backend. All of its waiting shares a deadline."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.backend: Backend = request.app.state.backend
        self.records = self.backend.records
        self.deadline = time.time() + self.backend.settings.request_timeout

    async def control(self, job: jobs.ControlJob | jobs.LabelJob, result: Any = None) -> Any:
        if not isinstance(job, jobs.CreateTask):
            await self.backend.model_for(await self.backend.record(job.task))
        lane = Lane.LABELS if isinstance(job, jobs.LabelJob) else Lane.CONTROL
        return await self._ask(lane, job, result)

    async def classify(self, job: jobs.Classify) -> jobs.Classified:
        async with self.backend.turn(job.task, len(job.images)):
            return await self._ask(Lane.IMAGES, job, jobs.Classified)

    async def _ask(self, lane: Lane, job: jobs.Job, result: Any) -> Any:
        await self._check_worth_waiting()
        job.deadline = self.deadline
        submit = self.backend.broker.submit
        reply = asyncio.wrap_future(
            await run_in_threadpool(lambda: submit(lane, msgpack.encode(job)))
        )
        try:
            while not (await asyncio.wait([reply], timeout=CHECK_INTERVAL))[0]:
                await self._check_worth_waiting()
            return jobs.unpack_reply(reply.result(), result)
        finally:
            reply.cancel()

    async def settle(
        self, task: str, patience: float | None = None, practice: bool = False
    ) -> bool:
        """Wait for the learning that is due now, and with `practice` for that which follows it.

        False if that takes over `patience` seconds.
        """
        started, first = time.monotonic(), await self.backend.record(task)
        record = first
        if patience is not None:
            self.deadline = max(self.deadline, time.time() + patience + 1)
        while record.origin == first.origin and (
            record.settled < first.revision or (practice and record.may_practise)
        ):
            waited = time.monotonic() - started
            if patience is not None and waited >= patience:
                return False
            await self.backend.model_for(record)
            await self._check_worth_waiting()
            await asyncio.sleep(min(0.1, 0.005 + waited / 20))
            record = await self.backend.record(task)
        return True

    async def _check_worth_waiting(self) -> None:
        if await self.request.is_disconnected():
            raise ClientDisconnect
        if time.time() > self.deadline:
            seconds = self.backend.settings.request_timeout
            raise ServiceError("timeout", f"There was no result within {seconds:g} seconds.")
        await self.backend.workers()


async def _call(request: Request) -> Call:
    return Call(request)


Calling = Annotated[Call, Depends(_call)]
