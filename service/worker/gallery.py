"""The images that a task holds or lately answered, with what it says of them now."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from msgspec import structs

from clipshift.adapters.core.features import Images
from clipshift.adapters.core.version import BLOCK
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import Filters, ListImages
from clipshift.service.results import Candidate, GivenAnswer, ImagePage, ListedImage, UserLabel
from clipshift.service.store import Shelf
from clipshift.service.thumbnails import Thumbnails
from clipshift.service.worker.answers import answer_held
from clipshift.service.worker.catalog import Catalog
from clipshift.service.worker.history import Sighting, Told
from clipshift.service.worker.labels import check_known
from clipshift.service.worker.shelves import unpack_images
from clipshift.service.worker.skipped import Skipped

TOP_K = 3
SURE = 0.7  # a lower score is doubtful
MOST_VERDICTS = 8192  # a version that never changes would otherwise gather them for ever
LONGEST_SEARCH = 2048  # images looked at for one page, which bounds the cost of a rare filter


class Verdict(NamedTuple):
    label: str | None
    score: float
    top: list[Candidate]
    zero_shot: Candidate | None


class _Verdicts(dict[str, Verdict]):
    """One version's, by image id."""

    @property
    def nbytes(self) -> int:
        return 1500 * len(self)


class Place(NamedTuple):
    """In the order of arrival. An image from a snapshot has no sighting, only a stamp."""

    sighting: int
    stamp: int
    image_id: str

    @classmethod
    def parse(cls, cursor: str) -> Place:
        try:
            sighting, stamp, image_id = cursor.split(".")
            return cls(int(sighting), int(stamp), image_id)
        except ValueError as error:
            message = "before: give the `next` of the page before"
            raise ServiceError("invalid_request", message) from error

    def __str__(self) -> str:
        return ".".join(map(str, self))


class Gallery:
    """A task as one request finds it."""

    def __init__(self, catalog: Catalog, thumbnails: Thumbnails, skipped: Skipped) -> None:
        self.catalog, self.thumbnails, self.skipped = catalog, thumbnails, skipped
        self.history = skipped.history
        self.task_id = task_id = self.history.task_id
        task = catalog.published(task_id)
        self.version, self.buffer = task.version, catalog.buffer(task_id, task.record)
        self._publication = task.record.epoch, task.version.number

    @cached_property
    def sightings(self) -> dict[str, Sighting]:
        return self.history.sightings()

    def keys(self, shelf: Shelf) -> list[str]:
        return self.catalog.records.store.keys(self.task_id, shelf)

    def places(self) -> list[Place]:
        """Newest first."""
        held = self.buffer.images
        stamps = dict.fromkeys(self.keys(Shelf.INBOX), self.buffer.progress.images + 1)
        stamps |= zip(held.ids, held.stamps.tolist(), strict=True)
        unseen = [Place(0, stamp, i) for i, stamp in stamps.items() if i not in self.sightings]
        seen = [Place(s.number, 0, i) for i, s in self.sightings.items() if s.told or i in stamps]
        return sorted([*unseen, *seen], reverse=True)

    def images(self, image_ids: Iterable[str]) -> Images:
        """Those that are held, on whichever shelf."""
        buffered, wanted = self.buffer.images, set(image_ids)
        others = self.history.find(i for i in wanted if i not in buffered.places)
        return buffered.only(wanted & buffered.places.keys()).joined(
            unpack_images(others, self.version.vocabulary.backbone)
        )

    def within_reach(self, image_ids: Iterable[str]) -> set[str]:
        """Those that a cascade skipped, and whose pixels are still there."""
        skipped = [i for i in image_ids if i in self.sightings and self.sightings[i].skipped]
        return self.skipped.within_reach(self.version.method, skipped)

    def verdicts(self, images: Images) -> dict[str, Verdict]:
        """The current version's. A page that is asked for again is not scored again."""
        cache = self.catalog.cache
        known = _Verdicts(cache.get(self.task_id, "verdicts", self._publication) or {})
        unknown = images.without(known)
        answers = answer_held(self.version, unknown, TOP_K)
        for image_id, said in zip(unknown.ids, answers, strict=True):
            known[image_id] = Verdict(said["label"], said["score"], said["top"], said["zero_shot"])
        asked = _Verdicts({image_id: known[image_id] for image_id in images.ids})
        kept = known if len(known) <= MOST_VERDICTS else asked
        cache.put(self.task_id, "verdicts", kept, self._publication)
        return asked

    def rows(
        self, image_ids: Sequence[str], verdicts: Mapping[str, Verdict] | None = None
    ) -> list[ListedImage]:
        """In that order. An image without stored features shows the answer that it got."""
        if verdicts is None:
            verdicts = self.verdicts(self.images(image_ids))
        pictured = self.thumbnails.having(
            self.task_id, [i for i in image_ids if i in self.sightings]
        )
        reachable = self.within_reach(i for i in image_ids if i not in verdicts)
        rows = []
        for image_id in image_ids:
            seen = self.sightings.get(image_id, Sighting(0, None, None))
            if not (verdict := verdicts.get(image_id) or (seen.told and _recalled(seen.told))):
                continue
            label = self.buffer.labels.get(image_id)
            rows.append(
                ListedImage(
                    image_id=image_id,
                    filename=seen.filename,
                    label=verdict.label,
                    score=verdict.score,
                    top=verdict.top,
                    zero_shot=verdict.zero_shot,
                    answered=_given(seen.told) if seen.told else None,
                    example=UserLabel(label=label.label, holdout=label.holdout) if label else None,
                    held=image_id in verdicts or image_id in reachable,
                    thumbnail=image_id in pictured,
                )
            )
        return rows


