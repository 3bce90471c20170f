"""What words alone say about an image."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.core.anything import embed_anything
from clipshift.adapters.pausing import Pause
from clipshift.adapters.vocabulary import Vocabulary, fill


@dataclass(frozen=True)
class Text:
    """Embeddings times CLIP's logit scale, so that a dot product with an image is a logit."""

    classes: Tensor  # [C, d] from the templates and the descriptions
    nameless: Tensor  # [d] the templates with no class name in them
    anything: Tensor  # [G, d]

    @classmethod
    def read(cls, vocabulary: Vocabulary, pause: Pause) -> "Text":
        backbone, classes = vocabulary.backbone, vocabulary.zero_shot.clone()
        if sentences := [text for texts in vocabulary.descriptions for text in texts]:
            counts = [len(texts) for texts in vocabulary.descriptions]
            for row, described in enumerate(backbone.text.embed(sentences, pause).split(counts)):
                classes[row] = F.normalize(
                    classes[row] + F.normalize(described.sum(0), dim=0), dim=0
                )
        nameless = backbone.text.embed([fill(template, "") for template in vocabulary.templates])
        parts = classes, F.normalize(nameless.mean(0), dim=0), embed_anything(backbone)
        return cls(*(backbone.logit_scale * part for part in parts))
