"""The loss, and the loop that trains several refiners on the same simulated episodes."""

import math
import random
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.methods.auto.buffer import prepare
from clipshift.adapters.methods.auto.cells import AllClasses
from clipshift.adapters.methods.auto.evidence import Case
from clipshift.adapters.methods.auto.geometry import survey
from clipshift.adapters.methods.auto.network import IMAGE_SIGNS, Buffer, Mind, Refiner, Verdict
from clipshift.adapters.pausing import never_pause
from training import simulator
from training.data import Pool
from training.optimiser import Whitened

MODEL_SHARES = {"ViT-B-32": 0.5, "SigLIP2-B-16": 0.34, "ViT-B-16": 0.08, "RN50": 0.08}
WORDINGS = 2  # episodes made from each scene, whose geometry is the costly part
BATCH = 5
RATE = 5e-3
CLASS_HARM = 0.3  # the extra price of each point of recall that a class loses to zero-shot
DISGUISE = 0.3  # the standard deviation of the shifts in `_disguised`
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
        witnesses, hunch, buffer = prepare(
            held[0], labels, places, anchors, text, pool.anything, never_pause
        )
        case = witnesses.hear(asked[0], asked_places, AllClasses(len(text)), labels, None)
        buffer, case = _disguised(buffer, hunch.join(case, None))
        weak = coded or _skill(scene.task, text) < WEAK_SKILL
        made.append(Episode(buffer, truth[0], case, truth[1], scene.weights, weak))
    return made


def _disguised(buffer: Buffer, asked: Case) -> tuple[Buffer, Case]:
    """With the signs shifted by which the refiner could recognise a set, and learn it by heart."""
    shift = DISGUISE * torch.randn(IMAGE_SIGNS) * (torch.arange(IMAGE_SIGNS) >= 2)
    signs = buffer.stream_signs + F.pad(shift, (0, len(buffer.stream_signs) - IMAGE_SIGNS))
    case, asked = (replace(each, signs=each.signs + shift) for each in (buffer.case, asked))
    return replace(buffer, case=case, stream_signs=signs), asked


