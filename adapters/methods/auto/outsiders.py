"""Images that are not the task's own, or not news: background, and the frames of a still scene."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.core.anything import fit_score, margin_unit, margins
from clipshift.adapters.core.labels import BACKGROUND, UNLABELLED
from clipshift.adapters.methods.auto.cells import BLOCK, evenly
from clipshift.adapters.pausing import Pause

SAME_SCENE = 0.98  # cosine between frames of one scene
SCENE_SHARE = 0.25  # of an average class's images, the most that one scene may supply
SCENE_IMAGES = 4.0  # though it may always supply this many
PROBES = 256  # images against which repeats are counted
NEIGHBOUR_SAY = 0.2  # of each close neighbour in an image's margin, against its own 1
BACKGROUNDS = 2048  # examples of it that are remembered
BACKGROUND_REACH = 0.97  # cosine within which one always claims an image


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


def highest(cosines: Tensor) -> Tensor:
    """Of each row [B, n], or -1 if it is empty."""
    return F.pad(cosines, (0, 1), value=-1.0).amax(1)


def background_rows(labels: Tensor) -> Tensor:
    return (labels == BACKGROUND).nonzero()[-BACKGROUNDS:, 0]


def worth_learning(
    images: Tensor, labels: Tensor, text: Tensor, generic: Tensor, pause: Pause
) -> Tensor:
    """A mask [N]: all examples, and the stream without background and with still scenes thinned."""
    probes = images[evenly(len(images), PROBES, images.device)]
    blocks = []
    for block in images.split(4 * BLOCK):
        pause()
        blocks.append((block @ probes.T > SAME_SCENE).sum(1))
    # One hit may be the image itself.
    frames = 1 + (torch.cat(blocks) - 1).clamp_min(0) * len(images) / len(probes)
    allowance = (SCENE_SHARE * frames.reciprocal().sum() / len(text)).clamp_min(SCENE_IMAGES)
    # Multiples of the golden ratio fall evenly in [0, 1), on any regular pattern of rows.
    lots = torch.arange(len(images), device=images.device) * 0.618034 % 1
    kept = (lots < allowance / frames) & (labels == UNLABELLED) | (labels >= 0)

    if len(background := images[background_rows(labels)]) and kept.any():
        centre = images[kept].mean(0)
        for rows in (kept & (labels == UNLABELLED)).nonzero()[:, 0].split(BLOCK):
            pause()
            block = images[rows]
            fit = fit_score(margins(block, text, generic) / margin_unit(generic))
            kept[rows] = ~is_background(block, (block @ background.T).amax(1), fit, centre)
    return kept
