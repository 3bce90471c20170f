"""Runs the core's update for a stored task: takes its lease, reads what is new, and publishes."""

import logging
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs
from torch import Tensor

from clipshift.adapters.core import guard
from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.features import Feature, Images
from clipshift.adapters.core.review import Objection
from clipshift.adapters.core.update import Update, update
from clipshift.adapters.pausing import Interrupted, Pause
from clipshift.service.errors import ServiceError
from clipshift.service.store import Document, Shelf, TaskRecord, Writes
from clipshift.service.worker import inbox, metrics, status
from clipshift.service.worker.catalog import Catalog, Published
from clipshift.service.worker.encoder import Encoder
from clipshift.service.worker.shelves import pack_images, pack_state

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Lease:
    task_id: str
    record: TaskRecord  # as the update found it
    lost: threading.Event = field(default_factory=threading.Event)

    def holds(self, now: TaskRecord | None) -> bool:
        """False once the task has changed or gone, or another worker has taken it over."""
        before = self.record.epoch, self.record.frozen, self.record.learner
        return now is not None and (now.epoch, now.frozen, now.learner) == before


@dataclass
class Learner:
    worker: str
    catalog: Catalog
    encoder: Encoder
    pixels: Callable[[str, Sequence[str]], Mapping[str, bytes]]  # by task id and image ids
    live_workers: Callable[[], Collection[str]]
    pause: Pause
    _lease: _Lease | None = None

    def update(self, task_id: str) -> bool:
        """Do all the learning that is due. False if there is none, or another worker is at it."""
        records = self.catalog.records
        if not records.edit(task_id, self._take_lease):
            return False
        try:
            with metrics.LEARNER_SECONDS.time():
                outcome = self._learn(task_id, self.catalog.published(task_id))
        except Interrupted as interruption:
            if interruption.__cause__:  # a back end is down
                raise interruption.__cause__ from None
            outcome = "interrupted"
        finally:
            self._lease = None
            records.edit(task_id, self._return_lease)
        metrics.LEARNER_UPDATES.labels(outcome).inc()
        return True

    def practise(self, task_id: str, pause: Pause) -> None:
        """It takes no lease, so that it can hold up no update. One that comes first voids it."""
        task = self.catalog.published(task_id)
        if not task.record.may_practise:
            return
        try:
            version = task.version.practised(pause)
        except Interrupted:
            return
        except Exception:  # it is not tried again before the next update
            logger.exception("practice failed", extra={"task": task_id})
            version = task.version
        if not guard.all_finite(version.state.tensors.values()):
            version = task.version
        state = pack_state(version)

        def commit(record: TaskRecord, writes: Writes) -> TaskRecord | None:
            if record.publication != task.record.publication:
                return None
            record.owes_practice, record.practices = False, record.practices + 1
            writes[Shelf.DOCUMENTS][Document.STATE] = state
            return record

        if record := self.catalog.records.edit(task_id, commit):
            metrics.LEARNER_STEPS.inc(version.state.steps - task.version.state.steps)
            self.catalog.remember(task_id, Published(record, task.spec, version))

    def check(self) -> None:
        """From another thread: end the update under way at its next pause, if it is pointless."""
        if lease := self._lease:
            records = self.catalog.records
            exists = records.store.record(lease.task_id) is not None
            if not lease.holds(records.get(lease.task_id) if exists else None):
                lease.lost.set()

    def _take_lease(self, record: TaskRecord, _: Writes) -> bool:
        taken = record.learner not in (None, self.worker) and record.learner in self.live_workers()
        if taken or not record.due:
            return False
        record.learner = self.worker
        return True

    def _return_lease(self, record: TaskRecord, _: Writes) -> None:
        if record.learner == self.worker:
            record.learner = None

    def _learn(self, task_id: str, task: Published) -> str:
        record, backbone = task.record, task.version.vocabulary.backbone
        lease = self._lease = _Lease(task_id, structs.replace(record, learner=self.worker))

        def pause() -> None:
            self.pause()
            if lease.lost.is_set():
                raise Interrupted

        def encode(feature: Feature, image_ids: Sequence[str]) -> Tensor:
            try:
                return self.encoder.from_source(
                    backbone, feature, image_ids, lambda ids: self.pixels(task_id, ids), pause
                )
            except ServiceError as error:  # no fault of the method's, so nothing is withheld
                raise Interrupted from error

        arrivals, before = self.catalog.inbox(task_id, record), self.catalog.buffer(task_id, record)
        done = update(task.version, before, arrivals, encode, pause, frozen=record.frozen)
        metrics.LEARNER_STEPS.inc(max(0, done.version.state.steps - task.version.state.steps))
        self._publish(lease, task, before, arrivals, done)
        if done.withheld:
            return done.withheld.reason
        return "unchanged" if done.version is task.version else "published"

    def _publish(
        self, lease: _Lease, task: Published, before: Buffer, arrivals: Images, done: Update
    ) -> None:
        records, task_id, withheld = self.catalog.records, lease.task_id, done.withheld
        if done.version is task.version and not withheld:  # the last verdict stands
            earlier = records.document(task_id, Document.STATUS)["withheld"]
            withheld = earlier and Objection(**earlier)
        documents = status.describe(done.version, done.review, withheld)
        if done.version is not task.version:
            documents[Document.STATE] = pack_state(done.version)
        old, new = before.images.places.keys(), done.buffer.images.places.keys()
        written = pack_images(done.buffer.images.only((new - old) | (new & done.enriched)))

        def commit(record: TaskRecord, writes: Writes) -> None:
            if not lease.holds(record):
                raise Interrupted
            record.version, record.settled = done.version.number, lease.record.revision
            record.progress = record.progress.plus(
                images=done.buffer.progress.images - before.progress.images
            )
            record.owes_practice = task.method.owes_practice(done.version.state)
            record.learner = None
            inbox.remove(records, task_id, arrivals.ids, record, writes)
            labelled_meanwhile = records.labels(task_id, old - new).keys()
            writes[Shelf.IMAGES] |= written | dict.fromkeys(old - new - labelled_meanwhile)
            writes[Shelf.DOCUMENTS] |= documents

        records.edit(task_id, commit)
        self.catalog.remember(task_id, replace(task, version=done.version))
