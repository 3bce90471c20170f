"""How a version does on the images that its task holds: the status, and the guard's verdict."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from clipshift.adapters.core import guard
from clipshift.adapters.core.method import BACKGROUND
from clipshift.service.results import Buffer, Holdout, Status, Withheld
from clipshift.service.worker.holdings import Holdings
from clipshift.service.worker.task import Version

RECENT = 256  # images on which agreement and collapse are judged
BLOCK = 1024


@dataclass(frozen=True)
class Review:
    status: Status
    objection: Withheld | None


def review(version: Version, holdings: Holdings) -> Review:
    task, vocabulary = version.task, version.task.vocabulary
    stream = holdings.embeddings(holdings.unlabelled)
    recent = stream[-RECENT:]
    logits = version.classify(recent).logits if len(recent) else vocabulary.logits(recent)
    adapted, zero_shot = logits.argmax(1), vocabulary.logits(recent).argmax(1)
    right, zero_shot_right = _score_holdout(version, holdings)
    holdout = Holdout(
        images=len(right), accuracy=_share(right), zero_shot_accuracy=_share(zero_shot_right)
    )

    objection: Withheld | None = None
    if not guard.all_finite([logits, *version.state.tensors.values()]):
        objection = {"reason": "non_finite", "message": "Training gave non-finite numbers."}
    elif guard.has_collapsed(adapted, zero_shot):
        label = vocabulary.ids[int(adapted.mode().values)]
        objection = {"reason": "collapsed", "message": f"Nearly every image became {label!r}."}
    elif guard.clearly_worse(right, zero_shot_right):
        message = (
            f"Accuracy on the holdout was {holdout['accuracy']:.1%}, "
            f"against zero-shot's {holdout['zero_shot_accuracy']:.1%}."
        )
        objection = {"reason": "worse_on_holdout", "message": message}

    counts = torch.bincount(likeliest_classes(version, stream), minlength=len(vocabulary.ids))
    examples = len(holdings.labelled(holdout=False))
    untaught = not examples and not version.state.steps  # a prompt outlives its examples
    status = Status(
        buffer=Buffer(
            size=len(stream),
            capacity=task.buffer_size,
            per_class=dict(zip(vocabulary.ids, counts.tolist(), strict=True)),
        ),
        examples=examples,
        agreement=_share(adapted == zero_shot) if len(recent) else None,
        holdout=holdout if len(right) else None,
        withheld=None,
        waiting_for="examples" if task.method.needs_examples and untaught else None,
    )
    return Review(cast(Status, status | task.method.report(version.state)), objection)


def likeliest_classes(version: Version, images: Tensor) -> Tensor:
    """By the version's class embeddings alone, which is cheap enough for a whole buffer."""
    classes = version.state.tensors["classes"]
    return torch.cat([(block @ classes.T).argmax(1) for block in images.split(BLOCK)])


def _score_holdout(version: Version, holdings: Holdings) -> tuple[Tensor, Tensor]:
    """Which held-out images the version gets right, and which zero-shot does."""
    image_ids = holdings.labelled(holdout=True)
    truth, images = holdings.class_indices(image_ids), holdings.embeddings(image_ids)
    answers = [truth[:0]]
    for block in images.split(BLOCK) if image_ids else ():
        scores = version.classify(block)
        best = scores.logits.argmax(1)
        answers.append(
            best if scores.rejected is None else best.masked_fill(scores.rejected, BACKGROUND)
        )
    return torch.cat(answers) == truth, version.task.vocabulary.logits(images).argmax(1) == truth


def _share(verdicts: Tensor) -> float:
    return round(int(verdicts.sum()) / max(1, len(verdicts)), 4)
