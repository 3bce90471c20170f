"""The refiner: a small network that decides how much each piece of evidence counts.

It never sees an embedding, and treats all images alike and all classes alike. So one set of
weights serves any model, class list and buffer. `training/` fits them on simulated streams.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from clipshift.adapters.methods.auto.cells import Ballots, Shortlists, softmax
from clipshift.adapters.methods.auto.evidence import Case, Examples, Names, Regression
from clipshift.adapters.methods.auto.geometry import RIDGES, SHARPNESS
from clipshift.adapters.methods.auto.hunch import Hunch
from clipshift.adapters.methods.auto.restraint import Restraint
from clipshift.adapters.pausing import Pause

WEIGHTS = Path(__file__).with_name("refiner.safetensors")
KEPT = "refiner."  # the prefix of its weights in a state
ROUNDS = 5
CELL, CLASS = 16, 48  # widths of what a cell and a class keep in mind
POLLS = 2  # ways of weighing an image's neighbours
FIXED = Names.OPINIONS + Examples.OPINIONS + Hunch.OPINIONS
OPINIONS = FIXED + 2 * len(RIDGES) + POLLS
IMAGE_SIGNS, CLASS_SIGNS, STREAM_SIGNS, SPANS = 7, 19, 21, 3


@dataclass(frozen=True)
class Buffer:
    """The images that are refined together."""

    case: Case
    cells: Shortlists
    anchors: Tensor  # [A] rows
    labels: Tensor  # [N, K] one where the user gave that label
    recency: Tensor  # [N, SPANS] weights of the last few, dozen and several dozen images
    class_signs: Tensor  # [C, CLASS_SIGNS]
    stream_signs: Tensor  # [STREAM_SIGNS]
    cohesion: Tensor  # how often the hunch gives an image the class of its neighbours


@dataclass(frozen=True)
class Consensus:
    """What the buffer believes, in the form in which an image can consult it."""

    regression: Regression
    ballots: Ballots  # the anchors'

    def opinions(self, case: Case, polls: Tensor, own: Tensor | None) -> Tensor:
        """[N, K, OPINIONS]. `polls` [N, POLLS, k] weigh the neighbours."""
        places, cells = case.places, case.cells
        votes = polls @ cells.poll(self.ballots, places.neighbours.anchors)
        linear = self.regression.opinions(places.coordinates, cells, own)
        return torch.cat([case.opinions, linear, 2 * votes.mT], 2)


@dataclass(frozen=True)
class Verdict:
    """What the refiner makes of a whole buffer."""

    briefs: Tensor  # [C, 1 + OPINIONS + CELL] for the judge that answers
    trust: Tensor  # how far answers move from zero-shot's
    weakness: Tensor  # the log-odds that the names say next to nothing
    evenness: Tensor  # and that all classes are about equally common
    sharpness: Tensor  # the factor on the logits that calibrates them


class Mind(NamedTuple):
    """What the refiner thinks after a round."""

    logits: Tensor  # [N, K] from everything but the image's own label
    belongs: Tensor  # [N, 1] the log-odds that the image is of any class at all
    beliefs: Tensor  # [N, K] both of them and the label, as probabilities
    cells: Tensor  # [N, K, CELL]
    classes: Tensor  # [C, CLASS]
    stream: Tensor  # [CLASS]


def _mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, CLASS), nn.SiLU(), nn.Linear(CLASS, outputs))


def _silent(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Judge(nn.Module):
    """Turns one image's opinions into logits, as each class's brief tells it to."""

    def __init__(self) -> None:
        super().__init__()
        self.brief = _silent(CLASS, 1 + OPINIONS + CELL)
        self.opinions = nn.Linear(OPINIONS, CELL, bias=False)
        self.signs, self.lead = nn.Linear(IMAGE_SIGNS, CELL), nn.Parameter(torch.randn(CELL) / 2)
        self.cell, self.rivals = nn.Linear(CELL, CELL, bias=False), nn.Linear(CELL, CELL)
        self.out = _silent(CELL, 1)

    def forward(self, opinions: Tensor, case: Case, briefs: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [N, K], and what each cell made of it [N, K, CELL]."""
        offset, gains, hint = case.cells.of(briefs).split([1, OPINIONS, CELL], 2)
        linear = (opinions * gains).sum(2, keepdim=True) + offset
        lead = softmax(linear[..., 0])[..., None]
        hidden = self.opinions(opinions) + hint + self.signs(case.signs)[:, None]
        hidden = F.silu(torch.addcmul(hidden, lead, self.lead))
        hidden = F.silu(self.cell(hidden) + self.rivals((lead * hidden).sum(1, keepdim=True)))
        return (linear + 4 * self.out(hidden))[..., 0], hidden


