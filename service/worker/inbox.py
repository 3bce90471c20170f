"""Puts answered images where the learner will find them."""

from collections.abc import Sequence

from clipshift.adapters.core.features import Images
from clipshift.adapters.core.method import Method
from clipshift.service import limits
from clipshift.service.store import Records, Shelf, TaskRecord, Writes, entries
from clipshift.service.worker.shelves import pack_images


def take_in(
    records: Records,
    task_id: str,
    method: Method,
    arrivals: Images,
    record: TaskRecord,
    writes: Writes,
) -> None:
    shelves, size = (Shelf.INBOX, Shelf.IMAGES), method.buffer_size
    new = arrivals.without(i for s in shelves for i in records.store.read(task_id, s, arrivals.ids))
    if len(new) and method.learns_from_stream:
        writes[Shelf.INBOX] |= pack_images(new.stamped(record.images_seen))
        record.waiting += len(new)
        record.revision += 1
    record.images_seen += len(new)
    # The learner could keep no more than a buffer's worth. The slack spreads the cost of this.
    if record.waiting > size + max(limits.IMAGES_PER_REQUEST, size // 8):
        _drop_oldest(records, task_id, max(size, len(new)), record, writes)


def replace(
    records: Records, task_id: str, images: Images, record: TaskRecord, writes: Writes
) -> None:
    writes[Shelf.INBOX] |= dict.fromkeys(records.store.keys(task_id, Shelf.INBOX))
    writes[Shelf.INBOX] |= pack_images(images.stamped(record.images_seen - len(images)))
    record.waiting = len(images)


def remove(
    records: Records, task_id: str, image_ids: Sequence[str], record: TaskRecord, writes: Writes
) -> None:
    """Some may have been dropped already."""
    present = set(records.store.keys(task_id, Shelf.INBOX)).intersection(image_ids)
    writes[Shelf.INBOX] |= dict.fromkeys(present)
    record.waiting -= len(present)


def _drop_oldest(
    records: Records, task_id: str, keep: int, record: TaskRecord, writes: Writes
) -> None:
    waiting = records.store.read(task_id, Shelf.INBOX)
    oldest_first = sorted(waiting, key=lambda image_id: entries.unpack(waiting[image_id]).stamp)
    writes[Shelf.INBOX] |= dict.fromkeys(oldest_first[: record.waiting - keep])
    record.waiting = keep
