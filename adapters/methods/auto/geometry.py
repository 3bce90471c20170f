"""Where images lie relative to a buffer, in coordinates that do not depend on the encoder.

Each encoder gives a view. No step compares all images with all others: directions come from
covariances, and neighbours from a bounded set of anchors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.methods.auto.cells import BLOCK, evenly
from clipshift.adapters.pausing import Pause

RANK = 128  # directions kept of each view
DAMPED = 0.03  # a direction with this share of a view's variance is halved
NEIGHBOURS = 12
SHARPNESS = 10.0  # a neighbour that is nearer by 0.1 counts e times as much
REGIONS, HOPS = 64, 5  # the width of the coordinates that are smoothed along the graph, and how far
RIDGES = (0.02, 0.02, 0.004, 0.01)  # per image, in the model's, companion's, joint and smooth space
SMALL = 64  # every buffer is regularised as if it had this many more images


def whitener(rows: Tensor, ridge: float) -> Tensor:
    """W [r, r] such that (XW)(XW)ᵀ is the hat matrix of ridge regression on the rows X [N, r]."""
    identity = torch.eye(rows.shape[1], device=rows.device)
    factor = torch.linalg.cholesky(rows.T @ rows + ridge * identity)
    return torch.linalg.solve_triangular(factor, identity, upper=False).T


@dataclass(frozen=True)
class Frame:
    """One view's main directions. The strongest, often light, background and pose, are damped."""

    centre: Tensor  # [d]
    radius: Tensor  # the mean distance from it
    basis: Tensor  # [d, r] orthonormal
    damper: Tensor  # [r, r]

    @classmethod
    def of(cls, images: Tensor, pause: Pause) -> Frame:
        centre = images.mean(0)
        directions = images - centre
        distances = directions.norm(dim=1, keepdim=True).clamp_min(1e-4)
        directions /= distances
        # One step of power iteration, from a sample of the images themselves.
        sample = directions[evenly(len(images), min(RANK, images.shape[1]), images.device)]
        basis = torch.linalg.qr(directions.T @ (directions @ sample.T)).Q
        pause()
        ridge = DAMPED * (len(images) + SMALL)
        return cls(
            centre, distances.mean(), basis, ridge**0.5 * whitener(directions @ basis, ridge)
        )

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Keys [N, r] whose products are damped cosines, and how far out [N] the images lie."""
        offsets = images - self.centre
        distances = offsets.norm(dim=1, keepdim=True).clamp_min(1e-4)
        along = offsets @ self.basis / distances
        damped = along @ self.damper
        # What lies outside the basis is not damped, and still counts towards the length.
        length = 1 + (damped.square() - along.square()).sum(1, keepdim=True)
        return damped * length.clamp_min(1e-4).rsqrt(), (distances[:, 0] / self.radius).log()


@dataclass(frozen=True)
class Space:
    """Coordinates in which ridge regression is a plain sum over images."""

    centre: Tensor  # [r]
    whitener: Tensor  # [r, r]

    @classmethod
    def of(cls, rows: Tensor, ridge: float, *, centred: bool = True) -> Space:
        centre = rows.mean(0) * centred
        return cls(centre, whitener(rows - centre, ridge))

    def __call__(self, rows: Tensor) -> Tensor:
        return (rows - self.centre) @ self.whitener


@dataclass(frozen=True)
class Coordinates:
    """N images in each of S spaces."""

    rows: tuple[Tensor, ...]  # S times [N, r]
    leverage: Tensor  # [N, S] their squared lengths: an image's say in the regression on itself

    @classmethod
    def of(cls, spaces: Sequence[Space], inputs: Sequence[Tensor]) -> Coordinates:
        rows = tuple(space(x) for space, x in zip(spaces, inputs, strict=True))
        return cls(rows, torch.stack([x.norm(dim=1).square() for x in rows], 1))


@dataclass(frozen=True)
class Neighbours:
    anchors: Tensor  # [N, k] positions among the anchors, nearest first
    likeness: Tensor  # [N, k, 2] in the model's view and in the last one

    @classmethod
    def find(
        cls, keys: Sequence[Tensor], among: Sequence[Tensor], own: Tensor | None
    ) -> Neighbours:
        """For keys [N, r] among the anchors' [A, r]. `own` [N, A] marks an image's own anchor."""
        views = [ours @ theirs.T for ours, theirs in zip(keys, among, strict=True)]
        both = views[0] + views[-1]
        if own is not None:
            both.masked_fill_(own, -2)
        nearest = both.topk(min(NEIGHBOURS, len(among[0]))).indices
        return cls(nearest, torch.stack([views[i].gather(1, nearest) for i in (0, -1)], 2))

    @property
    def weights(self) -> Tensor:
        return (SHARPNESS * self.likeness.mean(2)).softmax(1)

    def average(self, values: Tensor) -> Tensor:
        """Unit vectors [N, r]: the direction of the neighbours' mean of `values` [A, r]."""
        return F.normalize((self.weights[:, None] @ F.embedding(self.anchors, values))[:, 0])


