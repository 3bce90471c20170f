"""Tasks as typed records, and transactions on them, over either back end."""

import contextlib
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from msgspec import Struct, field, json
from msgspec.structs import replace

from clipshift.adapters.core.labels import Label, Progress
from clipshift.service import limits
from clipshift.service.errors import ServiceError
from clipshift.service.results import SnapshotInfo
from clipshift.service.store import migration
from clipshift.service.store.base import Document, Shelf, Store, Writes

HOPEFUL_ATTEMPTS = 3  # after these have met a conflict, a transaction reserves the task
RESERVATIONS = (4.0, 16.0, 64.0)  # seconds for which others wait, on each further attempt
POLL = 0.005
JOURNAL_LENGTH = 256
LATEST_ANSWERS = 256  # over which the share that a cascade defers fades


def new_token() -> str:
    return uuid.uuid4().hex


class Reservation(Struct, frozen=True):
    """Asks other writers to wait. It only saves time: the compare-and-set keeps things right."""

    token: str
    seconds: float  # counted by each waiter, so that no two clocks need agree


class TaskRecord(Struct, kw_only=True):
    """Every change to a task is a compare-and-set on this record."""

    model: str
    fingerprint: str = field(name="weights")  # the name tells it from format 1
    origin: str = field(default_factory=new_token)  # tells it from a deleted task of the same id
    epoch: str = field(default_factory=new_token)  # changes whenever work in progress is void
    version: int = 0
    frozen: bool = False
    images_seen: int = 0
    waiting: int = 0  # images in the inbox
    sightings: int = 0  # images answered or given as examples, with repeats
    next_trim: int = 0  # the count of sightings at which the oldest are dropped
    routed: int = 0  # a cascade's answers in this epoch
    deferred: float | None = None  # the share of the latest of them that took the full model
    progress: Progress = field(default_factory=Progress)  # the buffer's
    changes: int = 0  # to the buffer; each has its entry in the journal
    revision: int = 0  # rises whenever the learner has something new to look at
    settled: int = 0  # the last revision that it has dealt with
    owes_practice: bool = False  # see adapters.core.method.Method
    practices: int = 0  # each replaces the state under the same version number
    learner: str | None = None  # a lease, which lasts as long as that worker is alive
    reserved: Reservation | None = None
    commits: int = 0  # makes every record differ from the one before

    @property
    def due(self) -> bool:
        return self.settled < self.revision

    @property
    def may_practise(self) -> bool:
        return self.owes_practice and not (self.due or self.frozen)

    @property
    def publication(self) -> Hashable:
        """Differs whenever the documents may differ."""
        return self.epoch, self.settled, self.practices

    def note_routing(self, answers: int, deferred: int) -> None:
        self.routed += answers
        say = answers / max(answers, min(self.routed, LATEST_ANSWERS))
        self.deferred = round((1 - say) * (self.deferred or 0) + say * deferred / answers, 4)

    def set_frozen(self, frozen: bool) -> None:
        if self.frozen and not frozen:
            self.revision += 1  # labels may have come meanwhile
        self.frozen = frozen


