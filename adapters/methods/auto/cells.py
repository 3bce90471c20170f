"""Which (image, class) pairs are looked at: all of them, or each image's few likely classes."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 512  # rows worked on at once, and between two pauses
DENSE = 128  # up to this many classes, a full matrix product beats picking out the cells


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

    classes: Tensor  # [N, K], in the order of the classes if K is C
    count: int

    @property
    def complete(self) -> bool:
        return self.classes.shape[1] == self.count

    def of(self, per_class: Tensor) -> Tensor:
        if self.complete:
            return per_class[None]
        return per_class.index_select(0, self.classes.flatten()).unflatten(0, self.classes.shape)

    def dot(self, rows: Tensor, weights: Tensor) -> Tensor:
        if self.count <= DENSE:
            return (rows @ weights.T).gather(1, self.classes)
        blocks = zip(rows.split(BLOCK), self.classes.split(BLOCK), strict=True)
        return torch.cat([(F.embedding(c, weights) @ x[..., None])[..., 0] for x, c in blocks])

    def poll(self, ballots: Ballots, voters: Tensor) -> Tensor:
        if self.complete:
            return ballots.votes.index_select(0, voters.flatten()).unflatten(0, voters.shape)
        table = ballots.votes.new_zeros(len(ballots.votes), self.count)
        table = table.scatter_(1, ballots.choices, ballots.votes).flatten()
        slots = voters[..., None] * self.count + self.classes[:, None]
        return table.gather(0, slots.flatten()).view_as(slots)

    def total(self, values: Tensor) -> Tensor:
        """Each class's sum [C, F] of its cells' values [N, K, F]."""
        if self.complete:
            return values.sum(0)
        totals = values.new_zeros(self.count, values.shape[2])
        return totals.index_add(0, self.classes.flatten(), values.flatten(0, 1))

    def pool(self, shares: Tensor, rows: Tensor) -> Tensor:
        """Each class's sum [C, d] of the images' rows [N, d], weighted by its cells [N, K]."""
        if self.count <= DENSE:
            return shares.new_zeros(len(rows), self.count).scatter_(1, self.classes, shares).T @ rows
        classes, cells = self.classes.flatten().sort(stable=True)
        starts = torch.searchsorted(classes, torch.arange(self.count, device=rows.device))
        images, weights = cells // self.classes.shape[1], shares.flatten()[cells]
        return F.embedding_bag(images, rows, starts, mode="sum", per_sample_weights=weights)


Cells = AllClasses | Shortlists


def evenly(count: int, most: int, device: torch.device) -> Tensor:
    """At most `most` of the rows 0 to `count`, evenly spaced."""
    kept = min(count, most)
    return torch.arange(kept, device=device) * count // max(1, kept)
