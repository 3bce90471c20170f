"""Which task the learner turns to next. Updates take turns, and practice gives way to them all."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from clipshift.adapters.pausing import Interrupted
from clipshift.service.errors import ServiceError
from clipshift.service.store import TaskRecord
from clipshift.service.worker.engine import Engine

# Seconds after an update before any practice, which a stream's next batch would only cut short.
LULL = 0.1


class Agenda:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._fingerprints = {model.fingerprint for model in engine.catalog.models.backbones}
        self._updates: dict[str, None] = {}  # ordered sets of task ids
        self._practices: dict[str, None] = {}
        self._changed = threading.Condition()
        self._lull_ends = 0.0

    def expect(self, task_id: str) -> None:
        """An update, without asking the store."""
        self._add(self._updates, task_id)

    def look_at(self, task_id: str) -> None:
        with _unless_deleted():
            self.consider(task_id, self._engine.records.get(task_id))

    def consider(self, task_id: str, record: TaskRecord) -> None:
        if record.fingerprint in self._fingerprints and (record.due or record.may_practise):
            self._add(self._updates if record.due else self._practices, task_id)

    def do_next(self, wait: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._updates, self._lull_ends - time.monotonic())
            if not (
                waiting := self._changed.wait_for(lambda: self._updates or self._practices, wait)
            ):
                return
            del waiting[task_id := next(iter(waiting))]
        learner = self._engine.learner
        with _unless_deleted(), self._engine.scheduler.learning():
            if waiting is self._practices:
                if self._updates:  # from the batch that it has just waited for
                    self._add(self._practices, task_id)
                    return
                learner.practise(task_id, self._give_way)
            elif learner.update(task_id):
                self._lull_ends = time.monotonic() + LULL
            else:
                return  # another worker has the lease, and will see to what has come meanwhile
            self.consider(task_id, self._engine.records.get(task_id))

    def _add(self, waiting: dict[str, None], task_id: str) -> None:
        with self._changed:
            waiting[task_id] = None
            self._changed.notify()

    def _give_way(self) -> None:
        self._engine.scheduler.pause()
        if self._updates:
            raise Interrupted


@contextmanager
def _unless_deleted() -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        if error.code != "task_not_found":
            raise
