"""Choosing the one bias for unseen pairs, by pretending that some seen pairs are unseen."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.methods.plid.pairs import Pairs
from clipshift.adapters.prompts.recipe import seeded
from clipshift.adapters.selection import rank_within_class

EVERY = 4  # one in this many pairs is held back whole, and one in this many of the others' images
BIASES = torch.linspace(-10, 10, 201)


def hold_back(pairs: Pairs, labels: Tensor) -> Tensor:
    """Which examples [n] to hold back. None of them, if there are too few for a rehearsal.

    A pair is held back only if its state and its object both remain in other pairs.
    """
    seen = labels.unique()
    uses = pairs.membership(seen).sum(1)
    hidden: list[int] = []
    for pair in seen[torch.randperm(len(seen), generator=seeded(0))].tolist():
        if len(hidden) < len(seen) // EVERY and (uses[pairs.parts[pair]] > 1).all():
            hidden.append(pair)
            uses[pairs.parts[pair]] -= 1
    whole = torch.isin(labels, labels.new_tensor(hidden))
    # The second of each class and every fourth from there, so that two examples are enough.
    some = ~whole & (rank_within_class(labels, torch.zeros_like(labels)) % EVERY == 1)
    return whole | some if whole.any() and some.any() else torch.zeros_like(whole)


def best_bias(logits: Tensor, labels: Tensor, seen: Tensor) -> Tensor:
    """The bias on the classes not `seen` [C] that best serves both kinds of image, equally weighed.

    By cross-entropy, since accuracy on a few images is flat over a wide range of biases.
    """
    biases, was_seen = BIASES.to(logits), seen[labels]
    losses = torch.stack(
        [F.cross_entropy(logits + bias * ~seen, labels, reduction="none") for bias in biases]
    )
    return biases[(losses[:, was_seen].mean(1) + losses[:, ~was_seen].mean(1)).argmin()]
