"""Each image's nearest neighbours among a bounded set of anchors, which keeps the cost linear."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from clipshift.adapters.core.labels import UNLABELLED

ANCHORS = 4096  # of the unlabelled images, and as many again of the labelled
NEIGHBOURS = 10
VOTES = 3  # classes that an anchor votes for
SHARPNESS = 10.0  # a neighbour that is nearer by 0.1 in cosine counts e times as much
BLOCK = 512


def choose_anchors(labels: Tensor) -> Tensor:
    """Rows [A]: the newest labelled images, and unlabelled ones spaced evenly in time."""
    labelled, stream = (
        (labels != UNLABELLED).nonzero()[:, 0],
        (labels == UNLABELLED).nonzero()[:, 0],
    )
    count = min(ANCHORS, len(stream))
    spaced = torch.arange(count, device=labels.device) * len(stream) // max(1, count)
    return torch.cat([labelled[-ANCHORS:], stream[spaced]])


def similarities(images: Tensor, anchors: Tensor) -> Iterator[Tensor]:
    """Blocks [n, A] of cosines between all images and the anchor rows, but -1 with itself."""
    columns = images[anchors].T
    for start in range(0, len(images), BLOCK):
        block = images[start : start + BLOCK] @ columns
        own = ((anchors >= start) & (anchors < start + BLOCK)).nonzero()[:, 0]
        block[anchors[own] - start, own] = -1.0
        yield block


@dataclass(frozen=True)
class Neighbours:
    nearness: Tensor  # [N, k] cosines, falling
    anchors: Tensor  # [N, k] positions among the anchors

    @classmethod
    def among(cls, similarity: Tensor) -> "Neighbours":
        return cls(*similarity.topk(min(NEIGHBOURS, similarity.shape[1])))

    @classmethod
    def join(cls, blocks: list["Neighbours"]) -> "Neighbours":
        return cls(torch.cat([b.nearness for b in blocks]), torch.cat([b.anchors for b in blocks]))

    def __getitem__(self, rows: Tensor | slice) -> "Neighbours":
        return Neighbours(self.nearness[rows], self.anchors[rows])

    def poll(self, votes: Tensor, choices: Tensor, classes: int) -> Tensor:
        """The neighbours' mean vote [N, C], where anchor a gives votes[a] to classes choices[a]."""
        cast = (SHARPNESS * self.nearness).softmax(1)[..., None] * votes[self.anchors]
        tally = cast.new_zeros(len(cast), classes)
        return tally.scatter_add_(1, choices[self.anchors].flatten(1), cast.flatten(1))


def ballots(beliefs: Tensor) -> tuple[Tensor, Tensor]:
    """Probabilities [A, C] cut down to each anchor's votes and choices [A, VOTES]."""
    votes, choices = beliefs.topk(min(VOTES, beliefs.shape[1]))
    return votes, choices
