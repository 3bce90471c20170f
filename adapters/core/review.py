"""How a version does on the images that its task holds, and whether it may answer."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from clipshift.adapters.core import guard
from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.features import Images
from clipshift.adapters.core.scoring import Scores
from clipshift.adapters.core.version import Version
from clipshift.adapters.pausing import Pause, never_pause

RECENT = 256  # images on which agreement and collapse are judged


class Objection(NamedTuple):
    reason: Literal["non_finite", "collapsed", "worse_on_holdout", "failed"]
    message: str


class Holdout(NamedTuple):
    images: int
    accuracy: float
    zero_shot_accuracy: float


@dataclass(frozen=True)
class Review:
    per_class: list[int]  # the stream's images
    examples: int
    set_aside: int  # labels whose class has gone
    agreement: float | None  # with zero-shot, on recent images
    holdout: Holdout | None
    objection: Objection | None


def review(version: Version, buffer: Buffer, pause: Pause = never_pause) -> Review:
    class_ids, baseline = version.vocabulary.ids, Version.first(version.method)
    roles = buffer.roles(class_ids)
    stream, holdout = buffer.images[roles.stream], buffer.images[roles.holdout]
    truth = roles.targets[roles.holdout]
    recent, plain_recent = (_score(v, stream[-RECENT:], pause) for v in (version, baseline))
    tested, plain_tested = (_score(v, holdout, pause) for v in (version, baseline))
    adapted, zero_shot = recent.logits.argmax(1), plain_recent.logits.argmax(1)

    def collapsed() -> bool:
        labelled = roles.targets >= 0
        guesses = baseline.likeliest_classes(buffer.images[labelled], pause)
        return guard.has_collapsed(adapted, zero_shot, roles.targets[labelled], guesses)

    # "None of these" is the user's own rule, so the guard judges the choice of class alone.
    right, plain_right = (
        (scores.logits.argmax(1) == truth)[truth >= 0] for scores in (tested, plain_tested)
    )
    objection = None
    if not guard.all_finite([recent.logits, *version.state.tensors.values()]):
        objection = Objection("non_finite", "Training gave non-finite numbers.")
    elif guard.clearly_worse(right, plain_right):
        objection = Objection(
            "worse_on_holdout",
            f"Accuracy on the holdout was {_share(right):.1%}, "
            f"against zero-shot's {_share(plain_right):.1%}.",
        )
    elif not guard.clearly_worse(plain_right, right) and collapsed():
        label = class_ids[int(adapted.mode().values)]
        objection = Objection("collapsed", f"Nearly every image became {label!r}.")

    counts = torch.bincount(version.likeliest_classes(stream, pause), minlength=len(class_ids))
    accuracies = (_share(scores.verdicts == truth) for scores in (tested, plain_tested))
    return Review(
        per_class=counts.tolist(),
        examples=int(roles.examples.sum()),
        set_aside=int(roles.set_aside.sum()),
        agreement=_share(adapted == zero_shot) if len(stream) else None,
        holdout=Holdout(len(holdout), *accuracies) if len(holdout) else None,
        objection=objection,
    )


def _score(version: Version, images: Images, pause: Pause) -> Scores:
    if len(images):
        return version.score_held(images, pause, as_answered=True)
    return Scores(version.vocabulary.zero_shot.T[:0])


def _share(verdicts: Tensor) -> float:
    return round(int(verdicts.sum()) / max(1, len(verdicts)), 4)
