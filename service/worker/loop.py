"""The worker's threads: one or more for each lane, and learning, housekeeping and heartbeat."""

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from msgspec import DecodeError, msgpack

from clipshift.service import jobs
from clipshift.service.broker import Delivery, Lane
from clipshift.service.errors import REFUSALS, ServiceError, as_service_error
from clipshift.service.worker import metrics
from clipshift.service.worker.agenda import Agenda
from clipshift.service.worker.answering import NO_TASK
from clipshift.service.worker.engine import Engine
from clipshift.service.worker.models import describe_model
from clipshift.service.worker.scheduler import yield_to_other_threads

logger = logging.getLogger(__name__)

POLL = 0.2  # seconds for which an idle thread waits for work before it looks around
HEARTBEAT = SWEEP = 1.0
PATIENCE, PATIENCE_PER_IMAGE = 120.0, 10.0  # a batch that takes longer than this has hung
MAX_ATTEMPTS = 2
LINGER_SHARE, MAX_LINGER = 0.03, 0.01  # of the last batch's time; seconds
LINGER_STEP = 0.001  # Redis would round a blocking read up to a tenth of a second

_JOB_TYPES: dict[Lane, Any] = {
    Lane.IMAGES: jobs.Classify,
    Lane.LABELS: jobs.LabelJob,
    Lane.CONTROL: jobs.ControlJob,
}
# Several, so that a long job for one task holds up no other's.
_THREADS = {Lane.LABELS: 2, Lane.CONTROL: 3}


def _abort(reason: str, cause: Exception | None = None) -> NoReturn:
    """End the process, so that its supervisor restarts it and other workers take its jobs."""
    logger.critical("exiting: %s", reason, exc_info=cause)
    os._exit(1)


