"""Simulated tasks and streams. What is not simulated here, the refiner does not handle."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.selection import rank_within_class
from training.data import Pool

FOREIGN = -1  # the truth of an image that fits no class
LARGEST = 900  # images in a buffer


def log_uniform(low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def sometimes(chance: float) -> bool:
    return random.random() < chance


def shuffled(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows))]


@dataclass(frozen=True)
class Task:
    """Classes, each made of one or more of a pool's."""

    pool: Pool
    parts: list[Tensor]
    catch_all: bool  # whether the last class is "everything else"

    @cached_property
    def truth(self) -> Tensor:
        """The class of each of the pool's images, or FOREIGN."""
        owners = torch.full((len(self.pool.names),), FOREIGN)
        lengths = torch.tensor([len(part) for part in self.parts])
        owners[torch.cat(self.parts)] = torch.repeat_interleave(lengths)
        return owners[self.pool.truth]

    @cached_property
    def groups(self) -> list[Tensor]:
        """Each class's rows, shuffled."""
        rows = shuffled((self.truth != FOREIGN).nonzero()[:, 0])
        truth, order = self.truth[rows].sort(stable=True)
        return list(rows[order].split(truth.bincount().tolist()))


@dataclass(frozen=True)
class Scene:
    """A buffer of `size` images, followed by the images that will be asked about."""

    task: Task
    views: list[Tensor]  # [N, d], the model's first
    truth: Tensor  # [N]
    size: int
    weights: Tensor  # [N - size] how much each answer counts; they add up to one


def draw_task(pool: Pool) -> Task:
    present = pool.truth.unique()
    text = F.normalize(pool.wordings[0, present] - pool.wordings[0, present].mean(0))
    total = len(present)
    count = total if sometimes(0.45) else round(log_uniform(2, total))
    if sometimes(0.5):  # classes that are easily confused
        chosen = shuffled((text @ random.choice(text)).topk(count).indices)
    else:
        chosen = torch.randperm(total)[:count]

    if count > 3 and sometimes(0.2):  # broad classes, each of several clusters
        broad = round(log_uniform(2, count / 2))
        likeness = text[chosen] @ text[chosen[:broad]].T
        owners = (likeness + random.choice((0, 0.1, 1)) * torch.randn_like(likeness)).argmax(1)
        owners[:broad] = torch.arange(broad)
        return Task(pool, [present[chosen[owners == c]] for c in range(broad)], False)
    parts = list(present[chosen, None])
    others = present[~torch.isin(torch.arange(total), chosen)]
    if catch_all := len(others) > 1 and sometimes(0.12):
        parts.append(shuffled(others)[: random.randint(2, 12)])
    return Task(pool, parts, catch_all)


def _shares(count: int) -> Tensor:
    """How common each class is, relative to the images that there are of it."""
    shape, shares = random.random(), torch.ones(count)
    if shape < 0.19:  # a long tail
        shares = log_uniform(3, 50) ** -torch.linspace(0, 1, count)
    elif shape < 0.34:  # many classes never occur
        shares[max(1, round(random.uniform(0.1, 0.7) * count)) :] = 0
    elif shape < 0.45:  # one class, alone or with a trickle of another
        shares[1:] = 0
        shares[1] = random.choice((0, 0, 0.05))
    elif shape < 0.52:  # a rare class, or one that is yet to appear
        shares[0] = random.choice((0, log_uniform(0.02, 0.3)))
    return shuffled(shares)


def _in_runs(truth: Tensor) -> Tensor:
    """An order [N] in which like follows like: class by class, or in bursts."""
    count, bursts = int(truth.max()) + 1, random.choice((1, 1, 1, 3, 10))
    runs = torch.randint(bursts, truth.shape) * count + truth
    return torch.randperm(bursts * count)[runs].argsort(stable=True)