def _skill(task: simulator.Task, text: Tensor) -> float:
    """How far the names get from chance to perfect, with their bias taken out."""
    rows = torch.cat([group[: 2 + 200 // len(text)] for group in task.groups])
    truth, logits = task.truth[rows], task.pool.images[rows] @ text.T
    accuracy = ((logits - logits.mean(0)).argmax(1) == truth).float().mean()
    return float(accuracy * len(text) - 1) / (len(text) - 1)


def _hits(logits: Tensor, truth: Tensor) -> Tensor:
    """Whether each answer [B] is right, made smooth. Being surer of all of them gains little."""
    rival = logits.scatter(1, truth[:, None], -1e4).amax(1)
    lead = logits.gather(1, truth[:, None])[:, 0] - rival
    top = logits.topk(2).values
    return (5 * lead / ((top[:, 0] - top[:, 1]).mean() + 1e-3).clamp_max(1.5)).sigmoid()


def _surprise(logits: Tensor, episode: Episode) -> Tensor:
    return episode.weights @ F.cross_entropy(logits, episode.truth, reduction="none")


def _answers_loss(logits: Tensor, episode: Episode) -> Tensor:
    """The refiner may be bold, since the restraint answers for the stream as a whole."""
    gains = _hits(logits, episode.truth) - _hits(episode.asked.zero_shot, episode.truth)
    gain, members = episode.weights @ gains, F.one_hot(episode.truth).float()
    recall = gains @ members / (members.sum(0) + 1)
    harm = CLASS_HARM * (-recall).relu().sum() / members.any(0).sum()
    return 0.5 * _surprise(logits, episode) - 1.5 * gain + harm


def _buffer_loss(minds: list[Mind], episode: Episode) -> Tensor:
    """The buffer's images are many, and teach each round directly."""
    logits = torch.stack([mind.logits for mind in minds])  # [R, N, K]
    right = episode.buffer.cells.classes == episode.held[:, None]
    ramp = torch.arange(1.0, len(minds) + 1).square()
    beliefs = -(logits.log_softmax(2) * right).sum(2).mean(1) @ ramp / ramp.sum()
    belongs = torch.cat([mind.belongs for mind in minds], 1)  # [N, R]
    own = (episode.held >= 0).float()[:, None].expand_as(belongs)
    return beliefs + F.binary_cross_entropy_with_logits(belongs, own)


def _verdict_loss(verdict: Verdict, episode: Episode) -> Tensor:
    shares = episode.held.clamp_min(0).bincount() / len(episode.held)
    occurring = torch.special.entr(shares).sum().exp() / episode.buffer.cells.count
    truths = torch.tensor([episode.weak, ((occurring - 0.7) / 0.2).clamp(0, 1)])
    odds = torch.stack([verdict.weakness, verdict.evenness])
    return F.binary_cross_entropy_with_logits(odds, truths, reduction="sum")


def loss(refiner: Refiner, episode: Episode) -> tuple[Tensor, float]:
    """And the gain over zero-shot."""
    consensus, verdict, minds = refiner(episode.buffer, never_pause)
    judged = refiner.answer(episode.asked, consensus, verdict)
    logits = episode.asked.zero_shot.lerp(judged, verdict.trust)
    total = _answers_loss(logits, episode) + 0.3 * _buffer_loss(minds, episode)
    total += 0.1 * _verdict_loss(verdict, episode)
    total += 0.2 * _surprise(verdict.sharpness * logits.detach(), episode)  # calibration
    ours, plain = (
        (x.argmax(1) == episode.truth).float() for x in (logits, episode.asked.zero_shot)
    )
    return total, float(episode.weights @ (ours - plain))


def draw_pool(pools: Sequence[Pool], stressed: Collection[str] = ()) -> Pool:
    """Sets with more classes come up more often, and the `stressed` ones twice as often."""
    weights = [
        MODEL_SHARES[pool.model] * (math.log(len(pool.names)) + 2) * (1 + (pool.name in stressed))
        for pool in pools
    ]
    return random.choices(pools, weights)[0]


def supply(
    pools: Sequence[Pool], group_of: Mapping[str, str], stressed: Collection[str] = ()
) -> Iterator[tuple[str, Episode]]:
    """Episodes, each with the one group of sets that all of its images come from."""
    waiting: list[tuple[str, Episode]] = []
    while True:
        while len(waiting) < 32:  # so that a scene's episodes land in different batches
            pool = draw_pool(pools, stressed)
            kin = [p for p in pools if p.model == pool.model and p is not pool]
            strangers = [p for p in kin if group_of[p.name] == group_of[pool.name]]
            waiting += [(group_of[pool.name], episode) for episode in episodes(pool, strangers)]
        yield waiting.pop(random.randrange(len(waiting)))


def train(
    refiners: Mapping[str, Refiner], source: Iterator[tuple[str, Episode]], count: int
) -> None:
    """In place, on `count` episodes. Each refiner skips those of the group that is its key."""
    optimisers = {key: Whitened(list(refiner.parameters())) for key, refiner in refiners.items()}
    gains: dict[str, list[float]] = {key: [] for key in refiners}
    for done, (group, episode) in enumerate(islice(source, count), 1):
        for key in (key for key in refiners if key != group):
            cost, gain = loss(refiners[key], episode)
            optimisers[key].collect(cost)
            gains[key].append(gain)
            if len(gains[key]) % BATCH == 0:
                progress = done / count
                optimisers[key].step(RATE * min(progress / 0.02, 1, (1 - progress) / 0.7))
        if done % 1000 == 0:
            lately = " ".join(f"{fmean(own[-1000:]):+.1%}" for own in gains.values())
            print(f"{done} episodes, {time.process_time():.0f} s: gains {lately}", flush=True)
