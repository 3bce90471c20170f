"""The images that a task holds, and their form in the store."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from clipshift.adapters.core.method import BACKGROUND, UNLABELLED, State
from clipshift.service.jobs import Label
from clipshift.service.store import Records, Shelf, Writes
from clipshift.service.worker import tensors
from clipshift.service.worker.task import Task, Version

STAMP_BYTES = 8


def pack_entry(stamp: int, embedding: Tensor) -> bytes:
    """`stamp` orders the images of a shelf by arrival."""
    return stamp.to_bytes(STAMP_BYTES, "big") + tensors.to_bytes(embedding, torch.float16)


def restamp(entry: bytes, stamp: int) -> bytes:
    return stamp.to_bytes(STAMP_BYTES, "big") + entry[STAMP_BYTES:]


def stamp_of(entry: bytes) -> int:
    return int.from_bytes(entry[:STAMP_BYTES], "big")


def embeddings_of(entries: Iterable[bytes], task: Task) -> Tensor:
    rows = (entry[STAMP_BYTES:] for entry in entries)
    stacked = tensors.from_bytes(rows, torch.float16, task.backbone.width)
    return stacked.to(task.backbone.device).float()


def in_order(entries: Mapping[str, bytes]) -> dict[str, bytes]:
    return dict(sorted(entries.items(), key=lambda item: (item[1][:STAMP_BYTES], item[0])))


def view_key(image_id: str, name: str) -> str:
    return f"{image_id}/{name}"


def discard(records: Records, task_id: str, image_ids: Iterable[str], writes: Writes) -> None:
    """Add the deletion of images, with their views, to `writes`."""
    if doomed := set(image_ids):
        views = [*records.store.keys(task_id, Shelf.VIEWS), *writes[Shelf.VIEWS]]
        writes[Shelf.VIEWS] |= {key: None for key in views if key.partition("/")[0] in doomed}
        writes[Shelf.IMAGES] |= dict.fromkeys(doomed)


@dataclass(frozen=True)
class Holdings:
    """A task's stream buffer and labelled images."""

    task: Task
    entries: Mapping[str, bytes]  # by image id, oldest first
    labels: Mapping[str, Label]

    @classmethod
    def read(cls, records: Records, task_id: str, task: Task) -> "Holdings":
        entries = in_order(records.store.read(task_id, Shelf.IMAGES))
        # Labels are read second, so that a new example is never taken for an unlabelled image.
        labels = {i: label for i, label in records.labels(task_id).items() if i in entries}
        return cls(task, entries, labels)

    def embeddings(self, image_ids: Iterable[str]) -> Tensor:
        return embeddings_of((self.entries[image_id] for image_id in image_ids), self.task)

    def only(self, image_ids: Iterable[str]) -> "Holdings":
        """With the unlabelled images cut down to `image_ids`."""
        kept = {*image_ids, *self.labels}
        return Holdings(
            self.task, {i: e for i, e in self.entries.items() if i in kept}, self.labels
        )

    def version(self, number: int, state: State) -> Version:
        return self.task.version(number, state, self.embeddings(state.image_ids))

    @cached_property
    def unlabelled(self) -> list[str]:
        return [image_id for image_id in self.entries if image_id not in self.labels]

    @cached_property
    def _class_index(self) -> dict[str | None, int]:
        return {None: BACKGROUND} | {label: i for i, label in enumerate(self.task.vocabulary.ids)}

    def labelled(self, *, holdout: bool) -> list[str]:
        """Labels of a class that has been removed are set aside until it returns."""
        return [
            image_id
            for image_id in self.entries
            if (label := self.labels.get(image_id))
            and label.holdout == holdout
            and label.label in self._class_index
        ]

    def class_indices(self, image_ids: Sequence[str]) -> Tensor:
        labels = (self.labels.get(image_id) for image_id in image_ids)
        indices = [self._class_index[label.label] if label else UNLABELLED for label in labels]
        return torch.tensor(indices, dtype=torch.long, device=self.task.backbone.device)
