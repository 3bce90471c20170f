"""PLID's forward pass and loss. Both of CLIP's towers stay frozen."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.encoders import Prompts, slot
from clipshift.adapters.methods.plid.blocks import dropout, enhance, mlp, new_attention, new_mlp
from clipshift.adapters.methods.plid.descriptions import embed_descriptions, variances
from clipshift.adapters.methods.plid.pairs import Pairs
from clipshift.adapters.pausing import Pause
from clipshift.adapters.prompts.context import Tensors
from clipshift.adapters.prompts.layout import FreeContext
from clipshift.adapters.vocabulary import Vocabulary, fill

Ingredient = Literal["margin", "enhancement", "decomposition", "mixup"]

MIXUP_BETA = 9  # the primitives' share of a logit is Beta(1, 9) in training, and its mean after
PRIMITIVE_WEIGHT = 0.1  # of the states' and the objects' losses
TABLE_DROPOUT = 0.3


@dataclass(frozen=True)
class Candidates:
    """The n pairs that compete: those with examples in training, and all of them afterwards."""

    prompts: Prompts
    descriptions: Tensor  # [n, M, d]
    parts: Tensor  # [n, 2]
    pooling: Tensor  # [P, n] averages the pairs that share a primitive; zero if there are none


class Model:
    def __init__(self, vocabulary: Vocabulary, without: Collection[Ingredient]) -> None:
        self.vocabulary, self.without, self.pairs = vocabulary, without, Pairs.of(vocabulary)
        # The primitives' vectors follow the context's, and take the place of the class's name.
        self._context = FreeContext(vocabulary)
        self._descriptions: Tensor | None = None

    def parameters(self) -> Tensors:
        """As they start: each primitive's vector is the mean of its name's tokens."""
        text, like = self.vocabulary.backbone.text, self.vocabulary.zero_shot
        names = (text.words(fill("{}", name)) for name in self.pairs.primitives)
        table = torch.stack([text.token_embeddings[tokens].mean(0) for tokens in names])
        tensors = {"context": self._context.initial, "table": table}
        if "enhancement" not in self.without:
            tensors |= new_attention("text", like) | new_attention("image", like)
        if "decomposition" not in self.without:
            tensors |= new_mlp("state", like) | new_mlp("object", like)
        return tensors

    def descriptions(self, pause: Pause) -> Tensor:
        """[C, M, d], embedded on first use: answering has no need of them."""
        if self._descriptions is None:
            self._descriptions = embed_descriptions(self.vocabulary, pause)
        return self._descriptions

    def candidates(self, classes: Tensor, pause: Pause) -> Candidates:
        context, parts = self._context, self.pairs.parts[classes]
        rows = [context.row([slot(context.length + p) for p in pair]) for pair in parts.tolist()]
        prompts = self.vocabulary.backbone.text.prompts(rows)
        pooling = F.normalize(self.pairs.membership(classes), p=1)
        return Candidates(prompts, self.descriptions(pause)[classes], parts, pooling)

    def embed_pairs(
        self, tensors: Tensors, among: Candidates, pause: Pause, chance: torch.Generator | None
    ) -> Tensor:
        """[n, d]. Text feature enhancement: each soft prompt attends to its descriptions."""
        vectors = torch.cat([tensors["context"], dropout(tensors["table"], TABLE_DROPOUT, chance)])
        pairs = among.prompts(vectors, pause)
        if "enhancement" in self.without:
            return pairs
        return F.normalize(enhance(tensors, "text", pairs, among.descriptions, chance))

    def embed_images(
        self, tensors: Tensors, views: Tensor, chance: torch.Generator | None
    ) -> tuple[Tensor, ...]:
        """Unit vectors [B, d] for the pair and, if they are decomposed, its state and its object.

        Visual feature enhancement: the plain embedding, first of `views` [B, V, d], attends to all.
        """
        images = views[:, 0]
        if "enhancement" not in self.without:
            images = F.normalize(images + enhance(tensors, "image", images, views, chance))
        heads = () if "decomposition" in self.without else ("state", "object")
        return images, *(F.normalize(mlp(tensors, head, images, chance)) for head in heads)

    def logits(
        self,
        images: tuple[Tensor, ...],
        pairs: Tensor,
        primitives: Tensor,
        parts: Tensor,
        share: float = 1 / (1 + MIXUP_BETA),
    ) -> Tensor:
        """[B, n]: each pair's own logit, mixed with the sum of its state's and its object's."""
        whole, *halves = images
        logits = self.vocabulary.logits(whole, pairs)
        if not halves:
            return logits
        state, thing = (
            self.vocabulary.logits(half, primitives)[:, part]
            for half, part in zip(halves, parts.T, strict=True)
        )
        return logits.lerp(state + thing, share)

    def loss(
        self,
        tensors: Tensors,
        among: Candidates,
        views: Tensor,
        labels: Tensor,
        pause: Pause,
        chance: torch.Generator,
    ) -> Tensor:
        """For images' views [B, V, d] and `labels` [B], which are indices of the candidates."""
        pairs = self.embed_pairs(tensors, among, pause, chance)
        primitives = F.normalize(among.pooling @ pairs)
        images = self.embed_images(tensors, views, chance)
        # Stochastic logit mixup. This inverts the distribution function of Beta(1, b).
        share = 1 - torch.rand((), generator=chance).item() ** (1 / MIXUP_BETA)
        mixed = () if "mixup" in self.without else (share,)
        logits = self.logits(images, pairs, primitives, among.parts, *mixed)
        loss = self._with_margin(logits, images[0], pairs, among.descriptions, labels)

        descriptions = torch.einsum("pn,nmd->pmd", among.pooling, among.descriptions)
        for half, part in zip(images[1:], among.parts.T, strict=False):
            rivals, targets = part.unique(return_inverse=True)
            logits = self.vocabulary.logits(half, primitives[rivals])
            loss = loss + PRIMITIVE_WEIGHT * self._with_margin(
                logits, half, primitives[rivals], descriptions[rivals], targets[labels]
            )
        return loss

    def _with_margin(
        self, logits: Tensor, images: Tensor, classes: Tensor, descriptions: Tensor, labels: Tensor
    ) -> Tensor:
        """An upper bound on the cross-entropy expected over the classes' distributions."""
        if "margin" not in self.without:
            scale = self.vocabulary.backbone.logit_scale
            logits = logits + scale**2 / 2 * variances(images, classes, descriptions, labels)
        return F.cross_entropy(logits, labels)