def draw_scene(pool: Pool, strangers: Sequence[Pool]) -> Scene:
    """A stream cut off at some point. Foreign images come from `strangers`."""
    task = draw_task(pool)
    groups, shares = task.groups, _shares(len(task.parts))
    # A few of each class are kept back, so that even the rarest can be asked about.
    spare = [group[: min(len(group) // 8 + 1, 16)] for group in groups]
    used = [g[len(s) :] for g, s in zip(groups, spare, strict=True)]
    stream = shuffled(
        torch.cat([g[: math.ceil(s * len(g))] for g, s in zip(used, shares, strict=True)])
    )
    if len(stream) < 20 or (len(stream) < 100 and sometimes(0.5)):
        return draw_scene(pool, strangers)

    ahead = min(len(stream) // 3, 64 if len(groups) < 30 else 40)
    size = round(
        log_uniform(1, 24) if sometimes(0.05) else 24 + (LARGEST - 24) * random.random() ** 1.8
    )
    if sometimes(0.22):
        stream, ahead = stream[_in_runs(task.truth[stream])], min(ahead, 32)
        size = random.randint(min(16, len(stream) - ahead), min(LARGEST, len(stream) - ahead))
    size = min(size, len(stream) - ahead)
    held, coming = stream[:size], stream[size : size + ahead]
    late = sometimes(0.4)  # classes that have not occurred so far may still do so
    rare = shuffled(torch.cat([s for s, share in zip(spare, shares, strict=True) if share or late]))
    rare, again = rare[:24], shuffled(held)[:8]  # a folder is answered from the buffer
    asked = {0.8: coming, 0.12: rare, 0.08: again}
    weights = torch.cat([torch.full((len(r),), share / len(r)) for share, r in asked.items()])

    rows = torch.cat([held, coming, rare, again])
    truth, views = task.truth[rows], [pool.images[rows], pool.companion[rows]]
    if sometimes(0.25):
        views = [_regrouped(view, truth) for view in views]
    if strangers and sometimes(0.08):
        views = _distracted(views, random.choice(strangers), drifting=sometimes(0.2))
    for view in views:  # the same images again
        view[-len(again) :] = view[(again[:, None] == held).int().argmax(1)]
    if strangers and size > 24 and sometimes(0.12):
        stranger = random.choice(strangers)
        places = torch.randperm(size)[: min(int(random.uniform(0.03, 0.4) * size), 250)]
        sources = torch.randperm(len(stranger.truth))[: len(places)]
        views[0][places], views[1][places] = stranger.images[sources], stranger.companion[sources]
        truth[places] = FOREIGN
    return Scene(task, views[: 1 if sometimes(0.2) else 2], truth, size, weights)


def _regrouped(images: Tensor, truth: Tensor) -> Tensor:
    """Images [N, d] whose clusters follow the classes less, or more, than they really do."""
    members = F.one_hot(truth).float()
    offsets = members.T @ (images - images.mean(0)) / (members.sum(0)[:, None] + 2)
    return F.normalize(images + random.uniform(-0.6, 0.6) * offsets[truth])


def _distracted(views: list[Tensor], other: Pool, *, drifting: bool) -> list[Tensor]:
    """With clusters that have nothing to do with the classes, as light or a camera would make.

    They are another set's, overlaid on every image. If `drifting`, they come one after another.
    """
    rows, strength = torch.randint(len(other.truth), (len(views[0]),)), random.uniform(0.3, 1.1)
    if drifting:
        rows = rows[other.truth[rows].argsort()]
    overlaid = []
    for view, source in zip(views, (other.images, other.companion), strict=True):
        overlay, spread = source[rows] - source[rows].mean(0), (view - view.mean(0)).norm()
        overlaid.append(F.normalize(view + strength * spread / overlay.norm() * overlay))
    return overlaid


def draw_names(scene: Scene) -> tuple[Tensor, bool]:
    """Class embeddings [C, d] as some user might have worded them, and whether they are codes."""
    task, pool = scene.task, scene.task.pool
    words = pool.wordings[0] if sometimes(0.5) else random.choice(pool.wordings)
    scale, count = words[0].norm(), len(task.parts)
    codes = pool.codes[
        (random.randrange(len(pool.codes)) + torch.randperm(count)) % len(pool.codes)
    ]
    if sometimes(0.08):
        return codes, True

    text = scale * F.normalize(torch.stack([words[part].mean(0) for part in task.parts]))
    if task.catch_all:
        text[-1] = random.choice(pool.catch_alls)
    if sometimes(0.06):  # some of the names are jargon
        text = text.lerp(codes, (torch.rand(count, 1) < 0.3) * random.uniform(0.5, 1))
    if sometimes(0.04):  # the model half knows the words, and what it makes up for them is noise
        known = random.uniform(0.2, 0.8)
        text = text.mean(0).lerp(text, known) + (1 - known**2) ** 0.5 * (codes - codes.mean(0))
    if count > 5 and sometimes(0.05):  # it knows the kind of thing, but not the variety
        centred = F.normalize(text - text.mean(0))
        kin = (centred @ centred.T).topk(random.randint(2, min(8, count // 2))).indices
        text = text.lerp(text[kin].mean(1), 0.7) + 0.7 * (codes - codes.mean(0))
    if sometimes(0.04):  # the names differ in a word or two
        text = scale * F.normalize(text.mean(0).lerp(text, log_uniform(0.15, 0.8)))
    if sometimes(0.15):  # it knows these things well, whatever their clusters are like
        text = text + log_uniform(1, 6) * _likenesses(task)
    if sometimes(0.35):
        text = _slanted(text, pool.images, random.uniform(0, 0.6), log_uniform(0.1, 1.0))
    return text * log_uniform(0.85, 1.2), False


def _likenesses(task: Task) -> Tensor:
    """[C, d] whose product is about 1 with a class's own images, and 0 with the others'."""
    means = torch.stack([task.pool.images[group].mean(0) for group in task.groups])
    offsets = means - means.mean(0)
    usual = offsets.square().sum(1).mean()
    weights = torch.linalg.solve(means @ means.T + 0.1 * usual * torch.eye(len(means)), means)
    return weights - weights.mean(0)


def _slanted(text: Tensor, images: Tensor, slant: float, bias: float) -> Tensor:
    """Each name favours some kind of image, and all images, by shares of the names' spread."""
    images = images[torch.randint(len(images), (96,))]
    centre = images.mean(0)
    constant = centre / centre.square().sum()  # its product with any image is about 1
    slants = torch.randn(len(text), 24) @ (images[:24] - centre)
    slants -= (slants @ centre)[:, None] * constant
    slants /= (images @ slants.T).std(0)[:, None]
    spread = (images @ (text - text.mean(0)).T).std(0).mean().clamp(0.5, 2.5)
    return text + spread * (slant * slants + bias * torch.randn(len(text), 1) * constant)


def draw_labels(scene: Scene, coded: bool) -> Tensor:
    """The user's labels [size], or -1. A few may be wrong."""
    truth, count = scene.truth[: scene.size], len(scene.task.parts)
    labels = torch.full_like(truth, -1)
    if not sometimes(0.75 if coded or scene.size < 16 else 0.2):
        return labels
    order, manner = torch.randperm(scene.size), random.random()
    if manner < 0.12:  # examples, and no stream yet
        given = order
    elif manner < 0.6:  # so many of each class
        given = order[
            rank_within_class(truth[order], torch.rand(scene.size)) < round(log_uniform(0.7, 20))
        ]
    else:
        given = order[: round(log_uniform(1, 8 * count))]
    labels[given] = truth[given]
    wrong = (labels >= 0) & (torch.rand(scene.size) < random.choice((0, 0, 0.05, 0.15)))
    return torch.where(wrong, torch.randint_like(labels, count), labels)
