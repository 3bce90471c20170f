"""Each task's published version, loaded from the store and cached."""

import threading
from collections.abc import Collection, Hashable
from typing import Any

from cachetools import LRUCache
from msgspec import json

from clipshift.adapters.core.method import State
from clipshift.service.errors import ServiceError
from clipshift.service.results import Status
from clipshift.service.spec import TaskSpec
from clipshift.service.store import Head, Part, Records, Shelf, Writes
from clipshift.service.worker import tensors
from clipshift.service.worker.holdings import embeddings_of
from clipshift.service.worker.task import Models, Task, Version


class TaskCache:
    """An LRU bounded in bytes, of values with `nbytes`, that can forget all about a task."""

    def __init__(self, budget: int) -> None:
        self._lock = threading.Lock()
        self._items: LRUCache[tuple[str, Hashable], tuple[Any, Hashable]] = LRUCache(
            budget, getsizeof=lambda item: item[0].nbytes
        )

    def get(self, task_id: str, key: Hashable, tag: Hashable = None) -> Any:
        """The value that was put with this very `tag`, or None."""
        with self._lock:
            value, found = self._items.get((task_id, key), (None, None))
        return value if found == tag else None

    def put(self, task_id: str, key: Hashable, value: Any, tag: Hashable = None) -> None:
        with self._lock:
            if value.nbytes <= self._items.maxsize:
                self._items[task_id, key] = value, tag

    def retain(self, task_ids: Collection[str]) -> None:
        with self._lock:
            for key in [key for key in self._items if key[0] not in task_ids]:
                del self._items[key]


class Catalog:
    def __init__(self, records: Records, models: Models, budget: int) -> None:
        self.records, self.models, self.cache = records, models, TaskCache(budget)

    def published(self, task_id: str) -> tuple[Head, Version]:
        """The task's head, and the version that it names."""
        head = self.records.head(task_id)
        cached: Version | None = self.cache.get(task_id, "published", head.epoch)
        if cached and cached.number == head.version:
            return head, cached

        def read(head: Head) -> tuple[Head, dict[str, bytes], list[str], dict[str, bytes]]:
            parts = self.records.store.read(task_id, Shelf.PARTS, Part)
            image_ids = tensors.metadata(parts[Part.STATE])["image_ids"] if parts else []
            return head, parts, image_ids, self.records.store.read(task_id, Shelf.IMAGES, image_ids)

        epoch = head.epoch
        head, parts, image_ids, entries = self.records.read_steadily(task_id, read)
        task = cached.task if cached and epoch == head.epoch else self._build(head, parts)
        check_state_version(task, tensors.metadata(parts[Part.STATE])["state_version"])
        state = State(tensors.load(parts[Part.STATE], task.backbone.device), image_ids)
        memory = embeddings_of((entries[image_id] for image_id in image_ids), task)
        version = task.version(head.version, state, memory)
        self.remember(task_id, head, version)
        return head, version

    def remember(self, task_id: str, head: Head, version: Version) -> None:
        self.cache.put(task_id, "published", version, head.epoch)

    def _build(self, head: Head, parts: dict[str, bytes]) -> Task:
        backbone = self.models.matching(head.model, head.fingerprint)
        zero_shot = tensors.load(parts[Part.ZERO_SHOT], backbone.device)["classes"]
        spec = TaskSpec.model_validate_json(parts[Part.SPEC])
        return Task.build(spec, backbone, zero_shot, self.models.named)


def check_state_version(task: Task, found: int) -> None:
    if found != task.method.state_version:
        raise ServiceError(
            "snapshot_mismatch",
            f"The {task.spec.method} state has version {found}, and this release reads "
            f"version {task.method.state_version}. Upgrade clipshift.",
        )


def write_task(task: Task, writes: Writes) -> None:
    writes[Shelf.PARTS][Part.SPEC] = task.spec.model_dump_json().encode()
    writes[Shelf.PARTS][Part.ZERO_SHOT] = tensors.save({"classes": task.vocabulary.zero_shot})


def write_version(version: Version, head: Head, writes: Writes) -> None:
    head.version = version.number
    writes[Shelf.PARTS][Part.STATE] = tensors.save(
        version.state.tensors,
        image_ids=list(version.state.image_ids),
        state_version=version.task.method.state_version,
    )


def write_status(status: Status, writes: Writes) -> None:
    writes[Shelf.PARTS][Part.STATUS] = json.encode(status)
