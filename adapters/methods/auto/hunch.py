"""What the buffer would look like if every class occurred, and had clusters of its own.

Self-training that commits to this finds classes that the names neglect, and a network that weighs
its chances does not. It also cuts a lone class into pieces, so it is only one more opinion.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from clipshift.adapters.methods.auto.cells import Ballots, Shortlists, softmax
from clipshift.adapters.methods.auto.evidence import Case, Examples, Names, Regression
from clipshift.adapters.methods.auto.geometry import RIDGES, Coordinates
from clipshift.adapters.pausing import Pause

STEPS = 10
SPACES = slice(1, 3)  # the companion's and the joint one
REGRESSION, VOTES = 4.0, 1.5  # logits for a class that the other images wholly agree on
BALANCE = 0.5  # of the way to classes of equal size


@dataclass(frozen=True)
class Hunch:
    OPINIONS = 1 + len(RIDGES)

    gains: Tensor  # on the opinions of the names and the labels
    offset: Tensor  # [C]
    regression: Regression

    def join(self, case: Case, own: Tensor | None) -> Case:
        """With the hunch's opinions. `own` [N, K] is the images' part in its regression."""
        predictions = self.regression.predict(case.places.coordinates, case.cells, own)
        logits = case.opinions @ self.gains + REGRESSION * predictions[..., SPACES].sum(2)
        beliefs = (logits + case.cells.of(self.offset)).softmax(1)
        opinions = torch.cat([case.opinions, 2 * beliefs[..., None], 4 * predictions], 2)
        return replace(case, opinions=opinions)

    @classmethod
    def logits(cls, joined: Case) -> Tensor:
        return (joined.opinions[..., -cls.OPINIONS] / 2 + 1e-4).log()


def follow_hunch(
    case: Case, cells: Shortlists, anchors: Tensor, labels: Tensor, pause: Pause
) -> tuple[Hunch, Tensor]:
    """And the beliefs [N, K] that it ends in. `labels` [N, K] are one where the user gave one."""
    # The names' plain and standardised logits give way to the labels as every class gets some.
    taught = cells.total(labels[..., None]).clamp_max(1).mean()
    gains = labels.new_zeros(Names.OPINIONS + Examples.OPINIONS)
    gains[0], gains[2], gains[Names.OPINIONS] = 1.2 - taught, 1.2 - taught, 1.5 * taught
    prior = case.opinions @ gains + 16 * labels

    at, near = case.places.coordinates, case.places.neighbours
    both = Coordinates(
        (torch.cat(at.rows[SPACES], 1),), at.leverage[:, SPACES].sum(1, keepdim=True)
    )
    weights, choices = VOTES * near.weights[:, None], cells.classes[anchors]
    beliefs, offset = _balanced(2 * prior, cells)
    for _ in range(STEPS):
        pause()
        others = Regression.of(both, cells, beliefs).predict(both, cells, cells.centred(beliefs))
        votes = weights @ cells.poll(Ballots(beliefs[anchors], choices), near.anchors)
        beliefs, offset = _balanced(prior + REGRESSION * others[..., 0] + votes[:, 0], cells)
    return Hunch(gains, offset, Regression.of(at, cells, beliefs)), beliefs


def _balanced(logits: Tensor, cells: Shortlists) -> tuple[Tensor, Tensor]:
    """Beliefs [N, K], and the offset [C] that holds the large classes back."""
    offset = logits.new_zeros(cells.count)
    for _ in range(2):
        sizes = cells.total(softmax(logits + cells.of(offset))[..., None])[:, 0]
        offset = BALANCE * (offset - sizes.log1p())
    return softmax(logits + cells.of(offset)), offset