def page(gallery: Gallery, job: ListImages) -> ImagePage:
    check_known(gallery.version, [job.filters.label])
    places, labels = gallery.places(), gallery.buffer.labels
    before = Place.parse(job.before) if job.before else None
    wanted = {name: v for name, v in structs.asdict(job.filters).items() if v is not None}

    def suits_labels(image_id: str) -> bool:  # known without scoring the image
        label = labels.get(image_id)
        facts = {"labelled": bool(label), "holdout": bool(label and label.holdout)}
        return all(wanted.get(name, fact) == fact for name, fact in facts.items())

    left = [p for p in places if (not before or p < before) and suits_labels(p.image_id)]
    rows: list[ListedImage] = []
    searched, step = 0, job.limit if job.filters == Filters() else BLOCK
    while len(rows) < job.limit and searched < min(len(left), LONGEST_SEARCH):
        block = [place.image_id for place in left[searched : searched + step]]
        found = [row for row in gallery.rows(block) if _suits_answer(row, wanted)]
        rows += found[: job.limit - len(rows)]
        searched += block.index(rows[-1]["image_id"]) + 1 if len(rows) == job.limit else len(block)
    return ImagePage(
        version=gallery.version.number,
        total=len(places),
        next=str(left[searched - 1]) if searched < len(left) else None,
        images=rows,
    )


def _suits_answer(row: ListedImage, wanted: Mapping[str, object]) -> bool:
    facts = {
        "label": row["label"],
        "none": row["label"] is None,
        "doubtful": not row["example"] and (row["label"] is None or row["score"] < SURE),
        "changed": row["label"] != (row["zero_shot"] or row)["label"],
    }
    return all(wanted.get(name, fact) == fact for name, fact in facts.items())


def _recalled(told: Told) -> Verdict:
    top = [] if told.label is None else [Candidate(label=told.label, score=told.score)]
    plain = Candidate(label=told.zero_shot, score=told.zero_shot_score) if told.zero_shot else None
    return Verdict(told.label, told.score, top, plain)


def _given(told: Told) -> GivenAnswer:
    time = datetime.fromtimestamp(told.time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return GivenAnswer(label=told.label, score=told.score, time=time)
