"""The voices that are blended into an answer, and what they say about the buffer itself."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.methods.auto.cells import Shortlists, evenly
from clipshift.adapters.methods.auto.evidence import Case, Names
from clipshift.adapters.methods.auto.hunch import Hunch
from clipshift.adapters.methods.auto.network import IMAGE_SIGNS, Buffer, Verdict

REFINER, HUNCH, ZERO_SHOT, LABELS = range(4)
HEARD = 1024  # images of a buffer on which the voices are compared


def voices(case: Case, judged: Tensor, verdict: Verdict) -> Tensor:
    """Four sets of logits [N, K, 4], from those [N, K] that the refiner has `judged`."""
    refined = verdict.sharpness * case.zero_shot.lerp(judged, verdict.trust)
    labels = 2 * case.opinions[..., Names.OPINIONS]  # their plain regression
    return torch.stack([refined, Hunch.logits(case), case.zero_shot, labels], 2)


@dataclass(frozen=True)
class Panel:
    """The voices on a sample of the buffer. No image has a say in its own."""

    voices: Tensor  # [n, K, 4]
    cells: Shortlists
    signs: Tensor  # [SIGNS] by which the restraint judges
    taught: Tensor  # whether the user has labelled any image

    @classmethod
    def of(cls, buffer: Buffer, judged: Tensor, verdict: Verdict) -> Panel:
        heard = voices(buffer.case, judged, verdict)
        rows = evenly(len(heard), HEARD, heard.device)
        cells = Shortlists(buffer.cells.classes[rows], buffer.cells.count)
        signs = [
            verdict.evenness.sigmoid(),
            (verdict.evenness / 4).tanh(),
            (verdict.weakness / 4).tanh(),
            verdict.trust,
            *_mix_signs(heard[rows], cells),
            *_label_signs(heard, buffer.labels),
            *buffer.stream_signs[IMAGE_SIGNS:],
        ]
        return cls(heard[rows], cells, torch.stack(signs), buffer.labels.any())

    @property
    def plain(self) -> Tensor:
        """Zero-shot's logits [n, K]."""
        return self.voices[..., ZERO_SHOT]


def choices_of(logits: Tensor, cells: Shortlists) -> Tensor:
    """The best classes [B, n] under each of B sets of logits [B, n, K]."""
    return cells.classes.T.gather(0, logits.max(2).indices)


def shares_of(logits: Tensor, cells: Shortlists) -> Tensor:
    """[B, C] of the images that each class gets."""
    choices = choices_of(logits, cells)
    counts = logits.new_zeros(len(logits), cells.count)
    return counts.scatter_add_(1, choices, counts.new_ones(choices.shape)) / choices.shape[1]


def _mix_signs(heard: Tensor, cells: Shortlists) -> list[Tensor]:
    """How evenly each voice spreads the stream over the classes, and how far they differ."""
    logits = heard[..., :LABELS].permute(2, 0, 1)
    choices, shares = choices_of(logits, cells), shares_of(logits, cells)
    variety = torch.special.entr(shares).sum(1)
    moved = (shares - shares.roll(1, 0)).abs().sum(1) / 2
    agreed = (choices == choices.roll(1, 0)).float().mean(1)
    # Clusters are probably classes if zero-shot, on average, calls each of them by its own name.
    top = F.pad(logits[ZERO_SHOT], (0, 1), value=-100.0).topk(2).values
    own = logits[ZERO_SHOT]
    leads = own - top[:, :1].where(own < top[:, :1], top[:, 1:])
    members = (cells.classes == choices[HUNCH, :, None]).float()
    lead = cells.total((members * leads)[..., None])[:, 0] / (len(heard) * shares[HUNCH] + 1)
    return [
        *shares.amax(1),
        *variety / math.log(max(2, cells.count)),
        *(-variety).exp(),
        *moved,
        *agreed,
        shares[HUNCH] @ lead.tanh(),
        shares[HUNCH] @ (lead / 4).tanh(),
        shares[HUNCH] @ lead.clamp_max(0).tanh(),
        heard.new_tensor(1 / cells.count),
    ]


def _label_signs(heard: Tensor, labels: Tensor) -> list[Tensor]:
    """How often each voice guesses the user's own `labels` [N, K], beside the refiner."""
    hits = labels.gather(1, heard.max(1).indices).sum(0) / (labels.sum() + 4)
    return list(hits[HUNCH:] - hits[REFINER])
