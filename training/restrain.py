"""Fits the restraint, on trials in which a refiner answers for a set that it has never seen."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.methods.auto.blending import Blends
from clipshift.adapters.methods.auto.network import Refiner
from clipshift.adapters.methods.auto.panel import ZERO_SHOT, Panel, choices_of
from clipshift.adapters.methods.auto.refinement import WARM_UP
from clipshift.adapters.methods.auto.restraint import Restraint
from training import simulator
from training.data import Pool
from training.fit import draw_pool
from training.replay import Subject

STOPS = (4, 4, 3, 6)  # of each dial, at which a trial's gain is measured
HARM = 45.0  # times the square of what a stream loses to zero-shot is its extra price
TOLERANCE = 0.02  # a loss that is only the luck of which images were asked about
DECAY = 8e-3
RIVALS = 16  # classes that count when scores are calibrated


@dataclass(frozen=True)
class Trial:
    name: str  # of the set
    panel: Panel
    voices: Tensor  # [B, C, 4] on the images that were asked about
    truth: Tensor  # [B]
    weights: Tensor  # [B]
    gains: Tensor  # [*STOPS] over zero-shot


@torch.no_grad()
def trials(pools: Sequence[Pool], refiners: Mapping[str, Refiner]) -> Iterator[Trial]:
    """`refiners` has one for each set. Streams that are left at zero-shot anyway are skipped."""
    while True:
        scene = simulator.draw_scene(pool := draw_pool(pools), ())
        text, coded = simulator.draw_names(scene)
        labels = simulator.draw_labels(scene, coded)
        if (labels < 0).all() and (coded or scene.size < WARM_UP):
            continue
        parts = zip(*(view.tensor_split([scene.size]) for view in scene.views), strict=True)
        held, asked = (dict(zip(("model", "companion"), part, strict=False)) for part in parts)
        scorer, (head, _, rows, panel) = Subject(pool, refiners[pool.name]).study(
            held, text, labels
        )
        if panel.taught or head.verdict.weakness <= 0:
            voices, truth = scorer.hear(asked)[1], scene.truth[scene.size :]
            unknown = scene.truth[rows].where(labels[rows] < 0, -1)
            gains = _gains(panel, unknown, voices, truth, scene.weights)
            yield Trial(pool.name, panel, voices, truth, scene.weights, gains)


def _gains(panel: Panel, held: Tensor, voices: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    """On the images asked about and, to halve the luck, on the buffer's whose class is `held`."""
    stops = [torch.linspace(0, 1, count) for count in STOPS]
    stops[2] = stops[2] if panel.taught else stops[2][:1]  # the labels have no voice
    blends, cells = Blends.of(panel, torch.cartesian_prod(*stops)), panel.cells
    hits = (blends.logits(voices).argmax(2) == truth).float()
    gains = hits @ weights - (voices[..., ZERO_SHOT].argmax(1) == truth).float() @ weights
    if (counted := held >= 0).sum() >= WARM_UP:
        logits = (panel.voices @ blends.weights.T).permute(2, 0, 1)
        both = torch.cat([logits + blends.offsets[:, cells.classes], panel.plain[None]])
        accuracies = (choices_of(both, cells) == held)[:, counted].float().mean(1)
        gains = (gains + accuracies[:-1] - accuracies[-1]) / 2
    return gains.view([len(each) for each in stops]).expand(STOPS)


def interpolate(tables: Tensor, dials: Tensor) -> Tensor:
    """Each table's [T, *STOPS] value [T] between its stops, at its own `dials` [T, DIALS]."""
    for count, dial in zip(reversed(STOPS), dials.T.flip(0), strict=True):
        nearness = (1 - (dial[:, None] * (count - 1) - torch.arange(count)).abs()).relu()
        tables = tables.reshape(len(tables), -1, count) @ nearness[..., None]
    return tables.flatten()


def fit_restraint(trials: Sequence[Trial]) -> Restraint:
    """The dials for the most gain less harm, and then the scores for calibration."""
    signs = torch.stack([trial.panel.signs for trial in trials])
    taught = torch.stack([trial.panel.taught for trial in trials])
    gains = torch.stack([trial.gains for trial in trials])
    worth = gains - HARM * (-gains - TOLERANCE).relu().square()
    shares = 1 / taught.long().bincount()[taught.long()]  # each set of weights has its own mean
    restraint = Restraint()
    restraint.centre, restraint.scale = signs.mean(0), signs.std(0) + 1e-3
    restraint.biases[..., :-1] = -0.2  # off the stops, where the tables have no slope

    def regret() -> Tensor:
        return -interpolate(worth, restraint(signs, taught)[0]) @ shares

    _minimise(restraint, regret)
    some = random.sample(range(len(trials)), min(len(trials), 1500))
    dials, _ = restraint(signs, taught)
    answers = [_answers(trials[place], dials[place]) for place in some]
    behind, right, weights = map(torch.cat, zip(*answers, strict=True))
    owners = torch.repeat_interleave(torch.tensor([len(each[0]) for each in answers]))

    def surprise() -> Tensor:
        sharpness = restraint(signs[some], taught[some])[1][owners, None]
        odds = -(sharpness * behind).logsumexp(1)  # that the best class is the right one
        return F.binary_cross_entropy_with_logits(odds, right, weights, reduction="sum") / len(some)

    _minimise(restraint, lambda: regret() + surprise())
    return restraint


def _answers(trial: Trial, dials: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """How far the rivals [B, RIVALS] lie behind the best class, and whether that is right."""
    logits = Blends.of(trial.panel, dials[None]).logits(trial.voices)[0]
    top = F.pad(logits, (0, RIVALS), value=-1e3).topk(RIVALS + 1)
    right = (top.indices[:, 0] == trial.truth).float()
    return top.values[:, 1:] - top.values[:, :1], right, trial.weights


@torch.enable_grad()
def _minimise(restraint: Restraint, loss: Callable[[], Tensor]) -> None:
    fitted = [restraint.weights.requires_grad_(), restraint.biases.requires_grad_()]
    optimiser = torch.optim.Adam(fitted)
    for rate in torch.linspace(0.03, 0, 120).tolist():
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        size = restraint.weights.square().sum() + restraint.biases.square().sum() / 100
        (loss() + DECAY * size).backward()
        optimiser.step()
    for tensor in fitted:
        tensor.requires_grad_(False)
