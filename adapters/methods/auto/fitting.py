"""From a buffer of embeddings to a head."""

from dataclasses import dataclass

import torch
from torch import Tensor

from clipshift.adapters.core.anything import margins
from clipshift.adapters.core.labels import UNLABELLED
from clipshift.adapters.methods.auto import examples, outsiders, trust
from clipshift.adapters.methods.auto.graph import Neighbours, choose_anchors, similarities
from clipshift.adapters.methods.auto.head import Head
from clipshift.adapters.methods.auto.refine import Prior, Refinement, refine
from clipshift.adapters.methods.auto.space import Space
from clipshift.adapters.methods.auto.text import Text

TO_CLIP = 2.0  # refinement runs soft; this brings its logits to the scale of CLIP's
PROMPT_SHARE = 0.15  # of the adapted logits
TAUGHT_SHARE = 0.2  # of the labels' correction in refinement, which they also steer directly
CLOSEST = 3  # neighbours on which cohesion is judged


@dataclass(frozen=True)
class Fit:
    """A buffer, refined. The prompt learns from it, and then joins it to make a head."""

    images: Tensor  # [N, d]
    labels: Tensor  # [N] the user's
    weights: Tensor  # [N]
    margins: Tensor  # [N]
    anchors: Tensor  # [A] rows
    nearest: Tensor  # [N] the row of each image's nearest neighbour
    text: Text
    space: Space
    prior: Prior
    taught: Tensor  # [C, d] what the user's labels add, on directions
    spread: tuple[Tensor, Tensor]  # and as the anchors' votes and choices [A, VOTES]
    plain: Tensor  # [N, C] logits from the text and those labels alone
    softening: float  # the factor that calibrates `plain`, and is already in it
    refinement: Refinement
    trust: float

    @property
    def logits(self) -> Tensor:
        """[N, C], refined as far as that can be trusted."""
        return self.plain.lerp(TO_CLIP * self.refinement.logits, self.trust)

    def head(self, prompt: Tensor) -> Head:
        """`prompt` [C, d] holds the learned class embeddings, times CLIP's logit scale."""
        rows, prior, refinement = self.anchors, self.prior, self.refinement
        of_plain, of_prompt = 1 - self.trust, self.trust * PROMPT_SHARE
        of_refined = (self.trust - of_prompt) * TO_CLIP
        logits = of_plain * self.plain[rows] + of_refined * refinement.logits[rows]
        logits += of_prompt * self.images[rows] @ prompt.T
        factor = trust.calibration(logits, self.plain[rows], self.weights[rows], self.trust)
        of_plain, of_prompt, of_refined = (factor * s for s in (of_plain, of_prompt, of_refined))
        of_plain *= self.softening
        of_taught = of_plain + of_refined * TAUGHT_SHARE * prior.reliance
        return Head(
            linear=of_plain * self.text.classes + of_prompt * prompt + of_refined * prior.linear,
            offset=of_refined * prior.offset,
            contrast=of_taught * self.taught + of_refined * refinement.contrast,
            votes=torch.cat([of_plain * self.spread[0], of_refined * refinement.votes], 1),
            choices=torch.cat([self.spread[1], refinement.choices], 1),
            margins=self.margins[rows],
            labels=self.labels[rows],
            text=self.text.classes,
            centre=self.space.centre,
            damper=self.space.damper.half(),
        )


def fit(images: Tensor, labels: Tensor, text: Text, advice: Tensor | None = None) -> Fit:
    """Refine unit embeddings [N, d] with the user's `labels` [N], in time linear in N.

    `advice` [N, C] is outside evidence, in logits, which joins the text's.
    """
    anchors, margin = choose_anchors(labels), margins(images, text.classes, text.anything)
    weights = outsiders.weigh(images, labels, margin, anchors, len(text.classes))
    space = Space.of(images, weights)
    directions = space.directions(images)
    blocks = similarities(space.keys(directions), anchors)
    neighbours = Neighbours.join([Neighbours.among(block) for block in blocks])

    zero_shot, known = images @ text.classes.T, labels >= 0
    taught, softening = examples.regress(space, images[known], labels[known], zero_shot[known])
    hints = directions @ taught.T
    spread = examples.spread(labels[anchors], neighbours[anchors], len(text.classes))
    plain = softening * (zero_shot + hints + neighbours.poll(*spread, len(text.classes)))

    prior = Prior.of(text, space, images, weights)
    start = images @ prior.linear.T + prior.offset + TAUGHT_SHARE * prior.reliance * hints
    if advice is not None:
        start += advice
    refinement = refine(start, labels, weights, directions, space, anchors, neighbours)

    closest = anchors[neighbours.anchors[:, :CLOSEST]]
    signs = trust.signs(zero_shot + hints, refinement.logits.argmax(1), closest, weights)
    trusted = trust.trust(signs, trust.confidence(zero_shot, weights), weights.sum())
    trusted *= trust.foresight(directions, weights * (labels == UNLABELLED))
    return Fit(
        images=images,
        labels=labels,
        weights=weights,
        margins=margin,
        anchors=anchors,
        nearest=closest[:, 0],
        text=text,
        space=space,
        prior=prior,
        taught=taught,
        spread=spread,
        plain=plain,
        softening=softening,
        refinement=refinement,
        trust=trusted,
    )
