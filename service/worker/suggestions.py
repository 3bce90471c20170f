"""Which of a task's images to show to a person: to teach it, to measure it, or to check again."""

import contextlib
from collections.abc import Iterable
from itertools import takewhile

import torch

from clipshift.adapters.core.cascade import WEIGHT
from clipshift.adapters.core.features import MODEL
from clipshift.adapters.core.labels import BACKGROUND
from clipshift.adapters.labelling.directions import directions
from clipshift.adapters.labelling.lottery import KEPT_FOR_MEASURING, ticket
from clipshift.adapters.labelling.rechecking import second_opinion
from clipshift.adapters.labelling.teaching import POOL, most_telling
from clipshift.service import limits
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import Suggest
from clipshift.service.results import Candidate, ListedImage, Suggestions
from clipshift.service.store import Shelf
from clipshift.service.worker.gallery import TOP_K, Gallery, Verdict


def suggest(gallery: Gallery, job: Suggest) -> Suggestions:
    if job.purpose == "recheck":
        rows = _to_recheck(gallery, job.count)
    else:
        choose = _to_teach if job.purpose == "teach" else _to_measure
        _reserve(gallery, chosen := choose(gallery, job.count))
        rows = [row for row in gallery.rows(chosen) if row["held"]]
    return Suggestions(purpose=job.purpose, version=gallery.version.number, suggestions=rows)


def _to_teach(gallery: Gallery, count: int) -> list[str]:
    buffer = gallery.buffer
    unlabelled = {*buffer.images.ids, *gallery.keys(Shelf.INBOX)} - buffer.labels.keys()
    if not gallery.version.method.learns_from_stream:  # its buffer has only what was labelled
        unlabelled |= set(gallery.keys(Shelf.RECENT)) - buffer.labels.keys()
    # The highest tickets: a fair sample too, and the last to be wanted for measuring.
    drawn, pictured = _drawn(gallery, unlabelled, highest=True)
    if not len(pool := gallery.images(drawn[:POOL])):
        return []
    free = [i for i in pool.ids if ticket(i) >= KEPT_FOR_MEASURING]
    visible = [i for i in free if i in pictured]
    choices = next((some for some in (visible, free) if len(some) >= count), pool.ids)

    examples = buffer.images[buffer.roles(gallery.version.vocabulary.ids).examples][-POOL:]
    both = pool.joined(examples)
    space, verdicts = directions(both), gallery.verdicts(pool)
    eligible = torch.zeros_like(pool.stamps, dtype=torch.bool).index_fill(
        0, pool.rows_of(choices), True
    )
    rows = most_telling(
        space[both.rows_of(pool.ids)],
        space.new_tensor([_margin(verdicts[image_id]) for image_id in pool.ids]),
        eligible,
        space[both.rows_of(examples.ids)],
        count,
    )
    return [pool.ids[row] for row in rows]


def _margin(verdict: Verdict) -> float:
    # A lone class's rival is "none of these".
    rival = verdict.top[1]["score"] if len(verdict.top) > 1 else 1 - verdict.score
    return abs(verdict.score - rival)


def _to_measure(gallery: Gallery, count: int) -> list[str]:
    stream = gallery.keys(Shelf.RECENT)
    if skipped := [image_id for image_id, seen in gallery.sightings.items() if seen.skipped]:
        stream = _unbroken(gallery, stream, skipped)
    elif len(stream) < limits.RECENT_IMAGES:
        stream += _unthinned(gallery)
    drawn, _ = _drawn(gallery, set(stream) - gallery.buffer.labels.keys())
    return drawn[:count]


def _unbroken(gallery: Gallery, kept: list[str], skipped: list[str]) -> list[str]:
    """A cascade's newest images, back to the first that it skipped and can no longer encode.

    Further back, only the doubtful ones are left.
    """
    numbers = {i: gallery.sightings[i].number for i in (*kept, *skipped) if i in gallery.sightings}
    newest = sorted(numbers, key=numbers.__getitem__, reverse=True)[: limits.RECENT_IMAGES]
    usable = {*kept, *gallery.history.find(skipped), *gallery.within_reach(skipped)}
    stretch = list(takewhile(usable.__contains__, newest))
    return stretch if stretch == newest or not set(stretch).isdisjoint(skipped) else []


def _unthinned(gallery: Gallery) -> list[str]:
    """For a short history, as after a restore: the buffer's newest images, back to a gap.

    It numbers its arrivals, so a gap is where it began to favour rare classes. What a cascade let
    through is a gap too, since it favours doubtful images.
    """
    images = gallery.buffer.images
    images = images[images.feature(WEIGHT, 1)[:, 0] == 0]
    stamps, first = images.stamps.tolist(), gallery.buffer.progress.images
    present = set(stamps)
    while first - 1 in present:
        first -= 1
    return [image_id for image_id, stamp in zip(images.ids, stamps, strict=True) if stamp >= first]


def _drawn(
    gallery: Gallery, image_ids: Iterable[str], highest: bool = False
) -> tuple[list[str], set[str]]:
    """In the lottery's order, and the ids that have thumbnails, which come first."""
    drawn = sorted(image_ids, key=ticket, reverse=highest)
    pictured = gallery.thumbnails.having(gallery.task_id, drawn)
    return sorted(drawn, key=lambda image_id: image_id not in pictured), pictured


def _reserve(gallery: Gallery, image_ids: list[str]) -> None:
    with contextlib.suppress(ServiceError):  # a full store could not take their labels either
        caught_up = gallery.skipped.catch_up(gallery.version.method, image_ids)
        gallery.catalog.records.edit(
            gallery.task_id,
            lambda record, writes: gallery.history.reserve(image_ids, caught_up, record, writes),
        )
    gallery.thumbnails.choose(gallery.task_id, image_ids)


def _to_recheck(gallery: Gallery, count: int) -> list[ListedImage]:
    vocabulary = gallery.version.vocabulary
    roles = gallery.buffer.roles(vocabulary.ids)
    labelled = roles.examples | roles.holdout
    if not len(images := gallery.buffer.images[labelled]):
        return []
    given = roles.targets[labelled]
    opinion = second_opinion(
        directions(images),
        given.masked_fill(given == BACKGROUND, len(vocabulary.ids)),
        images.features[MODEL].float(),
        vocabulary.zero_shot,
        TOP_K,
    )
    suspects = opinion.support.argsort(stable=True)[:count]
    rows, labels = gallery.rows(images[suspects].ids), [*vocabulary.ids, None]
    for row, columns, scores in zip(
        rows, opinion.columns[suspects].tolist(), opinion.scores[suspects].tolist(), strict=True
    ):
        ranked = [(labels[column], round(s, 6)) for column, s in zip(columns, scores, strict=True)]
        row["label"], row["score"] = ranked[0]
        row["top"] = [Candidate(label=label, score=score) for label, score in ranked if label]
    return rows
