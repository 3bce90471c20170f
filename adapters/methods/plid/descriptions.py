"""Each class as a cloud of sentences, and the margin that the clouds' spread demands."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.pausing import Pause
from clipshift.adapters.vocabulary import Vocabulary, fill

# They make up for missing descriptions, so that PLID works without a language model.
TEMPLATES = (
    "a photo of a {}.",
    "a close-up picture of the {}.",
    "an image that shows a {}.",
    "a blurry photo of a {}.",
    "a small {} seen from afar.",
    "a bright, sharp photo of the {}.",
    "a low resolution picture of a {}.",
    "there is a {} in the scene.",
)


def embed_descriptions(vocabulary: Vocabulary, pause: Pause) -> Tensor:
    """Unit embeddings [C, M, d], with every class filled up to the same number of sentences."""
    count = max(len(TEMPLATES), *map(len, vocabulary.descriptions))
    sentences = [
        own[place] if place < len(own) else fill(TEMPLATES[place % len(TEMPLATES)], name)
        for place in range(count)
        for name, own in zip(vocabulary.names, vocabulary.descriptions, strict=True)
    ]
    embeddings = vocabulary.backbone.text.embed(sentences, pause)
    return embeddings.unflatten(0, (count, -1)).transpose(0, 1)


def variances(images: Tensor, classes: Tensor, descriptions: Tensor, labels: Tensor) -> Tensor:
    """[n, C]: how much each class's cosine, less the true class's, varies over the descriptions.

    For unit images [n, d] with `labels` [n], classes [C, d] and their descriptions [C, M, d].
    Only the covariance's diagonal counts, as in the paper.
    """
    points = F.normalize(classes[:, None] + descriptions, dim=-1)
    spread = points - points.mean(1, keepdim=True)
    # With the square (spread[k] - spread[y]) ** 2 expanded, no [n, C, M, d] tensor is needed.
    weights = images.square()
    own = weights @ spread.square().sum(1).T
    shared = torch.einsum("nmd,cmd->nc", weights[:, None] * spread[labels], spread)
    return (own + own.gather(1, labels[:, None]) - 2 * shared) / (descriptions.shape[1] + 1)
