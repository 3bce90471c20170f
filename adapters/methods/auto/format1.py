"""How states of format 1 answer. Nothing makes them any more; the next update replaces one."""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor, nn

from clipshift.adapters.core.anything import fit_score, margins
from clipshift.adapters.core.features import MODEL, Features
from clipshift.adapters.core.labels import BACKGROUND
from clipshift.adapters.core.scoring import SAME_IMAGE, Scorer, Scores
from clipshift.adapters.methods.auto.outsiders import highest, is_background, pooled

NEIGHBOURS, SHARPNESS, LAST_WORD = 10, 10.0, 100.0


class Format1(Scorer):
    def __init__(self, tensors: Mapping[str, Tensor], anchors: Tensor, generic: Tensor) -> None:
        """`anchors` [A, d] are the remembered embeddings. There may be none left."""
        super().__init__()
        self.tensors, self.anchors, self.generic = tensors, nn.Buffer(anchors), nn.Buffer(generic)
        self.damper = nn.Buffer(tensors["head.damper"].float())
        self.keys = nn.Buffer(F.normalize(self._directions(anchors) @ self.damper))
        self.background = nn.Buffer(anchors[tensors["memory.labels"] == BACKGROUND])

    def _directions(self, images: Tensor) -> Tensor:
        return F.normalize(images - self.tensors["head.centre"])

    def forward(self, features: Features) -> Scores:
        images, stored = features[MODEL], self.tensors
        directions = self._directions(images)
        likeness = F.normalize(directions @ self.damper) @ self.keys.T
        nearness, near = likeness.topk(min(NEIGHBOURS, len(self.keys)))
        cosines = (self.anchors[near] @ images[..., None])[..., 0]  # [B, k]
        labels = stored["memory.labels"][near]

        logits = images @ stored["head.linear"].T + stored["head.offset"]
        logits = logits + directions @ stored["head.contrast"].T
        votes = (SHARPNESS * nearness).softmax(1)[..., None] * stored["memory.votes"][near]
        logits = logits.scatter_add(1, stored["memory.choices"][near].flatten(1), votes.flatten(1))

        # A labelled image, or a copy of it, gets its label.
        examples = cosines.masked_fill(labels < 0, -1)
        rival, which = F.pad(examples, (0, 1), value=-1.0).max(1, keepdim=True)
        start, end = SAME_IMAGE
        say = ((rival - start) / (end - start)).clamp(0, 1).square()
        label = F.pad(labels, (0, 1)).gather(1, which).clamp_min(0)
        logits = logits.scatter_add(1, label, LAST_WORD * say)

        centre, own = stored["head.centre"], margins(images, stored["head.text"], self.generic)
        fit = fit_score(pooled(own, stored["memory.margins"][near], cosines, centre))
        nearest = highest(images @ self.background.T)
        rejected = is_background(images, nearest, fit, centre) & (nearest > rival[:, 0])
        nearest_first = near.gather(1, cosines.argsort(descending=True))
        return Scores(logits, fit * ~rejected, rejected, neighbours=nearest_first)
