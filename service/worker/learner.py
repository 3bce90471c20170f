"""One update of one task: take in new images, learn, check the result, publish it."""

import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import torch
from torch import Tensor

from clipshift.adapters.core import buffer
from clipshift.adapters.core.method import Lesson
from clipshift.adapters.pausing import Pause, Pausing
from clipshift.adapters.views import Views
from clipshift.service.errors import ServiceError
from clipshift.service.results import Status, Withheld
from clipshift.service.store import Head, Part, Shelf, Writes
from clipshift.service.worker import metrics, tensors
from clipshift.service.worker.catalog import Catalog, write_status, write_version
from clipshift.service.worker.device import Interrupted
from clipshift.service.worker.holdings import (
    Holdings,
    discard,
    embeddings_of,
    in_order,
    restamp,
    stamp_of,
    view_key,
)
from clipshift.service.worker.review import likeliest_classes, review
from clipshift.service.worker.task import Version
from clipshift.service.worker.views import ViewSource

logger = logging.getLogger(__name__)

CHECK_INTERVAL = 0.2  # seconds between looks at whether an update has become pointless


@dataclass(frozen=True)
class Learner:
    worker: str
    catalog: Catalog
    view_source: ViewSource
    live_workers: Callable[[], Collection[str]]
    pause: Pause

    def update(self, task_id: str) -> bool:
        """Do all the learning that is due. False if there is none, or another worker is at it."""
        records = self.catalog.records
        if not records.edit(task_id, self._take_lease):
            return False
        try:
            with metrics.LEARNER_SECONDS.time():
                outcome = _Update(self, task_id, *self.catalog.published(task_id)).run()
        except Interrupted:
            outcome = "interrupted"
        finally:
            records.edit(task_id, self._return_lease)
        metrics.LEARNER_UPDATES.labels(outcome).inc()
        return True

    def _take_lease(self, head: Head, _: Writes) -> bool:
        taken = head.learner not in (None, self.worker) and head.learner in self.live_workers()
        if taken or not head.due:
            return False
        head.learner = self.worker
        return True

    def _return_lease(self, head: Head, _: Writes) -> None:
        if head.learner == self.worker:
            head.learner = None


