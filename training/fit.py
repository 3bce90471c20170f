"""The loss, and the loop that trains several refiners on the same simulated episodes."""

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.methods.auto.buffer import prepare
from clipshift.adapters.methods.auto.cells import AllClasses
from clipshift.adapters.methods.auto.evidence import Case
from clipshift.adapters.methods.auto.geometry import survey
from clipshift.adapters.methods.auto.network import Buffer, Refiner
from clipshift.adapters.pausing import never_pause
from training import simulator
from training.data import Pool
from training.optimiser import Whitened

MODEL_SHARES = {"ViT-B-32": 0.5, "SigLIP2-B-16": 0.34, "ViT-B-16": 0.08, "RN50": 0.08}
WORDINGS = 2  # episodes made from each scene, whose geometry is the costly part
BATCH = 4
RATE = 6e-3
STREAM_HARM = 3.0  # the extra price of each point that an episode loses to zero-shot
TOLERANCE = 0.0
CLASS_HARM = 0.5  # and of each point of recall that a class loses
WEAK_SKILL = 0.12  # names that get less of the way from chance to perfect are weak


@dataclass(frozen=True)
class Episode:
    buffer: Buffer
    held: Tensor  # [N] the buffer's true classes
    asked: Case
    truth: Tensor  # [B]
    weights: Tensor  # [B]
    weak: bool


@torch.no_grad()
def episodes(pool: Pool, strangers: Sequence[Pool]) -> list[Episode]:
    scene = simulator.draw_scene(pool, strangers)
    held, asked = zip(*(view.tensor_split([scene.size]) for view in scene.views), strict=True)
    anchors, truth = torch.arange(scene.size), scene.truth.tensor_split([scene.size])
    geometry, landmarks, places = survey(held, anchors, never_pause)
    asked_places, made = geometry.place(asked, landmarks), []
    for _ in range(WORDINGS):
        text, coded = simulator.draw_names(scene)
        labels = simulator.draw_labels(scene, coded)
        witnesses, buffer = prepare(held[0], labels, places, anchors, text, pool.anything, never_pause)
        case = witnesses.hear(asked[0], asked_places, AllClasses(len(text)), labels, None)
        weak = coded or _skill(scene.task, text) < WEAK_SKILL
        made.append(Episode(buffer, truth[0], case, truth[1], scene.weights, weak))
    return made


def _skill(task: simulator.Task, text: Tensor) -> float:
    """How far the names get from chance to perfect, with their bias taken out."""
    groups = [group[: 2 + 200 // len(text)] for group in task.rows()]
    truth = torch.cat([torch.full_like(group, c) for c, group in enumerate(groups)])
    logits = task.pool.images[torch.cat(groups)] @ text.T
    accuracy = ((logits - logits.mean(0)).argmax(1) == truth).float().mean()
    return float(accuracy * len(text) - 1) / (len(text) - 1)


def loss(refiner: Refiner, episode: Episode) -> tuple[Tensor, float]:
    """And the gain over zero-shot."""
    consensus, verdict, rounds = refiner(episode.buffer, never_pause)
    logits = refiner.answer(episode.asked, consensus, verdict)
    truth, weights, zero_shot = episode.truth, episode.weights, episode.asked.zero_shot

    def surprise(logits: Tensor) -> Tensor:
        return weights @ F.cross_entropy(logits, truth, reduction="none")

    # Accuracy made smooth. Zero-shot is measured at the same sharpness, or merely being surer
    # would count as a gain.
    def hits(logits: Tensor) -> Tensor:
        rival = logits.scatter(1, truth[:, None], -1e4).amax(1)
        lead = logits.gather(1, truth[:, None])[:, 0] - rival
        top = logits.topk(2).values
        return (5 * lead / ((top[:, 0] - top[:, 1]).mean() + 1e-3).clamp_max(1.5)).sigmoid()

    gains = hits(logits) - hits(zero_shot)
    members = F.one_hot(truth).float()
    recall = gains @ members / (members.sum(0) + 1)
    harm = STREAM_HARM * (-weights @ gains - TOLERANCE).relu()
    harm += CLASS_HARM * (-recall).relu().sum() / members.any(0).sum()
    answers = 0.5 * surprise(logits) - 1.5 * weights @ gains + harm

    # The buffer's images are many, and teach each round directly.
    every = torch.stack([torch.cat(mind[:2], 1) for mind in rounds])  # [R, N, K + 1]
    right = episode.buffer.cells.classes == episode.held[:, None]
    ramp = torch.arange(1.0, len(rounds) + 1).square()
    beliefs = -(every[..., :-1].log_softmax(2) * right).sum(2).mean(1) @ ramp / ramp.sum()
    belongs = F.binary_cross_entropy_with_logits(
        every[..., -1], (episode.held >= 0).float().expand(len(rounds), -1)
    )
    weak = F.binary_cross_entropy_with_logits(verdict.weakness, torch.tensor(float(episode.weak)))
    calibration = surprise(verdict.sharpness * logits.detach())
    gain = weights @ ((logits.argmax(1) == truth).float() - (zero_shot.argmax(1) == truth).float())
    return answers + 0.3 * (beliefs + belongs) + 0.1 * weak + 0.2 * calibration, float(gain)


def _supply(pools: Sequence[Pool], fold_of: Mapping[str, int]) -> Iterator[tuple[int, Episode]]:
    """Episodes, each with the one fold that all of its images come from."""
    weights = [MODEL_SHARES[pool.model] * (math.log(len(pool.names)) + 2) for pool in pools]
    waiting: list[tuple[int, Episode]] = []
    while True:
        while len(waiting) < 32:  # so that a scene's episodes land in different batches
            (pool,) = random.choices(pools, weights)
            kin = [p for p in pools if p.model == pool.model and p is not pool]
            strangers = [p for p in kin if fold_of[p.name] == fold_of[pool.name]]
            waiting += [(fold_of[pool.name], episode) for episode in episodes(pool, strangers)]
        yield waiting.pop(random.randrange(len(waiting)))


class Pupil:
    """One refiner in training."""

    def __init__(self) -> None:
        self.refiner, self.gains = Refiner(), []
        self.optimiser = Whitened(list(self.refiner.parameters()))

    def study(self, episode: Episode, progress: float) -> None:
        cost, gain = loss(self.refiner, episode)
        self.optimiser.collect(cost)
        self.gains.append(gain)
        if len(self.gains) % BATCH == 0:
            self.optimiser.step(RATE * min(progress / 0.02, 1, (1 - progress) / 0.7))


def train(
    pools: Sequence[Pool], fold_of: Mapping[str, int], without: Sequence[int | None], count: int
) -> list[Refiner]:
    """One refiner for each fold of `without` that it never sees; None sees all."""
    random.seed(0)
    torch.manual_seed(0)
    pupils = [Pupil() for _ in without]
    for done, (fold, episode) in zip(range(1, count + 1), _supply(pools, fold_of), strict=False):
        for unseen, pupil in zip(without, pupils, strict=True):
            if fold != unseen:
                pupil.study(episode, done / count)
        if done % 1000 == 0:
            gains = " ".join(f"{sum(pupil.gains[-1000:]) / 10:+.1f}" for pupil in pupils)
            print(f"{done} episodes, {time.process_time():.0f} s: gains {gains}", flush=True)
    return [pupil.refiner for pupil in pupils]
