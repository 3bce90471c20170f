"""Which (image, class) pairs are looked at: all of them, or each image's few likely classes."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 512  # rows worked on at once, and between two pauses

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta", module=__name__)


@dataclass(frozen=True)
class Ballots:
    """What each of A images believes: `votes` [A, K] for the classes `choices` [A, K]."""

    votes: Tensor
    choices: Tensor


@dataclass(frozen=True)
class AllClasses:
    """Cells [N, C]. This is how images are answered."""

    count: int  # C

    def of(self, per_class: Tensor) -> Tensor:
        """[C, ...] laid out so that it broadcasts against the cells."""
        return per_class[None]

    def dot(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Each cell's product of its image's row [N, d] and its class's weights [C, d]."""
        return rows @ weights.T

    def poll(self, ballots: Ballots, voters: Tensor) -> Tensor:
        """[N, k, C]: what each image's `voters` [N, k] give to each of its cells."""
        votes = ballots.votes[voters]
        empty = votes.new_zeros(voters.shape[0], voters.shape[1], self.count)
        return empty.scatter(2, ballots.choices[voters], votes)


@dataclass(frozen=True)
class Shortlists:
    """Cells [N, K]. This is how the buffer is refined, at a cost that hardly depends on C."""

    classes: Tensor  # [N, K], rising in each row
    count: int

    @property
    def complete(self) -> bool:
        return self.classes.shape[1] == self.count

    def of(self, per_class: Tensor) -> Tensor:
        if self.complete:
            return per_class[None]
        return per_class.index_select(0, self.classes.flatten()).unflatten(0, self.classes.shape)

    def dot(self, rows: Tensor, weights: Tensor) -> Tensor:
        return rows @ weights.T if self.complete else _SampledDot.apply(self, rows, weights)

    def poll(self, ballots: Ballots, voters: Tensor) -> Tensor:
        if ballots.votes.shape[1] == self.count:  # then they are complete, and so are the cells
            return ballots.votes.index_select(0, voters.flatten()).unflatten(0, voters.shape)
        table = ballots.votes.new_zeros(len(ballots.votes), self.count)
        table = table.scatter_(1, ballots.choices, ballots.votes).flatten()
        slots = (voters * self.count)[..., None] + self.classes[:, None]
        return table.gather(0, slots.flatten()).view_as(slots)

    def total(self, values: Tensor) -> Tensor:
        """Each class's sum [C, F] of its cells' values [N, K, F]."""
        if self.complete:
            return values.sum(0)
        totals = values.new_zeros(self.count, values.shape[2])
        classes = self.classes.reshape(-1, 1).expand(-1, values.shape[2])
        return totals.scatter_add_(0, classes, values.flatten(0, 1))

    def centred(self, beliefs: Tensor) -> Tensor:
        """[N, K] less each class's mean: an image's part in a regression on centred coordinates."""
        return beliefs - self.of(self.total(beliefs[..., None])[:, 0] / len(beliefs))

    def pool(self, shares: Tensor, rows: Tensor) -> Tensor:
        """Each class's sum [C, d] of the images' rows [N, d], weighted by its cells [N, K]."""
        if self.complete:
            return shares.T @ rows
        cells, images, starts = self._by_class
        weights = shares.flatten().index_select(0, cells)
        return F.embedding_bag(images, rows, starts, mode="sum", per_sample_weights=weights)

    @cached_property
    def _by_class(self) -> tuple[Tensor, Tensor, Tensor]:
        """The cells [N K] in the order of their classes, their images, and each class's first."""
        classes, cells = self.classes.flatten().sort(stable=True)
        starts = torch.searchsorted(classes, torch.arange(self.count, device=cells.device))
        return cells, cells // self.classes.shape[1], starts

    @cached_property
    def pattern(self) -> Tensor:
        """A sparse matrix [N, C] with a zero in each cell."""
        (size, each), classes = self.classes.shape, self.classes.flatten()
        starts = each * torch.arange(size + 1, device=classes.device)
        zeros = torch.zeros(size * each, device=classes.device)
        return torch.sparse_csr_tensor(
            starts, classes, zeros, (size, self.count), check_invariants=False
        )


class _SampledDot(torch.autograd.Function):
    """Its gradient is a pooling, which is several times as fast as torch's own."""

    @staticmethod
    def forward(context: Any, cells: Shortlists, rows: Tensor, weights: Tensor) -> Tensor:
        context.cells, context.rows = cells, rows
        products = torch.sparse.sampled_addmm(cells.pattern, rows, weights.T)
        return products.values().view_as(cells.classes).clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.cells.pool(gradient, context.rows)


Cells = AllClasses | Shortlists


def softmax(logits: Tensor) -> Tensor:
    """Over each image's cells [N, K]. Transposed, since torch is far slower on short rows."""
    return logits.T.softmax(0).T.contiguous()


def evenly(count: int, most: int, device: torch.device) -> Tensor:
    """At most `most` of the rows 0 to `count`, evenly spaced."""
    kept = min(count, most)
    return torch.arange(kept, device=device) * count // max(1, kept)
