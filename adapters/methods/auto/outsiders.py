"""Images that should not count in full: foreign ones, background, and frames of a still scene."""

import torch
from torch import Tensor

from clipshift.adapters.core.anything import FOREIGN_MARGIN, fit_score
from clipshift.adapters.core.labels import BACKGROUND, UNLABELLED
from clipshift.adapters.methods.auto.graph import Neighbours, similarities

SAME_SCENE = 0.98  # cosine between frames of one scene
SCENE_SHARE = 0.25  # of an average class's weight, the most that one scene can have
SCENE_IMAGES = 4.0  # though it may always weigh as much as this many images
NEIGHBOUR_SAY = 0.2  # of each close neighbour in an image's margin, against its own 1
BACKGROUND_REACH = 0.97  # cosine within which a background example always claims an image


def pooled(own: Tensor, theirs: Tensor, cosines: Tensor, centre: Tensor) -> Tensor:
    """Margins [N], steadied by those of the neighbours [N, k] that are really close."""
    spread = (1 - centre.square().sum()).clamp_min(1e-6)  # mean squared distance to the centre
    say = NEIGHBOUR_SAY * (2 - (2 - 2 * cosines) / spread).clamp(0, 1)
    return (own + (say * theirs).sum(1)) / (1 + say.sum(1))


def is_background(images: Tensor, nearest: Tensor, fit: Tensor, centre: Tensor) -> Tensor:
    """Whether images [N, d] go with their nearest background example, at cosine `nearest` [N].

    They must be nearer to it than to the stream's centre, and the more so the better they fit.
    """
    to_centre = (images - centre).square().sum(1)
    return (nearest > BACKGROUND_REACH) | (2 - 2 * nearest < (1 - fit / 2) * to_centre)


def weigh(images: Tensor, labels: Tensor, margins: Tensor, anchors: Tensor, classes: int) -> Tensor:
    """How much each image [N] counts in learning, from 0 to 1."""
    background = (labels[anchors] == BACKGROUND).nonzero()[:, 0]
    blocks, repeats, to_background = [], [], []
    for block in similarities(images, anchors):
        blocks.append(Neighbours.among(block))
        repeats.append((block > SAME_SCENE).sum(1))
        to_background.append(block[:, background].amax(1) if len(background) else 0 * block[:, 0])
    near = Neighbours.join(blocks)

    frames = 1 + torch.cat(repeats) * len(images) / len(anchors)
    allowance = (SCENE_SHARE * frames.reciprocal().sum() / classes).clamp_min(SCENE_IMAGES)
    weights = (allowance / frames).clamp_max(1)

    centre = weights @ images / weights.sum()
    margins = pooled(margins, margins[anchors][near.anchors], near.nearness, centre)
    # Odd class names or templates lower every margin, which must not disown the whole stream.
    border = (margins.median() + FOREIGN_MARGIN).clamp_max(FOREIGN_MARGIN)
    weights = weights * (2 * (margins - border)).sigmoid()
    if len(background):
        weights *= ~is_background(images, torch.cat(to_background), fit_score(margins), centre)
    return torch.where(labels == UNLABELLED, weights, labels != BACKGROUND)