@dataclass
class _Update:
    learner: Learner
    task_id: str
    head: Head  # as the update found it
    current: Version
    new_views: dict[str, bytes] = field(default_factory=dict)
    next_check: float = 0.0

    def __post_init__(self) -> None:
        self.records, self.task = self.learner.catalog.records, self.current.task

    def run(self) -> str:
        inbox = in_order(self.records.store.read(self.task_id, Shelf.INBOX))
        before = Holdings.read(self.records, self.task_id, self.task)
        with Pausing(self._pause):
            admitted = self._admit(before, inbox)
            clock = self.head.clock + len(admitted)
            everything = Holdings(self.task, {**before.entries, **admitted}, before.labels)
            holdings = self._evict(everything, clock)
        version, status = self._next_version(holdings, clock)
        # The version that goes on answering may still refer to images that have aged out.
        evicted = everything.entries.keys() - holdings.entries.keys() - {*version.state.image_ids}

        def publish(head: Head, writes: Writes) -> None:
            self._check(head)
            head.settled, head.learner = self.head.revision, None
            head.waiting -= len(inbox)
            head.clock += len(admitted)
            writes[Shelf.INBOX] |= dict.fromkeys(inbox)
            writes[Shelf.IMAGES] |= admitted
            writes[Shelf.VIEWS] |= self.new_views
            labelled_meanwhile = self.records.labels(self.task_id, evicted).keys()
            discard(self.records, self.task_id, evicted - labelled_meanwhile, writes)
            write_status(status, writes)
            if version is not self.current:
                write_version(version, head, writes)

        self.records.edit(self.task_id, publish)
        self.learner.catalog.remember(self.task_id, self.head, version)
        if version is not self.current:
            return "published"
        return status["withheld"]["reason"] if status["withheld"] else "unchanged"

    def _check(self, head: Head) -> None:
        expected = (self.head.epoch, self.head.frozen, self.learner.worker)
        if (head.epoch, head.frozen, head.learner) != expected:
            raise Interrupted  # the task changed, or another worker took it over

    def _pause(self) -> None:
        self.learner.pause()
        if time.monotonic() >= self.next_check:
            self._check(self.records.head(self.task_id))
            self.next_check = time.monotonic() + CHECK_INTERVAL

    def _admit(self, holdings: Holdings, inbox: dict[str, bytes]) -> dict[str, bytes]:
        """The inbox's images that repeat no other, stamped with the clock."""
        arrivals = {i: entry for i, entry in inbox.items() if i not in holdings.entries}
        held = holdings.embeddings(holdings.entries)
        novel = buffer.novel(held, embeddings_of(arrivals.values(), self.task)).tolist()
        image_ids = [
            image_id for image_id, is_novel in zip(arrivals, novel, strict=True) if is_novel
        ]
        return {i: restamp(arrivals[i], s) for s, i in enumerate(image_ids, self.head.clock + 1)}

    def _evict(self, holdings: Holdings, clock: int) -> Holdings:
        image_ids = holdings.unlabelled
        classes = likeliest_classes(self.current, holdings.embeddings(image_ids))
        ages = classes.new_tensor([clock - stamp_of(holdings.entries[i]) for i in image_ids])
        stay = buffer.survivors(classes, ages, self.task.buffer_size).tolist()
        return holdings.only(i for i, stays in zip(image_ids, stay, strict=True) if stays)

    def _next_version(self, holdings: Holdings, clock: int) -> tuple[Version, Status]:
        """The version to answer with from now on, which may be the current one."""
        refused: Withheld | None = None
        try:
            if candidate := self._learn(holdings, clock):
                self._pause()
                verdict = review(candidate, holdings)
                if not (refused := verdict.objection):
                    return candidate, verdict.status
        except (Interrupted, ServiceError):
            raise
        except Exception as error:  # the task keeps answering, and its status says what happened
            logger.exception("learning failed", extra={"task": self.task_id})
            refused = {"reason": "failed", "message": f"{type(error).__name__}: {error}"}

        version, verdict = self.current, review(self.current, holdings)
        # A holdout can arrive after the version that it faults. Zero-shot is then the safe answer.
        faulted = verdict.objection and verdict.objection["reason"] == "worse_on_holdout"
        if faulted and refused:
            version = holdings.version(version.number + 1, self.task.method.start())
            verdict = review(version, holdings)
        withheld = refused or self.records.document(self.task_id, Part.STATUS)["withheld"]
        return version, verdict.status | {"withheld": withheld}

    def _learn(self, holdings: Holdings, clock: int) -> Version | None:
        usable = {*holdings.unlabelled, *holdings.labelled(holdout=False)}
        image_ids = [image_id for image_id in holdings.entries if image_id in usable]
        if self.head.frozen or not image_ids:
            return None
        lesson = Lesson(
            image_ids=image_ids,
            images=holdings.embeddings(image_ids),
            labels=holdings.class_indices(image_ids),
            clock=clock,
            look=lambda views, rows: self._look(views, [image_ids[row] for row in rows.tolist()]),
            pause=self._pause,
        )
        if (state := self.task.method.learn(self.current.state, lesson)) is None:
            return None
        self._pause()
        metrics.LEARNER_STEPS.inc(max(0, state.steps - self.current.state.steps))
        return holdings.version(self.current.number + 1, state)

    def _look(self, views: Views, image_ids: list[str]) -> Tensor:
        keys = {image_id: view_key(image_id, views.name) for image_id in image_ids}
        known = self.records.store.read(self.task_id, Shelf.VIEWS, keys.values()) | self.new_views
        missing = [image_id for image_id, key in keys.items() if key not in known]
        size = self.task.backbone.image.size
        for image_id, embeddings in self.learner.view_source(self.task_id, size, views, missing):
            known[keys[image_id]] = embeddings
            if views.stored:
                self.new_views[keys[image_id]] = embeddings
            self._pause()
        width = views.backbone.width
        zeros = bytes(views.count * width * torch.float16.itemsize)
        rows = (known.get(keys[image_id], zeros) for image_id in image_ids)
        stacked = tensors.from_bytes(rows, torch.float16, views.count, width)
        return stacked.to(self.task.backbone.device).float()
