"""What a task remembers of the images that it was sent: their names and their answers.

The buffer favours rare classes and drops look-alikes, so it is no fair picture of the stream. The
latest images are therefore also kept as they came, whatever the learner makes of them.
"""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct, msgpack

from clipshift.service import limits
from clipshift.service.jobs import Image
from clipshift.service.results import Answer
from clipshift.service.store import Shelf, Store, TaskRecord, Writes, entries, tally

# In the order in which an image moves, so that it cannot slip between two reads.
HOLDING = (Shelf.RECENT, Shelf.SUGGESTED, Shelf.INBOX, Shelf.IMAGES)
_OWN = (Shelf.SIGHTINGS, Shelf.RECENT, Shelf.SUGGESTED, Shelf.THUMBNAILS)
LEAST_SLACK = 256  # sightings between two trims, which spreads their cost


class Told(Struct, array_like=True):
    """What an image's sender was told."""

    label: str | None
    score: float
    zero_shot: str | None  # None if a cascade's companion answered alone
    zero_shot_score: float
    time: int  # Unix seconds


class Sighting(Struct, array_like=True):
    """The last time that an image was sent."""

    number: int  # counts from 1
    filename: str | None
    told: Told | None  # None if it only came as an example
    skipped: bool = False  # the task would have kept its features, had the full model seen it


_unpack = msgpack.Decoder(Sighting).decode


@dataclass(frozen=True)
class History:
    """One task's. The methods that take `writes` belong inside a transaction."""

    store: Store
    task_id: str

    def sightings(self, image_ids: Iterable[str] | None = None) -> dict[str, Sighting]:
        stored = self.store.read(self.task_id, Shelf.SIGHTINGS, image_ids)
        return {image_id: _unpack(sighting) for image_id, sighting in stored.items()}

    def find(self, image_ids: Iterable[str]) -> dict[str, bytes]:
        """The entries of those of the images whose features are on any shelf."""
        wanted, found = set(image_ids), dict[str, bytes]()
        for shelf in HOLDING:
            found |= self.store.read(self.task_id, shelf, wanted - found.keys())
        return found

    def unless_forgotten(self, made: Mapping[str, bytes]) -> dict[str, bytes]:
        """Of entries made outside the transaction, those whose images are still listed."""
        return {image_id: made[image_id] for image_id in self.sightings(made)} if made else {}

    def has(self, image_id: str) -> bool:
        return bool(self.sightings([image_id]) or self.find([image_id]))

    def note_answers(
        self,
        images: Sequence[Image],
        answers: Sequence[Answer],
        skipped: Collection[str],
        record: TaskRecord,
        writes: Writes,
    ) -> None:
        now = int(time.time())
        if skipped:  # the inbox counts the others
            unseen = set(skipped) - self.sightings(skipped).keys()
            record.images_seen += len(unseen) - len(self.find(unseen))
        for image, answer in zip(images, answers, strict=True):
            told = Told(answer["label"], answer["score"], None, 0.0, now)
            if plain := answer["zero_shot"]:
                told.zero_shot, told.zero_shot_score = plain["label"], plain["score"]
            _note(image.id, image.filename, told, record, writes, skipped=image.id in skipped)
        tally.count(self.store, self.task_id, answers, writes)
        if record.sightings >= record.next_trim:
            self._trim(record, writes)

    def note_examples(self, images: Sequence[Image], record: TaskRecord, writes: Writes) -> None:
        earlier = self.sightings(image.id for image in images)
        for image in images:
            known = earlier.get(image.id, Sighting(0, None, None))
            _note(image.id, image.filename or known.filename, known.told, record, writes)

    def reserve(
        self, image_ids: Iterable[str], new: Mapping[str, bytes], record: TaskRecord, writes: Writes
    ) -> None:
        """Keep suggested images for their labels, until many more have been suggested."""
        fresh = self.find(image_ids) | self.unless_forgotten(new)
        earlier = self.store.read(self.task_id, Shelf.SUGGESTED)
        if fresh.keys() <= earlier.keys() and len(earlier) <= limits.SUGGESTED_IMAGES // 2:
            return  # asking again costs no write
        stamps = {i: entries.unpack(entry).stamp for i, entry in earlier.items() if i not in fresh}
        newest_first = sorted(stamps, key=stamps.__getitem__, reverse=True)
        writes[Shelf.SUGGESTED] |= dict.fromkeys(
            newest_first[limits.SUGGESTED_IMAGES - len(fresh) :]
        )
        for image_id, entry in fresh.items():
            writes[Shelf.SUGGESTED][image_id] = entries.restamped(entry, record.commits)

    def merge(self, moves: Mapping[str, str], writes: Writes) -> None:
        if not moves:
            return
        tally.merge(self.store, self.task_id, moves, writes)
        for image_id, sighting in self.sightings().items():
            if (told := sighting.told) and moves.keys() & {told.label, told.zero_shot}:
                told.label = told.label and moves.get(told.label, told.label)
                told.zero_shot = told.zero_shot and moves.get(told.zero_shot, told.zero_shot)
                writes[Shelf.SIGHTINGS][image_id] = msgpack.encode(sighting)

    def forget(self, image_id: str, writes: Writes) -> None:
        for shelf in _OWN:
            writes[shelf][image_id] = None

    def clear(self, still_held: Collection[str], writes: Writes) -> None:
        """Images that the task goes on holding keep their names and thumbnails."""
        for shelf in (Shelf.TALLY, Shelf.RECENT, Shelf.SUGGESTED):
            writes[shelf] |= dict.fromkeys(self.store.keys(self.task_id, shelf))
        self._keep_only(still_held, writes, Shelf.SIGHTINGS, Shelf.THUMBNAILS)

    def _trim(self, record: TaskRecord, writes: Writes) -> None:
        answered = {i: seen.number for i, seen in self.sightings().items() if seen.told}
        newest = sorted(answered, key=answered.__getitem__)[-limits.RECENT_IMAGES :]
        recent = {*newest, *writes[Shelf.SIGHTINGS]}
        held = {i for shelf in HOLDING[1:] for i in self.store.keys(self.task_id, shelf)}
        self._keep_only(recent, writes, Shelf.RECENT)
        self._keep_only(recent | held, writes, Shelf.SIGHTINGS, Shelf.THUMBNAILS)
        record.next_trim = record.sightings + max(LEAST_SLACK, len(held) // 8)

    def _keep_only(self, image_ids: Collection[str], writes: Writes, *shelves: Shelf) -> None:
        for shelf in shelves:
            gone = set(self.store.keys(self.task_id, shelf)).difference(image_ids)
            writes[shelf] |= dict.fromkeys(gone)


def _note(
    image_id: str,
    filename: str | None,
    told: Told | None,
    record: TaskRecord,
    writes: Writes,
    *,
    skipped: bool = False,
) -> None:
    record.sightings += 1
    sighting = Sighting(record.sightings, filename, told, skipped)
    writes[Shelf.SIGHTINGS][image_id] = msgpack.encode(sighting)
