"""What the names, the user's labels and the other images say about each cell.

Every opinion is scaled to be of order one. A buffer image's own share is taken out of each, so
that it never votes for itself, and looks to the network like an image that is yet to come.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.methods.auto.cells import BLOCK, Ballots, Cells, Shortlists, evenly
from clipshift.adapters.methods.auto.geometry import Coordinates, Places, Space

SAMPLE = 512  # images on which the logits' statistics are taken
LABEL_RIDGE = 0.25


@dataclass(frozen=True)
class Regression:
    """Ridge regression of one target for each class, in each of S spaces."""

    weights: tuple[Tensor, ...]  # S times [C, r]

    @classmethod
    def of(cls, at: Coordinates, cells: Shortlists, targets: Tensor) -> Regression:
        return cls(tuple(cells.pool(targets, rows) for rows in at.rows))

    def predict(self, at: Coordinates, cells: Cells, own: Tensor | None) -> Tensor:
        """[N, K, S], less the images' `own` targets [N, K] if they took part."""
        pairs = zip(at.rows, self.weights, strict=True)
        overlaps = torch.stack([cells.dot(rows, weights) for rows, weights in pairs], 2)
        return overlaps if own is None else overlaps - own[..., None] * at.leverage[:, None]

    def opinions(self, at: Coordinates, cells: Cells, own: Tensor | None) -> Tensor:
        """[N, K, 2 S]: predictions, and angles to the classes' directions.

        The angle is blind to a class's size, so a neglected class can find its cluster. The
        prediction is not, so a class that never occurs can fade.
        """
        overlaps, leverage = self.predict(at, cells, own), at.leverage[:, None] + 1e-6
        lengths = cells.of(torch.stack([w.square().sum(1) for w in self.weights], 1))
        if own is not None:
            lengths = (lengths - own[..., None] * (2 * overlaps + own[..., None] * leverage)).relu()
        angles = overlaps * ((lengths + 0.02 * leverage) * leverage).rsqrt()
        return 4 * torch.cat([overlaps, angles], 2)


@dataclass(frozen=True)
class Names:
    """The class names, measured against a buffer."""

    OPINIONS = 8

    text: Tensor  # [C, d] times the logit scale, less the classes' mean
    generic: Tensor  # [G, d] words that fit any image, less that mean
    bias: Tensor  # [C] the mean logit
    spreads: Tensor  # [C] its standard deviation
    spread: Tensor  # that of all classes together: how much the names say
    smoothed: Regression  # of the standardised logits

    @classmethod
    def of(cls, text: Tensor, generic: Tensor, images: Tensor, places: Places) -> Names:
        text, generic = text - text.mean(0), generic - text.mean(0)
        bias = text @ images.mean(0)
        sample = images[evenly(len(images), SAMPLE, images.device)] @ text.T - bias
        variances = sample.square().mean(0) + 1e-3
        spread = variances.mean().sqrt()
        weights = (
            torch.linalg.multi_dot([text / spread, images.T, rows])
            for rows in places.coordinates.rows
        )
        return cls(text, generic, bias, variances.sqrt(), spread, Regression(tuple(weights)))

    def opinions(self, logits: Tensor, at: Coordinates, cells: Cells, *, inside: bool) -> Tensor:
        """[N, K, OPINIONS] from zero-shot's `logits`. The images may be `inside` the buffer."""
        centred = logits - cells.of(self.bias)
        standard = centred / self.spread
        direct = [
            (logits - logits.amax(1, keepdim=True)).clamp_min(-16) / 4,
            2 * logits.softmax(1),
            standard.clamp(-8, 8) / 2,
            (centred / cells.of(self.spreads)).clamp(-8, 8) / 2,
        ]
        smoothed = self.smoothed.predict(at, cells, standard if inside else None)
        return torch.cat([torch.stack(direct, 2), smoothed.clamp(-8, 8) / 2], 2)

    def margins(self, logits: Tensor, images: Tensor) -> Tensor:
        """[N]: by how much each image prefers its best class to the best generic word."""
        return logits.amax(1) - (images @ self.generic.T).amax(1)


@dataclass(frozen=True)
class Examples:
    """What the user's labels say by themselves, in the joint and the smooth space."""

    OPINIONS = 7

    spaces: tuple[Space, ...]
    classes: Regression  # of the labels
    mistakes: Regression  # of zero-shot's errors on them

    @classmethod
    def of(cls, places: Places, labels: Tensor, images: Tensor, names: Names) -> Examples:
        """From at least one label among `labels` [N]."""
        known, count = labels >= 0, len(names.text)
        inputs = places.joint[known], places.smooth[known]
        spaces = tuple(Space.of(x, LABEL_RIDGE, centred=False) for x in inputs)
        at = Coordinates.of(spaces, inputs)
        given = Shortlists(labels[known, None], count)
        classes = Regression.of(at, given, torch.ones_like(at.leverage[:, :1]))
        guessed = [torch.zeros_like(weights) for weights in classes.weights]
        shown = images[known]
        for start in range(0, len(shown), BLOCK):
            block = slice(start, start + BLOCK)
            beliefs = (shown[block] @ names.text.T).softmax(1)
            for weights, rows in zip(guessed, at.rows, strict=True):
                weights += beliefs.T @ rows[block]
        mistakes = (right - guess for right, guess in zip(classes.weights, guessed, strict=True))
        return cls(spaces, classes, Regression(tuple(mistakes)))

    def place(self, places: Places) -> Coordinates:
        return Coordinates.of(self.spaces, [places.joint, places.smooth])

    def opinions(
        self, places: Places, cells: Cells, anchors: Tensor, logits: Tensor, own: Tensor | None
    ) -> Tensor:
        """[N, K, OPINIONS]. `anchors` [A] are the anchors' labels, `own` [N, K] the images'."""
        at, near = self.place(places), places.neighbours
        errors = None if own is None else own - own.sum(1, keepdim=True) * logits.softmax(1)
        ballots = Ballots((anchors >= 0).float()[:, None], anchors.clamp_min(0)[:, None])
        votes = near.weights[:, None] @ cells.poll(ballots, near.anchors)
        parts = self.classes.opinions(at, cells, own), 4 * self.mistakes.predict(at, cells, errors)
        return torch.cat([*parts, 3 * votes.mT], 2)


@dataclass(frozen=True)
class Case:
    """N images with all the evidence that no round changes."""

    places: Places
    cells: Cells
    zero_shot: Tensor  # [N, K] logits
    opinions: Tensor  # [N, K, F] the names', the labels', and later the hunch's
    signs: Tensor  # [N, 7] how unusual each image is, and how well it fits any class


@dataclass(frozen=True)
class Witnesses:
    names: Names
    examples: tuple[Examples, ...]  # one, or none if there are no labels

    def hear(
        self, images: Tensor, places: Places, cells: Cells, anchors: Tensor, own: Tensor | None
    ) -> Case:
        """`anchors` [A] are the anchors' labels, and `own` [N, K] a buffer's own."""
        logits = cells.dot(images, self.names.text)
        named = self.names.opinions(logits, places.coordinates, cells, inside=own is not None)
        taught = [each.opinions(places, cells, anchors, logits, own) for each in self.examples]
        opinions = (
            torch.cat([named, *taught], 2) if taught else F.pad(named, (0, Examples.OPINIONS))
        )
        fit = 2 * (self.names.margins(logits, images) / 8).tanh()
        return Case(places, cells, logits, opinions, torch.cat([places.signs, fit[:, None]], 1))
