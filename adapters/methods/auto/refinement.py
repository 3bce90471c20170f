"""From a buffer to a head that answers for it, in time linear in the buffer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from clipshift.adapters.methods.auto.buffer import choose_anchors, prepare
from clipshift.adapters.methods.auto.cells import AllClasses, Ballots
from clipshift.adapters.methods.auto.evidence import Regression, Witnesses
from clipshift.adapters.methods.auto.geometry import Geometry, survey
from clipshift.adapters.methods.auto.network import Consensus, Refiner, Verdict
from clipshift.adapters.pausing import Pause, never_pause

WARM_UP = 16  # images before a task without labels leaves zero-shot


@dataclass(frozen=True)
class Head:
    """What is kept of a buffer as a whole."""

    geometry: Geometry
    witnesses: Witnesses
    regression: Regression
    verdict: Verdict


@dataclass(frozen=True)
class Memory:
    """What is kept of each of A anchors."""

    regions: Tensor  # [A, REGIONS]
    votes: Tensor  # [A, K] its refined beliefs
    choices: Tensor  # [A, K] in these classes
    labels: Tensor  # [A] the user's


@dataclass(frozen=True)
class Refinement:
    head: Head
    memory: Memory
    anchors: Tensor  # [A] rows of the buffer


@torch.no_grad()
def refine(
    refiner: Refiner,
    views: Sequence[Tensor],
    labels: Tensor,
    text: Tensor,
    generic: Tensor,
    pause: Pause = never_pause,
) -> Refinement:
    """`views` are unit embeddings [N, d], the model's first; `text` [C, d] gives its logits."""
    anchors = choose_anchors(labels)
    geometry, landmarks, places = survey(views, anchors, pause)
    witnesses, buffer = prepare(views[0], labels, places, anchors, text, generic, pause)
    consensus, verdict, _ = refiner(buffer, pause)
    head = Head(geometry, witnesses, consensus.regression, _restrained(verdict, labels, len(text)))
    ballots = consensus.ballots
    memory = Memory(landmarks.regions, ballots.votes, ballots.choices, labels[anchors])
    return Refinement(head, memory, anchors)


def _restrained(verdict: Verdict, labels: Tensor, classes: int) -> Verdict:
    """Weak names would name whole clusters by luck. Only labels can then move the answers."""
    taught = len(labels[labels >= 0].unique()) / classes
    named = (0.5 - verdict.weakness).clamp(0, 1) * (len(labels) >= WARM_UP or taught > 0)
    return replace(verdict, trust=verdict.trust * named.clamp_min(min(1.0, 2 * taught)))


class Answerer:
    def __init__(self, refiner: Refiner, head: Head, memory: Memory, anchors: Sequence[Tensor]):
        """`anchors` are the views [A, d] of the remembered images. There may be none left."""
        self.refiner, self.head, self.labels = refiner, head, memory.labels
        self.landmarks = head.geometry.landmarks(anchors, memory.regions)
        self.consensus = Consensus(head.regression, Ballots(memory.votes, memory.choices))

    def __call__(self, views: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Calibrated logits [B, C], and each image's neighbours [B, k] among the anchors."""
        head = self.head
        places = head.geometry.place(views, self.landmarks)
        cells = AllClasses(len(head.verdict.briefs))
        case = head.witnesses.hear(views[0], places, cells, self.labels, None)
        logits = self.refiner.answer(case, self.consensus, head.verdict)
        return head.verdict.sharpness * logits, places.neighbours.anchors
