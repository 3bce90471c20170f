"""From a buffer's embeddings and labels to what the refiner is given."""

import math

import torch
from torch import Tensor

from clipshift.adapters.methods.auto.cells import BLOCK, Ballots, Shortlists, evenly
from clipshift.adapters.methods.auto.evidence import Examples, Names, Witnesses
from clipshift.adapters.methods.auto.geometry import Places
from clipshift.adapters.methods.auto.hunch import Hunch, follow_hunch
from clipshift.adapters.methods.auto.network import Buffer
from clipshift.adapters.pausing import Pause

ANCHORS = 2048  # of the unlabelled images, and as many again of the labelled
SHORTLIST = 8  # classes that each image keeps
SPANS = (4, 16, 64)  # images over which "recently" fades
# The network is told of nothing larger than it was trained on.
MOST_IMAGES, MOST_CLASSES, MOST_SHOTS = 1000, 100, 24


def choose_anchors(labels: Tensor) -> Tensor:
    """Rows [A], in order: labelled and unlabelled images, each spaced evenly in time."""
    groups = (labels >= 0).nonzero()[:, 0], (labels < 0).nonzero()[:, 0]
    return torch.cat([g[evenly(len(g), ANCHORS, g.device)] for g in groups]).sort().values


def prepare(
    images: Tensor,
    labels: Tensor,
    places: Places,
    anchors: Tensor,
    text: Tensor,
    generic: Tensor,
    pause: Pause,
) -> tuple[Witnesses, Hunch, Buffer]:
    """`images` [N, d] are the model's; `text` [C, d] and `generic` [G, d] give logits."""
    names, known = Names.of(text, generic, images, places), labels >= 0
    pause()
    examples = (Examples.of(places, labels, images, names),) if known.any() else ()
    witnesses = Witnesses(names, examples)
    cells = _shortlists(images, labels, places, witnesses, pause)
    given = (cells.classes == labels[:, None]).float()
    case = witnesses.hear(images, places, cells, labels[anchors], given)
    hunch, hunched = follow_hunch(case, cells, anchors, given, pause)
    # Whether the hunch's clusters are real shows in how they hang together and suit their names.
    sizes = cells.total(hunched[..., None])
    case = hunch.join(case, cells.centred(hunched))
    near = places.neighbours
    votes = cells.poll(Ballots(hunched[anchors], cells.classes[anchors]), near.anchors).mean(1)
    own = torch.stack([hunched, votes], 2) * 4 - 2
    support = torch.cat([case.opinions[..., :8], case.opinions[..., -4:], own], 2)
    support = cells.total(hunched[..., None] * support) / (sizes + 0.3)

    # Examples are often sent class by class, which says nothing about the stream's order.
    age = (~known).flip(0).cumsum(0).flip(0)[:, None] - 1
    recency = ~known[:, None] * (-age.clamp(0, 1000) / images.new_tensor(SPANS)).exp()
    shots = cells.total(given[..., None])[:, 0]
    class_signs = [
        (names.bias / 4).tanh() * 2,
        (names.spreads / names.spread).log(),
        shots.clamp_max(MOST_SHOTS).log1p(),
        shots.clamp_max(1),
        (sizes[:, 0] * cells.count / len(images) + 0.03).log(),
        *support.T,
    ]
    guesses, cohesion = case.zero_shot.softmax(1), (hunched * votes).sum(1).mean()
    stream_signs = [
        *case.signs.mean(0),
        math.log(min(len(images), MOST_IMAGES)) / 2 - 2.5,
        math.log(min(cells.count, MOST_CLASSES)) / 2 - 1,
        float(not torch.equal(*places.neighbours.likeness.unbind(2))),  # there is a companion
        names.spread.log(),
        guesses.amax(1).mean() * 4 - 3,
        hunched.amax(1).mean() * 4 - 3,
        cohesion * 8 - 6,
        (hunched * guesses).sum(1).mean() * 4 - 2,
        *_runs(places.smooth[~known]),
        shots.mean().clamp_max(MOST_SHOTS).log1p(),
        shots.clamp_max(1).mean(),
        2 * known.float().mean(),
        4 * (known[:, None] * guesses * (given - guesses)).sum() / (known.sum() + 2),  # surprise
    ]
    return (
        witnesses,
        hunch,
        Buffer(
            case=case,
            cells=cells,
            anchors=anchors,
            labels=given,
            recency=recency / recency.sum(0).clamp_min(1),
            class_signs=torch.stack(class_signs, 1),
            stream_signs=images.new_tensor([float(sign) for sign in stream_signs]),
            cohesion=cohesion,
        ),
    )


def _shortlists(
    images: Tensor, labels: Tensor, places: Places, witnesses: Witnesses, pause: Pause
) -> Shortlists:
    """The classes that an image's own looks, its region's or the labels make likely."""
    names, count = witnesses.names, len(witnesses.names.text)
    if count <= SHORTLIST:
        return Shortlists(torch.arange(count, device=images.device).expand(len(images), -1), count)
    rows = [images, places.coordinates.rows[-1]]
    weights = [names.text / names.spread, names.smoothed.weights[-1]]
    for examples in witnesses.examples:
        rows += examples.place(places).rows
        weights += [gain * w for gain, w in zip((30, 4), examples.classes.weights, strict=True)]
    columns, offset, blocks = torch.cat(weights, 1).T, -0.5 * names.bias / names.spread, []
    step = max(32, min(BLOCK, 2**19 // count))
    for start in range(0, len(images), step):
        pause()
        own = labels[start : start + step, None]
        scores = torch.addmm(offset, torch.cat([x[start : start + step] for x in rows], 1), columns)
        scores.scatter_add_(1, own.clamp_min(0), 1e4 * (own >= 0))
        blocks.append(scores.topk(SHORTLIST).indices.sort(1).values)
    return Shortlists(torch.cat(blocks), count)


def _runs(stream: Tensor) -> list[Tensor]:
    """How much more than by chance images [n, r] resemble those 1 and 12 places before them."""
    centred = stream - stream.sum(0) / max(1, len(stream))
    return [4 * (centred[lag:] * centred[:-lag]).sum() / (len(stream) + 16) for lag in (1, 12)]
