"""One space in which to compare images, from all the encoders that saw them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.core.features import COMPANION, MODEL, Images

VIEWS = (MODEL, COMPANION)


def directions(images: Images) -> Tensor:
    """[N, D], whose dot products are the mean of the views' cosines.

    Each view is taken from its centre, since a stream's embeddings share a large offset. An image
    that lacks a view is compared by the others.
    """
    parts = []
    for view in (images.features[name].float() for name in VIEWS if name in images.features):
        has = view.any(1, keepdim=True)
        parts.append(has * F.normalize(view - view.sum(0) / has.sum().clamp_min(1)))
    return F.normalize(torch.cat(parts, 1))
