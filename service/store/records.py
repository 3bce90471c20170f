"""Tasks as typed records, and transactions on them, over either back end."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Any, TypeVar

from msgspec import Struct, field, json

from clipshift.service import limits
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import Label
from clipshift.service.results import SnapshotInfo
from clipshift.service.store.base import Shelf, Store, Writes

T = TypeVar("T")


def new_epoch() -> str:
    # Random, not counted, so that a task made again under a deleted one's id is never mistaken.
    return uuid.uuid4().hex


class Head(Struct, kw_only=True):
    """Every change to a task is a compare-and-set on this record."""

    model: str
    fingerprint: str
    epoch: str = field(default_factory=new_epoch)  # changes whenever work in progress is void
    version: int = 0
    frozen: bool = False
    images_seen: int = 0
    waiting: int = 0  # images in the inbox
    clock: int = 0  # see adapters.core.method.Lesson
    revision: int = 0  # rises whenever the learner has something new to look at
    settled: int = 0  # the last revision that it has dealt with
    learner: str | None = None  # a lease, which lasts as long as that worker is alive
    commits: int = 0  # makes every head differ from the one before

    @property
    def due(self) -> bool:
        return self.settled < self.revision

    @property
    def contents(self) -> tuple[str, int, int]:
        """Differs whenever the version, the held images or their labels may differ."""
        return self.epoch, self.settled, self.clock

    def set_frozen(self, frozen: bool) -> None:
        if self.frozen and not frozen:
            self.revision += 1  # labels may have come meanwhile
        self.frozen = frozen


class Part(StrEnum):
    REQUEST = "request"  # the spec that made the task, to recognise a repeat
    SPEC = "spec"
    STATUS = "status"
    ZERO_SHOT = "zero_shot"
    STATE = "state"


class Records:
    def __init__(self, store: Store) -> None:
        self.store = store

    def heads(self) -> dict[str, Head]:
        return {task: json.decode(head, type=Head) for task, head in self.store.heads().items()}

    def head(self, task: str) -> Head:
        return json.decode(self._stored_head(task), type=Head)

    def _stored_head(self, task: str) -> bytes:
        if (head := self.store.head(task)) is None:
            raise _no_task(task)
        return head

    def part(self, task: str, part: Part) -> bytes:
        if data := self.store.read(task, Shelf.PARTS, [part]):
            return data[part]
        raise _no_task(task)

    def document(self, task: str, part: Part) -> Any:
        return json.decode(self.part(task, part))

    def labels(self, task: str, image_ids: Iterable[str] | None = None) -> dict[str, Label]:
        stored = self.store.read(task, Shelf.LABELS, image_ids)
        return {image_id: json.decode(label, type=Label) for image_id, label in stored.items()}

    def snapshots(self, task: str) -> list[SnapshotInfo]:
        self.head(task)
        infos = map(json.decode, self.store.read(task, Shelf.SNAPSHOT_INFO).values())
        return sorted(infos, key=lambda info: (info["created"], info["name"]))

    def snapshot(self, task: str, name: str, shelf: Shelf = Shelf.SNAPSHOTS) -> bytes:
        self.head(task)
        if data := self.store.read(task, shelf, [name]):
            return data[name]
        raise ServiceError("snapshot_not_found", f"Task {task!r} has no snapshot {name!r}.")

    def create(self, task: str, head: Head, writes: Writes) -> bool:
        """False if the id is taken."""
        if len(self.store.heads()) >= limits.TASKS:
            raise ServiceError("limit_reached", f"There are {limits.TASKS} tasks. Delete one.")
        return self.store.commit(task, None, json.encode(head), writes)

    def edit(self, task: str, change: Callable[[Head, Writes], T]) -> T:
        """Commit what `change` does to the head and adds to the writes. It reruns on a conflict."""
        while True:
            stored = self._stored_head(task)
            head = json.decode(stored, type=Head)
            writes: Writes = defaultdict(dict)
            result = change(head, writes)
            if not writes and json.encode(head) == stored:
                return result
            head.commits += 1
            if self.store.commit(task, stored, json.encode(head), writes):
                return result

    def read_steadily(self, task: str, read: Callable[[Head], T]) -> T:
        """Rerun `read` until no version was published and no update ended while it ran."""
        after = self.head(task)
        while True:
            head, result, after = after, read(after), self.head(task)
            if (head.epoch, head.settled) == (after.epoch, after.settled):
                return result

    def delete(self, task: str) -> None:
        while not self.store.commit(task, self._stored_head(task), None, {}):
            pass


def _no_task(task: str) -> ServiceError:
    return ServiceError("task_not_found", f"There is no task {task!r}.")