@dataclass(frozen=True)
class Places:
    """All that geometry says about N images."""

    joint: Tensor  # [N, V r] the keys of all views
    smooth: Tensor  # [N, REGIONS] alike for images that the graph connects
    coordinates: Coordinates
    neighbours: Neighbours
    signs: Tensor  # [N, 6] how unusual each image is


@dataclass(frozen=True)
class Landmarks:
    """The anchors as geometry sees them."""

    keys: tuple[Tensor, ...]  # V times [A, r]
    regions: Tensor  # [A, REGIONS]


@dataclass(frozen=True)
class Geometry:
    frames: tuple[Frame, ...]  # one for each view, the model's first
    spaces: tuple[Space, ...]  # one for each of RIDGES

    def landmarks(self, anchors: Sequence[Tensor], regions: Tensor) -> Landmarks:
        return Landmarks(_project(self.frames, anchors)[0], regions)

    def place(self, views: Sequence[Tensor], landmarks: Landmarks) -> Places:
        """For images [N, d] that had no part in the geometry."""
        keys, outness = _project(self.frames, views)
        neighbours = Neighbours.find(keys, landmarks.keys, None)
        inputs = _inputs(keys, neighbours.average(landmarks.regions))
        return _places(self.spaces, inputs, neighbours, outness)


def survey(
    views: Sequence[Tensor], anchors: Tensor, pause: Pause
) -> tuple[Geometry, Landmarks, Places]:
    """The geometry of a buffer's views [N, d], in which the rows `anchors` [A] are remembered."""
    frames = tuple(Frame.of(view, pause) for view in views)
    keys, outness = _project(frames, views)
    among, size = tuple(view[anchors] for view in keys), len(views[0])
    blocks = []
    for rows in torch.arange(size, device=anchors.device).split(BLOCK):
        pause()
        blocks.append(Neighbours.find([k[rows] for k in keys], among, rows[:, None] == anchors))
    neighbours = Neighbours(*(torch.cat([vars(b)[f] for b in blocks]) for f in vars(blocks[0])))

    # Folded to a fixed width, then averaged along the graph until clusters are nearly points.
    joint = torch.cat(among, 1)
    regions = F.pad(joint, (0, -joint.shape[1] % REGIONS)).unflatten(1, (-1, REGIONS)).sum(1)
    links = Neighbours(neighbours.anchors[anchors], neighbours.likeness[anchors])
    for _ in range(HOPS):
        regions = links.average(regions - regions.mean(0))

    pause()
    inputs = _inputs(keys, torch.cat([block.average(regions) for block in blocks]))
    spaces = tuple(Space.of(x, r * (size + SMALL)) for x, r in zip(inputs, RIDGES, strict=True))
    pause()
    places = _places(spaces, inputs, neighbours, outness)
    return Geometry(frames, spaces), Landmarks(among, regions), places


def _project(frames: Sequence[Frame], views: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], Tensor]:
    keys, outness = zip(*(frame(v) for frame, v in zip(frames, views, strict=True)), strict=True)
    return keys, torch.stack([outness[0], outness[-1]], 1)


def _inputs(keys: Sequence[Tensor], smooth: Tensor) -> list[Tensor]:
    """Without a companion the model's view stands in for it, so one network serves both."""
    return [keys[0], keys[-1], torch.cat(list(keys), 1) / len(keys) ** 0.5, smooth]


def _places(
    spaces: Sequence[Space], inputs: list[Tensor], neighbours: Neighbours, outness: Tensor
) -> Places:
    nearest, near = neighbours.likeness[:, :1].sum(1), neighbours.likeness.sum(1) / NEIGHBOURS
    signs = torch.cat([2 * outness.clamp(-1.5, 1.5), 4 * nearest - 1.5, 6 * near - 1.5], 1)
    return Places(inputs[2], inputs[3], Coordinates.of(spaces, inputs), neighbours, signs)
