"""How a task does on its holdout, and how far that can be trusted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import torch

from clipshift.adapters.core.features import Images
from clipshift.adapters.core.method import State
from clipshift.adapters.core.version import Version
from clipshift.adapters.labelling import proof
from clipshift.adapters.wording import some_of
from clipshift.service.results import (
    Acceptance,
    Answer,
    ClassReport,
    Confusion,
    CurvePoint,
    Report,
    Share,
)
from clipshift.service.worker.answers import answer_held
from clipshift.service.worker.catalog import Catalog

PRECISIONS = (0.95, 0.99)
ENOUGH = proof.fewest_to_prove(PRECISIONS[0])  # with fewer labels, not even that can be proven
ENOUGH_OF_A_CLASS = 10
CURVE_POINTS = 100

Labels = Sequence[str | None]


def make(catalog: Catalog, task_id: str) -> Report:
    task = catalog.published(task_id)
    buffer, class_ids = catalog.buffer(task_id, task.record), task.version.vocabulary.ids
    held_out = buffer.images[buffer.roles(class_ids).holdout]
    holdout = held_out.without(task.version.state.obeyed)
    answers = list(answer_held(_forgetting(task.version, holdout), holdout, 1))
    truth = [buffer.labels[image_id].label for image_id in holdout.ids]
    report = summarise(task_id, task.version.number, class_ids, truth, answers)
    if taught := len(held_out) - len(holdout):
        report["notes"].append(
            f"Left out: {taught:,} of the holdout, which this version was taught as examples."
        )
    return report


def _forgetting(version: Version, holdout: Images) -> Version:
    """A version remembers the stream's images, and answers those a little unlike fresh ones.

    The next update drops the images that have become a holdout, but a frozen task has none.
    """
    state: State = version.state
    for image_id in holdout.places.keys() & set(state.image_ids):
        state = state.without(image_id)
    if state is version.state:
        return version
    # A cascade stays. It answers such an image as the full model did, which its sender was told.
    tensors = version.state.tensors | state.tensors
    return version.followed_by(replace(state, tensors=tensors), version.images)


def summarise(
    task_id: str, version: int, class_ids: Sequence[str], truth: Labels, answers: Sequence[Answer]
) -> Report:
    given = [a["label"] for a in answers]
    plain = [a["zero_shot"]["label"] if a["zero_shot"] else None for a in answers]
    confusions, plain_confusions = (Counter(zip(truth, v, strict=True)) for v in (given, plain))
    labelled, answered = Counter(truth), Counter(given)
    labels: Labels = [*class_ids, None] if None in labelled + answered else class_ids
    # "None of these" is never accepted: its score is that of a class which it turned down.
    named = [
        (a["score"], a["label"] == t) for a, t in zip(answers, truth, strict=True) if a["label"]
    ]
    curve = proof.curve(
        torch.tensor([score for score, _ in named], dtype=torch.float64),
        torch.tensor([right for _, right in named], dtype=torch.bool),
    )
    points = _points(curve, len(truth))
    return Report(
        task=task_id,
        version=version,
        images=len(truth),
        enough=len(truth) >= ENOUGH,
        notes=list(_notes(class_ids, labelled)),
        accuracy=_share(sum(confusions[c, c] for c in labels), len(truth)),
        zero_shot_accuracy=_share(sum(plain_confusions[c, c] for c in labels), len(truth)),
        classes=[
            ClassReport(
                label=label,
                images=labelled[label],
                precision=_share(confusions[label, label], answered[label]),
                recall=_share(confusions[label, label], labelled[label]),
            )
            for label in labels
        ],
        confusions=[
            Confusion(label=label, answer=said, images=count)
            for (label, said), count in confusions.most_common()
        ],
        acceptance=[_acceptance(curve, points, precision) for precision in PRECISIONS],
        curve=points[:: -(1 + len(points) // CURVE_POINTS)][::-1],
    )


def _share(hits: int, trials: int) -> Share | None:
    if not trials:
        return None
    return cast(Share, {k: round(v, 4) for k, v in proof.share(hits, trials)._asdict().items()})


def _points(curve: proof.Curve, images: int) -> list[CurvePoint]:
    return [
        CurvePoint(
            threshold=threshold,
            share=round(accepted / images, 4),
            precision=round(1 - wrong / accepted, 4),
        )
        for threshold, accepted, wrong in zip(*(part.tolist() for part in curve), strict=True)
    ]


def _acceptance(curve: proof.Curve, points: Sequence[CurvePoint], precision: float) -> Acceptance:
    place = proof.most_lenient(curve, precision)
    return Acceptance(
        precision=precision,
        threshold=None if place is None else points[place]["threshold"],
        share=None if place is None else points[place]["share"],
        images_needed=proof.fewest_to_prove(precision),
    )


def _notes(class_ids: Sequence[str], labelled: Counter[str | None]) -> Iterator[str]:
    if not (images := labelled.total()):
        yield f"There is no holdout to measure on. Label a fair sample of {ENOUGH} images or more."
        return
    if images < ENOUGH:
        yield (
            f"There are too few labels to tell: the holdout has {images}, and needs at least "
            f"{ENOUGH}. Read the intervals, not the figures."
        )
    if scarce := [label for label in class_ids if labelled[label] < ENOUGH_OF_A_CLASS]:
        yield (
            f"The holdout has fewer than {ENOUGH_OF_A_CLASS} images of "
            f"{some_of(scarce)}, which is too few to judge a class by."
        )