class Worker:
    metrics = metrics.REGISTRY

    def __init__(self, engine: Engine, *, supervised: bool = True) -> None:
        """Only a `supervised` worker may end its process, to be restarted."""
        self._engine, self._broker, self._supervised = engine, engine.broker, supervised
        models = [describe_model(backbone) for backbone in engine.catalog.models.backbones]
        self._info = msgpack.encode(jobs.WorkerInfo(models, engine.settings.batch_size))
        self._agenda = Agenda(engine)
        # The seconds for which this process has run: one that was suspended has not hung.
        self._awake, self._last_beat = 0.0, time.monotonic()
        self._hung_after = math.inf
        self._last_batch = 0, 0.0  # its requests and its seconds
        self._stopping, self._stopped = threading.Event(), threading.Event()
        duties: dict[str, Callable[[], None]] = {
            "answer": lambda: self._repeat(self._answer, self._stopping),
            **{
                f"{lane}-{number}": partial(self._repeat, partial(self._work, lane), self._stopping)
                for lane, count in _THREADS.items()
                for number in range(count)
            },
            "learn": self._keep_learning,
            "sweep": lambda: self._repeat(self._sweep, self._stopping),
            "beat": lambda: self._repeat(self._beat, self._stopped),
        }
        self._threads = [
            threading.Thread(target=duty, name=name, daemon=True) for name, duty in duties.items()
        ]

    def start(self) -> None:
        self._attempt(lambda: self._broker.announce(self._engine.id, self._info))
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Finish the jobs in hand and take no more. Unfinished learning stays due."""
        self._stopping.set()
        self._engine.scheduler.close()
        *working, heartbeat = self._threads
        for thread in working:
            thread.join()
        self._stopped.set()
        heartbeat.join()
        self._attempt(lambda: self._broker.retire(self._engine.id))

    def _repeat(self, step: Callable[[], None], until: threading.Event) -> None:
        while not until.is_set():
            if not self._attempt(step):
                until.wait(POLL)

    def _attempt(self, step: Callable[[], None]) -> bool:
        try:
            step()
        except ServiceError as error:  # a back end is down, and may come back
            logger.warning(error.message)
        except Exception:
            logger.exception("unexpected failure")
        else:
            return True
        return False

    def _answer(self) -> None:
        self._hung_after = self._awake + PATIENCE
        if not (batch := self._gather()):
            return
        self._hung_after += PATIENCE_PER_IMAGE * sum(len(job.images) for _, job in batch)
        asked = time.monotonic()
        with self._engine.scheduler.answering():
            started = time.monotonic()
            metrics.STAGE_SECONDS.labels("wait").observe(started - asked)
            unanswered = {place: delivery for place, (delivery, _) in enumerate(batch)}
            try:
                for place, outcome in self._engine.classify([job for _, job in batch]):
                    self._reply(unanswered.pop(place), outcome)
            except Exception as error:
                for delivery in unanswered.values():
                    self._reply(delivery, error)
            self._last_batch = len(batch), time.monotonic() - started
            for _, job in batch:
                if job.learn:
                    self._agenda.expect(job.task)

    def _gather(self) -> list[tuple[Delivery, jobs.Classify]]:
        """The requests that are waiting. Callers who were just answered together tend to come
        back together, so it lingers for those, but a lone caller never waits for company."""
        if not (first := self._take(Lane.IMAGES, POLL)):
            self._last_batch = 0, 0.0
            return []
        batch, (callers, seconds) = [first], self._last_batch
        size = self._engine.settings.batch_size
        room = size - len(first[1].images)
        # If the queue fails now, those that were taken must still be answered.
        with contextlib.suppress(ServiceError):
            # A job that has outlived a worker runs alone, in case it was the cause.
            while room > 0 and first[0].attempt == 1:
                # A small batch waits for one more, so that groups which take turns merge.
                expected = callers + (callers > 1 and room > size / 2)
                linger = min(MAX_LINGER, LINGER_SHARE * seconds) if len(batch) < expected else 0
                if not (taken := self._take_within(linger)):
                    break
                batch.append(taken)
                room -= len(taken[1].images)
        return batch

    def _take_within(self, seconds: float) -> tuple[Delivery, jobs.Classify] | None:
        deadline = time.monotonic() + seconds
        while not (taken := self._take(Lane.IMAGES, 0)) and time.monotonic() < deadline:
            time.sleep(LINGER_STEP)
        return taken

    def _work(self, lane: Lane) -> None:
        if not (taken := self._take(lane, POLL)):
            return
        delivery, job = taken
        try:
            outcome = self._engine.control(job)
        except Exception as error:
            outcome = error
        self._reply(delivery, outcome)
        self._engine.learner.check()
        self._agenda.look_at(job.task)

    def _take(self, lane: Lane, wait: float) -> tuple[Delivery, Any] | None:
        while delivery := self._broker.take(lane, self._engine.id, wait):
            try:
                job = msgpack.decode(delivery.body, type=_JOB_TYPES[lane])
            except DecodeError as error:  # from an API of another release
                self._reply(delivery, error)
                continue
            if time.time() > job.deadline:
                self._reply(delivery, ServiceError("timeout", "The request waited too long."))
            elif delivery.attempt > MAX_ATTEMPTS:
                message = f"{MAX_ATTEMPTS} workers died while they held this request."
                self._reply(delivery, ServiceError("worker_crashed", message))
            else:
                return delivery, job
        return None

    def _reply(self, delivery: Delivery, outcome: object) -> None:
        if (
            isinstance(outcome, RuntimeError)
            and self._supervised
            and not self._engine.device_works()
        ):
            _abort("the device is broken", outcome)
        if isinstance(outcome, REFUSALS):
            outcome = as_service_error(outcome)
        elif isinstance(outcome, Exception) and not isinstance(outcome, ServiceError):
            logger.error("job failed", exc_info=outcome)
            outcome = ServiceError("internal_error", "The worker failed. Its log has the cause.")
        try:
            body = jobs.pack_reply(outcome)
        except (TypeError, ValueError) as error:
            self._reply(delivery, error)
            return
        metrics.JOBS.labels(outcome.code if isinstance(outcome, ServiceError) else "ok").inc()
        self._broker.reply(delivery, body)

    def _keep_learning(self) -> None:
        yield_to_other_threads()
        self._repeat(lambda: self._agenda.do_next(POLL), self._stopping)

    def _beat(self) -> None:
        """Never touches the store or a cache, whose locks a large task can hold for long."""
        before, self._last_beat = self._last_beat, time.monotonic()
        self._awake += min(self._last_beat - before, 2 * HEARTBEAT)
        if self._supervised and self._awake > self._hung_after and not self._stopping.is_set():
            _abort("the answering loop has hung")
        self._broker.announce(self._engine.id, self._info)
        self._stopped.wait(HEARTBEAT)

    def _sweep(self) -> None:
        self._engine.learner.check()
        records = self._engine.records.all()
        for cache in (self._engine.catalog.cache, self._engine.encoder.recent):
            cache.retain({NO_TASK, *records})
        for task_id, record in records.items():  # finds what a dead worker left undone
            self._agenda.consider(task_id, record)
        self._stopping.wait(SWEEP)
