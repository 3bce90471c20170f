"""What is kept of a refined buffer, and how it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from clipshift.adapters.core.anything import fit_score
from clipshift.adapters.core.features import Features
from clipshift.adapters.core.labels import BACKGROUND
from clipshift.adapters.core.scoring import Scorer, Scores
from clipshift.adapters.methods.auto.cells import AllClasses, Ballots
from clipshift.adapters.methods.auto.evidence import Case, Regression, Witnesses
from clipshift.adapters.methods.auto.geometry import Geometry
from clipshift.adapters.methods.auto.hunch import Hunch
from clipshift.adapters.methods.auto.network import Consensus, Refiner, Verdict
from clipshift.adapters.methods.auto.outsiders import highest, is_background, pooled
from clipshift.adapters.methods.auto.panel import REFINER, ZERO_SHOT, voices


@dataclass(frozen=True)
class Head:
    """What is kept of the buffer as a whole."""

    geometry: Geometry
    witnesses: Witnesses
    hunch: Hunch
    regression: Regression
    verdict: Verdict
    blend: Tensor  # [V] the weights of the first V voices in an answer
    margin_unit: Tensor
    offsets: Tensor = field(default_factory=lambda: torch.zeros(()))  # [C] added to that

    @property
    def trust(self) -> Tensor:
        """How far its answers move from zero-shot's, from 0 to 1."""
        plain = self.blend[ZERO_SHOT] + self.blend[REFINER] * (1 - self.verdict.trust)
        return 1 - plain / self.blend.sum()


@dataclass(frozen=True)
class Memory:
    """What is kept of each of M images: the anchors, and the examples of background."""

    regions: Tensor  # [M, REGIONS]
    votes: Tensor  # [M, K] its refined beliefs, which add up to the chance that it belongs at all
    choices: Tensor  # [M, K] in these classes
    margins: Tensor  # [M] how well it fits the classes
    labels: Tensor  # [M] the user's


class Refined(Scorer):
    """An image consults the buffer as one more of its images would, but has no say in it."""

    def __init__(
        self, refiner: Refiner, head: Head, memory: Memory, held: Features, views: Sequence[str]
    ) -> None:
        """`held` has the M images' features, of which `views` are used. There may be none left."""
        super().__init__()
        self.refiner, self.head, self.views = refiner, head, views
        rows = (memory.labels != BACKGROUND).nonzero()[:, 0]
        anchors = [held[view][rows] for view in views]
        self.landmarks = head.geometry.landmarks(anchors, memory.regions[rows])
        self.consensus = Consensus(
            head.regression, Ballots(memory.votes[rows], memory.choices[rows])
        )
        self.rows, self.anchors = nn.Buffer(rows), nn.Buffer(anchors[0])
        self.labels = nn.Buffer(memory.labels[rows])
        self.margins = nn.Buffer(memory.margins[rows])
        self.background = nn.Buffer(held[views[0]][memory.labels == BACKGROUND])
        # The user's examples fit by definition. If their margins say otherwise, so will all others.
        taught = memory.margins[memory.labels >= 0]
        usual = taught.median() if len(taught) else taught.sum()
        self.handicap = nn.Buffer(usual.clamp_max(0))

    def hear(self, features: Features) -> tuple[Case, Tensor]:
        """All the evidence about B images, and the voices [B, C, 4] that come of it."""
        head, views = self.head, [features[view] for view in self.views]
        places = head.geometry.place(views, self.landmarks)
        cells = AllClasses(len(head.verdict.briefs))
        case = head.witnesses.hear(views[0], places, cells, self.labels, None)
        case = head.hunch.join(case, None)
        judged = self.refiner.answer(case, self.consensus, head.verdict)
        return case, voices(case, judged, head.verdict)

    def forward(self, features: Features) -> Scores:
        head, images, (case, heard) = self.head, features[self.views[0]], self.hear(features)
        logits = heard[..., : len(head.blend)] @ head.blend + head.offsets

        centre, near = head.geometry.frames[0].centre, case.places.neighbours.anchors
        cosines = (self.anchors[near] @ images[..., None])[..., 0]  # [B, k]
        own = head.witnesses.names.margins(case.zero_shot, images)
        fit = fit_score(
            (pooled(own, self.margins[near], cosines, centre) - self.handicap) / head.margin_unit
        )
        # A nearer example of a class outweighs one of background.
        rival = highest(cosines.masked_fill(self.labels[near] < 0, -1))
        nearest = highest(images @ self.background.T)
        rejected = is_background(images, nearest, fit, centre) & (nearest > rival)
        return Scores(logits, fit * ~rejected, rejected, neighbours=self.rows[near])
