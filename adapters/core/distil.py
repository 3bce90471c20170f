"""Teaches a small head to answer as a version does, on the images that its task holds."""

from typing import NamedTuple

import torch
from torch import Tensor

from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.features import COMPANION, Images
from clipshift.adapters.core.scoring import Scores
from clipshift.adapters.core.small_head import Fit, regress
from clipshift.adapters.core.version import Version
from clipshift.adapters.errors import InvalidTask
from clipshift.adapters.pausing import Pause, never_pause

MOST_LANDMARKS = 4096
MOST_CELLS = 2**22  # landmarks times classes, which bounds the teacher's work and the head's size


class Distilled(NamedTuple):
    fit: Fit
    landmarks: Images  # oldest first
    teacher: Scores  # the version's, for them

    @property
    def agreement(self) -> float:
        """The share of the landmarks that the head, fitted without them, answers as the version."""
        same = self.fit.logits.argmax(1) == chances(self.teacher).argmax(1)
        return float(same.float().mean())


def distil(
    version: Version,
    buffer: Buffer,
    pause: Pause = never_pause,
    most: int = MOST_LANDMARKS,
    least_fit: float = 0.0,
) -> Distilled:
    """On up to `most` images, and never the holdout. The result's `fit.head` is the module."""
    if not len(images := landmarks(version, buffer, most)):
        raise InvalidTask("The task holds no image that the companion has seen.")
    teacher = version.score_held(images, pause)
    fit = regress(images.features[COMPANION].float(), chances(teacher, least_fit), pause)
    return Distilled(fit, images, teacher)


def landmarks(version: Version, buffer: Buffer, most: int) -> Images:
    """Examples may take half of the places. The stream's newest images take half of the rest."""
    images, roles = buffer.images, buffer.roles(version.vocabulary.ids)
    most = min(most, MOST_CELLS // len(version.vocabulary.ids))
    seen = images.feature(COMPANION, 1).any(1)
    examples, stream = ((role & seen).nonzero()[:, 0] for role in (roles.examples, roles.stream))
    examples = _evenly(examples, max(most // 2, most - len(stream)))
    room = most - len(examples)
    split = max(0, len(stream) - room // 2)
    older = _evenly(stream[:split], room - room // 2)
    return images[torch.cat([examples, older, stream[split:]]).sort().values]


def chances(scores: Scores, least_fit: float = 0.0) -> Tensor:
    """[N, C + 1]: those of the classes, or certainty of "none of these" in the last column."""
    unfit = scores.fit is not None and scores.fit < least_fit
    rejected = ((scores.verdicts < 0) | unfit)[:, None]
    return torch.cat([scores.logits.softmax(1) * ~rejected, rejected], 1)


def _evenly(rows: Tensor, most: int) -> Tensor:
    kept = min(len(rows), most)
    return rows[torch.arange(kept, device=rows.device) * len(rows) // max(1, kept)]