class Census(nn.Module):
    """Updates what each class, and the stream as a whole, knows about itself."""

    def __init__(self) -> None:
        super().__init__()
        self.members = nn.Linear(OPINIONS + CELL + 3 + SPANS + CLASS_SIGNS, CLASS)
        self.memory = nn.Linear(CLASS, CLASS, bias=False)
        self.stream = _mlp(2 * CLASS + STREAM_SIGNS, CLASS)
        self.update = _mlp(CLASS, CLASS)

    def forward(
        self, buffer: Buffer, beliefs: Tensor, seen: Tensor, classes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Classes [C, CLASS] and stream [CLASS], from what each cell has `seen` [N, K, F]."""
        cells, size = buffer.cells, len(beliefs)
        tallies = cells.pool(beliefs, F.pad(buffer.recency, (1, 0), value=1.0))
        mass = tallies[:, :1]
        totals = cells.total(beliefs[..., None] * torch.cat([seen, beliefs[..., None]], 2))
        counts = torch.cat([mass / size, tallies[:, 1:]], 1)
        sizes = [(cells.count * counts + 0.03).log() / 2, mass.clamp_max(200).log1p() / 3]
        facts = torch.cat([totals / (mass + 0.3), *sizes, buffer.class_signs], 1)
        hidden = F.silu(self.members(facts) + self.memory(classes))
        stream = self.stream(
            torch.cat([mass[:, 0] / size @ hidden, hidden.mean(0), buffer.stream_signs])
        )
        return F.rms_norm(classes + self.update(hidden + stream), [CLASS]), stream


class Refiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.census, self.judge, self.final = Census(), Judge(), Judge()
        self.polls = nn.Parameter(torch.tensor([[0.8, 0.2], [0.2, 0.8]]))  # [views, POLLS]
        self.stages = nn.Parameter(torch.randn(ROUNDS, CLASS) / 4)
        # Untrained, it is a plain mix of the names, the labels and the other images.
        named, taught = [1.5, 0, 0.7, 0, 0, 0, 0, 0], [0.7, 0, 0.3, 0, 0.5, 0, 0.5]
        hunched, refined = [0.3, 0, 0.5, 0.4, 0], [0, 0.2, 0.6, 0, 0, 0, 0.2, 0, 0.3, 0.3]
        gains = named + taught + hunched + refined
        self.briefs = nn.Parameter(F.pad(torch.tensor(gains), (1, CELL)).repeat(ROUNDS, 1))
        self.belongs, self.resolve = _silent(CELL, 1), _silent(CLASS, 2)
        self.verdict, self.restraint = _mlp(CLASS, 4), Restraint()

    def weigh(self, case: Case) -> Tensor:
        """[N, POLLS, k] the say of each neighbour."""
        return (SHARPNESS * case.places.neighbours.likeness @ self.polls).mT.softmax(2)

    def forward(self, buffer: Buffer, pause: Pause) -> tuple[Consensus, Verdict, list[Mind]]:
        """Also returns the state of mind after each round."""
        polls, logits = self.weigh(buffer.case), buffer.case.zero_shot
        mind = Mind(
            logits=logits,
            belongs=logits[:, :1],
            beliefs=(logits + 16 * buffer.labels).softmax(1),
            cells=logits.new_zeros(*logits.shape, CELL),
            classes=logits.new_zeros(buffer.cells.count, CLASS),
            stream=logits.new_zeros(CLASS),
        )
        minds = [mind]
        # The judge that will answer sits in the last round, and consults what that round did.
        judges = [self.judge] * (ROUNDS - 1) + [self.final]
        for stage, brief, judge in zip(self.stages, self.briefs, judges, strict=True):
            pause()
            _, _, beliefs, cells, classes, _ = minds[-1]
            consensus, own = _consensus(buffer, beliefs)
            opinions = consensus.opinions(buffer.case, polls, own)
            seen = torch.cat([opinions, cells], 2)
            classes, stream = self.census(buffer, beliefs, seen, classes + stage)
            briefs = brief + judge.brief(classes)
            logits, cells = judge(opinions, buffer.case, briefs)
            belongs, beliefs = self._believe(logits, cells, stream, buffer.labels)
            minds.append(Mind(logits, belongs, beliefs, cells, classes, stream))
        trust, weakness, evenness, sharpness = self.verdict(stream)
        verdict = Verdict(briefs, (trust + 1).sigmoid(), weakness, evenness, sharpness.exp())
        return consensus, verdict, minds[1:]

    def _believe(
        self, logits: Tensor, cells: Tensor, stream: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A mind's `belongs` and `beliefs`."""
        # It pays to act surer than one is. A label is very strong evidence, but some are wrong.
        boldness, obedience = self.resolve(stream).exp()
        beliefs = softmax(1.3 * boldness * logits + 8 * obedience * labels)
        belongs = 3 + 4 * self.belongs((beliefs[..., None] * cells).sum(1))
        return belongs, beliefs * (belongs + 8 * labels.sum(1, keepdim=True)).sigmoid()

    def answer(self, case: Case, consensus: Consensus, verdict: Verdict) -> Tensor:
        """The last judge's logits [B, C] for images that only listen."""
        opinions = consensus.opinions(case, self.weigh(case), None)
        return self.final(opinions, case, verdict.briefs)[0]

    def answering_weights(self) -> dict[str, Tensor]:
        """All that `answer` uses. A version keeps them, so retraining changes no stored answer."""
        weights = self.final.state_dict(prefix="final.") | {"polls": self.polls.detach()}
        return {f"{KEPT}{name}": weight for name, weight in weights.items()}

    def answering_as(self, tensors: Mapping[str, Tensor]) -> Refiner:
        """A copy with the `answering_weights` that are among `tensors`."""
        kept = {name.removeprefix(KEPT): tensors[name] for name in self.answering_weights()}
        (refiner := copy.deepcopy(self)).load_state_dict(kept, strict=False)
        return refiner


def _consensus(buffer: Buffer, beliefs: Tensor) -> tuple[Consensus, Tensor]:
    """And each image's own part [N, K] in the regression."""
    cells, anchors = buffer.cells, buffer.anchors
    regression = Regression.of(buffer.case.places.coordinates, cells, beliefs)
    ballots = Ballots(beliefs.index_select(0, anchors), cells.classes[anchors])
    return Consensus(regression, ballots), cells.centred(beliefs)


def load_refiner(file: Path) -> Refiner:
    with torch.random.fork_rng(devices=[]):  # leave the caller's random numbers alone
        refiner = Refiner()
    refiner.load_state_dict(load_file(file))
    return refiner.requires_grad_(False)


@cache
def shipped_refiner(device: torch.device) -> Refiner:
    return load_refiner(WEIGHTS).to(device)