class Records:
    def __init__(self, store: Store) -> None:
        self.store = store

    def all(self) -> dict[str, TaskRecord]:
        found = self.store.records().items()
        current = ((task, migration.current(self.store, task, stored)) for task, stored in found)
        return {task: _decode(stored) for task, stored in current if stored}

    def get(self, task: str) -> TaskRecord:
        return _decode(self._stored(task))

    def document(self, task: str, document: Document) -> Any:
        if found := self.store.read(task, Shelf.DOCUMENTS, [document]):
            return json.decode(found[document])
        raise no_task(task)

    def labels(self, task: str, image_ids: Iterable[str] | None = None) -> dict[str, Label]:
        stored = self.store.read(task, Shelf.LABELS, image_ids)
        return {image_id: json.decode(label, type=Label) for image_id, label in stored.items()}

    def snapshots(self, task: str) -> list[SnapshotInfo]:
        self.get(task)
        infos = map(json.decode, self.store.read(task, Shelf.SNAPSHOT_INFO).values())
        return sorted(infos, key=lambda info: (info["created"], info["name"]))

    def snapshot(self, task: str, name: str, shelf: Shelf = Shelf.SNAPSHOTS) -> bytes:
        self.get(task)
        if data := self.store.read(task, shelf, [name]):
            return data[name]
        raise ServiceError("snapshot_not_found", f"Task {task!r} has no snapshot {name!r}.")

    def changed_images(self, task: str, since: int, until: int) -> set[str] | None:
        """Between two counts of a task's `changes`. None if the journal does not go back so far."""
        if until - since > JOURNAL_LENGTH:
            return None
        entries = self.store.read(task, Shelf.JOURNAL, map(str, range(since + 1, until + 1)))
        if len(entries) < until - since:
            return None
        return {image_id for entry in entries.values() for image_id in json.decode(entry)}

    def create(self, task: str, record: TaskRecord, writes: Writes) -> bool:
        """False if the id is taken."""
        if len(self.store.records()) >= limits.TASKS:
            raise ServiceError("limit_reached", f"There are {limits.TASKS} tasks. Delete one.")
        return self.store.commit(task, None, json.encode(record), writes)

    def edit[T](
        self, task: str, change: Callable[[TaskRecord, Writes], T], *, costly: bool = False
    ) -> T:
        """Commit what `change` does to the record and adds to the writes. It reruns on a conflict.

        One that is `costly` to rerun, or that keeps losing, has other writers wait for it.
        """
        for seconds in [0.0] * (0 if costly else HOPEFUL_ATTEMPTS) + [*RESERVATIONS]:
            stored = self._reserve(task, seconds) if seconds else self._when_free(task)
            record = replace(_decode(stored), reserved=None)
            writes: Writes = defaultdict(dict)
            try:
                result = change(record, writes)
                if self._commit(task, stored, record, writes):
                    return result
            except BaseException:
                with contextlib.suppress(ServiceError):
                    self._commit(task, stored, replace(_decode(stored), reserved=None), {})
                raise
        raise busy(task)

    def read_steadily[T](
        self,
        task: str,
        read: Callable[[TaskRecord], T],
        basis: Callable[[TaskRecord], Hashable] = lambda record: record.publication,
    ) -> T:
        """The result of a `read` during which the record's `basis` stayed the same."""
        after = self.get(task)
        for _ in range(HOPEFUL_ATTEMPTS):
            before, result, after = after, read(after), self.get(task)
            if basis(before) == basis(after):
                return result
        return self.edit(task, lambda record, _: read(record), costly=True)

    def delete(self, task: str) -> None:
        while not self.store.commit(task, self._stored(task), None, {}):
            pass

    def _stored(self, task: str) -> bytes:
        if (stored := migration.current(self.store, task, self.store.record(task))) is None:
            raise no_task(task)
        return stored

    def _when_free(self, task: str) -> bytes:
        """Once nobody has the task reserved, or the reservation has outstayed its time."""
        seen, deadline = None, 0.0
        while reservation := _decode(stored := self._stored(task)).reserved:
            if reservation != seen:
                seen, deadline = reservation, time.monotonic() + reservation.seconds
            if time.monotonic() > deadline:
                break
            time.sleep(POLL)
        return stored

    def _reserve(self, task: str, seconds: float) -> bytes:
        while True:  # a write so small loses only to another that succeeds in the same instant
            stored = self._when_free(task)
            record = replace(_decode(stored), reserved=Reservation(new_token(), seconds))
            if self._commit(task, stored, record, {}):
                return json.encode(record)

    def _commit(self, task: str, stored: bytes, record: TaskRecord, writes: Writes) -> bool:
        if not any(writes.values()) and record == _decode(stored):
            return True
        record.commits += 1
        if changed := {*writes.get(Shelf.IMAGES, ()), *writes.get(Shelf.LABELS, ())}:
            record.changes += 1
            writes[Shelf.JOURNAL] = {
                str(record.changes): json.encode(changed),
                str(record.changes - JOURNAL_LENGTH): None,
            }
        return self.store.commit(task, stored, json.encode(record), writes)


def remove_snapshot(name: str, writes: Writes) -> None:
    writes[Shelf.SNAPSHOTS][name] = writes[Shelf.SNAPSHOT_INFO][name] = None


def _decode(stored: bytes) -> TaskRecord:
    return json.decode(stored, type=TaskRecord)


def no_task(task: str) -> ServiceError:
    return ServiceError("task_not_found", f"There is no task {task!r}.")


def busy(task: str) -> ServiceError:
    return ServiceError("overloaded", f"Task {task!r} keeps being changed. Try again shortly.")
