"""Puts answered images where the learner will find them."""

from collections.abc import Sequence

from torch import Tensor

from clipshift.service import limits
from clipshift.service.store import Head, Records, Shelf, Writes
from clipshift.service.worker.holdings import pack_entry
from clipshift.service.worker.task import Task


def take_in(
    records: Records, task_id: str, task: Task, image_ids: Sequence[str], embeddings: Tensor
) -> None:
    rows = dict(zip(image_ids, embeddings.cpu(), strict=True))
    # Any more would only be evicted again, unseen.
    capacity = task.buffer_size + limits.IMAGES_PER_REQUEST if task.method.learns_from_stream else 0

    def append(head: Head, writes: Writes) -> None:
        if head.frozen or head.fingerprint != task.backbone.fingerprint:
            return
        held = {
            i
            for shelf in (Shelf.INBOX, Shelf.IMAGES)
            for i in records.store.read(task_id, shelf, rows)
        }
        new = [image_id for image_id in rows if image_id not in held]
        kept = new[: max(0, capacity - head.waiting)]
        for stamp, image_id in enumerate(kept, head.images_seen):
            writes[Shelf.INBOX][image_id] = pack_entry(stamp, rows[image_id])
        head.images_seen += len(new)
        head.waiting += len(kept)
        head.revision += bool(kept)

    records.edit(task_id, append)


def empty(records: Records, task_id: str, head: Head, writes: Writes) -> None:
    writes[Shelf.INBOX] |= dict.fromkeys(records.store.keys(task_id, Shelf.INBOX))
    head.waiting = 0
